"""Smooth curves as a few columns."""

import numpy as np

from whylift.arrays import Floats


def spline_bends(values: Floats, knots: Floats) -> Floats:
    """A natural cubic spline's terms beyond the line (Hastie, Tibshirani and Friedman 2009, section 5.2.1)."""
    values, knots = (values - knots[0]) / np.ptp(knots), (knots - knots[0]) / np.ptp(knots)
    cubes = (values - knots[:, None]).clip(0)
    cubes *= cubes * cubes  # a power would take several times as long
    slopes = (cubes[:-1] - cubes[-1]) / (1 - knots[:-1, None])
    return slopes[:-1] - slopes[-1]
