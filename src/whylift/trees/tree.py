"""Trees as flat node arrays.

A split is one bit for each code of its feature, so thresholds, blanks and categories are one case.
Children sit side by side after their parent, and a leaf is its own child.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from whylift.arrays import Array, Floats, Integers, Mask
from whylift.trees.compiling import kernel, reads, writes
from whylift.trees.descent import add_leaves, sum_nodes


@dataclass(frozen=True)
class Tree:
    feature: Integers
    child: Integers  # the left one
    goes_right: Array  # (nodes, 4) uint64

    @classmethod
    def stump(cls) -> Tree:
        return cls(np.zeros(1, np.int32), np.zeros(1, np.int32), np.zeros((1, 4), np.uint64))

    def __len__(self) -> int:
        return len(self.child)

    @property
    def splits(self) -> Mask:
        return self.child != np.arange(len(self.child))

    def sides(self, node: int) -> Mask:
        """For each code, whether it goes right."""
        return _unpacked(self.goes_right[node])

    def totals(self, codes: Array, statistics: Array, leaves: Integers | None = None) -> Floats:
        """Sums of these rows' statistics in every node. Fills `leaves` with each row's leaf."""
        totals = np.zeros((len(self), statistics.shape[1]))
        leaves = np.empty(len(codes), np.uint32) if leaves is None else leaves
        sum_nodes(
            self.feature, self.child, self.goes_right, np.array([0, len(self)]), codes, statistics, leaves, totals
        )
        return totals

    def add_to(self, out: Floats, codes: Array, values: Floats) -> None:
        add_leaves(self.feature, self.child, self.goes_right, np.array([0, len(self)]), values, codes, out)

    def stand_ins(self, worth: Floats) -> Integers:
        """For each node, its highest ancestor (or itself) whose splits are not worth their sum."""
        stand_in = np.empty(len(self), np.int32)
        _find_stand_ins(self.child, worth.astype(np.float64), stand_in)
        return stand_in

    def pruned(self, worth: Floats) -> tuple[Tree, Integers]:
        """The subtree whose splits' `worth` sums highest, and the old number of each of its nodes."""
        stand_in = self.stand_ins(worth)
        stays = stand_in == np.arange(len(self))
        kept, renumbered = np.flatnonzero(stays), np.cumsum(stays, dtype=np.int32) - 1
        child = renumbered[stand_in[self.child[kept]]]
        splits = child != np.arange(len(kept))
        return Tree(self.feature[kept] * splits, child, self.goes_right[kept] * splits[:, None]), kept


@dataclass(frozen=True)
class Ensemble:
    """Trees end to end, with a vector in each node."""

    feature: Integers
    child: Integers
    goes_right: Array
    starts: Integers  # (trees + 1,)
    values: Floats  # (nodes, outputs)

    def __post_init__(self) -> None:
        # Kernels check no bounds, and these arrays may come from a file.
        sizes, nodes = np.diff(self.starts), len(self.child)
        sound = self.starts[0] == 0 and self.starts[-1] == nodes and (self.starts[1:] > self.starts[:-1]).all()
        sound = sound and len(self.feature) == len(self.values) == nodes and self.goes_right.shape == (nodes, 4)
        if sound:
            own, size = np.arange(nodes) - np.repeat(self.starts[:-1], sizes), np.repeat(sizes, sizes)
            leaf = (self.child == own) & ~self.goes_right.any(axis=1)
            sound = ((leaf | ((self.child > own) & (self.child < size - 1))) & (self.feature >= 0)).all()
        if not sound:
            raise ValueError("the trees' nodes do not link up")

    @classmethod
    def of(cls, trees: Sequence[Tree], values: Sequence[Floats], outputs: int = 1) -> Ensemble:
        return cls(
            np.concatenate([np.empty(0, np.int32), *(tree.feature for tree in trees)]),
            np.concatenate([np.empty(0, np.int32), *(tree.child for tree in trees)]),
            np.concatenate([np.empty((0, 4), np.uint64), *(tree.goes_right for tree in trees)]),
            np.cumsum([0, *map(len, trees)]),
            np.concatenate(values) if trees else np.empty((0, outputs)),
        )

    def __len__(self) -> int:
        return len(self.starts) - 1

    def uses(self) -> set[int]:
        return set(self.feature[self.goes_right.any(axis=1)].tolist())

    def last_left(self, nodes: Integers) -> Integers:
        """The highest code that each of these splits on a number sends left."""
        return (~_unpacked(self.goes_right[nodes])[:, 1:]).sum(axis=1)

    def sum(self, codes: Array, first: int = 0, stop: int | None = None, onto: Floats | None = None) -> Floats:
        """Each row's leaf vectors, summed over trees `first` to `stop`."""
        out = np.zeros((len(codes), self.values.shape[1])) if onto is None else onto
        starts = self.starts[first : None if stop is None else stop + 1]
        nodes = slice(starts[0], starts[-1])
        if self.feature[nodes].max(initial=-1) >= codes.shape[1] and len(starts) <= starts[-1] - starts[0]:
            raise ValueError("the trees use a feature that the rows lack")  # stumps alone use none
        if out.shape != (len(codes), self.values.shape[1]):
            raise ValueError("the trees' leaves do not fit their sums")
        add_leaves(self.feature, self.child, self.goes_right, starts, self.values, codes, out)
        return out


def _unpacked(bits: Array) -> Mask:
    return np.unpackbits(bits.astype("<u8").view(np.uint8), axis=-1, bitorder="little").view(bool)


@kernel(reads("int32"), writes("float64"), writes("int32"))
def _find_stand_ins(child: Integers, worth: Floats, stand_in: Integers) -> None:
    for node in range(len(child) - 1, -1, -1):
        left = child[node]
        worth[node] = 0.0 if left == node else max(0.0, worth[node] + worth[left] + worth[left + 1])
    stand_in[0] = 0
    for node in range(len(child)):
        left = child[node]
        if left != node:
            stays = stand_in[node] == node and worth[node] > 0
            stand_in[left] = left if stays else stand_in[node]
            stand_in[left + 1] = left + 1 if stays else stand_in[node]
