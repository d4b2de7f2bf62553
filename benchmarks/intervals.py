"""How often intervals cover the truth, and how often verdicts are right.

python benchmarks/intervals.py [averages] [million] [forest] [verdicts] [qini] [--runs 1000]
"""

import argparse
from functools import cache

import numpy as np
from harness import covers, heading, repeat, row

import whylift as wl
from whylift.datasets import simulate

ROLES = {"treatment": "treatment", "outcome": "y", "features": "x*", "n_jobs": 1}


@cache
def true_average(**shape):
    return simulate(4_000_000, 6, random_state=10**9, **shape).effect.mean()


def one_average(seed, rows, features, shape, truth):
    data = simulate(rows, features, random_state=seed, **shape)
    try:
        estimate = wl.average_effect(data.columns(), randomized="confounding" not in shape, **ROLES)
    except wl.InputError:
        return np.nan, np.nan, np.nan
    return covers(estimate, truth), estimate.value - truth, estimate.se


def average_rows(settings, runs):
    heading("Setting", "Rows", "Runs", "Refused", "Coverage", "Bias", "Its error", "Mean standard error")
    for name, rows, features, shape in settings:
        results = repeat(one_average, runs, rows, features, shape, true_average(**shape))
        covered, errors, ses = results[~np.isnan(results[:, 0])].T
        figures = (f"{errors.mean():+.4f}", f"{errors.std() / np.sqrt(len(errors)):.4f}", f"{ses.mean():.4f}")
        row(name, f"{rows:,}", runs, runs - len(errors), f"{covered.mean():.1%}", *figures)


def averages(runs):
    settings = [
        ("Randomized", 500, 10, {}),
        ("Randomized, 10% treated", 2000, 10, {"treated_share": 0.1}),
        ("Randomized, zero-heavy", 10_000, 10, {"outcome": "zero-heavy"}),
        ("Confounded", 2000, 20, {"confounding": "mild"}),
        ("Confounded", 20_000, 20, {"confounding": "mild", "effect": "steps"}),
        ("Confounded, 80 features", 4000, 80, {"confounding": "mild"}),
        ("Confounded, binary", 5000, 10, {"confounding": "mild", "outcome": "binary"}),
        ("Lognormal confounder", 100_000, 6, {"confounding": "lognormal"}),
    ]
    average_rows(settings, runs)


def million(runs):
    average_rows([("Lognormal confounder", 1_000_000, 6, {"confounding": "lognormal"})], runs // 25)


def one_forest(seed, rows, shape):
    data, new = simulate(rows, 10, random_state=seed, **shape), simulate(200, 10, random_state=10**6 + seed, **shape)
    low, high = wl.CausalForest(n_jobs=1).fit(data.X, data.y, treatment=data.treatment).predict_interval(new.X)
    return np.mean((low <= new.effect) & (new.effect <= high)), np.mean(high - low)


def forest(runs):
    heading("Effect", "Confounding", "Rows", "Runs", "Mean coverage", "Mean width")
    for effect, confounding, rows in (("smooth", "mild", 5000), ("steps", "none", 5000), ("linear", "mild", 10_000)):
        covered, width = repeat(one_forest, runs, rows, {"effect": effect, "confounding": confounding}).mean(axis=0)
        row(effect, confounding, f"{rows:,}", runs, f"{covered:.1%}", f"{width:.2f}")


def one_verdict(seed, shape, cost, budget):
    data = simulate(5000, 10, random_state=seed, **shape)
    result = wl.analyze(data.columns(), randomized="confounding" not in shape, cost=cost, budget=budget, **ROLES)
    treated = result.scores["recommended"].to_numpy() == 1
    truth = (data.effect[treated] - (cost or 0)).sum()
    return result.targeting_proven, treated.any(), covers(result.gain, truth), result.gain.value, truth


def verdicts(runs):
    heading("Setting (5,000 rows)", "Runs", "Proven", "Treats anyone", "Gain covered", "Promised", "True")
    settings = [
        ("Pure noise", {"effect": "none"}, None, None),
        ("Constant effect, confounded", {"effect": "flat", "confounding": "mild"}, None, None),
        ("Steps, cost", {"effect": "steps"}, 0.3, None),
        ("Smooth, confounded, cost and budget", {"effect": "smooth", "confounding": "mild"}, 0.2, 300),
    ]
    for name, *setting in settings:
        *shares, promised, truth = repeat(one_verdict, runs, *setting).mean(axis=0)
        row(name, runs, *(f"{share:.1%}" for share in shares), f"{promised:.0f}", f"{truth:.0f}")


def one_qini(seed, shape, qini, gain):
    data = simulate(5000, 10, random_state=seed, **shape)
    judged = wl.evaluate(data.X[:, 0], data.columns(), randomized="confounding" not in shape, **ROLES)
    point = judged.curve.row(5, named=True)
    return covers(judged.qini, qini), point["gain_low"] <= gain <= point["gain_high"]


def qini(runs):
    heading("Setting (5,000 rows)", "Runs", "Qini covered", "Gain of the top 30% covered")
    for name, shape in (("Randomized", {}), ("Confounded", {"confounding": "mild"})):
        large = simulate(4_000_000, 6, random_state=10**9, **shape)
        gains = large.effect[np.argsort(-large.X[:, 0])].cumsum() / len(large.y)
        truths = (gains.mean() - gains[-1] / 2, gains[int(0.3 * len(gains))])
        row(name, runs, *(f"{share:.1%}" for share in repeat(one_qini, runs, shape, *truths).mean(axis=0)))


if __name__ == "__main__":
    parts = {part.__name__: part for part in (averages, million, forest, verdicts, qini)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=list(parts))
    parser.add_argument("--runs", type=int, default=1000)
    options = parser.parse_args()
    for name in options.parts:
        parts[name](options.runs)
