"""Fit one model of effects over time on a saved panel, in a process of its own, and print its figures as JSON."""

import importlib.util
import json
import os
import sys
import time
import types

import numpy as np
from fit_effects import peak_megabytes


def ours(tool, trees):
    import whylift as wl
    import whylift.effects.did_loss

    model = wl.DiDTree(trees) if tool == "DiDTree" else wl.PanelEffect()
    return lambda data: model.fit(data["x"], data["y"], treatment=data["w"], history=data["history"]).predict


def openasce(trees):
    # Its trees need no PyTorch, but the package above them imports it, so that one is entered without running.
    package = sys.modules["openasce.inference"] = types.ModuleType("openasce.inference")
    package.__path__ = [f"{importlib.util.find_spec('openasce').submodule_search_locations[0]}/inference"]
    from openasce.inference.tree import DifferenceInDifferencesRegressionTree

    def fit(data):
        values = np.hstack([data["history"], data["y"]])
        periods = {"n_period": values.shape[1], "treat_dt": data["history"].shape[1]}
        model = DifferenceInDifferencesRegressionTree(n_estimators=trees, nthreads=os.cpu_count(), **periods)
        model.fit(data["x"], values, data["w"].astype(np.int32))
        return lambda new: np.asarray(model.effect(new))[:, -data["y"].shape[1] :]

    return fit


def main(tool, file, trees):
    data = dict(np.load(file))
    fit = openasce(int(trees)) if tool == "OpenASCE" else ours(tool, int(trees))
    start = time.perf_counter()
    predict = fit(data)
    seconds, megabytes = time.perf_counter() - start, peak_megabytes()
    rmse = float(np.sqrt(np.mean((predict(data["new"]).mean(axis=1) - data["truth"]) ** 2)))
    print("\n" + json.dumps({"seconds": seconds, "rmse": rmse, "megabytes": megabytes}))


if __name__ == "__main__":
    main(*sys.argv[1:])
