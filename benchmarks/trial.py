"""Debiasing by a small trial: accuracy, hostile biases, real data, coverage, the planner, time, and the chart.

WHYLIFT_DATA=FOLDER python benchmarks/trial.py [accuracy] [hostile] [real] [coverage] [planner] [speed] [chart]
"""

import argparse
import os
import timeit
import warnings
from dataclasses import replace
from functools import cache
from pathlib import Path

import numpy as np
import polars as pl
from harness import covers, heading, repeat, row, save_chart

import whylift as wl
from whylift.datasets import simulate, simulate_trial

warnings.simplefilter("ignore", UserWarning)


def on_both(model, data):
    return model.fit(data.X, data.y, treatment=data.treatment, randomized=data.randomized)


def on_part(model, data, rows, **known):
    return model.fit(data.X[rows], data.y[rows], treatment=data.treatment[rows], **known)


METHODS = {
    "FusedEffect": lambda data: on_both(wl.FusedEffect(n_jobs=1), data),
    "Trial forest": lambda data: on_part(wl.CausalForest(n_jobs=1), data, data.randomized, propensity=0.5),
    "rfFAST": lambda data: on_both(wl.FusedForest(n_jobs=1), data),
    "Log only": lambda data: on_part(wl.CausalBoosting(n_jobs=1), data, ~data.randomized),
    **{
        name: lambda data, name=name: on_both(wl.FusedTree(method=name.lower(), n_jobs=1), data)
        for name in ("HT", "SF", "ST", "FAST")
    },
}
# Added to the treated rows of an unbiased log, so that the log's effect is off by exactly this.
HOSTILE = {
    "constant, 1.5 standard errors": lambda x, effect: 0.1,
    "constant, 3 standard errors": lambda x, effect: 0.2,
    "faint slope": lambda x, effect: 0.12 * x[:, 5],
    "faint constant and slope": lambda x, effect: 0.15 + 0.15 * x[:, 0],
    "cancels the effect": lambda x, effect: -effect,
    "reverses the effect": lambda x, effect: -2 * effect,
    "fast waves": lambda x, effect: 2 * np.sin(5 * x[:, 0]) + np.cos(4 * x[:, 1]),
    "checkerboard": lambda x, effect: 1.5 * np.sign(x[:, 0] * x[:, 1]),
    "a little of every feature": lambda x, effect: 0.2 * x.sum(axis=1),
    "huge in a rare corner": lambda x, effect: 8.0 * (x[:, 6] > 2.2),
    "huge and tangled": lambda x, effect: 5 * np.tanh(x[:, 0] * x[:, 2] + x[:, 1]) * np.abs(x[:, 7]),
}


def errors(seed, methods, shape, hostile=None):
    data, new = simulate_trial(random_state=seed, **shape), simulate(5000, effect=shape["effect"], random_state=10**6)
    if hostile:
        data = replace(data, y=data.y + HOSTILE[hostile](data.X, data.effect) * data.treatment * ~data.randomized)
    return [np.mean((METHODS[method](data).predict(new.X) - new.effect) ** 2) for method in methods]


def rmse(runs, *arguments):
    """The root of the mean over runs of the mean squared error, which does not forgive a rare bad run."""
    return np.sqrt(repeat(errors, runs, *arguments).mean(axis=0))


def accuracy(options):
    methods = list(METHODS)[:4]
    heading("Effect", "Bias", "Shape", *methods, "Over the trial forest", "Over rfFAST", "Over the log")
    biases = [(0, "constant"), *((size, shape) for size in (0.4, 1.5) for shape in ("constant", "linear", "wavy"))]
    for effect in ("smooth", "steps", "linear"):
        for bias, shape in biases:
            found = rmse(options.seeds, methods, {"effect": effect, "bias": bias, "bias_shape": shape})
            figures = [*(f"{error:.3f}" for error in found), *(f"{found[0] / error:.2f}" for error in found[1:])]
            row(effect, bias, shape * bool(bias), *figures)


def hostile(options):
    effects = ("smooth", "steps", "flat")
    heading("Bias", *(f"{effect.capitalize()} effect" for effect in effects))
    for name in HOSTILE:
        found = [rmse(options.seeds, list(METHODS)[:2], {"effect": effect, "bias": 0}, name) for effect in effects]
        row(name, *(f"{ours / forest:.2f}" for ours, forest in found))


def chart(options):
    methods, points = ["HT", "SF", "ST", "FAST", "rfFAST", "FusedEffect"], []
    heading("Bias", *methods, "FAST less ST", "Its error")
    for bias in (0, 0.5, 1, 1.5, 2, 3):
        squares = repeat(errors, options.seeds, methods, {"effect": "steps", "bias": bias, "bias_shape": "constant"})
        found, lead = np.sqrt(squares.mean(axis=0)), np.diff(np.sqrt(squares[:, 2:4]))
        row(bias, *(f"{error:.3f}" for error in found), f"{lead.mean():+.3f}", f"{lead.std() / len(lead) ** 0.5:.3f}")
        points += [{"Method": m, "Hidden bias": bias, "RMSE": round(e, 4)} for m, e in zip(methods, found, strict=True)]
    save_chart("trial-bias", points, "Hidden bias", "RMSE", "log")


@cache
def experiment(name):
    """Features, treatment, outcome, and the column whose groups are compared."""
    folder = Path(os.environ["WHYLIFT_DATA"])
    if name == "STAR":
        table = wl.read_table(folder / "star.csv.gz", categorical=["schoolid1"])
        table = table.filter(pl.col("star1").is_in(["small", "regular"])).drop_nulls(["read1", "math1"])
        features = table["gender", "ethnicity", "birth", "lunch1", "school1", "schoolid1"]
        return features, (table["star1"] == "small").to_numpy(), (table["read1"] + table["math1"]).to_numpy(), "school1"
    table = wl.read_table(folder / "hillstrom.csv.gz").filter(pl.col("segment") != "Mens E-Mail")
    features = table["recency", "history", "mens", "womens", "zip_code", "newbie", "channel"]
    return features, (table["segment"] != "No E-Mail").to_numpy(), table["visit"].to_numpy(), "womens"


@cache
def whole_experiment(name):
    """The segments, and the effect in each, adjusted for the features as every model's is."""
    x, treated, y, group = experiment(name)
    groups, table = [x[group].to_numpy() == level for level in x[group].unique().sort()], x.with_columns(t=treated, y=y)
    roles = {"treatment": "t", "outcome": "y", "features": "*", "n_jobs": 1}
    return groups, np.array([wl.average_effect(table.filter(rows), **roles).value for rows in groups])


def one_split(seed, name, trial_rows, dropped):
    """The log loses a share of its treated rows with high outcomes."""
    (x, treated, y, _), random = experiment(name), np.random.default_rng(seed)
    trial = random.permutation(len(y)) < trial_rows
    kept = trial | ~(treated & (y > np.median(y)) & (random.random(len(y)) < dropped))
    fused = wl.FusedEffect(n_jobs=1).fit(x.filter(kept), y[kept], treatment=treated[kept], randomized=trial[kept])
    alone = wl.CausalForest(n_jobs=1).fit(
        x.filter(trial), y[trial], treatment=treated[trial], propensity=treated.mean()
    )
    log = wl.CausalBoosting(n_jobs=1).fit(x.filter(kept & ~trial), y[kept & ~trial], treatment=treated[kept & ~trial])
    groups, whole = whole_experiment(name)
    shares, squares = np.mean(groups, axis=1), []
    for model in (fused, alone, log):
        predicted = model.predict(x)
        misses = np.array([predicted[rows].mean() for rows in groups]) - whole
        squares += [(shares @ misses) ** 2, shares @ misses**2]
    return squares


def real(options):
    heading("Data", "Trial rows", "Dropped", "Miss in", "FusedEffect", "Trial forest", "Log only")
    for name, trial_rows in (("STAR", 500), ("Hillstrom", 2000)):
        for dropped in (0.3, 0.7):
            found = np.sqrt(repeat(one_split, options.splits, name, trial_rows, dropped).mean(axis=0)).reshape(3, 2)
            for what, misses in zip(("the average", "segments"), found.T, strict=True):
                row(name, f"{trial_rows:,}", f"{dropped:.0%}", what, *(f"{miss:.3g}" for miss in misses))


def one_interval(seed, shape, narrow):
    data = simulate_trial(features=8, random_state=seed, **shape)
    # A narrow trial holds far more rows with a high x0, where the effect is larger.
    kept = ~data.randomized | (np.random.default_rng(seed).random(len(data.y)) < 1 / (1 + np.exp(-data.X[:, 0])))
    kept = kept if narrow else np.ones(len(kept), bool)
    model = wl.FusedEffect(n_jobs=1).fit(
        data.X[kept], data.y[kept], treatment=data.treatment[kept], randomized=data.randomized[kept]
    )
    segment, effect = data.X[kept, 1] > 0, data.effect[kept]
    average = model.effects_[1]
    return covers(average, effect.mean()), covers(model.effects_among(segment)[1], effect[segment].mean()), average.se


def coverage(options):
    heading("Setting", "Runs", "Average covered", "Segment covered", "Mean standard error")
    settings = {f"Bias {bias}": ({"bias": bias}, False) for bias in (0, 0.15, 0.5, 2)}
    settings["Bias 1, a trial of 100 rows"] = ({"log_rows": 3000, "trial_rows": 100}, False)
    settings["Bias 1, a trial unlike the log, 20% treated"] = (
        {"log_rows": 5000, "trial_rows": 2000, "treated_share": 0.2},
        True,
    )
    for name, (shape, narrow) in settings.items():
        average, segment, error = repeat(one_interval, options.runs, shape, narrow).mean(axis=0)
        row(name, options.runs, f"{average:.1%}", f"{segment:.1%}", f"{error:.3f}")


def one_plan(seed, bias):
    roles = {"treatment": "treatment", "outcome": "y", "features": "x*", "n_jobs": 1}
    log = simulate_trial(30_000, 0, bias=bias, random_state=seed).columns()
    plan = wl.plan_trial(log, margin=0.1, **roles)
    trial = simulate_trial(0, plan.rows, bias=bias, random_state=seed + 10**6).columns()
    effect = wl.average_effect(log, trial=trial, **roles)
    return plan.rows, plan.rows_without_features, effect.high - effect.value


def planner(options):
    heading("Bias", "Rows planned", "For a plain difference", "Margin wanted", "Margin reached")
    for bias in (0, 0.5, 2):
        rows, plain, margin = repeat(one_plan, options.seeds, bias).mean(axis=0)
        row(bias, f"{rows:,.0f}", f"{plain:,.0f}", 0.1, f"{margin:.3f}")


def speed(_):
    heading("Log rows", "FusedEffect s", "CausalBoosting s", "Ratio", "rfFAST s")
    for rows in (30_000, 100_000, 1_000_000):
        data = simulate_trial(rows)
        x, y, treatment = data.X[:rows], data.y[:rows], data.treatment[:rows]
        fits = (
            lambda data=data: on_both(wl.FusedEffect(), data),
            lambda x=x, y=y, treatment=treatment: wl.CausalBoosting().fit(x, y, treatment=treatment),
            lambda data=data: on_both(wl.FusedForest(), data),
        )
        fused, boosting, forest = (min(timeit.repeat(fit, number=1, repeat=3)) for fit in fits)
        row(f"{rows:,}", f"{fused:.2f}", f"{boosting:.2f}", f"{fused / boosting:.2f}", f"{forest:.2f}")


if __name__ == "__main__":
    parts = {part.__name__: part for part in (accuracy, hostile, real, coverage, planner, speed, chart)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=list(parts))
    parser.add_argument("--runs", type=int, default=1000)
    parser.add_argument("--seeds", type=int, default=30)
    parser.add_argument("--splits", type=int, default=100)
    options = parser.parse_args()
    for name in options.parts:
        parts[name](options)
