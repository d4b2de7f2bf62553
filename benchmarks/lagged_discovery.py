"""Precision and recall of `discover(time=)` on random vector autoregressions: python lagged_discovery.py [RUN_COUNT].

An edge between two columns counts as found only at its true lag.
"""

import sys
import time

import numpy as np
import polars as pl
from harness import heading, row

import whylift as wl

COLUMN_COUNT, MAX_LAG, BURN_IN = 6, 3, 50
# The keywords of `simulate_series`, then those of `discover`.
CASES = {
    "120 days": ({"length": 120}, {}),
    "365 days": ({}, {}),
    "365 days, pc": ({}, {"method": "pc"}),
    "365 days, random walks": ({"has_walks": True}, {}),
    "365 days, 10% absent": ({"absent_share": 0.1}, {}),
    "1,095 days": ({"length": 1095}, {}),
    "50 units, 30 days": ({"length": 30, "unit_count": 50}, {}),
    "500 units, 10 days": ({"length": 10, "unit_count": 500}, {"max_lag": 3}),
    "365 days, without time": ({}, {"time": None, "unit": None, "ignore": ["day", "unit"]}),
}


def draw_coefficients(random, has_walks):
    """Draw a stable [lag, effect, cause] array with 3 same-period and 5 lagged edges, beside each column's own lag."""
    pairs = np.argwhere(np.tri(COLUMN_COUNT, k=-1))
    while True:
        coefficients = np.zeros((MAX_LAG + 1, COLUMN_COUNT, COLUMN_COUNT))
        coefficients[1] = np.diag(random.uniform(0.2, 0.8, COLUMN_COUNT))
        for index, (effect, cause) in enumerate(random.permutation(pairs)[:8]):
            lag = 0 if index < 3 else random.integers(1, MAX_LAG + 1)
            if lag and not has_walks and random.random() < 0.5:
                effect, cause = cause, effect
            coefficients[lag, effect, cause] = random.uniform(0.2, 0.6) * random.choice([-1, 1])
        companion = np.eye(MAX_LAG * COLUMN_COUNT, k=-COLUMN_COUNT)
        companion[:COLUMN_COUNT] = np.linalg.solve(np.eye(COLUMN_COUNT) - coefficients[0], np.hstack(coefficients[1:]))
        if np.abs(np.linalg.eigvals(companion)).max() < 0.97:
            break
    if has_walks:
        roots = np.flatnonzero(np.count_nonzero(coefficients, axis=(0, 2)) == 1)
        coefficients[1, roots, roots] = 1
    return coefficients


def simulate_series(random, length=365, unit_count=1, has_walks=False, absent_share=0.0):
    """Return a table with unit effects, trends and weekly seasonality, and its (cause, effect, lag) edges."""
    coefficients = draw_coefficients(random, has_walks)
    inverse = np.linalg.inv(np.eye(COLUMN_COUNT) - coefficients[0])
    values = random.normal(size=(BURN_IN + length, unit_count, COLUMN_COUNT))
    for period in range(MAX_LAG, len(values)):
        inherited = sum(values[period - lag] @ coefficients[lag].T for lag in range(1, MAX_LAG + 1))
        values[period] = (values[period] + inherited) @ inverse.T
    periods, units = np.divmod(np.arange(length * unit_count), unit_count)
    values = values[BURN_IN:].reshape(-1, COLUMN_COUNT) + random.normal(0, 3, (unit_count, COLUMN_COUNT))[units]
    values += random.normal(size=(7, COLUMN_COUNT))[periods % 7]
    values += np.outer(periods / length, random.normal(0, 5, COLUMN_COUNT))
    names = [f"x{index}" for index in random.permutation(COLUMN_COUNT)]
    table = pl.DataFrame(values, names).with_columns(
        day=np.datetime64("2024-01-01") + periods.astype("m8[D]"), unit=units
    )
    edges = {(names[cause], names[effect], lag) for lag, effect, cause in np.argwhere(coefficients) if cause != effect}
    return table.filter(random.random(len(table)) >= absent_share), edges


def count_matches(graph, true_edges):
    """Count the correct, found and true lagged edges; the same for same-period links; and correct and all arrows."""
    edges = [edge for edge in graph.lagged_edges if edge.source != edge.target]
    lagged = {(edge.source, edge.target, edge.lag) for edge in edges if edge.lag}
    true_lagged = {edge for edge in true_edges if edge[2]}
    links = {frozenset((edge.source, edge.target)) for edge in edges if not edge.lag}
    true_links = {frozenset(edge[:2]) for edge in true_edges if not edge[2]}
    arrows = {(edge.source, edge.target, 0) for edge in edges if not edge.lag and edge.mark == "->"}
    return (
        *map(len, (lagged & true_lagged, lagged, true_lagged)),
        *map(len, (links & true_links, links, true_links)),
        *map(len, (arrows & true_edges, arrows)),
    )


def main(run_count):
    shares = {
        "Lagged precision": (0, 1),
        "Lagged recall": (0, 2),
        "Same-period precision": (3, 4),
        "Same-period recall": (3, 5),
        "Oriented": (7, 4),
        "Correctly": (6, 7),
    }
    heading("Data", *shares, "CPU seconds")
    for label, (shape, options) in CASES.items():
        counts, start_time = np.zeros(8), time.process_time()
        for seed in range(run_count):
            table, edges = simulate_series(np.random.default_rng(seed), **shape)
            counts += count_matches(wl.discover(table, **{"time": "day", "unit": "unit"} | options, n_jobs=1), edges)
        cells = [f"{counts[part] / counts[total]:.0%}" if counts[total] else "" for part, total in shares.values()]
        row(label, *cells, f"{(time.process_time() - start_time) / run_count:.2f}")


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 50)
