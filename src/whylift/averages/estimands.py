"""The populations that an average may be for, and whether the arms overlap enough for each."""

from collections.abc import Callable
from typing import Literal

from whylift.data.study import Study
from whylift.designs.evidence import Evidence
from whylift.designs.overlap import Overlap, likely_cause
from whylift.designs.support import MOST_UNSUPPORTED
from whylift.errors import InputError, require_one_of

Estimand = Literal["ate", "att", "atc", "overlap"]
POPULATIONS = {
    "ate": "everyone",
    "att": "the treated",
    "atc": "the controls",
    "overlap": "rows that could have gone either way",
}


def require_estimand(estimand: str, dose: bool) -> None:
    require_one_of("estimand", estimand, ("ate",) if dose else tuple(POPULATIONS))


def lacking_overlap(overlap: Overlap, contrast: int) -> dict[str, float]:
    """For each estimand, the share of its population that has no similar rows in the other arm."""
    as_control, as_treated = overlap.supported[:, 0], overlap.supported[:, contrast + 1]
    return {
        "ate": overlap.share_outside(as_control & as_treated),
        "att": overlap.share_outside(as_control, overlap.arm == contrast + 1),
        "atc": overlap.share_outside(as_treated, overlap.arm == 0),
    }


def require_overlap_in(study: Study, evidence: Evidence, contrast: int, estimand: str) -> None:
    """A dose has no arms to overlap, and passes."""
    if study.dose is None:
        require_overlap(Overlap.of(evidence), contrast, estimand, lambda: likely_cause(study, evidence))


def require_overlap(
    overlap: Overlap, contrast: int, estimand: str, cause: Callable[[], str], last_resort: str = 'estimand="overlap"'
) -> None:
    lacking = lacking_overlap(overlap, contrast)
    if estimand != "overlap" and lacking[estimand] <= MOST_UNSUPPORTED:
        return
    overlap.require_some([0, contrast + 1], cause)
    if estimand != "overlap":
        instead = next((name for name in ("att", "atc") if lacking[name] <= MOST_UNSUPPORTED), "overlap")
        option = last_resort if instead == "overlap" else f'estimand="{instead}"'
        raise InputError(
            f"There is too little overlap for the effect on {POPULATIONS[estimand]}: {lacking[estimand]:.0%} of those "
            f"rows have no similar rows in the other arm. {cause()} The data does support "
            f"{option}, the effect on {POPULATIONS[instead]}."
        )
