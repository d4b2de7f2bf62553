"""Debiasing by history: accuracy and time beside the peers, coverage, and the charts in the manual.

python benchmarks/history.py [accuracy] [coverage] [trees] [charts] [--openasce PYTHON]

Needs lightgbm. PYTHON is an environment with OpenASCE's wheel (installed with --no-deps, on NumPy 1.26).
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
import warnings
from pathlib import Path

import numpy as np
import polars as pl
from harness import covers, heading, repeat, row, save_chart

import whylift as wl
from whylift.datasets import simulate_panel

HERE = Path(__file__).parent
warnings.simplefilter("ignore", UserWarning)


def change(data):
    return data.y.mean(axis=1) - data.history.mean(axis=1)


def lightgbm(**settings):
    from lightgbm import LGBMRegressor

    return LGBMRegressor(verbose=-1, **settings)


def differenced_lightgbm(data):
    treated = data.treatment == 1
    controls = lightgbm(max_depth=3).fit(data.X[~treated], change(data)[~treated])
    residuals = change(data)[treated] - controls.predict(data.X[treated])
    return lightgbm(max_depth=3).fit(data.X[treated], residuals).predict


def t_learner(data):
    control, treated = (
        lightgbm().fit(data.X[rows], data.y[rows].mean(axis=1)) for rows in (data.treatment == 0, data.treatment == 1)
    )
    return lambda x: treated.predict(x) - control.predict(x)


def plain_did(data):
    effect = change(data)[data.treatment == 1].mean() - change(data)[data.treatment == 0].mean()
    return lambda x: np.full(len(x), effect)


def by_history(kind):
    def fit(data):
        model = kind().fit(data.X, data.y, treatment=data.treatment, history=data.history)
        return lambda x: model.predict(x).mean(axis=1)

    return fit


METHODS = {
    "PanelEffect": by_history(wl.PanelEffect),
    "DiDTree": by_history(wl.DiDTree),
    "GBCT": by_history(wl.GBCT),
    "Differenced LightGBM": differenced_lightgbm,
    "Plain DiD": plain_did,
    "T-learner": t_learner,
    "CausalForest": lambda data: wl.CausalForest().fit(data.X, data.y.mean(axis=1), treatment=data.treatment).predict,
}


def new_treated(**shape):
    new = simulate_panel(random_state=10**6, **shape)
    return new.X[new.treatment == 1], new.effect[new.treatment == 1].mean(axis=1)


def score(method, seeds, **shape):
    """Mean RMSE on new treated units, and the median seconds to fit."""
    (x, truth), errors, seconds = new_treated(**shape), [], []
    for seed in seeds:
        data, start = simulate_panel(random_state=seed, **shape), time.perf_counter()
        predict = METHODS[method](data)
        seconds.append(time.perf_counter() - start)
        errors.append(np.sqrt(np.mean((predict(x) - truth) ** 2)))
    return np.mean(errors), np.median(seconds)


def accuracy(_):
    heading("Trends", "Treated", "Effect", "PanelEffect RMSE", "LightGBM RMSE", "Ratio", "Seconds", "LightGBM seconds")
    trends = {"Parallel": {}, "By feature": {"parallel": 0}, "Hidden": {"parallel": 0, "trends": "hidden"}}
    for name, shape in trends.items():
        for share, effect in ((0.05, "smooth"), (0.3, "smooth"), (0.3, "steps"), (0.95, "smooth")):
            (ours, time_ours), (peer, time_peer) = (
                score(method, range(101, 106), treated_share=share, effect=effect, **shape)
                for method in ("PanelEffect", "Differenced LightGBM")
            )
            row(
                name,
                f"{share:.0%}",
                effect,
                f"{ours:.3f}",
                f"{peer:.3f}",
                f"{ours / peer:.2f}",
                f"{time_ours:.2f}",
                f"{time_peer:.2f}",
            )


def one_panel(seed, shape):
    data = simulate_panel(2000, 6, random_state=seed, **shape)
    model = wl.PanelEffect(n_jobs=1).fit(data.X, data.y, treatment=data.treatment, history=data.history)
    return covers(model.effects_[1], data.effect[data.treatment == 1].mean()), not model.trusted_


def one_did(seed, units, treated):
    data = simulate_panel(units, 6, treated_share=treated / units, effect="flat", random_state=seed)
    result = wl.did(data.long(), unit="unit", time="period", treatment="treated", outcome="y")
    return covers(result.effect, 1.0), not result.pretrend.passed


def coverage(options):
    heading("Setting", "Runs", "Coverage", "Check fails")
    settings = {
        "parallel": {},
        "trends by feature": {"parallel": 0},
        "a barely detectable hidden trend": {"parallel": 0.88, "trends": "hidden"},
        "a strong hidden trend": {"parallel": 0, "trends": "hidden"},
    }
    for name, shape in settings.items():
        shares = repeat(one_panel, options.runs, shape).mean(axis=0)
        row(f"`PanelEffect`, 2,000 units, {name}", options.runs, *(f"{share:.1%}" for share in shares))
    for units, treated in ((300, 60), (31, 1)):
        shares = repeat(one_did, options.runs, units, treated).mean(axis=0)
        row(f"`did`, {treated} treated of {units} units", options.runs, *(f"{share:.1%}" for share in shares))


def trees(options):
    heading("Tool", "Units", "Trees", "Seconds a tree", "RMSE", "Peak MB")
    runs = [(sys.executable, "DiDTree", 20_000, 100), (sys.executable, "DiDTree", 1_000_000, 100)]
    runs += [(sys.executable, "PanelEffect", 1_000_000, 1)]
    runs += [(options.openasce, "OpenASCE", 20_000, options.openasce_trees)] * bool(options.openasce)
    for python, tool, units, count in runs:
        data, (x, truth) = simulate_panel(units, parallel=0.5, random_state=101), new_treated(parallel=0.5)
        with tempfile.TemporaryDirectory() as folder:
            np.savez(
                file := Path(folder) / "panel.npz",
                x=data.X,
                w=data.treatment,
                history=data.history,
                y=data.y,
                new=x,
                truth=truth,
            )
            said = subprocess.run(
                [python, HERE / "peers" / "fit_history.py", tool, file, str(count)],
                capture_output=True,
                text=True,
                check=True,
            )
        got = json.loads(said.stdout.splitlines()[-1])
        row(tool, f"{units:,}", count, f"{got['seconds'] / count:.4f}", f"{got['rmse']:.3f}", f"{got['megabytes']:.0f}")


def charts(_):
    def points(settings):
        return [
            {"Method": method, "RMSE": round(score(method, range(101, 103), **shape)[0], 4), **labels}
            for labels, shape in settings
            for method in METHODS
        ]

    parallel = "Parallel (0: not at all, 1: fully)"
    kinds = {"Trends differ by feature": "features", "Trends differ for a hidden reason": "hidden"}
    settings = [
        ({parallel: rho, "kind": title}, {"parallel": rho, "trends": kind})
        for title, kind in kinds.items()
        for rho in (0, 0.25, 0.5, 0.75, 1)
    ]
    save_chart("history-trends", points(settings), parallel, "RMSE", "log", "kind")
    settings = [
        ({"Treated share": share}, {"treated_share": share}) for share in (0.05, 0.15, 0.3, 0.5, 0.7, 0.85, 0.95)
    ]
    save_chart("history-share", points(settings), "Treated share", "RMSE", "log")
    thresholds()


def thresholds():
    """On NSW's trainees, each method's average effect on either side of an age, beside the experiment's."""
    folder, features = (
        Path(os.environ["WHYLIFT_DATA"]),
        ["age", "education", "black", "hispanic", "married", "nodegree"],
    )
    trial = wl.read_table(folder / "nsw_dw.csv")
    trainees = trial.filter(treat=1)
    log = pl.concat([trainees, wl.read_table(folder / "nsw_cps_controls.csv")], how="vertical_relaxed")
    x, y, history, treated = (
        log[features].to_numpy(),
        log[["re78"]].to_numpy(),
        log[["re75"]].to_numpy(),
        log["treat"].to_numpy(),
    )
    data = wl.datasets.PanelSimulation(x, treated, history, y, None)
    effects, points = {name: fit(data)(x[treated == 1]) for name, fit in METHODS.items()}, []
    for age in range(20, 33, 2):
        for side, rule in (
            ("Younger than the threshold", pl.col("age") < age),
            ("At least the threshold", pl.col("age") >= age),
        ):
            chosen = trainees.select(rule).to_series().to_numpy()
            truth = wl.average_effect(trial.filter(rule), treatment="treat", outcome="re78", randomized=True).value
            figures = {name: effect[chosen].mean() for name, effect in effects.items()} | {"The experiment": truth}
            points += [
                {"Method": name, "Age threshold": age, "side": side, "Effect on earnings": round(value)}
                for name, value in figures.items()
            ]
    save_chart("history-threshold", points, "Age threshold", "Effect on earnings", column="side")


if __name__ == "__main__":
    parts = {part.__name__: part for part in (accuracy, coverage, trees, charts)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=list(parts))
    parser.add_argument("--runs", type=int, default=1000)
    parser.add_argument("--openasce")
    parser.add_argument("--openasce-trees", type=int, default=100)
    options = parser.parse_args()
    for name in options.parts:
        parts[name](options)
