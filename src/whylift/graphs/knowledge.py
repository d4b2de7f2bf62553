"""What is known of the graph beforehand."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from graphlib import CycleError, TopologicalSorter
from itertools import pairwise
from typing import Any

import numpy as np
from scipy.special import logit

from whylift.arrays import Floats, Integers, Mask
from whylift.data.files import PathLike
from whylift.data.labels import find_column, key_of
from whylift.errors import InputError, finite, quoted
from whylift.graphs.notation import MOST_NAMES, each_line, parse_edge, refuse_too_many, split_names, text_of
from whylift.graphs.scorer import Scorer

_CERTAIN = 1e9  # more than any fit could gain
_LINE = re.compile(
    r"(?:(?P<required>required?)|forbid(?:den)?|(?P<tier>tier)|prior\s+(?P<chance>[\d.]+))\s*[:\s]\s*(?P<rest>.+)",
    re.IGNORECASE,
)


@dataclass(frozen=True)
class Knowledge:
    """Edges are (cause, effect). Nothing in a later one of the `tiers` causes anything in an earlier one.

    `priors` maps edges to chances, where 0.5 says nothing. They tip the score searches without binding them.
    """

    required: Iterable[Any] = ()
    forbidden: Iterable[Any] = ()
    tiers: Iterable[Sequence[str] | str] = ()
    priors: Mapping[Any, float] = field(default_factory=dict)

    def __post_init__(self) -> None:
        own = {
            "required": _pairs(self.required, "required"),
            "forbidden": _pairs(self.forbidden, "forbidden"),
            "tiers": [[tier] if isinstance(tier, str) else list(map(str, tier)) for tier in self.tiers or ()],
            "priors": {
                pair: chance for edge, chance in dict(self.priors or {}).items() for pair in _pairs([edge], "prior")
            },
        }
        for name, value in own.items():
            object.__setattr__(self, name, value)
        parts = (*self.required, *self.forbidden, *self.tiers, *self.priors)
        names = dict.fromkeys(name for part in parts for name in part)
        refuse_too_many(len(names), MOST_NAMES, "variables in the knowledge")
        Constraints.of(self, list({key_of(name): name for name in names}.values()))

    @classmethod
    def read(cls, path: PathLike) -> Knowledge:
        """From lines such as `require a -> b`, `forbid a -- b`, `tier a, b` (earliest first) and `prior 0.8 a -> b`."""
        found: dict[str, Any] = {"required": [], "forbidden": [], "tiers": [], "priors": {}}

        def add(line: str) -> None:
            if not (match := _LINE.fullmatch(line)):
                raise InputError(f"{quoted(line)} is no knowledge. Begin it with require, forbid, tier or prior 0.8.")
            if match["tier"]:
                found["tiers"].append(split_names(match["rest"]))
            elif match["chance"]:
                found["priors"] |= dict.fromkeys(_pairs(match["rest"], "prior"), finite("A prior", match["chance"]))
            else:
                role = "required" if match["required"] else "forbidden"
                found[role] += _pairs(match["rest"], role)

        each_line(text_of(path), add)
        return cls(**found)


def _pairs(edges: Iterable[Any], role: str) -> list[tuple[str, str]]:
    pairs = []
    for edge in [edges] if isinstance(edges, str) else edges or ():
        cause, mark, effect = parse_edge(edge)
        if mark != "->" and (mark != "--" or role == "required"):
            raise InputError(
                f"The {role} edge {quoted(f'{cause} {mark} {effect}')} needs a direction. Write it with ->."
            )
        pairs += [(cause, effect), *[(effect, cause)] * (mark == "--")]
    return pairs


@dataclass(frozen=True)
class Constraints:
    """Knowledge as [cause, effect] matrices."""

    required: Mask
    forbidden: Mask  # by name or by tier
    tier: Floats  # NaN for none
    priors: dict[tuple[int, int], float]
    excluded: Mask | None = None  # the forbidden edges that time order or a test rules out, and not knowledge

    @classmethod
    def of(cls, knowledge: Knowledge | None, names: list[str]) -> Constraints:
        size, index = len(names), {name: at for at, name in enumerate(names)}
        required, forbidden, tier = np.zeros((size, size), bool), np.zeros((size, size), bool), np.full(size, np.nan)
        if knowledge is None:
            return cls(required, forbidden, tier, {})

        @cache
        def place(name: str) -> int:
            return index[name if name in index else find_column(name, names, "knowledge's")]

        for matrix, pairs in ((required, knowledge.required), (forbidden, knowledge.forbidden)):
            for cause, effect in pairs:
                matrix[place(cause), place(effect)] = True
        for number, members in enumerate(knowledge.tiers):
            for name in members:
                if tier[place(name)] < number:
                    raise InputError(
                        f"{quoted(name)} is in tiers {tier[place(name)] + 1:.0f} and {number + 1}. Keep it in one."
                    )
                tier[place(name)] = number
        priors = {
            (place(cause), place(effect)): finite("A prior", chance)
            for (cause, effect), chance in knowledge.priors.items()
        }
        for (cause, effect), chance in priors.items():
            if not 0 < chance < 1:
                raise InputError(
                    f"The prior of {_arrow(names, cause, effect)} is {chance:g}. Give a chance between 0 and 1, or "
                    "require or forbid it."
                )
        for cause, effect in np.argwhere(required & forbidden)[:1]:
            raise InputError(f"{_arrow(names, cause, effect)} is both required and forbidden. Remove one.")
        found = cls(required, forbidden | (tier[:, None] > tier), tier, priors)
        try:
            found.sorted(np.arange(size))
        except CycleError as error:
            cycle = error.args[1]
            what = "contradict the tiers" if min(cycle) < 0 else "form a cycle"
            raise InputError(
                f"The required edges {what}: {_arrow(names, *(at for at in cycle if at >= 0))}. Remove one."
            ) from None
        return found

    def exclude_pairs(self, pairs: Iterable[tuple[int, int]]) -> Constraints:
        excluded = np.zeros_like(self.forbidden) if self.excluded is None else self.excluded.copy()
        for node, other in pairs:
            excluded[node, other] = excluded[other, node] = True
        return replace(self, forbidden=self.forbidden | excluded, excluded=excluded)

    def drop_knowledge(self) -> Constraints:
        no_edges = np.zeros_like(self.required)
        forbidden = no_edges if self.excluded is None else self.excluded
        return Constraints(no_edges, forbidden, np.full(len(no_edges), np.nan), {}, self.excluded)

    @property
    def has_knowledge(self) -> bool:
        forbidden = self.forbidden if self.excluded is None else self.forbidden & ~self.excluded
        return bool(self.required.any() or forbidden.any() or self.priors)

    def __bool__(self) -> bool:
        return bool(self.required.any() or self.forbidden.any() or self.priors)

    @property
    def favoured(self) -> Mask:
        favoured = self.required.copy()
        for pair, chance in self.priors.items():
            favoured[pair] |= chance > 0.5
        return favoured

    def priced(self, scorer: Scorer) -> Scorer:
        if not self:
            return scorer
        prices = scorer.prices.copy()
        for (cause, effect), chance in self.priors.items():
            prices[effect, cause] -= 4 * logit(
                chance
            )  # twice their weight in a likelihood, as the prices are twice BIC's
        prices[self.forbidden.T], prices[self.required.T] = np.inf, -_CERTAIN
        return replace(scorer, prices=prices)

    def sorted(self, order: Integers) -> Integers:
        """The order, with whatever must come before a variable moved up to it."""
        if self.excluded is not None:  # lagged nodes go first
            order = order[np.argsort(~self.excluded.all(axis=0)[order], kind="stable")]
        if not self.required.any() and np.isnan(self.tier).all():
            return order
        # A tier's end is a node of its own, numbered below zero.
        earlier = {at: np.flatnonzero(self.required[:, at]).tolist() for at in order.tolist()}
        for first, second in pairwise(np.unique(self.tier[~np.isnan(self.tier)])):
            earlier[-1 - int(first)] = order[self.tier[order] == first].tolist()
            for at in np.flatnonzero(self.tier == second).tolist():
                earlier[at].append(-1 - int(first))
        sorter, rank, result = TopologicalSorter(earlier), np.argsort(order), []
        sorter.prepare()
        ready: list[int] = []
        while sorter.is_active():
            ready += sorter.get_ready()
            ready.remove(first_ready := min(ready, key=lambda at: rank[at] if at >= 0 else -1))
            sorter.done(first_ready)
            result += [first_ready] * (first_ready >= 0)
        return np.array(result)

    def directions(self, pairs: Iterable[tuple[int, int]]) -> Iterator[tuple[int, int]]:
        """Those of the adjacent pairs whose direction is known, as (cause, effect)."""
        for one, other in pairs if self else ():
            for cause, effect in ((one, other), (other, one)):
                if self.required[cause, effect] or (
                    self.forbidden[effect, cause] and not self.forbidden[cause, effect]
                ):
                    yield cause, effect


def _arrow(names: list[str], *path: int) -> str:
    return " -> ".join(quoted(names[at]) for at in path)
