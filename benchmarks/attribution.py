"""Attribution against known truth, and its speed. Run with the name of a part, or none for all.

`coat` needs WHYLIFT_DATA.
"""

import os
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import polars as pl
from harness import covers, heading, repeat, row
from scipy.stats import spearmanr

import whylift as wl

ROLES = {"user": "user", "item": "item", "outcome": "retained", "groups": ["category", "author"]}
ROLES |= {"features": ["active_days", "tenure_days", "minutes", "age", "device"]}


def against_truth(result, feed, column):
    both = result.by(column).join(feed.truth(column), on=column)
    truth = both["true_effect"].to_numpy()
    error = np.sqrt(np.mean((both["effect"].to_numpy() - truth) ** 2))
    ranks = (spearmanr(both[name], truth)[0] if np.ptp(truth) else 0 for name in ("effect", "naive"))
    return *ranks, error / (truth.std() or 1), both["true_effect"].is_between(both["low"], both["high"]).mean()


def _accuracy(seed, method):
    feed = wl.datasets.simulate_feed(random_state=seed)
    engagement = "liked" if method == "engagement" else None
    result = wl.attribute(feed.users, feed.exposures, method=method, engagement=engagement, n_jobs=1, **ROLES)
    return [against_truth(result, feed, column) for column in ("category", "author", "item")]


def accuracy(runs=10):
    heading("Method", "Level", "Rank correlation", "That of viewers' retention", "RMSE over spread", "Covered")
    for method in ("regression", "equal", "engagement", "after_minus_before", "propensity"):
        found = repeat(_accuracy, runs, method).mean(axis=0)
        for level, (rank, naive, error, covered) in zip(
            ("category", "author", "item"), found[: 3 if method in ("regression", "equal") else 1], strict=False
        ):
            row(method, level, f"{rank:.2f}", f"{naive:.2f}", f"{error:.2f}", f"{covered:.0%}")


def _small(seed, effect):
    feed = wl.datasets.simulate_feed(
        10_000, items=600, effect=effect, random_share=0.05 * (not effect), random_state=seed
    )
    result = wl.attribute(feed.users, feed.exposures, n_jobs=1, **ROLES)
    columns = ("category", "author", "item")
    named = any((result.by(column)["verdict"] != "unclear").any() for column in columns)
    return named, *(against_truth(result, feed, column)[-1] for column in columns)


def coverage(runs=1000):
    heading("Effects", "Runs that name a winner or a loser", "Categories covered", "Authors", "Items")
    for effect in (0.01, 0):
        row("real" if effect else "none", *(f"{share:.1%}" for share in repeat(_small, runs, effect).mean(axis=0)))


def _hidden(seed, hidden, share):
    feed = wl.datasets.simulate_feed(200_000, hidden=hidden, random_share=share, random_state=seed)
    plain, fixed = (
        wl.attribute(feed.users, feed.exposures, randomized=name, propensity="odds", n_jobs=1, **ROLES)
        for name in (None, "random")
    )
    gain = feed.retention(0.5 * fixed.weights.sort("item")["weight"].to_numpy()) - feed.retention()
    (*_, before, covered), (*_, after, then) = (against_truth(own, feed, "category") for own in (plain, fixed))
    promised = wl.Estimate(**fixed.summary["rerank"]["gain"])
    return before, after, covered, then, fixed.bias_p_value < 0.05, gain, promised.value, covers(promised, gain)


def hidden(runs=12):
    heading(
        "Hidden",
        "Random traffic",
        "RMSE over spread",
        "Corrected",
        "Covered",
        "Corrected",
        "Bias found",
        "True gain",
        "Estimated",
        "Covered",
    )
    for strength, share in ((0, 0.01), (1, 0.01), (2, 0.01), (2, 0.05)):
        found = repeat(_hidden, runs, strength, share).mean(axis=0)
        row(strength, f"{share:.0%}", *map(format, found, [".2f", ".2f", ".0%", ".0%", ".0%", ".4f", ".4f", ".0%"]))


def coat():
    folder = Path(os.environ["WHYLIFT_DATA"])
    ratings, items, users = (pl.read_csv(folder / f"coat_{name}.csv") for name in ("ratings", "items", "users"))
    groups = ["gender", "jackettype", "color", "onfrontpage"]
    items = items.select("item", **{name: pl.concat_list(pl.col(f"^{name}.*$")).list.arg_max() for name in groups})
    truth = ratings.filter(exposure="random").group_by("item").agg(truth=pl.col("rating").mean())
    learned = {"groups": groups, "items": items, "users": users, "features": "*"}
    heading("Scores", "RMSE", "Without the mean error", "Rank correlation")
    cases = {
        "naive": {},
        "ids alone": {},
        "the authors' propensities": {"propensity": "propensity"},
        "groups and features": learned,
    }
    for name, more in (cases | {"all of these": learned | {"propensity": "propensity"}}).items():
        found = wl.debias_feedback(
            ratings.filter(exposure="self_selected"), user="user", item="item", feedback="rating", **more
        )
        scores, target = (
            found.scores.join(truth, on="item")["naive" if name == "naive" else "score", "truth"].to_numpy().T
        )
        row(
            name,
            f"{np.sqrt(np.mean((scores - target) ** 2)):.3f}",
            f"{np.std(scores - target):.3f}",
            f"{spearmanr(scores, target)[0]:.2f}",
        )


def _time_one(folder):
    users, exposures = (pl.read_parquet(Path(folder) / name) for name in ("users", "exposures"))
    wl.attribute(users[:2000], exposures.filter(pl.col("user") < 2000), **ROLES).by("item")
    plain = []
    for _ in range(3):
        start = time.perf_counter()
        exposures.join(users, on="user").group_by("item", "category").agg(pl.col("retained").mean())
        plain.append(time.perf_counter() - start)
    start = time.perf_counter()
    result = wl.attribute(users, exposures, **ROLES)
    for column in ("category", "author", "item"):
        result.by(column)
    seconds, peak = time.perf_counter() - start, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
    row(f"{len(exposures):,}", f"{min(plain):.2f}", f"{seconds:.1f}", f"{seconds / min(plain):.0f}", f"{peak:.1f}")


def _write(folder, users):
    feed = wl.datasets.simulate_feed(int(users), items=100_000)
    feed.users.write_parquet(Path(folder) / "users")
    feed.exposures.drop("odds", "liked").sample(fraction=1, shuffle=True, seed=0).write_parquet(
        Path(folder) / "exposures"
    )


def speed():
    heading("Exposures", "Polars s", "attribute s", "Ratio", "Peak GB")
    for users in (100_000, 1_000_000):
        with tempfile.TemporaryDirectory() as folder:  # each in a process of its own, for its peak memory
            for step in (["_write", folder, str(users)], ["_time_one", folder]):
                subprocess.run([sys.executable, __file__, *step], check=True)


if __name__ == "__main__":
    if sys.argv[1:] and sys.argv[1].startswith("_"):
        globals()[sys.argv[1]](*sys.argv[2:])
    else:
        for name in sys.argv[1:] or ("accuracy", "coverage", "hidden", "coat", "speed"):
            globals()[name]()
