"""What a smooth term may choose from: lines, markers of levels, curves, steps, and factors for products."""

from dataclasses import dataclass, replace
from itertools import pairwise
from threading import Lock
from weakref import WeakKeyDictionary

import numpy as np
from scipy.special import ndtri

from whylift.arrays import Floats, Integers
from whylift.trees.bins import BLANK, CODES, VALUE_RANGE, Layout
from whylift.trees.terms import Terms

_CURVE_SHAPES = 18
_TAME = 3.0  # standard deviations; beyond them a long tail is all leverage
_LONG_TAIL = 7.0
_SKEWED_CORRELATION = 0.96  # between a feature and its normal scores; a uniform one has 0.98
_KNOWN: WeakKeyDictionary[Layout, dict[bool, tuple[Terms, Floats, Integers, Terms]]] = WeakKeyDictionary()
_KNOWN_LOCK = Lock()


@dataclass(frozen=True)
class Candidates:
    layout: Layout
    limit: float  # of a line, in standard deviations
    straight: Terms  # a line and a blank marker for each number, and a marker for each of a few levels
    shapes: Floats  # (curves, bins as a histogram has them)
    shape_counts: Integers  # for each feature
    normal_scores: Terms  # a line on those of each skewed feature: for a lognormal one, on its logarithm

    @classmethod
    def on(cls, layout: Layout, logistic: bool) -> Candidates:
        """Log odds get tame lines: carried down a long tail they would be certainties, and then huge weights."""
        limit = _TAME if logistic else np.inf
        with _KNOWN_LOCK:  # folds start together, and would each do the work
            known = _KNOWN.setdefault(layout, {})
            if logistic not in known:
                known[logistic] = (
                    straight_terms(layout, limit),
                    *_all_shapes(layout, limit),
                    _normal_score_terms(layout),
                )
        return cls(layout, limit, *known[logistic])

    def extended_to(self, layout: Layout) -> Candidates:
        """For a layout that starts with this one's features. Only the further ones are computed."""
        first = len(self.layout.bins)
        shapes, counts = _all_shapes(layout, self.limit, first)
        shapes[:, : self.shapes.shape[1]], counts[:first] = self.shapes, self.shape_counts
        straight = Terms.joined([self.straight, straight_terms(layout, self.limit, first)])
        return replace(self, layout=layout, straight=straight, shapes=shapes, shape_counts=counts)

    def as_factors(self, terms: Terms) -> Terms:
        """The terms as tame, centred functions of the bin alone."""
        limit = np.minimum(terms.limit, _TAME)[:, None]
        table = (terms.table + terms.slope[:, None] * self.layout.centres[terms.feature]).clip(-limit, limit)
        table -= (table * self.layout.shares[terms.feature]).sum(axis=1, keepdims=True)
        return replace(terms, slope=0 * terms.slope, table=table.astype(np.float32))

    def profile(self, terms: Terms, coefficients: Floats, feature: int) -> Terms:
        """All that these terms make of one feature alone, as a standardised factor."""
        own = np.flatnonzero((terms.feature == feature) & (terms.partner < 0))
        limit, shares = terms.limit[own, None], self.layout.shares[feature]
        table = coefficients[own] @ (terms.table[own] + terms.slope[own, None] * self.layout.centres[feature]).clip(
            -limit, limit
        )
        table -= table @ shares
        return self.as_factors(Terms.of(feature, table[None] / (np.sqrt(shares @ table**2) + 1e-9)))

    def step(self, feature: int, threshold: float) -> Terms:
        """-1 below this fine value, 1 above it and 0 for blank: a line so steep that its limit is all that shows."""
        return Terms.of(feature, np.where(np.arange(CODES) == BLANK, 0, -2 * threshold)[None], 2.0, 1.0)

    def curve(self, feature: int, shapes: int) -> Terms:
        own = self.shapes[: min(shapes, self.shape_counts[feature]), slice(*self.layout.offsets[feature : feature + 2])]
        curve, (mean, spread) = Terms.of(feature, own), _moments(self.layout, feature)
        if self.limit < np.inf or VALUE_RANGE + abs(mean) < _LONG_TAIL * spread:
            return curve
        # Curves see only bins, so within the wide last bin of a long tail the slope needs a term of its own.
        return Terms.joined([curve, Terms.of(feature, -self.layout.centres[[feature]] / spread, 1 / spread)])

    def waves(self, feature: int) -> Terms:
        """The slowest cosines of a number's rank: their products make a smooth surface over two features."""
        if self.shape_counts[feature] < 3:
            return Terms.joined([])
        shares, rank = _ranks(self.layout, feature)
        waves = np.sqrt(2) * np.cos(np.pi * np.arange(1, 4)[:, None] * rank)
        return Terms.of(feature, np.pad(waves - (waves @ shares)[:, None], ((0, 0), (1, 0))))


def straight_terms(layout: Layout, limit: float, first: int = 0) -> Terms:
    features = range(first, len(layout.bins))
    return Terms.joined([part for feature in features for part in _straight(layout, feature, limit)])


def _straight(layout: Layout, feature: int, limit: float) -> list[Terms]:
    shares = layout.shares[feature]
    if layout.categorical[feature]:
        return [] if layout.level_counts[feature] else [_markers(feature, shares, np.flatnonzero(shares))]
    mean, spread = _moments(layout, feature)
    parts = [_markers(feature, shares, np.array([BLANK]))] if 0 < shares[BLANK] < 1 else []
    if spread > 0:
        shift = np.where(np.arange(CODES) == BLANK, 0, -mean / spread)
        parts.append(Terms.of(feature, shift[None], 1 / spread, limit))
    return parts


def _normal_score_terms(layout: Layout) -> Terms:
    lines = []
    for feature in np.flatnonzero((layout.bins > 5) & ~layout.categorical).tolist():
        mean, spread = _moments(layout, feature)
        if spread == 0:
            continue
        shares, rank = _ranks(layout, feature)
        scores = ndtri(rank.clip(1e-4, 1 - 1e-4))
        scores -= shares @ scores
        scores /= np.sqrt(shares @ scores**2)
        if shares @ (scores * (layout.centres[feature, 1 : len(rank) + 1] - mean)) < _SKEWED_CORRELATION * spread:
            lines.append(Terms.of(feature, np.append(0, scores)[None]))
    return Terms.joined(lines)


def _all_shapes(layout: Layout, limit: float, first: int = 0) -> tuple[Floats, Integers]:
    shapes, counts = np.zeros((_CURVE_SHAPES, layout.offsets[-1])), np.zeros(len(layout.bins), np.int64)
    for feature, (start, stop) in enumerate(pairwise(layout.offsets[first:]), start=first):
        counts[feature] = len(own := _shapes(layout, feature, limit))
        shapes[: len(own), start:stop] = own
    return shapes, counts


def _shapes(layout: Layout, feature: int, limit: float) -> Floats:
    """Smooth functions of a number's bin that its line cannot fit, the smoothest and largest first."""
    bins = layout.bins[feature]
    mean, spread = _moments(layout, feature)
    if layout.categorical[feature] or bins < 4 or spread == 0:
        return np.empty((0, bins))
    shares, rank = _ranks(layout, feature)
    line = ((layout.centres[feature, 1:bins] - mean) / spread).clip(-limit, limit)
    line -= line @ shares
    line /= np.sqrt(shares @ line**2) + 1e-12
    waves = np.arange(1, _CURVE_SHAPES + 3)[:, None]
    # Normal scores straighten skewed features: for a lognormal one they are its logarithm.
    scores, square = ndtri(rank.clip(1e-6, 1 - 1e-6)), line**2 / (np.sqrt(shares @ line**4) + 1e-12)
    place = 0.6 * rank + 0.4 * (scores - scores[0]) / np.ptp(scores)  # rank alone would leave the tails flat
    shapes = np.vstack([scores, scores**2 / 4, square, 2 * np.cos(np.pi * waves * place) / waves**1.5])
    shapes -= (shapes @ shares)[:, None] + np.outer(shapes @ (shares * line), line)
    sizes, directions = np.linalg.eigh((shapes * shares) @ shapes.T)
    largest = np.flatnonzero(sizes > 1e-7)[::-1][: min(_CURVE_SHAPES, max(8, bins // 4))]
    return np.hstack([np.zeros((len(largest), 1)), directions[:, largest].T @ shapes])


def _ranks(layout: Layout, feature: int) -> tuple[Floats, Floats]:
    """Each bin's share of the rows that are not blank, and its middle rank from 0 to 1."""
    shares = layout.shares[feature, 1 : layout.bins[feature]]
    shares = shares / shares.sum()
    return shares, shares.cumsum() - shares / 2


def _moments(layout: Layout, feature: int) -> tuple[float, float]:
    shares, centres = layout.shares[feature, 1:], layout.centres[feature, 1:]
    if np.count_nonzero(shares) < 2:
        return 0.0, 0.0
    mean = shares @ centres / shares.sum()
    return float(mean), float(np.sqrt(shares @ (centres - mean) ** 2 / shares.sum()))


def _markers(feature: int, shares: Floats, codes: Integers) -> Terms:
    codes = codes[1:] if len(codes) <= 2 and shares[codes].sum() > 1 - 1e-9 else codes
    return Terms.of(feature, 2 * ((np.arange(CODES) == codes[:, None]) - shares[codes, None]))
