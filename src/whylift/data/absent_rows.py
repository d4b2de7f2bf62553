"""Absent rows of a panel: what their outcome means, and what their treatment was.

`cell_arm` is (units, periods), with 0 for the control and -1 where no treatment is recorded.
"""

import numpy as np

from whylift.arrays import Floats, Integers, Mask
from whylift.errors import InputError, quoted

MAX_MISSING_SHARE = 0.25  # of a positive outcome, beyond which `blank_outcome` is required
_MAX_NONPOSITIVE_SHARE = 0.05  # such as refunds in a purchase log
_CRITICAL_Z = 4.0
_MAX_BIAS = 0.25  # from misclassified units, in standard errors of an outcome whose deviation equals its mean


def validate_missing_outcomes(values: Floats, cell_arm: Integers, column: str) -> None:
    """Require `blank_outcome` where the missing cells of `values` may be zeros."""
    is_missing = np.isnan(values)
    recorded = values[~is_missing]
    if not is_missing.any() or np.count_nonzero(recorded <= 0) > _MAX_NONPOSITIVE_SHARE * len(recorded):
        return
    if is_missing.mean() > MAX_MISSING_SHARE and not (recorded <= 0).any():
        evidence = "and never zero"
    elif abs(_compute_missingness_z_score(is_missing, cell_arm)) > _CRITICAL_Z:
        evidence = "at a rate that depends on treatment"
    else:
        return
    raise InputError(
        f"The outcome {quoted(column)} is blank or has no row in {is_missing.mean():.0%} of unit-period pairs, "
        f"{evidence}. If that means that nothing happened, give --blank-outcome zero "
        '(in Python, blank_outcome="zero"). If it went unrecorded, give --blank-outcome missing.'
    )


def _compute_missingness_z_score(is_missing: Mask, cell_arm: Integers) -> float:
    """Mantel-Haenszel statistic, by period, for a unit's treatment against its next outcome being missing."""
    is_recorded = ~is_missing[:, :-1] & (cell_arm[:, :-1] >= 0)
    is_treated = is_recorded & (cell_arm[:, :-1] > 0)
    count = is_recorded.sum(axis=0).clip(1)
    treated_share = is_treated.sum(axis=0) / count
    missing_share = (is_recorded & is_missing[:, 1:]).sum(axis=0) / count
    excess = (is_treated & is_missing[:, 1:]).sum() - (count * treated_share * missing_share).sum()
    variance = (count * treated_share * (1 - treated_share) * missing_share * (1 - missing_share)).sum()
    return float(excess / np.sqrt(variance + 1))  # adding 1 keeps a few missing cells from being significant


def infer_treatment_windows(
    cell_arm: Integers, start: Integers, stop: Integers, unit_names: list[str], treatment: str
) -> tuple[Integers, Integers]:
    """Move each unit's recorded `start` and `stop` back over absent rows, for when those rows count as zeros.

    Treatment is taken to change only in periods in which some unit is seen to change. Dating the start by the first
    treated row would select on a nonzero outcome, so this raises if too many units stay undetermined.
    """
    period_count = cell_arm.shape[1]
    periods = np.arange(period_count)
    last_recorded = np.maximum.accumulate(np.where(cell_arm >= 0, periods.astype(np.int16), -1), axis=1)
    previous_recorded = np.pad(last_recorded, ((0, 0), (1, 0)), constant_values=-1)
    is_treated = start < period_count

    def date_changes(recorded_change: Integers) -> tuple[Integers, Integers, Mask]:
        """The observed change periods, each unit's own, and whether that is undetermined."""
        earliest = previous_recorded[np.arange(len(start)), recorded_change] + 1
        has_change = recorded_change < period_count
        observed = np.unique(recorded_change[has_change & (earliest == recorded_change)])
        candidates = np.append(observed, period_count)
        first = np.searchsorted(candidates, earliest)
        is_unique = np.searchsorted(candidates, recorded_change, side="right") - first == 1
        return observed, np.where(is_unique, candidates[first], recorded_change), ~is_unique

    starts, inferred_start, has_unknown_start = date_changes(start)
    treatment_end = int(np.flatnonzero((cell_arm > 0).any(axis=0))[-1]) + 1
    stops, inferred_stop, has_unknown_stop = date_changes(np.where(is_treated, np.minimum(stop, treatment_end), stop))
    is_misdated = is_treated & (has_unknown_start | has_unknown_stop)

    # A unit with no treated row may have been treated in a window for which it has no row.
    window_stops = np.append(stops, period_count)[np.searchsorted(stops, starts, side="right")]
    has_empty_window = (previous_recorded[:, window_stops] < starts).any(axis=1)
    is_unclassified = ~is_treated & has_empty_window
    # Units with a single row since the first start are the most like those with none.
    is_sparse = (cell_arm[:, start.min() :] >= 0).sum(axis=1) == 1
    treated_share = (np.count_nonzero(is_sparse & is_treated) + is_treated.mean()) / (np.count_nonzero(is_sparse) + 1)

    expected_error_count = is_misdated.sum() + treated_share * is_unclassified.sum()
    if expected_error_count > _MAX_BIAS * np.sqrt(is_treated.sum()):
        is_undetermined = is_misdated | is_unclassified
        raise InputError(
            f"With --blank-outcome zero, absent rows count as zeros, but their {quoted(treatment)} is undetermined "
            f"for {is_undetermined.sum():,} units, such as {quoted(unit_names[is_undetermined.argmax()])}. Add a row "
            f"for every unit and period, with its {quoted(treatment)}; its outcome may be blank."
        )
    return inferred_start, inferred_stop
