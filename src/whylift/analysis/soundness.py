"""Checks on what a model file holds, so that a damaged one fails as it is opened and not in a kernel or later on.

The zip's checksums catch changed bytes. These are for a file that was edited and packed again.
"""

from copy import copy
from typing import Any

import numpy as np
import polars as pl

from whylift.analysis.scoring import Limits, Scoring
from whylift.data.arms import MOST_ARMS, Arms
from whylift.data.encoding import Encoder, Feature
from whylift.data.table import as_table
from whylift.decisions.online import Ledger, OnlinePolicy
from whylift.decisions.policy import Policy
from whylift.decisions.prices import Prices
from whylift.decisions.rules import Rules, Split
from whylift.designs.coverage import Coverage
from whylift.effects.base import EffectModel
from whylift.effects.monotone import MOST_MONOTONE, Monotone
from whylift.parallel import threads
from whylift.progress import shown_on
from whylift.trees.bins import CODES, NumberScale


def is_sound(part: object) -> bool:
    """Whether its sizes agree, where a kernel or an allocation relies on them. Trees and terms check their own."""
    match part:
        case NumberScale(edges, low, high):
            return edges.ndim == 1 and len(edges) < CODES - 1 and bool(np.isfinite([low, high, *edges]).all())
        case Feature(name, kind, scale, levels, keys):
            named = {type(name), *map(type, levels), *map(type, keys)} == {str} and len(levels) == len(keys)
            return named and (scale is None if kind == "category" else isinstance(scale, NumberScale))
        case Encoder():
            return _fits_its_layout(part)
        case Arms(_, treated):
            return 0 < len(treated) < MOST_ARMS and all(isinstance(arm, str | int | float) for arm in part.all)
        case Prices(sets, shares):
            return sets.ndim == 2 and shares.shape == sets.shape[:1] and _all_finite(sets, shares)
        case Policy():
            return _fits_its_arms(part)
        case Rules(arms, root):
            return _leaves(root) <= set(range(len(arms.all)))
        case Coverage():
            return 0 < part.arms <= MOST_ARMS
        case Monotone(_, axes):
            return len(axes) <= MOST_MONOTONE and all(len(axis.knots) <= CODES for axis in axes)
        case Ledger(size):
            return isinstance(size, int) and size >= 0
    return True


def _all_finite(*arrays: Any) -> bool:
    return all(np.isfinite(array).all() for array in arrays)


def _fits_its_layout(encoder: Encoder) -> bool:
    layout, features = encoder.layout, encoder.features
    return (
        layout.shares.shape == layout.centres.shape == (len(features), CODES)
        and layout.bins.dtype.kind == layout.level_counts.dtype.kind == "i"
        and layout.bins.tolist() == [feature.bins for feature in features]
        and layout.categorical.tolist() == [feature.kind == "category" for feature in features]
        and (layout.level_counts > 0).tolist() == [feature.many_levels for feature in features]
        and _all_finite(layout.shares, layout.centres)
    )


def _fits_its_arms(policy: Policy) -> bool:
    stakes, offers = policy.stakes, len(policy.arms.treated)
    return (
        stakes.costs.shape == stakes.caps.shape == (offers,)
        and policy.usual.shape == (len(stakes.bounds), offers)
        and policy.action in (None, *range(offers + 1))
        and (policy.prices is None or policy.prices.sets.shape[1] == len(stakes.bounds))
        and isinstance(policy.id_column, str | None)
        and isinstance(policy.incumbent_column, str | None)
        and _all_finite(stakes.value, stakes.costs, policy.usual, policy.share)
    )


def _leaves(node: Split | int) -> set[int]:
    return _leaves(node.then) | _leaves(node.otherwise) if isinstance(node, Split) else {node}


def rehearse(model: Any) -> None:
    """Score a blank row and each feature's two ends, which fails unless the parts fit one another."""
    rows = pl.DataFrame({feature.name: feature.restored(_ends(feature)) for feature in model.encoder_.features})
    if not is_sound(model.all_arms_) or rows.width != len(model.encoder_.features) or not rows.width:
        raise ValueError("the model lacks its arms or its features")
    with threads(1), np.errstate(all="ignore"), shown_on(None):
        if isinstance(model, OnlinePolicy):
            _with_an_empty_log(model).choose(rows)
            return
        scores = pl.concat(Scoring(model, None, Limits()).frames([as_table(rows)]))
        if isinstance(model, EffectModel):
            plan = model.policy_
            if len(model.parts_) != len(model.arms_) or (plan is not None and plan.arms != model.all_arms_):
                raise ValueError("the model's parts are not those of its arms")
            if any(part.importances.shape != (rows.width,) for part in model.parts_):
                raise ValueError("the model's importances are not those of its features")
            if getattr(model, "by_period_", False):
                model.predict(rows)
        if len(scores) != len(rows):
            raise ValueError("the model does not give a score for each row")


def _ends(feature: Feature) -> Any:
    if feature.scale:
        return np.array([np.nan, feature.scale.low, feature.scale.high])
    return np.array([0, min(1, len(feature.levels)), len(feature.levels)])


def _with_an_empty_log(policy: OnlinePolicy) -> OnlinePolicy:
    """Choosing adds to the log, which must stay as it was saved."""
    size, *columns = vars(policy.ledger_).values()
    if any(len(column) < size for column in columns):
        raise ValueError("the log is shorter than it says")
    stand_in = copy(policy)
    stand_in.ledger_ = Ledger(0, *(column[:0].copy() for column in columns))
    return stand_in
