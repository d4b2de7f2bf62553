"""Axis scales: limits, tick positions and tick labels."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import accumulate
from typing import Literal

import numpy as np
from matplotlib.ticker import MaxNLocator

from whylift.report.charts.style import FONT_SIZE
from whylift.typography import wrap_text

LINE_HEIGHT = 15
_MAX_LABEL_WIDTH, _MAX_LABEL_LINE_COUNT = 200, 3


@dataclass(frozen=True)
class NumericScale:
    """A continuous axis. The values of a "date" scale are days since 1970."""

    title: str
    kind: Literal["number", "integer", "percent", "date"] = "number"
    padding: float = 0.04  # at each end, as a fraction of the data range
    starts_at_zero: bool = False

    def compute_limits(self, low: float, high: float) -> tuple[float, float]:
        """Pad the data range. An empty or constant range is widened."""
        if not (math.isfinite(low) and math.isfinite(high)):
            low = high = 0
        margin = self.padding * (high - low)
        if math.isclose(low, high, rel_tol=1e-12):
            margin = 1 if self.kind == "date" else abs(low) / 10 or 1
        return 0 if self.starts_at_zero else low - margin, high + margin

    def compute_ticks(self, low: float, high: float, max_interval_count: int) -> dict[float, str]:
        """Map each tick position from `low` to `high` to its label."""
        if self.kind == "date":
            return _compute_date_ticks(low, high, max_interval_count)
        is_integer = self.kind == "integer"
        locator = MaxNLocator(
            max_interval_count, steps=[1, 2, 5, 10], integer=is_integer, min_n_ticks=1 if is_integer else 2
        )
        candidates = np.asarray(locator.tick_values(low, high))
        step = float(candidates[1] - candidates[0])
        positions = [value for value in candidates.tolist() if low - step / 1e6 <= value <= high + step / 1e6]
        step_exponent = math.floor(math.log10(step) + 0.01)
        if self.kind == "percent":
            number_format = f"z.{max(0, -step_exponent - 2)}%"
        elif -6 <= step_exponent <= 8:
            number_format = f"z,.{max(0, -step_exponent)}f"
        else:
            number_format = f"z.{max(1, math.floor(math.log10(np.abs(candidates).max())) - step_exponent + 1)}g"
        return {value: format(value, number_format).replace("-", "−") for value in positions}


class CategoryScale:
    """A vertical axis with a row for each distinct label. Its unit is the point, and it runs from the top down."""

    def __init__(self, labels: Iterable[str], min_row_height: float) -> None:
        self.label_lines = {
            label: wrap_text(label, _MAX_LABEL_WIDTH, FONT_SIZE, _MAX_LABEL_LINE_COUNT)
            for label in dict.fromkeys(labels)
        }
        heights = [max(min_row_height, LINE_HEIGHT * len(lines) + 4) for lines in self.label_lines.values()]
        self.height = max(sum(heights), min_row_height)
        self.positions = {
            label: end - height / 2
            for label, height, end in zip(self.label_lines, heights, accumulate(heights), strict=True)
        }


def _compute_date_ticks(low: float, high: float, max_interval_count: int) -> dict[float, str]:
    """Use the coarsest calendar unit that gives three ticks."""
    start, end = np.array([math.ceil(low), math.floor(high)], "datetime64[D]")
    for dtype in ("datetime64[Y]", "datetime64[M]", "datetime64[D]"):
        dates = np.arange(start.astype(dtype).astype(int), end.astype(dtype).astype(int) + 1).astype(dtype)
        if len(dates := dates[dates >= start]) >= 3:
            break
    dates = dates[:: len(dates) // (max_interval_count + 1) + 1]
    return {float(date.astype("datetime64[D]").astype(int)): str(date) for date in dates}
