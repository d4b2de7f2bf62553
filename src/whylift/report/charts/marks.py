"""Marks that several charts draw from a list of records."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.lines import Line2D

from whylift.arrays import Floats
from whylift.report.charts.style import Record


def get_column(records: Sequence[Record], key: str) -> Floats:
    """Return the values of `key`. None becomes NaN, which Matplotlib does not draw."""
    return np.array([record[key] for record in records], float)


def draw_points(axes: Axes, x: Any, y: Any, color: str, marker: str = "o", **style: Any) -> Line2D:
    """Draw unconnected markers, and return them for the legend."""
    return axes.plot(x, y, linestyle="none", marker=marker, color=color, clip_on=False, zorder=3, **style)[0]


def draw_intervals(
    axes: Axes, positions: Any, records: Sequence[Record], color: str, vertical: bool = False, **style: Any
) -> None:
    """Draw a segment from each record's "low" to its "high". One line with NaN gaps is the cheapest artist."""
    ends = np.array([(record["low"], record["high"], np.nan) for record in records], float).ravel()
    coordinates = (np.repeat(positions, 3), ends)
    axes.plot(*(coordinates if vertical else coordinates[::-1]), color=color, **style)


def draw_band(axes: Axes, x: Floats, records: Sequence[Record], color: str) -> None:
    """Shade the area between the records' "low" and "high"."""
    axes.fill_between(x, get_column(records, "low"), get_column(records, "high"), color=color, alpha=0.16, linewidth=0)
