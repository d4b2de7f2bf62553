# Fit grf's causal forest on a saved data set, and print its figures as JSON.
library(grf)
folder <- commandArgs(trailingOnly = TRUE)[1]
load_numbers <- function(name) {
  path <- file.path(folder, name)
  readBin(path, "double", file.size(path) / 8)
}
y <- load_numbers("y")
w <- load_numbers("w")
truth <- load_numbers("truth")
x <- matrix(load_numbers("x"), nrow = length(y), byrow = TRUE)
new <- matrix(load_numbers("new"), nrow = length(truth), byrow = TRUE)
seconds <- system.time(forest <- causal_forest(x, y, w, num.trees = 100, seed = 1))[["elapsed"]]
rmse <- sqrt(mean((predict(forest, new)$predictions - truth)^2))
cat(sprintf('{"seconds": %f, "rmse": %f, "megabytes": null}\n', seconds, rmse))
