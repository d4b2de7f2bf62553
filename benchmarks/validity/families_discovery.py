"""False edges between independent series, and coverage of the effects that graphs identify."""

from collections.abc import Iterator
from functools import partial

import numpy as np
import polars as pl
from checks import Check, Family, check_interval, check_verdict
from scipy.signal import lfilter

import whylift as wl

SERIES_KINDS = (
    "walk",
    "autoregression",
    "local_level",
    "trend",
    "seasonal",
    "growth",
    "geometric",
    "counts",
    "level_shifts",
)
PANEL_LAYOUTS = ("by_unit", "by_period", "repeated", "joined")


def draw_series(random: np.random.Generator, length: int, kind: str) -> np.ndarray:
    time, noise = np.arange(length), random.standard_t(random.choice([5, 100]), length)
    weekly = random.uniform(0, 3) * random.normal(size=7)[time % 7]
    walk = (random.normal(size=length) + random.choice([0, 0.2])).cumsum()
    match kind:
        case "walk":
            return walk
        case "autoregression":
            return lfilter([1], [1, -random.uniform(0.3, 0.98)], noise)
        case "local_level":
            return random.uniform(0.1, 1) * walk + noise
        case "trend":
            return random.normal(0, 8) * (time / length) ** random.uniform(0.5, 3) + noise
        case "seasonal":
            return weekly + 3 * np.sin(2 * np.pi * time / random.choice([30.4, 91.3, 365.25]) + random.random()) + noise
        case "growth":
            return np.exp(random.uniform(0.5, 2.5) * time / length + 0.1 * (weekly + noise))
        case "geometric":
            return np.exp(random.uniform(0.3, 1.5) * walk / walk.std())
        case "counts":
            return random.poisson(np.exp(random.uniform(1, 4) + 0.1 * weekly + 0.5 * walk / walk.std())).astype(float)
    return noise + (random.normal(0, 4, length) * (random.random(length) < 3 / length)).cumsum()


def draw_independent_series(random: np.random.Generator, length: int) -> pl.DataFrame:
    kinds = random.choice(random.choice(SERIES_KINDS, random.integers(1, 4)), random.integers(3, 8))
    return pl.DataFrame({f"x{index}": draw_series(random, length, kind) for index, kind in enumerate(kinds)})


def add_dates(table: pl.DataFrame, periods: np.ndarray) -> pl.DataFrame:
    return table.with_columns(day=np.datetime64("2024-01-01") + periods.astype("m8[D]"))


def has_cross_edge(graph: wl.Graph) -> bool:
    return any(edge.source != edge.target for edge in graph.lagged_edges)


def simulate_series(random: np.random.Generator, size: int) -> Iterator[Check]:
    table = draw_independent_series(random, size)
    yield check_verdict("discover", has_cross_edge(wl.discover(table)))
    table = add_dates(table, np.arange(size)).filter(random.random(size) >= random.choice([0, 0, 0.02]))
    graph = wl.discover(table, time="day", max_lag=[1, 2, 3, None][random.integers(4)])
    yield check_verdict("discover(time=)", has_cross_edge(graph))


def draw_independent_panel(random: np.random.Generator, size: int, length: int) -> pl.DataFrame:
    """Units differ in level and scale, and each column has shocks that all units share."""
    unit_count = size // length
    units, periods = np.divmod(np.arange(unit_count * length), length)
    scales = random.lognormal(0, random.choice([0, 0.5]), (unit_count, 1))
    columns = {}
    for index in range(random.integers(3, 6)):
        series = lfilter([1], [1, -random.choice([0, 0.5, 0.9, 1])], random.normal(size=(unit_count, length)))
        shared = random.choice([0, 0.5]) * draw_series(random, length, random.choice(["walk", "seasonal"]))
        columns[f"x{index}"] = (scales * series + random.normal(0, 3, (unit_count, 1)) + shared * (length > 10)).ravel()
    return add_dates(pl.DataFrame(columns).with_columns(store=units), periods)


def simulate_panel(random: np.random.Generator, size: int) -> Iterator[Check]:
    table = draw_independent_panel(random, size, random.choice([8, 25, 60, size // 4]))
    graph = wl.discover(table, time="day", unit="store", max_lag=random.integers(1, 3))
    yield check_verdict("discover(time=, unit=)", has_cross_edge(graph))


def simulate_unlabeled_panel(random: np.random.Generator, size: int) -> Iterator[Check]:
    layout = random.choice(PANEL_LAYOUTS)
    lengths = [25, 60, size // 4] if layout in ("by_unit", "by_period") else [2, 4, 8]
    table = draw_independent_panel(random, size, random.choice(lengths))
    if layout == "by_period":
        table = table.sort("day", "store")
    if layout == "joined":
        table = table.with_columns(pl.col("x0", "x1").first().over("store"))[random.permutation(len(table))]
    yield check_verdict("discover", has_cross_edge(wl.discover(table, ignore=["day", "store"])))
    if layout in ("repeated", "joined"):
        yield check_verdict("discover(unit=)", has_cross_edge(wl.discover(table, unit="store", ignore="day")))


def simulate_sorted_rows(random: np.random.Generator, size: int) -> Iterator[Check]:
    noise = random.choice(["gaussian", "exponential"])
    seed, is_nonlinear = random.integers(2**31), random.random() < 0.2
    table = wl.datasets.simulate_graph(5, size, degree=2, noise=noise, nonlinear=is_nonlinear, random_state=seed).table
    keys = random.permutation(table.columns)[: random.integers(1, 4)].tolist()
    table = table.with_columns((pl.col(name) * random.choice([1, 3, 20])).round() for name in keys[:-1])
    sorted_table = table.sort(keys, descending=(random.random(len(keys)) < 0.5).tolist())
    yield check_verdict("sorting changes the graph", wl.discover(sorted_table) != wl.discover(table))


def draw_slopes(random: np.random.Generator, count: int) -> np.ndarray:
    return random.uniform(0.4, 1, count) * random.choice([-1, 1], count)


def simulate_static_effects(random: np.random.Generator, size: int) -> Iterator[Check]:
    confounder, instrument, *noise = random.standard_t(random.choice([6, 100]), (5, size))
    slopes = draw_slopes(random, 5)
    cause = slopes[0] * confounder + slopes[1] * instrument + noise[0]
    mediator = slopes[2] * cause + noise[1]
    outcome = slopes[3] * mediator + slopes[4] * confounder + noise[2]
    table = {"c": confounder, "z": instrument, "x": cause, "m": mediator, "y": outcome}
    truth = slopes[2] * slopes[3]
    graphs = {
        "front door": wl.Graph(["x -> m", "m -> y", "x <-> y"]),
        "instrument": wl.Graph(["z -> x", "x -> y", "x <-> y"]),
        "back door, discovered": wl.discover(table, "order", knowledge=wl.Knowledge(tiers=[["c", "z"], "x", "m", "y"])),
    }
    for name, graph in graphs.items():
        yield check_interval(name, graph.effect(table, "x", "y").estimate, truth)


def simulate_lagged_effects(random: np.random.Generator, size: int, is_panel: bool) -> Iterator[Check]:
    """c confounds x and y in the same period, and x acts on y after `lag` periods."""
    length = random.choice([12, 30, size // 5]) if is_panel else size
    unit_count, burn_in, lag = size // length, 30, int(random.integers(0, 3))
    slopes, persistence = draw_slopes(random, 3), random.uniform(0, 0.8, 3)
    persistence[0] = persistence[0] if is_panel else random.choice([persistence[0], 1])
    noise = random.standard_t(random.choice([6, 100]), (3, unit_count, length + burn_in))
    confounder = lfilter([1], [1, -persistence[0]], noise[0])
    cause = lfilter([1], [1, -persistence[1]], slopes[0] * confounder + noise[1])
    delayed = lfilter([0] * lag + [slopes[1]], [1], cause)
    outcome = lfilter([1], [1, -persistence[2]], delayed + slopes[2] * confounder + noise[2])
    units, periods = np.divmod(np.arange(unit_count * length), length)
    columns = {
        name: series[:, burn_in:].ravel()
        + random.normal(0, 3, unit_count)[units]
        + random.normal(size=7)[periods % 7]
        + random.normal(0, 5) * periods / length
        for name, series in zip("cxy", (confounder, cause, outcome), strict=True)
    }
    table = add_dates(pl.DataFrame(columns).with_columns(store=units), periods)
    knowledge = wl.Knowledge(tiers=["c", "x", "y"])
    graph = wl.discover(table, "order", time="day", unit="store", max_lag=2, knowledge=knowledge)
    yield check_interval("direct lag", graph.effect(table, "x", "y", lag=lag).estimate, slopes[1])
    next_effect = graph.effect(table, "x", "y", lag=lag + 1).estimate
    yield check_interval("one period later", next_effect, slopes[1] * (persistence[1] + persistence[2]))


FAMILIES = [
    Family("discovery_series", simulate_series, {200: 1000, 2000: 50}),
    Family("discovery_panel", simulate_panel, {600: 1000, 6000: 50}),
    Family("discovery_unlabeled_panel", simulate_unlabeled_panel, {600: 1000, 6000: 50}),
    Family("discovery_sorted_rows", simulate_sorted_rows, {500: 1000, 20_000: 50}),
    Family("graph_effect", simulate_static_effects, {1000: 1000, 20_000: 50}),
    Family("graph_effect_lagged", partial(simulate_lagged_effects, is_panel=False), {365: 1000, 3650: 50}),
    Family("graph_effect_panel", partial(simulate_lagged_effects, is_panel=True), {600: 1000, 6000: 50}),
]
