"""The rules that complete a partial ancestral graph, without selection bias (Zhang 2008: R1 to R4, R8 to R10)."""

from collections import deque
from collections.abc import Callable
from itertools import combinations

from whylift.graphs.marks import ARROW, CIRCLE, TAIL, Marks

Separator = Callable[[int, int], list[int]]


class Ancestral:
    """An arrowhead says "is no cause of the other end", and a tail "is one". Only circles are ever changed."""

    def __init__(self, marks: Marks, is_collider: Callable[[int, int, int], bool | None]) -> None:
        self.marks, self.at, self._is_collider = marks, marks.at, is_collider
        self._passing: set[tuple[int, int, int]] = set()  # triples known not to be colliders, both ways round

    def point(self, start: int, end: int) -> bool:
        if allowed := self.at[start][end] == CIRCLE and not self.marks.reaches(end, start):
            self.at[start][end] = ARROW
        return allowed

    def direct(self, cause: int, effect: int) -> bool:
        allowed = (
            self.at[effect][cause] != ARROW and self.at[cause][effect] != TAIL and not self.marks.causes(cause, effect)
        )
        if allowed := allowed and not self.marks.reaches(effect, cause):
            self.marks.set(cause, effect)
        return allowed

    def with_colliders(self) -> Ancestral:
        for one, middle, other in self.marks.triples():
            if collider := self._is_collider(one, middle, other):
                self.point(one, middle)
                self.point(other, middle)
            elif collider is not None:
                self._passing |= {(one, middle, other), (other, middle, one)}
        return self

    def completed(self) -> Marks:
        rules = [self._by_neighbours, self._by_discriminating_path, self._by_open_paths]
        while any(self._apply(rule) for rule in rules):  # the dearer only when the cheaper have nothing left
            pass
        return self.marks

    def _apply(self, rule: Callable[[int, int], bool]) -> bool:
        circles = [(node, other) for other, own in enumerate(self.at) for node in sorted(own) if own[node] == CIRCLE]
        return sum(self.at[other][node] == CIRCLE and rule(node, other) for node, other in circles) > 0

    def _by_neighbours(self, node: int, other: int) -> bool:
        """For the circle at `node` on its edge with `other`: R1, R2, R3 and R8."""
        at, causes = self.at, self.marks.causes
        into = [one for one in at[node] if at[one][node] == ARROW and one != other]
        if any((one, node, other) in self._passing for one in into):
            return self.direct(node, other)
        shared = [one for one in into if one in at[other]]
        if any(at[other][one] == ARROW and (causes(other, one) or causes(one, node)) for one in shared):
            return self.point(other, node)
        if any(
            (one, other, two) in self._passing
            for one, two in combinations([one for one in shared if at[one][other] == CIRCLE], 2)
        ):
            return self.point(other, node)
        return (
            at[node][other] == ARROW
            and any(causes(one, other) for one in self.marks.children(node))
            and self.direct(node, other)
        )

    def _by_discriminating_path(self, node: int, other: int) -> bool:
        """R4: a path of colliders, each a parent of `other`, from one that is not adjacent to it."""
        at, causes = self.at, self.marks.causes
        waiting = deque((one, one) for one in sorted(at[node]) if at[node][one] == ARROW and causes(one, other))
        seen = {node, other, *(one for one, _ in waiting)}
        while waiting:
            here, last = waiting.popleft()
            for before in sorted(at[here].keys() - seen):
                if at[before][here] != ARROW:
                    continue
                if other not in at[before] and (collider := self._is_collider(before, node, other)) is not None:
                    if not collider:
                        return self.direct(node, other)
                    return any([self.point(last, node), self.point(other, node), self.point(node, other)])
                if at[here][before] == ARROW and causes(before, other):
                    seen.add(before)
                    waiting.append((before, last))
        return False

    def _by_open_paths(self, node: int, other: int) -> bool:
        """R9 and R10, for `node` o-> `other`."""
        if self.at[node][other] != ARROW:
            return False
        reached = {
            first: self._onward(node, first)
            for first in sorted(self.at[node])
            if first != other and self._leads(node, first)
        }
        if any(other in own and (first, node, other) in self._passing for first, own in reached.items()):
            return self.direct(node, other)
        parents = set(self.marks.parents(other))
        for one, two in combinations(reached, 2):
            ends = parents & reached[one], parents & reached[two]
            if (one, node, two) in self._passing and all(ends) and len(ends[0] | ends[1]) > 1:
                return self.direct(node, other)
        return False

    def _leads(self, start: int, end: int) -> bool:
        return self.at[end][start] != ARROW and self.at[start][end] != TAIL

    def _onward(self, node: int, first: int) -> set[int]:
        """Where uncovered paths go that might be directed, from `node` through `first`."""
        seen, waiting = {(node, first)}, [(node, first)]
        while waiting:
            before, here = waiting.pop()
            for after in self.at[here]:
                if (
                    after != node
                    and (here, after) not in seen
                    and (before, here, after) in self._passing
                    and self._leads(here, after)
                ):
                    seen.add((here, after))
                    waiting.append((here, after))
        return {here for _, here in seen}
