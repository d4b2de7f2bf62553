"""The effect of using an offer, when only the offer was randomized (Imbens and Angrist 1994)."""

import warnings
from dataclasses import dataclass, replace

import numpy as np

from whylift.arrays import Floats
from whylift.data.arms import read_arms
from whylift.data.identifiers import warn_of_skipped_columns
from whylift.data.outcomes import finite_numbers
from whylift.data.roles import Roles
from whylift.data.study import build_study
from whylift.data.table import Table
from whylift.designs.experiment import experiment
from whylift.errors import InputError, listed, quoted
from whylift.estimate import Estimate, critical_value

WEAK = 10.0  # the first stage's F statistic (Staiger and Stock 1997)


@dataclass(frozen=True, repr=False, kw_only=True)
class InstrumentedEstimate(Estimate):
    """The effect on those whom the offer moved. The interval is Anderson and Rubin's, so it may be unbounded."""

    offer_effect: Estimate  # on the outcome
    uptake: Estimate  # the offer's effect on use
    covariance: float  # of those two

    @property
    def f_statistic(self) -> float:
        return (self.uptake.value / self.uptake.se) ** 2 if self.uptake.se else np.inf

    @property
    def weak(self) -> bool:
        return self.f_statistic < WEAK

    def at(self, level: float) -> InstrumentedEstimate:
        """The effects that, once subtracted, leave the offer with none that is clear."""
        top, bottom, bar = self.offer_effect, self.uptake, critical_value(level, self.freedom) ** 2
        curve, middle = bottom.value**2 - bar * bottom.se**2, top.value * bottom.value - bar * self.covariance
        if curve <= 0:
            return replace(self, low=-np.inf, high=np.inf, level=level)
        reach = max(0.0, middle**2 - curve * (top.value**2 - bar * top.se**2)) ** 0.5
        return replace(self, low=(middle - reach) / curve, high=(middle + reach) / curve, level=level)

    def __repr__(self) -> str:
        strength = f"{'a weak instrument, with ' if self.weak else ''}F = {self.f_statistic:,.1f}"
        return f"{super().__repr__()} on those whom the offer moved ({strength})"


def instrumented_effect(table: Table, roles: Roles, seed: int) -> InstrumentedEstimate:
    assert roles.instrument is not None
    offers = table.labels(roles.instrument).names
    if len(offers) != 2:
        raise InputError(f"The instrument {quoted(roles.instrument)} holds {listed(offers)}. It must have two values.")
    use = _use(table, roles)
    try:
        control = read_arms(table, roles.instrument, None)[0].control
    except InputError:
        if roles.propensity is not None:
            raise
        control = min(offers)  # the ratio is the same either way round
    study = build_study(table, replace(roles, treatment=roles.instrument, control=control, dose=False))
    if (blank := study.kept & np.isnan(use)).any():
        raise InputError(f"The treatment {quoted(roles.treatment)} is blank in row {blank.argmax() + 1}. Fill it in.")
    both = replace(study.roles, outcomes=[*roles.outcomes, roles.treatment])
    evidence = experiment(replace(study, roles=both, outcomes=np.column_stack([study.outcomes, use[study.kept]])), seed)
    offer_effect, uptake, sample = evidence.effect(0, 0), evidence.effect(0, 1), evidence.sample
    if not uptake.value:
        raise InputError(
            f"{quoted(roles.instrument)} makes no difference to {quoted(roles.treatment)}, so it shows nothing."
        )
    errors = np.array(
        [
            sample.by_cluster(sample.weight * (evidence.scores(0, at) - one.value))
            for at, one in enumerate((offer_effect, uptake))
        ]
    )
    gram = errors @ errors.T
    covariance = float(gram[0, 1] / (np.sqrt(gram[0, 0] * gram[1, 1]) or 1)) * offer_effect.se * uptake.se
    value = offer_effect.value / uptake.value
    se = max(0.0, offer_effect.se**2 - 2 * value * covariance + (value * uptake.se) ** 2) ** 0.5 / abs(uptake.value)
    found = InstrumentedEstimate(
        value,
        se,
        value,
        value,
        freedom=offer_effect.freedom,
        offer_effect=offer_effect,
        uptake=uptake,
        covariance=covariance,
    ).at(0.95)
    if study.left_out:
        warnings.warn(study.describe_left_out(), stacklevel=3)
    warn_of_skipped_columns(roles.skipped_features, stacklevel=4)
    if found.weak:
        warnings.warn(
            f"{quoted(roles.instrument)} is a weak instrument: it moves {quoted(roles.treatment)} by only {uptake} "
            f"(F = {found.f_statistic:.1f}). Rely on the interval, not on the value or its standard error.",
            stacklevel=3,
        )
    return found


def _use(table: Table, roles: Roles) -> Floats:
    if roles.dose:
        return finite_numbers(table, roles.treatment, "dose")
    arms, arm = read_arms(table, roles.treatment, roles.control)
    if len(arms.all) > 2:
        raise InputError(
            f"One instrument can show the effect of one arm, and {quoted(roles.treatment)} has {listed(arms.all)}. "
            "If it is an amount, give dose=True."
        )
    return np.where(arm < 0, np.nan, arm)
