"""Opening a model file."""

from typing import Any

from whylift.analysis.migrations import migrated
from whylift.analysis.soundness import is_sound, rehearse
from whylift.data.arms import Arms
from whylift.data.encoding import Encoder, Feature
from whylift.data.files import PathLike
from whylift.decisions.acceptance import Acceptance, Keenness, PriceEffect, RevenueGap
from whylift.decisions.amounts import AmountModel
from whylift.decisions.judge import PolicyValue
from whylift.decisions.offers import OfferModel
from whylift.decisions.online import Ledger, OnlinePolicy
from whylift.decisions.payoffs import Payoffs
from whylift.decisions.policy import Policy, SideModels
from whylift.decisions.policy_tree import PolicyTree
from whylift.decisions.prices import Prices
from whylift.decisions.rules import OneOf, Range, Rules, Split
from whylift.decisions.selector import Choices, UnitSelector
from whylift.decisions.sql.formats import DateFormat, NumberFormat
from whylift.decisions.stakes import Limit, Stakes
from whylift.designs.coverage import Coverage
from whylift.designs.history import Placebo
from whylift.designs.nuisance import MeanModel
from whylift.designs.support import Support
from whylift.effects.auto import AutoEffect, AutoPart
from whylift.effects.blend import Blend
from whylift.effects.boosting import BoostedEffect, CausalBoosting
from whylift.effects.did_tree import GBCT, DiDTree, GapsOverTime
from whylift.effects.dropout_net import HeadDifference, PropensityDropoutNet
from whylift.effects.forest import CausalForest, ForestEffect
from whylift.effects.fused import FusedEffect, FusedPart, Guides
from whylift.effects.fused_tree import FusedForest, FusedTree, FusedTrees
from whylift.effects.learners import Difference, Hurdle
from whylift.effects.meta import Crossed, DRLearner, RLearner, SLearner, TLearner, XLearner
from whylift.effects.monotone import Axis, Linked, Monotone
from whylift.effects.network import Network
from whylift.effects.pair_model import BoostedClasses, NeuralPairs, PairModel
from whylift.effects.panel import LaterPeriod, PanelEffect, PanelPart
from whylift.effects.race import Standing
from whylift.effects.shaping import Calibrated, Signed
from whylift.estimate import Estimate
from whylift.storage.model_file import Fields, load_model
from whylift.trees.bins import Layout, NumberScale
from whylift.trees.boosting import Booster
from whylift.trees.calendar_parts import CalendarParts
from whylift.trees.indices import LinearIndices
from whylift.trees.integer_codes import IntegerCodes
from whylift.trees.sharpening import Jump
from whylift.trees.smooth import Smooth
from whylift.trees.terms import Terms
from whylift.trees.tree import Ensemble

# All that a model file may hold.
_CLASSES = (
    *(CausalBoosting, BoostedEffect, CausalForest, ForestEffect, Support, Arms),
    *(Policy, Stakes, Limit, Payoffs, Prices, SideModels, PolicyValue, PolicyTree, Rules, Split, Range, OneOf),
    *(DateFormat, NumberFormat),
    *(
        OfferModel,
        Acceptance,
        Keenness,
        AmountModel,
        PriceEffect,
        RevenueGap,
        UnitSelector,
        Choices,
        OnlinePolicy,
        Ledger,
    ),
    *(PanelEffect, PanelPart, LaterPeriod, Placebo, Estimate, DiDTree, GBCT, GapsOverTime),
    *(FusedEffect, FusedPart, Guides, MeanModel, Coverage, FusedTree, FusedForest, FusedTrees),
    *(AutoEffect, AutoPart, Standing, Blend, Axis, Linked, Monotone, Calibrated, Signed, Difference, Hurdle),
    *(Crossed, DRLearner, RLearner, SLearner, TLearner, XLearner),
    *(Network, HeadDifference, PropensityDropoutNet, BoostedClasses, NeuralPairs, PairModel),
    *(
        Encoder,
        Feature,
        Layout,
        NumberScale,
        Booster,
        CalendarParts,
        IntegerCodes,
        LinearIndices,
        Jump,
        Smooth,
        Terms,
        Ensemble,
    ),
)
_NAMED = {kind.__name__: kind for kind in _CLASSES}


def load(path: PathLike) -> Any:
    """Open a model written by `save` or `analyze`. One from `analyze` carries its decision as `policy_`."""
    return load_model(path, _built, rehearse)


def _built(version: int, name: str, fields: Fields) -> object:
    if not is_sound(part := _NAMED[name](**migrated(version, name, fields))):
        raise ValueError(f"the fields of a {name} do not fit together")
    return part
