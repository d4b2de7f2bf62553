"""PC and FCI on a known graph: what endless data could reveal of it."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import networkx as nx
import numpy as np

from whylift.arrays import Floats, Integers, Mask
from whylift.errors import InputError
from whylift.graphs.fci import fci_by_tests
from whylift.graphs.graph import Graph, edges_of
from whylift.graphs.knowledge import Constraints, Knowledge
from whylift.graphs.pc import pc
from whylift.graphs.separation import Pools


@dataclass
class Oracle:
    """Answers by d-separation. The first `size` of the graph's nodes are the variables, and the rest are hidden."""

    dag: Any
    size: int
    alpha: float = 0.5
    most_given: int = 64
    cut_short: bool = False

    def dependent(self) -> Mask:
        return np.array(
            [
                [one != other and not self.p_value(one, other, ()) for one in range(self.size)]
                for other in range(self.size)
            ]
        )

    def separate(self, pairs: Integers, pools: Pools, sizes: range, enough: float) -> tuple[Floats, Integers]:
        best, sets = np.zeros(len(pairs)), np.full((len(pairs), sizes.stop), -1)
        for at, (one, other) in enumerate(np.reshape(pairs, (-1, 2)).tolist()):
            # If any subset of a pool separates, so does a minimal one, which needs no search.
            for pool in (set(pools[one]) - {other}, set(pools[other]) - {one}):
                found = nx.find_minimal_d_separator(self.dag, one, other, restricted=pool)
                if found is not None and len(found) < sizes.stop:
                    best[at], sets[at] = 1, [*found, *[-1] * (sizes.stop - len(found))]
        return best, sets

    def p_value(self, one: int, other: int, given: Sequence[int]) -> float:
        return float(nx.is_d_separator(self.dag, one, other, set(given)))


def by_oracle(graph: Graph, method: str, knowledge: Knowledge | None) -> Graph:
    graph.validate_static("An oracle")
    if method not in ("pc", "fci") or any(mark not in ("->", "<->") for _, mark, _ in graph.edges):
        raise InputError('A graph stands in for data only under "pc" or "fci", and with every edge -> or <->.')
    names = sorted(set(graph.nodes) - set(graph.hidden))
    index, dag = {name: at for at, name in enumerate([*names, *graph.hidden])}, nx.DiGraph()
    dag.add_nodes_from(index.values())
    for one, mark, other in graph.edges:
        dag.add_edges_from(
            [(index[one], index[other])] if mark == "->" else [((one, other), index[end]) for end in (one, other)]
        )
    oracle, constraints = Oracle(dag, len(names)), Constraints.of(knowledge, names)
    marks = pc(oracle, constraints) if method == "pc" else fci_by_tests(oracle, constraints).completed()
    return Graph(edges_of(marks, names), names, ancestral=method == "fci")
