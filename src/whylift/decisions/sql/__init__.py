"""SQL expressions that read a column as the models do, in each supported dialect."""
