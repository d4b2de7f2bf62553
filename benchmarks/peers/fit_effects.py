"""Fit one tool on a saved data set, in a process of its own, and print its figures as JSON.

Runs under the peers' Python as well as ours, so it imports each tool only when asked for it.
"""

import json
import re
import sys
import time
from pathlib import Path

import numpy as np


def whylift_model(name):
    import whylift as wl

    return lambda x, w, y: getattr(wl, name)().fit(x, y, treatment=w).predict


def x_learner():
    from lightgbm import LGBMClassifier, LGBMRegressor

    def fit(x, w, y):
        treated = w == 1
        last = {"num_leaves": 8, "min_child_samples": 200, "learning_rate": 0.05, "verbose": -1}
        control_mean = LGBMRegressor(verbose=-1).fit(x[~treated], y[~treated])
        treated_mean = LGBMRegressor(verbose=-1).fit(x[treated], y[treated])
        on_treated = LGBMRegressor(**last).fit(x[treated], y[treated] - control_mean.predict(x[treated]))
        on_control = LGBMRegressor(**last).fit(x[~treated], treated_mean.predict(x[~treated]) - y[~treated])
        propensity = LGBMClassifier(**last).fit(x, w)

        def predict(new):
            chance = propensity.predict_proba(new)[:, 1]
            return chance * on_control.predict(new) + (1 - chance) * on_treated.predict(new)

        return predict

    return fit


def utboost_forest():
    from utboost import UTBRegressor

    def fit(x, w, y):
        bagging = {"ensemble_type": "bagging", "criterion": "ddp", "subsample": 0.5, "subsample_freq": 1}
        model = UTBRegressor(iterations=100, max_depth=8, num_leaves=256, **bagging)
        model.fit(X=x, ti=w, y=y)
        return lambda new: np.diff(model.predict(new), axis=1)[:, 0]

    return fit


def econml_forest():
    from econml.dml import CausalForestDML

    def fit(x, w, y):
        return CausalForestDML(n_estimators=100, discrete_treatment=True, random_state=0).fit(y, w, X=x).effect

    return fit


TOOLS = {
    "CausalForest": lambda: whylift_model("CausalForest"),
    "CausalBoosting": lambda: whylift_model("CausalBoosting"),
    "X-learner": x_learner,
    "UTBoost": utboost_forest,
    "EconML": econml_forest,
}


def peak_megabytes():
    """Not from getrusage, whose peak is inherited from the parent process."""
    return int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1]) / 1024


def main(tool, folder):
    def load(name):
        return np.fromfile(Path(folder) / name)

    y, w, truth = load("y"), load("w").astype(np.int32), load("truth")
    x, new = load("x").reshape(len(y), -1), load("new").reshape(len(truth), -1)
    fit = TOOLS[tool]()
    if tool != "EconML":  # load libraries and kernels before the clock starts; for EconML that is noise
        fit(x[:2000], w[:2000], y[:2000])
    start = time.perf_counter()
    predict = fit(x, w, y)
    seconds = time.perf_counter() - start
    megabytes = peak_megabytes()
    rmse = float(np.sqrt(np.mean((predict(new) - truth) ** 2)))
    print("\n" + json.dumps({"seconds": seconds, "rmse": rmse, "megabytes": megabytes}))


if __name__ == "__main__":
    main(*sys.argv[1:])
