"""How large a trial must be, given a log that tells how noisy the outcome is."""

from dataclasses import dataclass
from typing import Unpack

import numpy as np

from whylift.arrays import Floats
from whylift.data.arms import Arm
from whylift.data.identifiers import warn_of_skipped_columns
from whylift.data.roles import MoreRoles, Names, Roles
from whylift.data.study import LEAST_ROWS, build_study, open_table
from whylift.data.table import Data
from whylift.designs.choosing import require_features, validate_observational
from whylift.designs.observed import observed
from whylift.errors import InputError, finite, quoted
from whylift.estimate import critical_value
from whylift.hashing import fixed_seed
from whylift.parallel import threads

# Rows lost to estimating the error and the log's coefficient, which matter only in the smallest trials.
_OVERHEAD = 10


@dataclass(frozen=True, repr=False)
class TrialPlan:
    rows_by_arm: dict[Arm, int]  # the control's first
    rows_without_features: int  # what a plain difference of means would need
    margin: float
    level: float
    segment_share: float

    @property
    def rows(self) -> int:
        return sum(self.rows_by_arm.values())

    def __repr__(self) -> str:
        arms = ", ".join(f"{count:,} of {quoted(arm)}" for arm, count in self.rows_by_arm.items())
        whom = (
            "the average effect" if self.segment_share == 1 else f"the effect in {self.segment_share:.0%} of the rows"
        )
        return (
            f"For a {self.level * 100:.3g}% interval of ±{self.margin:g} on {whom}, "
            f"randomize {self.rows:,} rows: {arms}.\n"
            f"A plain difference of means would need {self.rows_without_features:,}."
        )


def plan_trial(
    log: Data,
    *,
    treatment: str,
    outcome: str,
    features: Names = None,
    margin: float,
    level: float = 0.95,
    segment_share: float = 1.0,
    control_share: float | None = None,
    control: object = None,
    n_jobs: int | None = None,
    random_state: int | None = 0,
    **more: Unpack[MoreRoles],
) -> TrialPlan:
    """The rows for which each arm's interval reaches `margin` to either side, once the log has quietened the trial.

    For that margin within a segment, give its `segment_share` of the rows. Arms are of equal size unless
    `control_share` is given.
    """
    require_features(features, optional=False)
    if finite("margin", margin) <= 0:
        raise InputError(f"margin is {margin}. Give half the width of the wanted interval, in the outcome's units.")
    if not 0 < finite("segment_share", segment_share) <= 1:
        raise InputError(f"segment_share is {segment_share}. Give a share above 0 and at most 1.")
    if control_share is not None and not 0 < finite("control_share", control_share) < 1:
        raise InputError(f"control_share is {control_share}. Give a share between 0 and 1.")
    roles = Roles.of(treatment, outcome, more, features=features, control=control).with_one_outcome()
    reach = critical_value(level)
    with threads(n_jobs):
        study = build_study(*open_table(log, roles))
        validate_observational(study)
        warn_of_skipped_columns(study.roles.skipped_features)
        evidence = observed(study, fixed_seed(random_state))
    first = 1 / len(study.arms.all) if control_share is None else control_share
    shares = np.append(first, np.full(evidence.contrasts, (1 - first) / evidence.contrasts))
    # Weighted so that each arm's rows stand for everyone, as a trial's would.
    weight = study.sample.weight * evidence.recorded[:, 0] / evidence.propensity[np.arange(len(study)), study.arm]

    def variance(values: Floats, position: int) -> float:
        own = weight * (study.arm == position)
        deviations = values - np.average(values, weights=own)
        errors = own * deviations
        # The trial is taken to randomize whole clusters, of the sizes that the log has in one arm.
        design_effect = max(1.0, study.sample.variance_of_sum(errors) / (errors @ errors or 1))
        return design_effect * float(np.average(deviations**2 * evidence.recorded[:, 0], weights=own))

    def rows_for(values: Floats, spread: Floats) -> float:
        per_row = np.array([variance(values, position) for position in range(len(shares))]) / shares
        return (float(np.max(per_row[0] + per_row[1:] + spread)) * (reach / margin) ** 2 + _OVERHEAD) / segment_share

    needed = rows_for(evidence.residual[:, 0], evidence.plug_in[..., 0].var(axis=0))
    plain = rows_for(np.nan_to_num(study.outcomes[:, 0]), np.zeros(1))
    if max(needed, plain) > 1e15:
        raise InputError(f"No trial could reach a margin of {margin:g}. Give it in the units of {quoted(outcome)}.")
    by_arm, in_plain = (
        np.maximum(np.ceil(rows * shares), 2 * LEAST_ROWS).astype(np.int64) for rows in (min(needed, plain), plain)
    )
    return TrialPlan(
        dict(zip(study.arms.all, by_arm.tolist(), strict=True)), int(in_plain.sum()), margin, level, segment_share
    )
