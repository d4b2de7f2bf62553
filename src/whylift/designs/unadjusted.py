"""Evidence with a propensity and no outcome model, for learners that model the outcome themselves."""

from dataclasses import replace

import numpy as np

from whylift.arrays import Floats
from whylift.data.study import Study
from whylift.designs.evidence import Evidence
from whylift.designs.nuisance import nuisance_schedule
from whylift.designs.support import Support, chances, support_floors
from whylift.estimate import Noise
from whylift.trees.boosting import Booster, boost
from whylift.trees.clustering import with_doubt
from whylift.trees.losses import Target

_ROWS_AN_ARM = 4000  # enough to tell where an arm never occurs


def quick_support(study: Study, seed: int) -> Support:
    """From a sample of each arm, weighted back to the arms' sizes."""
    sizes = np.bincount(study.arm)
    by_arm = [
        study.features.sample_rows(_ROWS_AN_ARM, seed, np.flatnonzero(study.arm == arm_index))
        for arm_index in range(len(sizes))
    ]
    part = study.take(np.concatenate(by_arm))
    thinning = np.log(sizes / np.bincount(part.arm))

    def against_control(position: int) -> Booster:
        target = Target.binary(part.arm == position, part.sample.weight * np.isin(part.arm, (0, position)))
        rows = np.flatnonzero(target.weight).astype(np.int32)
        schedule = replace(nuisance_schedule(len(rows)), rate=0.7, rounds=12, split_toll=20.0, patience=1)
        booster = boost(
            part.features, with_doubt(target, part.features, part.sample.cluster), schedule, rows, seed=seed
        )
        return replace(booster, centre=float(thinning[position] - thinning[0]))

    boosters = tuple(map(against_control, range(1, len(sizes))))
    propensity = chances([booster.predict(part.features) for booster in boosters])
    return Support(boosters, support_floors(propensity, part.arm, study.arm_shares))


def unadjusted(study: Study, seed: int, propensity: Floats | None = None) -> Evidence:
    """Its scores mean nothing until a caller fills in `plug_in` and `residual`."""
    shape, outcome = (len(study), len(study.arms.all)), np.nan_to_num(study.outcomes[:, :1])
    return Evidence(
        design="observational",
        population="everyone",
        arms=study.arms,
        arm=study.arm,
        sample=study.sample,
        keys=study.keys,
        propensity=np.broadcast_to(study.arm_shares, shape) if propensity is None else propensity,
        plug_in=np.broadcast_to(0.0, (len(study), shape[1] - 1, 1)),
        residual=outcome,
        recorded=1.0 * ~np.isnan(study.outcomes[:, :1]),
        noise=(Noise(),),
        supported=np.broadcast_to(True, shape),
        judges=np.broadcast_to(True, len(study)),
        support=quick_support(study, seed),
        outcome=outcome[:, 0],
    )
