"""What the benchmark scripts share: repeated runs on all cores, Markdown tables, and charts."""

import os
import platform
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import numpy as np
lazy import matplotlib
lazy from matplotlib.figure import Figure


def repeat(run, count, *arguments):
    """`run(seed, *arguments)` for each seed, as an array with a row for each."""
    # Not forked: a child would hang in Polars once the parent has used it.
    with ProcessPoolExecutor(mp_context=get_context("spawn")) as pool:
        columns = ([argument] * count for argument in arguments)
        return np.array(list(pool.map(run, range(1, count + 1), *columns, chunksize=max(1, count // 50))), float)


def covers(estimate, truth):
    return estimate.low <= truth <= estimate.high


def heading(*columns):
    print(f"\n{os.cpu_count()} cores, {platform.machine()}, Python {platform.python_version()}\n")
    row(*columns)
    row(*["---"] * len(columns))


def row(*cells):
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def save_chart(name, points, x, y, y_scale="linear", column=None):
    """Write docs/charts/`name`.svg, with a line for each "Method" and a panel for each value of `column`."""
    panels = list(dict.fromkeys(point.get(column) for point in points))
    figure = Figure(figsize=(4.5 + 2.5 * len(panels), 3.2), layout="constrained")
    for axes, panel in zip(figure.subplots(1, len(panels), sharey=True, squeeze=False)[0], panels, strict=True):
        for method in dict.fromkeys(point["Method"] for point in points):
            series = [point for point in points if (point["Method"], point.get(column)) == (method, panel)]
            axes.plot([point[x] for point in series], [point[y] for point in series], marker="o", label=method)
        axes.set(title=panel, xlabel=x, ylabel=y, yscale=y_scale)
        axes.label_outer()
    figure.legend(*axes.get_legend_handles_labels(), loc="outside right upper", frameon=False)
    with matplotlib.rc_context({"svg.hashsalt": name, "svg.fonttype": "none"}):
        figure.savefig(Path(__file__).parents[1] / "docs" / "charts" / f"{name}.svg", metadata={"Date": None})
