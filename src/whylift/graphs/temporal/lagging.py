"""Time series as a search problem: lagged copies of the variables, and constraints that keep causes before effects."""

from dataclasses import dataclass, replace
from functools import cache

import numpy as np

from whylift.arrays import Floats, Integers, Mask
from whylift.data.labels import find_column
from whylift.errors import InputError, listed, quoted
from whylift.graphs.knowledge import Constraints, Knowledge
from whylift.graphs.moments import columns_of, embedded
from whylift.graphs.projection import Projection
from whylift.graphs.temporal.edge_test import SerialTest
from whylift.graphs.temporal.history import FEATURE_COUNT, build_history
from whylift.graphs.temporal.panel_bias import correct_panel_bias
from whylift.graphs.temporal.periods import Periods
from whylift.graphs.temporal.seasonality import ABSORBED_VARIANCE, select_adjustment
from whylift.graphs.timing import format_node, parse_node
from whylift.graphs.variables import LEAST_ROWS, Variables

MAX_CELL_COUNT = 100_000_000
_MAX_NODE_COUNT = 5000
_DEFAULT_MAX_LAG, _DEFAULT_NODE_COUNT, _PERIODS_PER_LAG = 7, 600, 8
_MIN_COMPLETE_SHARE = 0.8
_MIN_LENGTH_FOR_FULL_HISTORY = 30
_MIN_PANEL_LENGTH = 4  # periods beyond max_lag


class TooFewSeriesError(InputError):
    """The period or the unit determines every column, or all but one."""


@dataclass(frozen=True)
class AdjustedSeries:
    """Variables with the projection that removes their trends, and the test that their edges must pass."""

    variables: Variables
    test: SerialTest
    notes: list[str]


def choose_max_lag(variable_count: int, periods: Periods) -> int:
    """Seven periods, or fewer for short or very many series."""
    node_count = min(_DEFAULT_NODE_COUNT, MAX_CELL_COUNT // len(periods.units))
    return max(1, min(_DEFAULT_MAX_LAG, int(periods.mean_length // _PERIODS_PER_LAG), node_count // variable_count - 1))


def count_history_features(periods: Periods) -> int:
    """Long averages would add to the bias of fixed effects in short panels."""
    return FEATURE_COUNT if periods.mean_length >= _MIN_LENGTH_FOR_FULL_HISTORY else 1


def build_lagged_series(variables: Variables, periods: Periods, max_lag: int) -> AdjustedSeries:
    """Add each variable's copies at lags 1 to `max_lag`. `variables` are in the order of the table's rows."""
    _validate_size(variables, max_lag)
    if periods.unit_count > 1 and periods.mean_length < max_lag + _MIN_PANEL_LENGTH:
        raise InputError(
            f"Units have {periods.mean_length:.1f} periods on average, and separating unit effects from lags up to "
            f"{max_lag} needs {max_lag + _MIN_PANEL_LENGTH}. Lower --max-lag, or omit --time and keep --unit."
        )
    variables = variables.take(periods.order)
    adjustment = select_adjustment(embedded(variables, False)[0], periods)
    variables, notes = drop_absorbed_variables(variables, adjustment.projection)
    rows = np.flatnonzero(periods.elapsed >= max_lag)
    source_rows = np.array([periods.find_lagged_rows(lag)[rows] for lag in range(max_lag + 1)])
    padded = np.pad(variables.values, ((0, 0), (0, 1)), constant_values=np.nan)
    values = np.vstack([padded[:, lagged_rows] for lagged_rows in source_rows])
    is_complete = ~np.isnan(values.sum(axis=0))
    if is_complete.sum() >= _MIN_COMPLETE_SHARE * len(rows):
        rows, source_rows, values = rows[is_complete], source_rows[:, is_complete], values[:, is_complete]
    projection = adjustment.projection.take(rows)
    usable_count = (source_rows >= 0).sum(axis=1).min()
    if usable_count < LEAST_ROWS or usable_count - projection.rank < LEAST_ROWS / 2:
        raise InputError(
            f"With --max-lag {max_lag}, {usable_count:,} rows have earlier periods at every lag, which is too few "
            "beside the trend and fixed effects. Lower --max-lag, or give more consecutive periods."
        )
    names = [format_node(name, lag) for lag in range(max_lag + 1) for name in variables.names]
    lags = np.repeat(np.arange(max_lag + 1), len(variables))
    lagged = Variables(names, values, np.tile(variables.levels, max_lag + 1), len(rows), lags, projection)
    lagged = correct_panel_bias(lagged)

    @cache
    def build_column_history(column: str) -> Floats:
        node = variables.names.index(column)
        columns = columns_of(variables.values[node], variables.levels[node], False)
        return build_history(columns, periods.units, count_history_features(periods))

    def get_history(node: str) -> Floats:
        column, lag = parse_node(node)
        return build_column_history(column)[:, source_rows[lag]]

    test = SerialTest(get_history, periods.indices[rows] if periods.unit_count > 1 else None)
    notes.insert(0, f"Every column was adjusted for: {', '.join(adjustment.labels)}.")
    return AdjustedSeries(replace(lagged, blocks=number_blocks(len(rows))), test, notes)


def number_blocks(row_count: int) -> Integers:
    """Number blocks of consecutive rows, which the bootstrap draws whole."""
    return np.arange(row_count) // min(50, round(row_count ** (1 / 3)))


def _validate_size(variables: Variables, max_lag: int) -> None:
    if reserved := [name for name in variables.names if parse_node(name)[1]]:
        raise InputError(f"The column name {quoted(reserved[0])} is reserved for a lagged node. Rename or --ignore it.")
    node_count = len(variables) * (max_lag + 1)
    if node_count > _MAX_NODE_COUNT or node_count * variables.rows > MAX_CELL_COUNT:
        raise InputError(
            f"With --max-lag {max_lag} there are {node_count:,} nodes and {variables.rows:,} rows, and the limits are "
            f"{_MAX_NODE_COUNT:,} nodes and {MAX_CELL_COUNT:,} cells. Lower --max-lag, or name fewer --columns."
        )


def drop_absorbed_variables(variables: Variables, projection: Projection) -> tuple[Variables, list[str]]:
    """Drop the variables that the `projection` determines, such as a weekend flag, with a note that names them."""
    columns, spans = embedded(variables, False)
    variances = np.nanvar(projection.residualize(columns), axis=1)
    is_absorbed = np.maximum.reduceat(variances, spans[:, 2]) < ABSORBED_VARIANCE
    if not is_absorbed.any():
        return variables, []
    names = listed(np.array(variables.names)[is_absorbed])
    if np.count_nonzero(~is_absorbed) < 2:
        raise TooFewSeriesError(
            f"The period or the unit determines {names}, which leaves fewer than 2 columns to search. Add columns that "
            "vary within a unit over time."
        )
    note = f"The period or the unit determines {names}, so the graph omits it. Its influence is adjusted for."
    return variables.in_order(np.flatnonzero(~is_absorbed)), [note]


def build_lagged_constraints(knowledge: Knowledge | None, variables: Variables) -> Constraints:
    """Forbid edges into lagged nodes. Tiers, and forbidden edges from a column, hold at every lag."""
    names, is_lagged = variables.names, variables.is_lagged
    excluded: Mask = np.tile(is_lagged, (len(names), 1))
    if knowledge is not None:
        _validate_knowledge(knowledge, variables)
    constraints = Constraints.of(knowledge, names)
    current_nodes = [names.index(parse_node(name)[0]) for name in names]
    forbidden = constraints.forbidden | constraints.forbidden[current_nodes] | excluded
    return replace(constraints, forbidden=forbidden, excluded=excluded)


def _validate_knowledge(knowledge: Knowledge, variables: Variables) -> None:
    effects = [effect for _, effect in (*knowledge.required, *knowledge.priors)]
    for name in (*effects, *(name for tier in knowledge.tiers for name in tier)):
        if parse_node(find_column(name, variables.names, "knowledge's"))[1]:
            raise InputError(
                f"The knowledge puts the lagged node {quoted(name)} in a tier or at the head of an edge. Write an "
                'effect without a lag, as in "price[t-2] -> sales", and put only columns in tiers.'
            )
