"""A graph while it is being oriented, and the rules that complete an equivalence class (Meek 1995)."""

from collections.abc import Callable, Iterable, Iterator
from itertools import combinations

TAIL, ARROW, CIRCLE = "-", ">", "o"
Pair = tuple[int, int]


class Marks:
    """`at[a][b]` is the mark at b's end of their edge."""

    def __init__(self, size: int, pairs: Iterable[Pair] = (), mark: str = TAIL) -> None:
        self.at: list[dict[int, str]] = [{} for _ in range(size)]
        for one, other in pairs:
            self.at[one][other] = self.at[other][one] = mark

    @classmethod
    def of_dag(cls, parents: list[list[int]]) -> Marks:
        marks = cls(len(parents))
        for child, own in enumerate(parents):
            for parent in own:
                marks.set(parent, child)
        return marks

    def __len__(self) -> int:
        return len(self.at)

    def copy(self) -> Marks:
        other = Marks(0)
        other.at = [own.copy() for own in self.at]
        return other

    def pairs(self) -> list[Pair]:
        return [(one, other) for one, own in enumerate(self.at) for other in sorted(own) if one < other]

    def set(self, cause: int, effect: int) -> None:
        self.at[cause][effect], self.at[effect][cause] = ARROW, TAIL

    def remove(self, one: int, other: int) -> None:
        del self.at[one][other], self.at[other][one]

    def causes(self, cause: int, effect: int) -> bool:
        return self.at[cause].get(effect) == ARROW and self.at[effect][cause] == TAIL

    def parents(self, node: int) -> list[int]:
        return [other for other, mark in self.at[node].items() if mark == TAIL and self.at[other][node] == ARROW]

    def children(self, node: int) -> list[int]:
        return [other for other, mark in self.at[node].items() if mark == ARROW and self.at[other][node] == TAIL]

    def undirected(self, node: int) -> list[int]:
        return [other for other, mark in self.at[node].items() if mark == TAIL and self.at[other][node] == TAIL]

    def is_open(self, one: int, other: int) -> bool:
        return self.at[one].get(other) == TAIL and self.at[other][one] == TAIL

    def triples(self) -> Iterator[tuple[int, int, int]]:
        """Those whose ends are not adjacent."""
        for middle, own in enumerate(self.at):
            yield from (
                (one, middle, other) for one, other in combinations(sorted(own), 2) if other not in self.at[one]
            )

    def reaches(self, start: int, goal: int, onward: Callable[[int], Iterable[int]] | None = None) -> bool:
        """By default along arrows."""
        seen, waiting = {start}, [start]
        while waiting and goal not in seen:
            new = [other for other in (onward or self.children)(waiting.pop()) if other not in seen]
            seen.update(new)
            waiting += new
        return goal in seen

    def orient(self, cause: int, effect: int, careful: bool = True) -> bool:
        """If the edge is undirected and, when `careful`, that would make no cycle."""
        if allowed := self.is_open(cause, effect) and not (careful and self.reaches(effect, cause)):
            self.set(cause, effect)
        return allowed

    def pattern(self) -> Marks:
        """With arrows only where parents that are not adjacent meet."""
        pattern = Marks(0)
        pattern.at = [dict.fromkeys(own, TAIL) for own in self.at]
        for child in range(len(self)):
            for one, other in combinations(self.parents(child), 2):
                if other not in self.at[one]:
                    pattern.set(one, child)
                    pattern.set(other, child)
        return pattern

    def complete(
        self,
        careful: bool = True,
        doubtful: frozenset[tuple[int, int, int]] = frozenset(),
        around: Iterable[int] | None = None,
    ) -> Marks:
        """Orient what follows. No arrow is passed on through a `doubtful` triple, which may be a collider."""
        waiting = dict.fromkeys(range(len(self)) if around is None else around)
        while waiting:
            node = waiting.popitem()[0]
            for other in self.undirected(node):
                for cause, effect in ((node, other), (other, node)):
                    if (
                        self.is_open(cause, effect)
                        and self._follows(cause, effect, doubtful)
                        and self.orient(cause, effect, careful)
                    ):
                        waiting |= dict.fromkeys([cause, effect, *self.at[effect], *self.at[cause]])
        return self

    def _follows(self, cause: int, effect: int, doubtful: frozenset[tuple[int, int, int]]) -> bool:
        near = self.at[effect]
        if any(
            one not in near and (min(one, effect), cause, max(one, effect)) not in doubtful
            for one in self.parents(cause)
        ):
            return True
        between = [one for one in self.parents(effect) if one in self.at[cause]]
        if any(self.causes(cause, one) for one in between):
            return True
        beside = [one for one in between if self.is_open(cause, one)]
        if any(
            other not in self.at[one] and (min(one, other), cause, max(one, other)) not in doubtful
            for one, other in combinations(beside, 2)
        ):
            return True
        return any(self.is_open(cause, first) and first not in near for one in between for first in self.parents(one))

    def with_arrow(self, cause: int, effect: int, follow: bool) -> Marks | None:
        """A copy with this edge oriented, and with all that would `follow`, unless that makes a cycle."""
        if not (other := self.copy()).orient(cause, effect):
            return None
        return other.complete(around=[cause, effect, *self.at[effect], *self.at[cause]]) if follow else other

    def members(self, nodes: Iterable[int] | None = None) -> Iterator[Marks]:
        """Each way to orient the undirected edges, or only those at some `nodes`.

        None adds a collider, unless all must, as in an undirected square.
        """
        start = self.copy().complete()
        is_class = start.one_member().pattern().at == self.pattern().at
        nodes, waiting = list(range(len(self)) if nodes is None else nodes), [start if is_class else self]
        while waiting:
            marks = waiting.pop()
            if (pair := next(((node, other) for node in nodes for other in marks.undirected(node)), None)) is None:
                yield marks
            else:
                waiting += filter(None, (marks.with_arrow(*way, is_class) for way in (pair[::-1], pair)))

    def one_member(self) -> Marks:
        marks = self.copy()
        for one, other in self.pairs():
            if marks.orient(one, other) or marks.orient(other, one):
                marks.complete(around=[one, other, *marks.at[one], *marks.at[other]])
        return marks
