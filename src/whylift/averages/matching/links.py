"""Who is matched to whom, and the weights that follow.

Rows that are equally near in every way form a tie. Each row of a tie gets an equal share of its weight, so no
result depends on which of them a search met first.
"""

from dataclasses import dataclass

import numpy as np

from whylift.arrays import Floats, Integers, Mask
from whylift.averages.matching.line import nearest_on_line
from whylift.averages.matching.nearest import Points, nearest_in_space
from whylift.hashing import uniform
from whylift.parallel import each


@dataclass(frozen=True)
class Space:
    """Rows are near by `key`, or if there are `points`, by those; equal points then have equal keys."""

    key: Floats
    strata: Integers
    log_odds: Floats
    points: Floats | None = None  # (rows, dimensions)


@dataclass(frozen=True)
class Side:
    """One arm's rows, in order of stratum and key."""

    rows: Integers
    key: Floats
    strata: Integers
    starts: Integers  # of each tie, and last the number of rows

    @classmethod
    def of(cls, space: Space, inside: Mask, sign: int) -> Side:
        rows = np.flatnonzero(inside)
        rows = rows[np.argsort(sign * space.key[rows])]
        if space.strata.any():
            rows = rows[np.argsort(space.strata[rows], kind="stable")]
        key, strata = sign * space.key[rows], space.strata[rows]
        changes = (key[1:] != key[:-1]) | (strata[1:] != strata[:-1])
        return cls(rows, key, strata, np.flatnonzero(np.concatenate([[True], changes, [True]])))

    @property
    def tied(self) -> bool:
        return len(self.starts) <= len(self.rows)

    @property
    def tie(self) -> Integers:
        return np.repeat(np.arange(len(self.starts) - 1), np.diff(self.starts))

    def shared(self, weight: Floats) -> Floats:
        return (np.add.reduceat(weight, self.starts[:-1]) / np.diff(self.starts))[self.tie] if self.tied else weight

    def drawn(self, seed: int) -> Integers:
        """The rows, with each tie in a random order."""
        return self.rows[np.lexsort((uniform(self.rows, "ties", seed), self.tie))] if self.tied else self.rows

    def points(self, space: Space, sign: int) -> Points:
        assert space.points is not None
        return Points(space.points[self.rows], self.strata, sign * space.log_odds[self.rows])


@dataclass(frozen=True)
class Links:
    """Matches from the rows of one arm, the seekers, into the other."""

    seekers: Side
    pool: Side
    found: Integers  # (seekers, ratio) positions in the pool, or -1
    reuse: bool

    @classmethod
    def of(
        cls,
        space: Space,
        seeking: Mask,
        sign: int,
        ratio: int,
        reuse: bool,
        caliper: float,
        shift: Floats | float = 0.0,
    ) -> Links:
        """`sign` makes higher log odds the harder to match. Seekers look from `shift` away from where they are."""
        seekers, pool = each(lambda inside: Side.of(space, inside, sign), [seeking, ~seeking])
        ratio = min(ratio, len(pool.rows))
        if space.points is None:
            found = nearest_on_line(seekers.key, seekers.strata, pool.key, pool.strata, ratio, reuse, caliper)
        else:
            own = seekers.points(space, sign)
            own = Points(own.at + shift, own.strata, own.log_odds)
            found = nearest_in_space(own, pool.points(space, sign), pool.starts, ratio, reuse, caliper)
        return cls(seekers, pool, found, reuse)

    @property
    def counts(self) -> Integers:
        return np.count_nonzero(self.found >= 0, axis=1)

    def weights(self) -> tuple[Floats, Floats]:
        """For every row: how far it is a matched seeker, and how many seekers it stands in for."""
        counts, (seeking, standing_in) = self.counts, np.zeros((2, len(self.seekers.rows) + len(self.pool.rows)))
        seeking[self.seekers.rows] = self.seekers.shared(1.0 * (counts > 0))
        uses = np.bincount(self.found[self.found >= 0], np.repeat(1 / counts.clip(1), counts), len(self.pool.rows))
        standing_in[self.pool.rows] = self.pool.shared(uses)
        return seeking, standing_in

    def pairs(self, seed: int) -> tuple[Integers, Integers]:
        """Each seeker's row beside each of its matches'. Within a tie, the match is drawn at random."""
        seeker, slot = np.nonzero(self.found >= 0)
        place, rows = self.found[seeker, slot], self.seekers.drawn(seed)[seeker]
        if self.reuse and self.pool.tied:
            tie = self.pool.tie[place]
            start, size = self.pool.starts[tie], np.diff(self.pool.starts)[tie]
            place = start + (place - start + (uniform(rows, "turn", seed) * size).astype(np.int64)) % size
        return rows, self.pool.drawn(seed)[place]
