"""Seconds for every public function and command, on plain and on awkward tables. The peer needs lightgbm.

python benchmarks/everywhere.py python|commands|spark|shapes [--rows 1000,100000] [--only NAME,NAME] [--shapes NAME]
"""

import argparse
import signal
import subprocess
import sys
import tempfile
import time
import timeit
import warnings
from functools import cached_property, partial
from pathlib import Path

import numpy as np
import polars as pl
from harness import heading, row
from peers.fit_effects import x_learner

import whylift as wl

SHAPES = ("plain", "500 columns", "10,000 levels", "90% blank", "ten arms", "1% treated")
ROLES = {"treatment": "treatment", "outcome": "y", "features": "x*"}
BY_HISTORY_OR_TRIAL = ("PanelEffect", "DiDTree", "GBCT", "FusedEffect", "FusedTree", "FusedForest")
WITHOUT_FEATURES = ("allocate", "did", "debias_feedback", "feedback", "CausalModel")
WITHOUT_THE_LOGS_ARMS = (
    *WITHOUT_FEATURES,
    *BY_HISTORY_OR_TRIAL,
    "attribute",
    "discover",
    "dose_response",
    "OnlinePolicy",
)
UNCHANGED = dict.fromkeys(SHAPES[1:4], WITHOUT_FEATURES) | dict.fromkeys(SHAPES[4:], WITHOUT_THE_LOGS_ARMS)
FEED = {"user": "user", "item": "item"}
PAYOFFS = (100, -60, 0, -140)


class Tables:
    """Each has about this many rows, and is made when first needed."""

    def __init__(self, rows, shape="plain"):
        self.rows, self.shape, self.random = rows, shape, np.random.default_rng(11)

    def awkward(self, x):
        """Twenty features in this shape. The first five stay whole, and hold the truth."""
        rows, random, columns = len(x), self.random, list(x.T)
        if self.shape == "500 columns":
            columns += list(random.standard_normal((480, rows), np.float32))
        if self.shape == "10,000 levels":
            columns[19] = "store " + pl.Series((random.random(rows) ** 2 * 10_000).astype(int)).cast(pl.String)
        if self.shape == "90% blank":
            columns[5:] = np.where(random.random((55, rows)) < 0.98, np.nan, random.standard_normal((55, rows), "f"))
        return pl.DataFrame({f"x{at}": column for at, column in enumerate(columns)})

    @cached_property
    def log(self):
        rows, shape, random = self.rows, self.shape, self.random
        x = random.standard_normal((20, rows), np.float32)
        effect, base = 0.5 + 0.6 * np.tanh(x[0] + x[1]) + 0.4 * (x[2] > 0.5), x[3] + np.abs(x[0]) + 0.5 * x[4] * x[1]
        odds = 0.6 * x[0] - 0.4 * x[3] - 4.8 * (shape == "1% treated")
        arm = (random.logistic(size=rows) < odds) * (random.integers(1, 10, rows) if shape == "ten arms" else 1)
        columns = self.awkward(x.T).to_dict()
        if shape == "10,000 levels":
            base = base + random.normal(size=10_000)[columns["x19"].str.slice(6).cast(int)]
        y = base + effect * (arm > 0) + random.standard_normal(rows)
        others = {"treatment": arm, "y": y, "bought": 1 * (y > 1), "amount": random.poisson(np.exp(0.3 * x[0]))}
        return pl.DataFrame(columns | others | {"truth": effect, "price": np.where(arm > 0, 60, 100)})

    @cached_property
    def x(self):
        return self.log.select("^x.*$")

    @cached_property
    def model(self):
        some = self.log[:100_000]
        return wl.AutoEffect().fit(self.x[:100_000], some["y"], treatment=some["treatment"])

    @cached_property
    def panel(self):
        return wl.datasets.simulate_panel(self.rows)

    @cached_property
    def periods(self):
        return wl.datasets.simulate_panel(self.rows // 12, 6).long()

    @cached_property
    def trial(self):
        return wl.datasets.simulate_trial(self.rows, max(200, self.rows // 100))

    @cached_property
    def feed(self):
        return wl.datasets.simulate_feed(max(100, self.rows // 10), items=min(3000, self.rows // 10))

    @cached_property
    def users(self):
        users = self.feed.users
        if self.shape == "plain":
            return users
        return users.hstack(self.awkward(self.random.standard_normal((len(users), 20))))

    @cached_property
    def clicks(self):
        return self.feed.exposures.with_columns(clicked=self.random.random(len(self.feed.exposures)) < 0.2)

    @cached_property
    def days(self):
        return wl.datasets.beach_days(self.rows)

    def fitted(self, model, outcome="y", treatment="treatment"):
        return model.fit(self.x, self.log[outcome], treatment=self.log[treatment])


def in_python(tables):
    """Each job is made first, with its inputs, and then timed."""

    def on_log(function, *before, **options):
        return lambda: partial(function, *before, tables.log, **ROLES | options)

    def fitting(model, *columns):
        return lambda: len(tables.x) and partial(tables.fitted, model(), *columns)

    def by_history(model):
        return lambda: partial(
            model().fit, tables.awkward((own := tables.panel).X), own.y, treatment=own.treatment, history=own.history
        )

    def by_trial(model):
        return lambda: partial(
            model().fit,
            tables.awkward((own := tables.trial).X),
            own.y,
            treatment=own.treatment,
            randomized=own.randomized,
        )

    def online(x, bought):
        policy = wl.OnlinePolicy([100, 60], value={100: 100, 60: 60})
        for start in range(0, len(x), step := len(x) // 10):
            policy.update(policy.choose(x[start : start + step])["decision"], bought[start : start + step])

    learners = ("AutoEffect", "CausalBoosting", "CausalForest", "SLearner", "TLearner", "XLearner", "RLearner")
    return {
        **{name: fitting(getattr(wl, name)) for name in (*learners, "DRLearner", "PairModel", "PropensityDropoutNet")},
        **{name: by_history(getattr(wl, name)) for name in ("PanelEffect", "DiDTree", "GBCT")},
        **{name: by_trial(getattr(wl, name)) for name in ("FusedEffect", "FusedTree", "FusedForest")},
        "UnitSelector": fitting(partial(wl.UnitSelector, PAYOFFS), "bought"),
        "OfferModel": fitting(wl.OfferModel, "bought", "price"),
        "PolicyTree": fitting(partial(wl.PolicyTree, cost=0.5)),
        "OnlinePolicy": lambda: partial(online, tables.x, tables.log["bought"]),
        "analyze": on_log(wl.analyze, cost=0.5),
        "score": lambda: partial(wl.score, tables.model, tables.log),
        "score one row": lambda: partial(wl.score, tables.model, tables.log[:1]),
        "average_effect": on_log(wl.average_effect, arm=1),
        "match": on_log(wl.match, arm=1),
        "dose_response": on_log(wl.dose_response, treatment="amount"),
        "robustness": on_log(wl.robustness, arm=1),
        "segment_effects": on_log(wl.segment_effects, by="x0", arm=1),
        "screen": lambda: partial(
            wl.screen, tables.log, behaviours=["treatment", "bought"], outcome="amount", features="x*"
        ),
        "plan_trial": on_log(wl.plan_trial, margin=0.1),
        "evaluate": on_log(wl.evaluate, "truth", arm=1),
        "policy_value": on_log(wl.policy_value, {1: 1.0}),
        "select": on_log(wl.select, outcome="bought", payoffs=PAYOFFS),
        "benefit_bounds": on_log(wl.benefit_bounds, outcome="bought", payoffs=PAYOFFS),
        "allocate": lambda: partial(wl.allocate, tables.x[:, :3].to_numpy(), [1, 2, 3], budget=tables.rows / 4),
        "did": lambda: partial(wl.did, tables.periods, unit="unit", time="period", treatment="treated", outcome="y"),
        "attribute": lambda: partial(
            wl.attribute,
            tables.users,
            tables.feed.exposures,
            **FEED,
            outcome="retained",
            features="*",
            groups="category",
        ),
        "debias_feedback": lambda: partial(wl.debias_feedback, tables.clicks, **FEED, feedback="clicked"),
        "discover": lambda: partial(wl.discover, tables.log, columns=["x*", "y"]),
        "CausalModel": lambda: partial(wl.CausalModel(wl.discover(tables.days)).fit, tables.days),
    }


def on_command_line(tables, folder):
    def saved(name, table):
        if not (path := folder / f"{name}-{SHAPES.index(tables.shape)}-{tables.rows}.csv").exists():
            table.write_csv(path, float_precision=5)
        return path

    def command(*arguments, out=True, **options):
        flags = [word for name, value in options.items() for word in (f"--{name}", value)]
        ending = f"-{SHAPES.index(tables.shape)}.csv" * (arguments[0] in ("score", "feedback"))
        flags += ["--out", folder / f"{arguments[0]}{ending}"] * out
        words = [sys.executable, "-m", "whylift", *map(str, [*arguments, *flags])]
        return partial(subprocess.run, words, check=True, capture_output=True)

    def log():
        return saved("log", tables.log)

    model = folder / "analyze" / "model.whylift"
    periods = {"unit": "unit", "time": "period", "treatment": "treated", "outcome": "y"}
    return {
        "analyze": lambda: command("analyze", log(), **ROLES, cost=0.5),
        "score": lambda: command("score", model, log()),
        "score one row": lambda: command("score", model, saved("one", tables.log[:1])),
        "match": lambda: command("match", log(), **ROLES, arm=1),
        "did": lambda: command("did", saved("periods", tables.periods), **periods),
        "plan": lambda: command("plan", log(), out=False, **ROLES, margin=0.1),
        "select": lambda: command("select", log(), **ROLES | {"outcome": "bought"}, payoffs="100,-60,0,-140"),
        "attribute": lambda: command(
            *("attribute", saved("users", tables.users), saved("clicks", tables.clicks)),
            **FEED | {"outcome": "retained", "features": "*", "groups": "category"},
        ),
        "feedback": lambda: command("feedback", saved("clicks", tables.clicks), **FEED, feedback="clicked"),
        "discover": lambda: command("discover", log(), columns="x*,y"),
    }


def on_spark(tables, folder):
    spark = wl.spark.session("local[2]")

    def saved(name, table):
        table.write_parquet(path := folder / f"{name}-{SHAPES.index(tables.shape)}-{tables.rows}.parquet")
        return spark.read.parquet(str(path))

    log, users, shown = saved("log", tables.log), saved("users", tables.users), saved("shown", tables.clicks)
    wl.spark.allocate(log.limit(100), gains="x0", costs=1)  # so that no job pays for starting the workers

    def written(frame):
        frame.write.format("noop").mode("overwrite").save()

    feed = FEED | {"outcome": "retained", "features": "*", "groups": "category"}
    return {
        "fit": lambda: partial(wl.spark.fit, wl.CausalBoosting(), log, **ROLES),
        "score": lambda: partial(lambda model: written(wl.spark.score(model, log, id="price")), tables.model),
        "score one row": lambda: partial(lambda model: wl.spark.score(model, log.limit(1)).collect(), tables.model),
        "average_effect": lambda: partial(wl.spark.average_effect, log, **ROLES, arm=1),
        "analyze": lambda: partial(wl.spark.analyze, log, **ROLES, cost=0.5),
        "evaluate": lambda: partial(wl.spark.evaluate, "truth", log, **ROLES, arm=1),
        "allocate": lambda: partial(wl.spark.allocate, log, gains=["x0", "x1"], costs=[1, 2], budget=tables.rows / 4),
        "attribute": lambda: partial(wl.spark.attribute, users, shown, **feed),
        "discover": lambda: partial(wl.spark.discover, log, columns=["x*", "y"]),
    }


def beside_the_peer(tables):
    """Fits, whose result is a function that predicts the first treated arm's effect."""

    def ours(model):
        fitted = tables.fitted(model())
        return lambda rows: fitted.predict(tables.x[rows]).reshape(-1, len(fitted.arms_))[:, 0]

    def peer(x):
        arm, y = tables.log["treatment"].to_numpy(), tables.log["y"].to_numpy()
        pairs = [np.flatnonzero((arm == 0) | (arm == at)) for at in range(1, arm.max() + 1)]
        fits = [x_learner()(x.iloc[rows], 1 * (arm[rows] > 0), y[rows]) for rows in pairs]
        return lambda rows: [fit(x.iloc[rows]) for fit in fits][0]  # noqa: RUF015  (every arm, as ours does)

    jobs = {
        name: partial(partial, ours, getattr(wl, name)) for name in ("CausalBoosting", "AutoEffect", "CausalForest")
    }
    as_pandas = tables.x.with_columns(pl.col(pl.String).cast(pl.Categorical)).to_pandas
    return jobs | {"X-learner": lambda: partial(peer, as_pandas())}


def timed(make, most, clock):
    """The seconds as text, and the job's result."""

    def give_up(*_):
        raise KeyboardInterrupt

    try:
        job = make()
        signal.signal(signal.SIGALRM, give_up)
        signal.alarm(most)
        start = clock()
        result = job()
        return f"{clock() - start:.3g}", result
    except KeyboardInterrupt:
        return f"over {most}", None
    except (wl.InputError, subprocess.CalledProcessError) as error:
        print(getattr(error, "stderr", error), file=sys.stderr)
        return "refused", None
    finally:
        signal.alarm(0)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=["python", "commands", "spark", "shapes"])
    parser.add_argument("--rows", default="1000,100000,1000000")
    parser.add_argument("--shapes", default="plain", help=f"all, or some of {' ; '.join(SHAPES)}")
    parser.add_argument("--only", default="")
    parser.add_argument("--most", type=int, default=120, help="seconds for one job")
    parser.add_argument("--cpu", action="store_true", help="processor time, for a busy machine")
    given = parser.parse_args()
    sizes, clock = [*map(int, given.rows.split(","))], time.process_time if given.cpu else time.perf_counter
    warnings.simplefilter("ignore")
    with tempfile.TemporaryDirectory() as scratch:
        parts = {"python": in_python, "shapes": beside_the_peer}
        parts |= {
            "commands": partial(on_command_line, folder=Path(scratch)),
            "spark": partial(on_spark, folder=Path(scratch)),
        }

        def jobs_on(tables):
            jobs = parts[given.part](tables)
            return {name: make for name, make in jobs.items() if not given.only or name in given.only.split(",")}

        for make in jobs_on(Tables(600)).values() if given.part in ("python", "shapes") else ():
            timed(make, given.most, clock)  # loads the kernels
        heading("Table", "Job", *(f"{rows:,} rows" for rows in sizes))
        for shape in SHAPES if given.shapes == "all" else given.shapes.split(";"):
            by_size = [(tables := Tables(rows, shape), jobs_on(tables)) for rows in sizes]
            for name in (name for name in by_size[0][1] if name not in UNCHANGED.get(shape, ())):
                cells = []
                for tables, jobs in by_size:
                    seconds, predict = timed(jobs[name], given.most, clock)
                    if given.part == "shapes" and predict:
                        miss = predict(slice(20_000)) - tables.log["truth"][:20_000].to_numpy()
                        one_row = min(timeit.repeat(partial(predict, slice(1)), number=1, repeat=5))
                        seconds += f" s, {np.sqrt(np.mean(miss**2)):.3f}, {one_row * 1000:.1f} ms"
                    cells.append(seconds)
                row(shape, f"`{name}`", *cells)


if __name__ == "__main__":
    main()
