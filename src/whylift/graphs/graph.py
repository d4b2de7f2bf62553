"""`Graph`: what causes what, as far as it is known."""

import json
from collections.abc import Iterable, Iterator
from dataclasses import asdict, replace
from functools import cached_property
from graphlib import CycleError, TopologicalSorter
from itertools import chain, islice
from typing import Any

lazy import networkx as nx

from whylift.data.files import PathLike
from whylift.data.labels import find_column, matches
from whylift.data.roles import Names, name_list
from whylift.data.table import Data
from whylift.errors import InputError, listed, quoted, whole_number
from whylift.graphs.marks import ARROW, CIRCLE, TAIL, Marks
from whylift.graphs.notation import MOST_LINES, MOST_NAMES, Edge, each_line, parse_edge, refuse_too_many, text_of
from whylift.graphs.timing import LaggedEdge, Timing, parse_node
lazy from whylift.graphs.drawing import draw
lazy from whylift.graphs.effect import EffectOptions, GraphEffect, graph_effect
lazy from whylift.graphs.identify import Identifier, Instrument
lazy from whylift.graphs.temporal.effect import estimate_lagged_effect

FORMAT, MOST_MEMBERS = 2, 10_000
ENDS = {"->": (TAIL, ARROW), "--": (TAIL, TAIL), "<->": (ARROW, ARROW), "o->": (CIRCLE, ARROW), "o-o": (CIRCLE, CIRCLE)}
_MARK_OF = {ends: mark for mark, ends in ENDS.items()}
_DOT_ENDS = {TAIL: "none", ARROW: "normal", CIRCLE: "odot"}


class Graph:
    """`edges` are "a -> b", (a, b) or (a, mark, b).

    `a -> b`: a causes b. `a -- b`: one causes the other. `a <-> b`: a hidden cause is common to both. `a o-> b`: b does
    not cause a. `a o-o b`: they are linked. `hidden` names nodes that were not measured. In an `ancestral` graph, as
    from FCI, an arrow may hide a confounder as well.

    A graph from `discover(time=)` has a `timing`, and nodes such as "price[t-2]" for a column two periods earlier.
    """

    timing: Timing | None = None

    def __init__(
        self, edges: Iterable[Any] = (), nodes: Iterable[str] = (), *, hidden: Names = None, ancestral: bool = False
    ) -> None:
        parsed = [
            parse_edge(edge) for edge in (filter(str.strip, edges.splitlines()) if isinstance(edges, str) else edges)
        ]
        self.edges: list[Edge] = sorted(
            {(b, mark, a) if len(set(ENDS[mark])) == 1 and b < a else (a, mark, b) for a, mark, b in parsed}
        )
        self.nodes: list[str] = list(
            dict.fromkeys([*map(str, nodes), *(name for edge in parsed for name in edge[::2])])
        )
        refuse_too_many(len(self.nodes), MOST_NAMES, "variables in the graph")
        self.hidden = [self.find(name) for name in dict.fromkeys(name_list(hidden))]
        self.ancestral = ancestral or any("o" in mark for _, mark, _ in self.edges)
        self._check()

    def _check(self) -> None:
        seen, parents = set(), dict[str, list[str]]()
        for one, mark, other in self.edges:
            parents.setdefault(other, []).extend([one] * (mark == "->"))
        try:
            TopologicalSorter(parents).prepare()
        except CycleError as error:
            raise InputError(
                f"The edges form a cycle: {' -> '.join(map(quoted, error.args[1]))}. Remove one."
            ) from None
        for one, mark, other in self.edges:
            if (key := (frozenset((one, other)), mark == "<->" and not self.ancestral)) in seen:
                raise InputError(f"{listed((one, other))} have two edges. Keep one, and perhaps a <-> beside it.")
            seen.add(key)

    @classmethod
    def read(cls, path: PathLike) -> Graph:
        """From `to_json`, as in graph.json, or from a text file with an edge on each line."""
        if (text := text_of(path)).startswith("from,mark,to"):
            raise InputError(f'"{path}" is a table of edges, for reading. Give the graph.json beside it.')
        if not text.lstrip().startswith("{"):
            return Graph(each_line(text, parse_edge))
        try:
            if (saved := json.loads(text))["format"] > FORMAT:
                raise InputError(f'"{path}" was written by a newer whylift. Upgrade whylift to open it.')
            refuse_too_many(len(saved["edges"]), MOST_LINES, "edges")
            _require_types(saved)
            graph = Graph(saved["edges"], saved["nodes"], hidden=saved["hidden"], ancestral=saved["ancestral"])
            graph.timing = _read_timing(saved["timing"]) if saved["format"] > 1 else None
            return graph
        except InputError:
            raise
        except ValueError, LookupError, TypeError, RecursionError:
            raise InputError(f'"{path}" is damaged or is not a graph that whylift wrote. Save it again.') from None

    def find(self, name: object) -> str:
        return find_column(name, self.nodes, "graph's")

    @property
    def lagged_edges(self) -> list[LaggedEdge]:
        """The edges as (source, mark, target, lag) between columns. A same-period edge has lag 0."""
        if self.timing is None:
            return [LaggedEdge(*edge, 0) for edge in self.edges]
        edges = []
        for first, mark, second in self.edges:
            (source, lag), (target, _) = sorted(map(parse_node, (first, second)), key=lambda node: -node[1])
            edges.append(LaggedEdge(source, mark, target, lag))
        return edges

    def validate_static(self, feature: str) -> None:
        """Raise for a time series graph, whose lagged nodes are no columns and lack their own causes."""
        if self.timing is not None:
            raise InputError(
                f"{feature} takes a graph of independent rows, and this one has lags in {quoted(self.timing.time)}. "
                "Use its effect(data, cause, outcome, lag=), or whylift discover --effect."
            )

    @cached_property
    def marks(self) -> Marks:
        """Without the edges that only stand for hidden causes."""
        index, marks = {name: at for at, name in enumerate(self.nodes)}, Marks(len(self.nodes))
        for one, mark, other in self.edges:
            if mark != "<->" or self.ancestral:
                marks.at[index[other]][index[one]], marks.at[index[one]][index[other]] = ENDS[mark]
        return marks

    def dags(self) -> list[Graph]:
        """The members of the class: each way to orient the undirected edges that adds no cycle or needless collider."""
        if self.ancestral:
            raise InputError(
                "A graph that allows for hidden confounders has endless members. Use another method than fci."
            )
        confounded = [edge for edge in self.edges if edge[1] == "<->"]
        if len(members := list(islice(self.marks.members(), MOST_MEMBERS + 1))) > MOST_MEMBERS:
            raise InputError(
                f"The class has more than the limit of {MOST_MEMBERS:,} members. Orient some edges by knowledge."
            )
        dags = [Graph([*edges_of(marks, self.nodes), *confounded], self.nodes, hidden=self.hidden) for marks in members]
        for dag in dags:
            dag.timing = self.timing
        return dags

    def separated(self, one: str, other: str, given: Names = None) -> bool:
        """Whether the graph makes the two independent, given these others (d-separation)."""
        self.validate_static("separated")
        return self._identifier.separated(self.find(one), self.find(other), {*map(self.find, name_list(given))})

    def adjustment_set(self, cause: str, outcome: str) -> list[str] | None:
        """The back-door set that gives the most precise effect, or None if no one set suits the whole class."""
        self.validate_static("adjustment_set")
        return self._identifier.adjustment_set(self.find(cause), self.find(outcome))

    def front_door(self, cause: str, outcome: str) -> list[str] | None:
        """Mediators through which the effect can be measured despite a hidden confounder, or None."""
        self.validate_static("front_door")
        return self._identifier.front_door(self.find(cause), self.find(outcome))

    def instruments(self, cause: str, outcome: str) -> list[Instrument]:
        """Each variable that moves the outcome through the cause alone, as its `name` and what must be `given`."""
        self.validate_static("instruments")
        return self._identifier.instruments(self.find(cause), self.find(outcome))

    def effect(
        self,
        data: Data,
        cause: str,
        outcome: str,
        *,
        control: object = None,
        arm: object = None,
        lag: int | None = None,
    ) -> GraphEffect:
        """Estimate the total effect of `cause` on `outcome`, or each effect that the graph's class allows.

        Parameters
        ----------
        data : table or path
            The rows to estimate from.
        cause, outcome : str
            Nodes of the graph. In a time series graph, the cause may be written with its lag, as in "price[t-2]".
        control, arm : optional
            The two values of the cause to compare. By default the effect is that of one more unit.
        lag : int, optional
            In a time series graph, the number of periods from the cause to the outcome. The default is 0.

        Returns
        -------
        GraphEffect
        """
        options = replace(self._effect_options, control=control, arm=arm)
        if self.timing is None:
            if lag is not None:
                raise InputError(f"lag is {lag!r}, and the graph has no time axis. Discover it with time=.")
            return graph_effect(self._identifier, data, self.find(cause), self.find(outcome), options)
        (cause, named_lag), outcome = parse_node(str(cause)), self.find(outcome)
        if parse_node(outcome)[1] or (named_lag and lag is not None):
            raise InputError("Give the lag once, in lag or in the name of the cause. The outcome takes none.")
        lag = whole_number("lag", named_lag if lag is None else lag, 0)
        return estimate_lagged_effect(self._identifier, self.timing, data, self.find(cause), outcome, lag, options)

    @cached_property
    def _effect_options(self) -> EffectOptions:
        return EffectOptions()

    def features_for(self, treatment: str, outcome: str, chosen: list[str], randomized: bool = False) -> list[str]:
        """The adjustment set, if the `chosen` features hold no mediator or collider."""
        self.validate_static("analyze --graph")
        own = [found for name in chosen for found in matches(name, self.nodes)]
        return self._identifier.features_for(self.find(treatment), self.find(outcome), own, randomized)

    @cached_property
    def _identifier(self) -> Identifier:
        return Identifier(
            self.nodes, self.marks, [(a, b) for a, mark, b in self.edges if mark == "<->"], self.hidden, self.ancestral
        )

    def to_networkx(self) -> Any:
        """A DiGraph with each edge's `mark`, or a MultiDiGraph if a pair has two. Symmetric ones go both ways."""
        graph = (
            nx.MultiDiGraph() if len({frozenset(edge[::2]) for edge in self.edges}) < len(self.edges) else nx.DiGraph()
        )
        graph.add_nodes_from(self.nodes)
        for one, mark, other in self.edges:
            graph.add_edges_from([(one, other), *[(other, one)] * (len(set(ENDS[mark])) == 1)], mark=mark)
        return graph

    def to_dot(self) -> str:
        def name(text: str) -> str:
            return '"{}"'.format(text.replace("\\", "\\\\").replace('"', '\\"'))

        lines = [name(node) + " [style=dashed]" * (node in self.hidden) for node in self.nodes]
        for one, mark, other in self.edges:
            tail, head = (_DOT_ENDS[end] for end in ENDS[mark])
            lines.append(
                f"{name(one)} -> {name(other)}" + f" [dir=both, arrowtail={tail}, arrowhead={head}]" * (mark != "->")
            )
        return "digraph {\n" + "".join(f"  {line};\n" for line in lines) + "}\n"

    def to_dict(self) -> dict[str, Any]:
        """A graph without lags keeps format 1, which earlier versions read."""
        return {
            "format": 1 if self.timing is None else FORMAT,
            "nodes": self.nodes,
            "edges": [*map(list, self.edges)],
            "hidden": self.hidden,
            "ancestral": self.ancestral,
            **({} if self.timing is None else {"timing": asdict(self.timing)}),
        }

    def to_json(self) -> str:
        return json.dumps(self.to_dict(), ensure_ascii=False)

    def to_svg(self) -> str:
        return draw(self.nodes, [(edge, False, 1.0) for edge in self.edges], self.hidden)

    def _repr_svg_(self) -> str:
        return self.to_svg()

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Graph) and (self.edges, set(self.nodes)) == (other.edges, set(other.nodes))

    def __hash__(self) -> int:
        return hash(tuple(self.edges))

    def __repr__(self) -> str:
        return f"Graph({[' '.join(edge) for edge in self.edges]})"


def _require_types(saved: dict[str, Any]) -> None:
    """As `to_dict` writes them."""
    lists = [saved["nodes"], saved["hidden"], *saved["edges"]]
    kinds = [type(saved[key]) for key in ("format", "ancestral", "edges")]
    if kinds != [int, bool, list] or saved["format"] < 1 or set(map(type, lists)) != {list}:
        raise TypeError
    "".join(chain.from_iterable(lists)).encode()  # fails unless every name is text that can be written


def _read_timing(fields: dict[str, Any]) -> Timing:
    timing = Timing(**fields)
    if not (isinstance(timing.time, str) and isinstance(timing.unit, str | None) and type(timing.max_lag) is int):
        raise TypeError
    return timing


def edges_of(marks: Marks, names: list[str]) -> Iterator[Edge]:
    for one, other in marks.pairs():
        ends = marks.at[other][one], marks.at[one][other]
        if ends not in _MARK_OF or (ends[0] == ends[1] and names[other] < names[one]):
            one, other, ends = other, one, ends[::-1]
        yield names[one], _MARK_OF[ends], names[other]
