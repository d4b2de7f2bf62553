"""Which design a study has."""

from dataclasses import replace

from whylift.data.study import Study
from whylift.designs.dose import dosed
from whylift.designs.evidence import Evidence
from whylift.designs.experiment import experiment
from whylift.designs.observed import observed
from whylift.designs.trial import with_trial
from whylift.errors import InputError


def require_features(features: object, optional: bool) -> None:
    """Only the user knows which columns were measured before treatment, so they are never guessed."""
    if features is None and not optional:
        raise InputError(
            "Name the --features: columns measured before treatment, among them all that decided who was treated. "
            'For every other column give "*", and list any measured afterwards in --ignore.'
        )


def validate_trial_options(has_trial: bool, randomized: bool) -> None:
    if has_trial and randomized:
        raise InputError(
            "--randomized says that every row was randomized, and --trial or --trial-column that only some were. "
            "Leave out one of them."
        )


def validate_observational(study: Study) -> None:
    if study.strata is not None:
        raise InputError(
            "--strata describes an experiment. Add --randomized where the function takes it, or list those columns "
            "in --features."
        )


def gather_evidence(study: Study, randomized: bool, seed: int) -> Evidence:
    """Observational unless told otherwise."""
    if study.log is not None:
        return with_trial(study, study.log, seed)
    if study.dose is not None and (randomized or study.strata is None):
        evidence = dosed(study, study.dose, seed)
        return replace(evidence, design="experiment") if randomized else evidence
    if randomized:
        return experiment(study, seed)
    validate_observational(study)
    return observed(study, seed)
