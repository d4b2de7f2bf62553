"""Effects that never fall, or never rise, with some features, for every input.

A row's effect is predicted on a small grid over those features, with its others as they are. The grid is made
monotone, and the row is placed in it along each feature's own monotone profile. So an effect that is a sum or
product of steps and curves passes through nearly unchanged.
"""

from dataclasses import dataclass
from itertools import product

import numpy as np
lazy from scipy.optimize import nnls

from whylift.arrays import Floats, Integers
from whylift.effects.blend import Blend, Predictor
from whylift.effects.parts import main_effect
from whylift.parallel import each, spans
from whylift.trees.bins import BLANK, Binned, Layout
from whylift.trees.candidates import straight_terms
from whylift.trees.importance import shuffling_importances
from whylift.trees.smooth import Smooth
from whylift.trees.terms import Terms

MOST_MONOTONE = 6
_LINK_RANKS = np.array([0, 0.02, 0.08, 0.2, 0.35, 0.5, 0.65, 0.8, 0.92, 0.98, 1])
_TO_REACH_THE_ENDS = 8  # knots
_MOST_CORNERS, _MOST_KNOTS = 144, 24  # of the grid, and along one feature


@dataclass(frozen=True)
class Axis:
    feature: int
    direction: int  # 1 if the effect rises with the feature, and -1 if it falls
    codes: Integers  # of the knots
    knots: Integers  # their fine values
    shares: Floats  # of the rows, near each
    centres: Floats  # of every bin
    places: Floats  # each bin's place among the knots, never falling


@dataclass(frozen=True)
class Monotone:
    model: Predictor
    axes: tuple[Axis, ...]

    def predict(self, features: Binned) -> Floats:
        return np.concatenate(
            [np.empty(0), *each(lambda span: self._of_rows(features.take(span)), spans(len(features), 4096))]
        )

    def _of_rows(self, features: Binned) -> Floats:
        moved, shape = features.take(np.arange(len(features))), [len(axis.knots) for axis in self.axes]
        grid = np.empty((*shape, len(features)))
        for corner in product(*map(range, shape)):
            for axis, at in zip(self.axes, corner, strict=True):
                known = features.codes[:, axis.feature] != BLANK  # a blank has no place in the order, and stays
                moved.codes[:, axis.feature], moved.values[:, axis.feature] = (
                    axis.codes[at] * known,
                    axis.knots[at] * known,
                )
            grid[corner] = self.model.predict(moved)
        # An isotonic fit along one axis keeps the order along the others, so one pass over each is enough.
        for at, axis in enumerate(self.axes):
            turned = axis.direction * np.moveaxis(grid, at, 0)
            grid = np.moveaxis(axis.direction * _isotonic(turned, axis.shares), 0, at)
        for axis in self.axes:
            place = np.interp(features.values[:, axis.feature], axis.centres, axis.places)
            grid = grid[0] + sum((place - at).clip(0, 1) * step for at, step in enumerate(np.diff(grid, axis=0)))
        return grid


@dataclass(frozen=True)
class Linked:
    """A broken line that never falls, of a sum of lines."""

    index: Smooth
    knots: Floats
    heights: Floats

    def predict(self, features: Binned) -> Floats:
        return np.interp(self.index.predict(features), self.knots, self.heights)


def _isotonic(values: Floats, weight: Floats) -> Floats:
    """The nearest values that never fall along the first axis: the largest over starts of the least mean to any end."""
    weight = weight.reshape(-1, *[1] * (values.ndim - 1))
    fitted = np.full(values.shape, -np.inf)
    for start in range(len(values)):
        means = (values[start:] * weight[start:]).cumsum(axis=0) / weight[start:].cumsum(axis=0)
        np.maximum(fitted[start:], np.minimum.accumulate(means[::-1])[::-1], out=fitted[start:])
    return fitted


def made_monotone(model: Predictor, directions: dict[int, int], sample: Binned) -> Blend:
    """Monotone pieces, weighted to be as near to the model as they can on these rows.

    They are the grid, each feature's own profile, and a curve of a sum of the features, which a coarse grid misses.
    """
    profiles = [_profile(model, feature, direction, sample) for feature, direction in directions.items()]
    importances = shuffling_importances(model.predict, sample, directions, 0)[list(directions)]
    axes = map(_axis, directions.items(), profiles, _knot_counts(importances), [sample.layout] * len(profiles))
    grid, wanted = Monotone(model, tuple(axes)), model.predict(sample)
    terms = Terms.joined(
        [Terms.of(feature, way * own[None]) for (feature, way), own in zip(directions.items(), profiles, strict=True)]
    )
    lines = straight_terms(sample.layout, limit=np.inf)
    lines = lines.take(np.flatnonzero(np.isin(lines.feature, list(directions)) & (lines.slope != 0)))
    ways = np.array([directions[feature] for feature in lines.feature])
    index = Smooth(lines, np.append(0, ways * _nearest(ways[:, None] * lines.columns(sample)[1:], wanted)[0]))
    knots = np.unique(np.quantile(along := index.predict(sample), _LINK_RANKS))
    ramps = ((along - knots[:-1, None]) / np.diff(knots)[:, None]).clip(0, 1)
    weights, constant = _nearest(np.vstack([grid.predict(sample), terms.columns(sample)[1:], ramps]), wanted)
    own, rises = weights[1 : 1 + len(terms)], weights[1 + len(terms) :]
    pieces = (grid, Smooth(terms, np.append(0, own)), Linked(index, knots, np.append(0, rises.cumsum())))
    return Blend(pieces, (float(weights[0]), 1.0, 1.0), constant)


def _nearest(columns: Floats, wanted: Floats) -> tuple[Floats, float]:
    """Least squares with no negative weight, and its constant."""
    means = columns.mean(axis=1)
    weights = nnls((columns - means[:, None]).T, wanted - wanted.mean())[0] if len(columns) else np.empty(0)
    return weights, float(wanted.mean() - weights @ means)


def _profile(model: Predictor, feature: int, direction: int, sample: Binned) -> Floats:
    """For each code, the feature's main effect times its direction, never falling."""
    shares, table = (
        sample.layout.shares[feature],
        main_effect(model.predict, feature, sample).table[0].astype(np.float64),
    )
    codes = np.flatnonzero(shares[1:]) + 1
    return np.append(0, np.interp(np.arange(1, len(table)), codes, _isotonic(direction * table[codes], shares[codes])))


def _knot_counts(importances: Floats) -> list[int]:
    """Each further knot goes where it helps most. A feature that the model hardly uses is held at its middle."""
    counts = np.ones(len(importances), np.int64)
    while (
        room := (counts.prod() // counts * (counts + 1) <= _MOST_CORNERS) & (counts < _MOST_KNOTS) & (importances > 0)
    ).any():
        counts[np.argmax(room * importances / counts**3 / np.log1p(1 / counts))] += 1
    return counts.tolist()


def _axis(named: tuple[int, int], profile: Floats, count: int, layout: Layout) -> Axis:
    feature, direction = named
    codes = np.flatnonzero(layout.shares[feature, 1:]) + 1
    shares, centres = layout.shares[feature, codes], layout.centres[feature, codes]
    rank = (shares.cumsum() - shares / 2) / shares.sum()
    # With few knots the ends stay among the rows: corners where every feature is extreme would be extrapolations.
    outer = [0, len(codes) - 1] * (count >= _TO_REACH_THE_ENDS)
    count -= len(outer)
    tail = 0.5 / count**1.5
    ends = np.searchsorted(shares.cumsum() / shares.sum(), [tail, 1 - tail]).clip(0, len(codes) - 1)
    # Knots lie closer where rows are dense and where the profile climbs.
    climb = profile[codes] / (np.ptp(profile[codes[ends]]) or 1) + 0.3 * rank
    spacing = climb + 0.4 * rank
    at = np.unique(np.searchsorted(spacing, np.linspace(spacing[ends[0]], spacing[ends[1]], count) - 1e-12))
    at = np.union1d(at, outer).astype(np.int64)
    places = np.interp(climb, climb[at], np.arange(len(at)))
    near = np.maximum(1 - np.abs(places - np.arange(len(at))[:, None]), 0) @ shares
    return Axis(feature, direction, codes[at], np.rint(centres[at]).astype(np.int64), near, centres, places)
