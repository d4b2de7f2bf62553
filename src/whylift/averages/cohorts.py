"""Effects by cohort and period, and their averages (Callaway and Sant'Anna 2021).

Each cell is a two by two, so no unit already treated ever serves as a control.
"""

from collections import defaultdict

import numpy as np
from scipy.special import fdtrc

from whylift.arrays import Floats
from whylift.averages.cohort_cells import CellModel
from whylift.averages.cohort_covariates import fit_covariates
from whylift.averages.cohort_pooling import MIN_TREATED_CLUSTERS, CellAverage
from whylift.averages.few_treated import UnitHistory, estimate_average
from whylift.averages.timeline import Pretrend, Timeline
from whylift.data.panel import Panel
from whylift.data.study import read_sample
from whylift.errors import InputError

_MAX_LEADS = 12  # in the pre-trend test


def estimate_by_cohort(panel: Panel, values: Floats, not_yet: bool, seed: int) -> Timeline:
    """Later periods are compared with the last untreated one, and each earlier period with the one before it."""
    units = panel.build_unit_table()
    sample = read_sample(units, panel.roles, np.ones(units.rows, bool))
    covariates = fit_covariates(units, panel.roles, sample, values, panel.start, not_yet, seed)
    values = np.asfortranarray(values)
    is_known = ~np.isnan(values) & (sample.weight > 0)[:, None]
    history = UnitHistory(
        residuals=np.full(values.shape, np.nan, order="F"),
        level=values[np.arange(units.rows), is_known.argmax(axis=1)],
        start=panel.start,
    )
    overall = CellAverage(sample)
    events: defaultdict[int, CellAverage] = defaultdict(lambda: CellAverage(sample))
    outcome_sums: defaultdict[int, Floats] = defaultdict(lambda: np.zeros(3))
    unmatched_count = 0
    for start, cohort_covariates in covariates.items():
        in_cohort = panel.start == start
        is_small_cohort = int(np.count_nonzero(sample.by_cluster(1.0 * in_cohort))) < MIN_TREATED_CLUSTERS
        model = None
        for period in range(panel.period_count):
            base = max(0, min(period, start) - 1)
            is_untreated = panel.start > (period if not_yet else panel.period_count - 1)
            rows = np.flatnonzero((in_cohort | is_untreated) & is_known[:, period] & is_known[:, base])
            treated = in_cohort[rows]
            if treated.all() or not treated.any():
                unmatched_count += int(treated.sum()) * (period >= start)
                continue
            if model is None or not np.array_equal(rows, model.rows):
                model = CellModel.fit(rows, treated, cohort_covariates, sample.weight[rows])
            outcome = values[rows, period]
            weighted = model.weight * outcome
            outcome_sums[period - start] += [
                treated @ weighted,
                model.control_weight @ weighted,
                treated @ model.weight,
            ]
            if not period:
                continue
            cell = model.estimate_effect(outcome - values[rows, base])
            events[period - start].add_cell(model, cell, start, is_small_cohort)
            if period >= start:
                overall.add_cell(model, cell, start, is_small_cohort)
            else:
                history.residuals[rows, period] = cell.residual
    _validate_comparison(overall)
    return Timeline(
        method=f"cohorts against units {'not yet' if not_yet else 'never'} treated",
        effect=estimate_average(overall, history),
        events={
            period: (estimate_average(average, history), int(np.count_nonzero(average.treated_count)))
            for period, average in events.items()
        },
        pretrend=_test_pretrend([events[period] for period in sorted(events) if period < 0]),
        paths=[
            {"period": period, "treated": treated_sum / weight, "control": control_sum / weight}
            for period, (treated_sum, control_sum, weight) in sorted(outcome_sums.items())
        ],
        treated=int(np.count_nonzero(overall.treated_count)),
        notes=_build_notes(panel, overall, unmatched_count),
    )


def _validate_comparison(overall: CellAverage) -> None:
    if not overall.treated_count.any():
        raise InputError(
            "No comparison is left: no treated unit has an outcome both just before its start and after it, beside "
            "an untreated unit in the same periods. Fill the gaps, or add controls."
        )
    if np.count_nonzero(overall.sample.by_cluster(overall.control_weight)) < 2:
        raise InputError("There is one control unit or cluster, which cannot show the noise. Add controls.")


def _build_notes(panel: Panel, overall: CellAverage, unmatched_count: int) -> list[str]:
    notes = []
    if unmatched_count:
        notes.append(
            f"{unmatched_count:,} treated periods of units have no untreated unit beside them, and are left out."
        )
    if unused_count := np.count_nonzero(~panel.always & (panel.arm > 0) & (overall.treated_count == 0)):
        notes.append(
            f"{unused_count:,} treated units are left out: they lack the "
            "period before their start, or any later one with controls."
        )
    return notes


def _test_pretrend(leads: list[CellAverage]) -> Pretrend:
    """Hotelling's test that the latest leads are all zero, on as many as the degrees of freedom allow."""
    leads = [lead for lead in leads if lead.treated_cluster_count >= MIN_TREATED_CLUSTERS]
    if not leads:
        return Pretrend(None)
    lead_count = int(np.clip(leads[-1].compute_errors().freedom / 3, 1, _MAX_LEADS))
    averages = [lead.compute_errors() for lead in leads[-lead_count:]]
    freedom = min(average.freedom for average in averages)
    effects = np.array([average.value for average in averages])
    errors = np.array([average.errors for average in averages])
    covariance = errors @ errors.T
    if not (rank := np.linalg.matrix_rank(covariance, tol=1e-20 + 1e-10 * covariance.max())):
        return Pretrend(float(np.allclose(effects, 0)))
    statistic = effects @ np.linalg.pinv(covariance, 1e-10) @ effects
    denominator_freedom = max(1.0, freedom - rank + 1)
    return Pretrend(float(fdtrc(rank, denominator_freedom, statistic * denominator_freedom / (freedom * rank))))
