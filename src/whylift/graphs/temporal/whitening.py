"""Serially dependent rows without a `time` column: the search gets what earlier rows do not predict."""

from dataclasses import replace
from functools import cache

import numpy as np
from scipy import fft
from scipy.special import ndtri

from whylift.arrays import Floats, Integers
from whylift.errors import InputError
from whylift.graphs.moments import columns_of, embedded
from whylift.graphs.temporal.edge_test import SerialTest
from whylift.graphs.temporal.history import build_history
from whylift.graphs.temporal.lagging import (
    MAX_CELL_COUNT,
    AdjustedSeries,
    count_history_features,
    drop_absorbed_variables,
    number_blocks,
)
from whylift.graphs.temporal.periods import Periods
from whylift.graphs.temporal.seasonality import ABSORBED_VARIANCE, select_adjustment
from whylift.graphs.variables import LEAST_ROWS, Variables

_ROWS_PER_REGRESSOR = 8
_STRIDE_ALPHA, _MIN_PEAK_RATIO = 1e-4, 0.8
_FAMILYWISE_ERROR_RATE = 0.01  # low, because the test is approximate where the units are unknown
_NOTE = (
    "The rows are serially dependent, so every column was adjusted for trends, cycles and the preceding rows, and the "
    "graph has only same-period edges. Name the period column with --time, and a panel's unit with --unit, for lagged "
    "edges and effects."
)


def build_whitened_series(variables: Variables, units: Integers) -> AdjustedSeries:
    """Treat the rows of each of the `units` as consecutive periods."""
    periods = Periods.from_row_order(units)
    variables = variables.take(periods.order)
    projection = select_adjustment(embedded(variables, False)[0], periods).projection
    variables, notes = drop_absorbed_variables(variables, projection)
    numbers = variables.values[variables.levels == 0] if not variables.discrete else embedded(variables, False)[0]
    groupings, has_history = [periods.units], periods.elapsed > 0
    stride = _find_stride(projection.residualize(numbers)) if periods.unit_count == 1 else 1
    if stride > 1:
        groupings.append(periods.indices % stride)
        has_history = periods.elapsed >= stride
    rows = np.flatnonzero(has_history)
    budget = min(len(rows) // _ROWS_PER_REGRESSOR, MAX_CELL_COUNT // 2 // variables.rows)
    feature_count = int(np.clip(budget // (len(numbers) * len(groupings)), 1, count_history_features(periods)))
    if len(rows) - projection.rank - feature_count * len(numbers) * len(groupings) < max(LEAST_ROWS / 2, len(rows) / 4):
        raise InputError(
            f"The rows are serially dependent, and {variables.rows:,} rows are too few to adjust {len(variables):,} "
            "columns for that. Name the period column with --time, or name fewer --columns."
        )
    histories = (build_history(numbers, groups, feature_count) for groups in groupings)
    projection = projection.add_regressors(*histories).take(rows)
    whitened, more_notes = drop_absorbed_variables(variables.take(rows), projection)

    @cache
    def get_history(name: str) -> Floats:
        node = variables.names.index(name)
        columns = columns_of(variables.values[node], variables.levels[node], False)
        features = [build_history(columns, groups, count_history_features(periods)) for groups in groupings]
        return np.vstack(features)[:, rows]

    whitened = replace(whitened, projection=projection, blocks=number_blocks(len(rows)))
    test = SerialTest(get_history, stride=stride, familywise_error_rate=_FAMILYWISE_ERROR_RATE)
    return AdjustedSeries(whitened, test, [_NOTE, *notes, *more_notes])


def _find_stride(columns: Floats) -> int:
    """Find the distance at which rows resemble each other, as in a panel that is sorted by period, then by unit."""
    columns = np.nan_to_num(columns)
    slopes = (columns[:, 1:] * columns[:, :-1]).sum(axis=1) / np.square(columns).sum(axis=1).clip(1e-12)
    residuals = columns[:, 1:] - slopes[:, None] * columns[:, :-1]
    residuals /= np.sqrt(residuals.var(axis=1, keepdims=True) + ABSORBED_VARIANCE)
    row_count = residuals.shape[1]
    length = fft.next_fast_len(2 * row_count, real=True)
    sums = fft.irfft(sum(np.square(np.abs(fft.rfft(row, length))) for row in residuals), length)[2 : row_count // 3 + 2]
    deviation = np.sqrt(np.square(residuals @ residuals.T).sum() / row_count)
    if sums.max() < -ndtri(_STRIDE_ALPHA / len(sums)) * deviation:
        return 1
    return int(np.argmax(sums >= _MIN_PEAK_RATIO * sums.max())) + 2
