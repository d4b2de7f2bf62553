"""The effect of one series on another at a lag, by a linear regression on the cause's innovation."""

from collections.abc import Sequence

import networkx as nx
import numpy as np

from whylift.arrays import Floats
from whylift.data.table import Data, as_table
from whylift.errors import InputError, finite, listed, quoted
from whylift.estimate import Estimate, Sample
from whylift.graphs.columns import read_variables
from whylift.graphs.effect import EffectOptions, GraphEffect
from whylift.graphs.identify import Identifier
from whylift.graphs.moments import columns_of, embedded
from whylift.graphs.projection import Projection
from whylift.graphs.temporal.history import build_history
from whylift.graphs.temporal.lagging import count_history_features
from whylift.graphs.temporal.periods import Periods
from whylift.graphs.temporal.seasonality import ABSORBED_VARIANCE, select_adjustment
from whylift.graphs.timing import Timing, format_node, parse_node
from whylift.graphs.variables import LEAST_ROWS
from whylift.parallel import threads

_ROWS_PER_CONTROL = 10
_MIN_UNIT_CLUSTERS = 20
_REMAINING_BIAS_SHARE = 0.3  # of the jackknife's correction, as simulated on panels of 12 to 30 periods


class LaggedRegression:
    """Regresses an outcome on an earlier or same-period cause, given what preceded the cause."""

    def __init__(self, data: Data, timing: Timing, columns: list[str], categorical: Sequence[str]) -> None:
        self._table = table = as_table(data, [*columns, timing.time])
        self._names = {column: table.find(column, "graph's") for column in columns}
        unit = timing.unit and table.find(timing.unit, "unit")
        self._periods = Periods.read(table, table.find(timing.time, "time"), unit)
        names = list(self._names.values())
        variables = read_variables(table, names, list(categorical), names, True)
        self._variables = variables.take(self._periods.order)
        adjustment = select_adjustment(embedded(self._variables, False)[0], self._periods)
        self._projection, self._has_period_effects = adjustment.projection, adjustment.has_period_effects

    def estimate_slope(self, cause: str, outcome: str, lag: int, controls: list[str]) -> Estimate:
        """`controls` are nodes, with lags that count from the outcome's period."""
        periods = self._periods
        cause_values, outcome_values = self._shift(self._read_numbers(cause), lag), self._read_numbers(outcome)
        regressors = [self._shift(self._embed(column), offset) for column, offset in map(parse_node, controls)]
        histories = [
            build_history(self._embed(name), periods.units, count_history_features(periods))
            for name in (cause, outcome)
        ]
        others = [self._embed(name) for name in self._names if name not in (cause, outcome)]
        if others and sum(map(len, others)) * _ROWS_PER_CONTROL <= len(periods.units):
            histories.append(build_history(np.vstack(others), periods.units, 1))
        regressors.append(self._shift(np.vstack(histories), lag))
        projection = self._projection.add_regressors(*regressors)
        rows = ~np.isnan(cause_values[0] + outcome_values[0] + projection.regressors.sum(axis=0))
        rows &= periods.elapsed > lag
        if rows.sum() < LEAST_ROWS or rows.sum() - (projection := projection.take(rows)).rank < LEAST_ROWS / 2:
            raise InputError(
                f"At lag {lag}, {rows.sum():,} rows have {listed((cause, outcome))} and their earlier values, which is "
                "too few. Lower the lag, or give more periods."
            )
        pair = np.vstack([cause_values, outcome_values])[:, rows]
        slope, influence, leverage = _fit_slope(pair, projection, cause)
        if periods.unit_count == 1:
            return Sample(np.ones(rows.sum())).linearised(slope, influence, leverage)
        # The half-panel jackknife removes most of the bias that fixed effects give a dynamic model.
        split_slope, split_influence, _ = _fit_slope(pair, projection.split_units(), cause)
        correction = slope - split_slope
        by_unit = periods.unit_count >= _MIN_UNIT_CLUSTERS and self._has_period_effects
        sample = Sample(np.ones(rows.sum()), (periods.units if by_unit else periods.indices)[rows])
        estimate = sample.linearised(slope + correction, 2 * influence - split_influence, leverage)
        return Estimate.of(estimate.value, np.hypot(estimate.se, _REMAINING_BIAS_SHARE * correction), estimate.freedom)

    def _embed(self, column: str) -> Floats:
        node = self._variables.names.index(self._names[column])
        return columns_of(self._variables.values[node], self._variables.levels[node], False)

    def _read_numbers(self, column: str) -> Floats:
        if self._variables.levels[self._variables.names.index(self._names[column])]:
            raise InputError(
                f"An effect between time series needs numbers, and {quoted(column)} is categorical. Code it as 0 and 1."
            )
        return np.asarray(self._table.infer(self._names[column])[1], np.float64)[None, self._periods.order]

    def _shift(self, columns: Floats, lag: int) -> Floats:
        rows = self._periods.find_lagged_rows(lag)
        return np.where(rows >= 0, columns[:, rows], np.nan)


def _fit_slope(pair: Floats, projection: Projection, cause_name: str) -> tuple[float, Floats, Floats]:
    """Return the slope of the second column on the first, each row's influence on it, and each row's weight in it."""
    cause, outcome = projection.residualize(pair)
    if cause.var() <= ABSORBED_VARIANCE * pair[0].var():
        raise InputError(
            f"Earlier values and the calendar determine {quoted(cause_name)}, so its effect is not identified."
        )
    weights = cause / (cause @ cause)
    slope = float(weights @ outcome)
    dof_correction = np.sqrt(len(cause) / max(1, len(cause) - projection.rank - 1))
    return slope, weights * (outcome - slope * cause) * dof_correction, weights


def estimate_lagged_effect(
    graph: Identifier, timing: Timing, data: Data, cause: str, outcome: str, lag: int, options: EffectOptions
) -> GraphEffect:
    """Estimate the total effect `lag` periods later, once for each set of same-period parents of the cause."""
    if graph.ancestral:
        raise InputError("Effects between time series assume no unobserved confounder. Use another method than fci.")
    if (cause, lag) == (outcome, 0):
        raise InputError(f"The cause and the outcome are both {quoted(cause)}. Give two variables, or a lag.")
    control, arm = options.control, options.arm
    if (control is None) != (arm is None):
        raise InputError("Give both control and arm, or neither for the effect of one more unit.")
    step = 1.0 if arm is None else finite("arm", arm) - finite("control", control)
    delay = f"{lag} period{'s' * (lag > 1)} later" if lag else "in the same period"
    results: dict[tuple[str, ...] | None, tuple[Estimate, str]] = {}
    with threads(None):
        columns = [node for node in graph.nodes if not parse_node(node)[1]]
        regression = LaggedRegression(data, timing, columns, options.categorical)
        for dag in graph.cases(cause):
            if lag == 0 and nx.has_path(dag, outcome, cause):
                results[None] = Estimate.of(0, 0), f"{delay}, where {quoted(outcome)} causes {quoted(cause)}"
                continue
            parents = tuple(sorted(dag.predecessors(cause)))
            if parents in results:
                continue
            controls = [format_node(column, offset + lag) for column, offset in map(parse_node, parents)]
            # The outcome's parents from before the cause are no mediators, and reduce the variance.
            controls += [node for node in dag.predecessors(outcome) if parse_node(node)[1] > lag]
            estimate = regression.estimate_slope(cause, outcome, lag, controls).times(step)
            same_period = [parent for parent in parents if not parse_node(parent)[1]]
            adjusted = f"{listed(same_period)}, " * bool(same_period)
            results[parents] = (
                estimate,
                f"{delay}, assuming linearity, adjusting for {adjusted}trends and earlier periods",
            )
    return GraphEffect([estimate for estimate, _ in results.values()], [text for _, text in results.values()], False)
