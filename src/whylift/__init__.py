"""whylift: from who got what and what happened, to whom to treat."""

from whylift.address_space import limit_native_threads
from whylift.errors import InputError
lazy from whylift import datasets, spark
lazy from whylift.analysis.analyze import analyze
lazy from whylift.analysis.attribute import attribute
lazy from whylift.analysis.did import did
lazy from whylift.analysis.discover import discover
lazy from whylift.analysis.loading import load
lazy from whylift.analysis.match import match
lazy from whylift.analysis.scoring import score
lazy from whylift.analysis.select import benefit_bounds, select
lazy from whylift.attribution.feedback import debias_feedback
lazy from whylift.averages.dose_curve import dose_response
lazy from whylift.averages.methods import average_effect
lazy from whylift.averages.planning import plan_trial
lazy from whylift.averages.robustness import robustness
lazy from whylift.averages.screening import screen
lazy from whylift.averages.segments import segment_effects
lazy from whylift.averages.translation import translate
lazy from whylift.data.files import read_table
lazy from whylift.decisions.allocation import allocate
lazy from whylift.decisions.offers import OfferModel
lazy from whylift.decisions.online import OnlinePolicy
lazy from whylift.decisions.policy_tree import PolicyTree
lazy from whylift.decisions.selector import UnitSelector
lazy from whylift.decisions.value import policy_value
lazy from whylift.effects.auto import AutoEffect
lazy from whylift.effects.boosting import CausalBoosting
lazy from whylift.effects.did_tree import GBCT, DiDTree
lazy from whylift.effects.dropout_net import PropensityDropoutNet
lazy from whylift.effects.forest import CausalForest
lazy from whylift.effects.fused import FusedEffect
lazy from whylift.effects.fused_tree import FusedForest, FusedTree
lazy from whylift.effects.meta import DRLearner, RLearner, SLearner, TLearner, XLearner
lazy from whylift.effects.pair_model import PairModel
lazy from whylift.effects.panel import PanelEffect
lazy from whylift.estimate import Estimate
lazy from whylift.evaluation.evaluate import evaluate
lazy from whylift.graphs.graph import Graph
lazy from whylift.graphs.knowledge import Knowledge
lazy from whylift.graphs.structural import CausalModel

__version__ = "0.1.0"

__all__ = [
    "GBCT",
    "AutoEffect",
    "CausalBoosting",
    "CausalForest",
    "CausalModel",
    "DRLearner",
    "DiDTree",
    "Estimate",
    "FusedEffect",
    "FusedForest",
    "FusedTree",
    "Graph",
    "InputError",
    "Knowledge",
    "OfferModel",
    "OnlinePolicy",
    "PairModel",
    "PanelEffect",
    "PolicyTree",
    "PropensityDropoutNet",
    "RLearner",
    "SLearner",
    "TLearner",
    "UnitSelector",
    "XLearner",
    "allocate",
    "analyze",
    "attribute",
    "average_effect",
    "benefit_bounds",
    "datasets",
    "debias_feedback",
    "did",
    "discover",
    "dose_response",
    "evaluate",
    "load",
    "match",
    "plan_trial",
    "policy_value",
    "read_table",
    "robustness",
    "score",
    "screen",
    "segment_effects",
    "select",
    "spark",
    "translate",
]

limit_native_threads()  # before NumPy and Polars load
