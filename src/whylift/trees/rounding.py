"""Bin edges and bounds for long integers, which may be phone or account numbers, that repeat no row's value."""

import numpy as np

from whylift.arrays import Floats, Integers

_MIN_LONG_INTEGER = 1e7  # 8 digits
_BOUND_MARGIN = 0.01  # of the range


def has_long_integers(ordered: Floats) -> bool:
    """Whether these sorted values are all integers, and some have 8 or more digits."""
    return bool(max(-ordered[0], ordered[-1]) >= _MIN_LONG_INTEGER and (np.rint(ordered) == ordered).all())


def round_edges(ordered: Floats, steps: Integers) -> Floats:
    """An edge near each of the `steps`, the indices at which bins start. It moves by at most a quarter of a bin."""
    bin_sizes = np.diff(steps, prepend=0, append=len(ordered))
    margins = np.minimum(bin_sizes[:-1], bin_sizes[1:]) // 4
    return np.array([*map(_find_roundest, ordered[steps - 1 - margins], ordered[steps + margins])], np.float64)


def round_bounds(low: float, high: float) -> tuple[float, float]:
    """Round the bounds that are long integers outward."""
    margin = _BOUND_MARGIN * (high - low or abs(high))
    return (
        _find_roundest(low - margin, low) if abs(low) >= _MIN_LONG_INTEGER else low,
        _find_roundest(high, high + margin) if abs(high) >= _MIN_LONG_INTEGER else high,
    )


def _find_roundest(low: float, high: float) -> float:
    """The number with the fewest significant digits strictly between `low` and `high`, or else their midpoint."""
    midpoint = float(low / 2 + high / 2)
    candidates = (float(f"{midpoint:.{digit_count}g}") for digit_count in range(1, 17))
    return next((candidate for candidate in candidates if low < candidate < high), midpoint)
