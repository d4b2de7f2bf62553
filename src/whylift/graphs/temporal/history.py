"""A few regressors that summarize all the earlier values of a series."""

import numpy as np

from whylift.arrays import Floats, Integers
from whylift.trees.compiling import kernel, reads, real, writes

# (decay, delay) of exponentially weighted means, the most useful first. A decay of 0 is a plain lag.
_FILTERS = ((0.0, 1), (0.8, 1), (0.0, 2), (0.96, 1), (0.5, 2))
FEATURE_COUNT = len(_FILTERS)


def build_history(columns: Floats, units: Integers, feature_count: int = FEATURE_COUNT) -> Floats:
    """Summarize the earlier rows of each row's unit, as (feature_count * columns, rows).

    Missing values are skipped. Until a unit has an observed value, the features are 0.
    """
    columns, units = np.ascontiguousarray(columns, np.float64), np.ascontiguousarray(units, np.int64)
    features = np.empty((feature_count, *columns.shape))
    for output, (decay, delay) in zip(features, _FILTERS, strict=False):
        _filter_series(columns, units, decay, delay - 1.0, output)
    return features.reshape(-1, len(units))


@kernel(reads("float64", 2), reads("int64"), real, real, writes("float64", 2))
def _filter_series(columns: Floats, units: Integers, decay: float, extra_delay: float, output: Floats) -> None:
    latest, previous = np.empty(units.max() + 1), np.empty(units.max() + 1)
    for index in range(len(columns)):
        latest[:] = np.nan
        for row in range(len(units)):
            unit, value = units[row], columns[index, row]
            if np.isnan(latest[unit]):
                output[index, row] = 0.0
                latest[unit] = previous[unit] = value
                continue
            output[index, row] = previous[unit] if extra_delay else latest[unit]
            if not np.isnan(value):
                previous[unit] = latest[unit]
                latest[unit] = decay * latest[unit] + (1 - decay) * value
