"""The effect from matched rows, with an error that allows for reuse and for the fitted propensity."""

from functools import partial

import numpy as np
from scipy.special import expit

from whylift.arrays import Floats, Integers
from whylift.averages.balance import signed_shares
from whylift.averages.matching.search import Matched
from whylift.averages.matching.spaces import Units
from whylift.data.study import LEAST_ROWS
from whylift.designs.nuisance import fold_count, nuisance_schedule
from whylift.designs.regression import LeastSquares, with_constant
from whylift.errors import InputError
from whylift.estimate import Estimate, Noise, Sample
from whylift.hashing import folds
from whylift.parallel import each
from whylift.trees.boosting import cross_fit, out_of_fold
from whylift.trees.clustering import with_doubt
from whylift.trees.losses import Target

ON_THE_ODDS = ("logistic", "quadratic", "boosted")
_ROWS_A_COLUMN, _LEAST_FOR_BOOSTING, _MOST_KNOTS = 5, 200, 8
_MOSTLY = 0.7  # of rows with one outcome, beyond which the others are events that an arm may lack by luck


def matched_effect(matched: Matched, outcome: Floats, adjust: bool) -> Estimate:
    """With `adjust`, regression removes what differences the matching left (Abadie and Imbens 2011).

    The error is that of a weighted sum of the rows' residuals, plus the spread of the effect (Otsu and Rai 2017).
    """
    units, rows = matched.units, np.flatnonzero(matched.weight)
    treated, population = units.treated[rows], matched.population[rows] / matched.population.sum()
    fewest = int(min(treated.sum(), (~treated).sum()))
    if fewest < 2:
        raise InputError(
            "Only one row of an arm is matched, so an effect has no error. Add rows, or leave out the outcome."
        )
    if (
        units.cluster is not None
        and min(len(np.unique(units.cluster[rows][side])) for side in (treated, ~treated)) < LEAST_ROWS
    ):
        raise InputError(
            f"An arm's matched rows lie in fewer than {LEAST_ROWS} clusters, too few for an error. Check --cluster."
        )
    signed, response = signed_shares(treated, matched.weight[rows]), outcome[rows]
    room, curve = fewest // _ROWS_A_COLUMN, _spline(matched.space.log_odds[rows], population, fewest)
    blocks = [curve]
    if adjust or matched.method not in ON_THE_ODDS:
        blocks = [units.columns.independent[:, rows], curve]
        if len(units) >= _LEAST_FOR_BOOSTING and len(units.columns):
            blocks.insert(0, _predictions(units, outcome)[:, rows])
    shared = np.empty((0, len(rows)))
    for block in blocks:
        shared = np.vstack([shared, block]) if len(shared) + len(block) <= room else shared
    shared -= (shared @ population)[:, None]
    differing = shared[: len(shared) * (2 * len(shared) <= room)]

    # The fit is unweighted, since a few much-used rows would rule it. Strata are taken out by their means.
    cell, raw = (
        np.unique(matched.space.strata[rows], return_inverse=True)[1],
        np.vstack([treated, shared, differing * treated]),
    )
    design = np.array(each(partial(_within, cell), [*raw]))
    fit, kept = LeastSquares.of(design, _within(cell, response), np.ones(len(rows))), 1 - 1 / np.bincount(cell)[cell]
    leverage = signed + adjust * ((np.eye(len(raw))[0] - design @ signed) @ fit.inverse @ design)
    errors = fit.residual / np.sqrt(np.maximum(kept - fit.leverage, 0.1))
    influence = leverage * errors + population * (fit.coefficients[len(raw) - len(differing) :] @ differing)
    everyone, reach = np.zeros((2, len(units)))
    everyone[rows], reach[rows] = influence, leverage
    if matched.method in ON_THE_ODDS and not adjust and fewest >= 10 * len(units.columns):
        everyone += _through_propensity(matched, rows, fit.residual)
    rare = np.mean(response == np.median(response)) > _MOSTLY
    sample = Sample(np.ones(len(units)), units.cluster, Noise.of(fit.residual) if rare else Noise())
    return sample.linearised(float(leverage @ (response - response.mean())), everyone, reach)


def _within(cell: Integers, values: Floats) -> Floats:
    return values - (np.bincount(cell, values) / np.bincount(cell).clip(1))[cell]


def _spline(log_odds: Floats, population: Floats, fewest: int) -> Floats:
    """A broken line in the log odds, with a piece for every fifty rows or so."""
    if np.ptp(log_odds) < 1e-6:
        return np.empty((0, len(log_odds)))
    pieces = int(np.clip(np.sqrt(fewest / 25), 1, _MOST_KNOTS))
    knots = np.quantile(log_odds[population > 0], np.arange(1, pieces) / pieces)
    return np.vstack([log_odds, (log_odds - knots[:, None]).clip(0)]) / log_odds.std()


def _predictions(units: Units, outcome: Floats) -> Floats:
    """Each row's outcome under either arm, by boosters that never saw it, on a common scale."""
    if not np.ptp(outcome):
        return np.empty((0, len(units)))
    order, count = units.in_own_order(outcome), fold_count(len(units))
    features, arm, keys = units.binned.take(order), units.treated[order].view(np.int8), units.keys(order)
    shares, fold, predicted = (
        np.bincount(arm) / len(arm),
        folds(keys, count, "match", units.seed),
        np.empty((2, len(arm))),
    )
    given, target = features.with_category(arm, shares), Target.squared(outcome[order], np.ones(len(arm)))
    target = with_doubt(target, given, None if units.cluster is None else keys)
    boosters = cross_fit(given, target, nuisance_schedule(len(arm)), fold, count, units.seed)
    for position in (0, 1):
        own = out_of_fold(boosters, features.with_category(np.full(len(arm), position), shares), fold)
        # A fold's level is learned from the other folds, and would pass for a sign of its own luck.
        predicted[position, order] = _within(fold, own)
    predicted[1] -= predicted[0]
    return predicted[predicted.std(axis=1) > 1e-3 * outcome.std()] / outcome.std()


def _through_propensity(matched: Matched, rows: Integers, residual: Floats) -> Floats:
    """Matching on a fitted propensity is more precise than on the true one (Abadie and Imbens 2016).

    A boosted one is taken to gain as much as the logistic one, whose lines it starts from.
    """
    units, inputs = matched.units, with_constant(matched.units.columns.independent)
    standing_in = (matched.weight - matched.population)[rows] / matched.population.sum()
    slope = inputs[:, rows] @ (standing_in * residual)
    miss = units.treated - expit(units.linear.log_odds)
    return -miss * (np.linalg.solve(units.linear.information, slope) @ inputs)
