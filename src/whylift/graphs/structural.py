"""`CausalModel`: a graph with an equation for each variable, to sample from and to intervene on."""

from collections.abc import Callable, Mapping
from graphlib import TopologicalSorter
from typing import Any, Literal, Self

import networkx as nx
import numpy as np
import polars as pl

from whylift.arrays import Array, Floats
from whylift.data.encoding import Feature, fit_encoder
from whylift.data.roles import Names, name_list
from whylift.data.table import Data, Table, as_table, table_of
from whylift.errors import InputError, finite, listed, quoted, require_one_of, whole_number
from whylift.estimate import Estimate, Sample
from whylift.graphs.effect import EffectOptions, GraphEffect, graph_effect
from whylift.graphs.equations import Equation, Values, fitted, known
from whylift.graphs.graph import Graph
from whylift.hashing import fixed_seed, seed_for
from whylift.parallel import threads


class CausalModel:
    """Each variable is a function of its parents plus noise: "linear" or "boosted" as `fit` learns it, or your own.

    `equations` maps a variable to a function that takes a dict of its parents' columns and gives its mean. Without
    `fit`, every variable with parents needs one, and noise is Gaussian with the standard deviations in `noise`, or 1.
    """

    def __init__(
        self,
        graph: Graph | Any,
        learner: Literal["linear", "boosted"] = "linear",
        *,
        equations: Mapping[str, Callable[[dict[str, Array]], Any]] | None = None,
        noise: Mapping[str, float] | None = None,
        categorical: Names = None,
        random_state: int | None = 0,
    ) -> None:
        require_one_of("learner", learner, ("linear", "boosted"))
        self.graph, self.learner = graph if isinstance(graph, Graph) else Graph(graph), learner
        self.graph.validate_static("CausalModel")
        self.equations = {self.graph.find(name): one for name, one in (equations or {}).items()}
        self.noise = {self.graph.find(name): one for name, one in (noise or {}).items()}
        self.categorical, self.random_state = categorical, random_state
        self._table: Table | None = None
        self._features = {name: Feature(name, "number") for name in self.graph.nodes}
        self._solved: dict[str, Equation] = {}
        member, nodes = self.graph.marks.one_member(), self.graph.nodes
        self._parents = {name: [nodes[at] for at in sorted(member.parents(node))] for node, name in enumerate(nodes)}

    def fit(self, data: Data) -> Self:
        if self.noise:
            raise InputError(f"noise is given for {listed(self.noise)}, and fit learns the noise from data. Omit one.")
        table, nodes = (
            as_table(data, self.graph.nodes),
            [name for name in self.graph.nodes if name not in self.graph.hidden],
        )
        columns = {name: table.find(name, "graph's") for name in nodes}
        self._table = table = Table(
            nodes,
            table.rows,
            {name: table.typed(column).alias(name) for name, column in columns.items()}.__getitem__,
            table.native,
        )
        with threads(None):
            encoder = fit_encoder(table, nodes, [*map(self.graph.find, name_list(self.categorical))])[0]
            self._features, values = (
                {one.name: one for one in encoder.features},
                dict(zip(nodes, encoder.read(table), strict=True)),
            )
            self._solved = {
                name: fitted(
                    table,
                    self._features[name],
                    [self._features[one] for one in self._parents[name]],
                    values,
                    self.learner == "boosted",
                    self._own(name),
                )
                for name in (nodes if not self._confounded else [])
            }
        return self

    def sample(self, rows: int = 10_000) -> Any:
        return self.do({}, rows)

    def do(self, settings: Mapping[str, Any], rows: int = 10_000) -> Any:
        """A sample in which these variables are set by hand, to one value or one for each row."""
        rows = whole_number("rows", rows, 1)
        frame = self._frame(self._run(self._settings(settings, rows), self._draws(rows)))
        return self._table.like_source(frame) if self._table else frame

    def counterfactual(self, row: Any, settings: Mapping[str, Any]) -> Any:
        """What a row, given as a dict, would have held had these variables been set so. A table gives a table."""
        single = hasattr(row, "keys") and all(np.ndim(row[name]) == 0 for name in row.keys())  # noqa: SIM118
        table = (
            table_of({str(name): [value] for name, value in row.items()}) if single else as_table(row, self.graph.nodes)
        )
        equations, fixed = self._equations(), self._settings(settings, table.rows)
        seen = {name: self._read(table, name, table.find(name, "graph's")) for name in self.graph.nodes}
        causes = nx.DiGraph(self._parents).reverse()
        moved = {later for name in fixed for later in nx.descendants(causes, name)} - set(fixed)
        self._require_directions(moved)
        noises = {name: equations[name].noise_behind(seen, seen[name]) for name in moved}
        frame = self._frame(self._run({name: own for name, own in seen.items() if name not in moved} | fixed, noises))
        return frame.row(0, named=True) if single else table.like_source(frame, same_rows=True)

    def effect(self, cause: str, outcome: str, *, control: object = None, arm: object = None) -> GraphEffect:
        """Of one more unit of the cause, or of `arm` against `control`: from the data, or by your own equations."""
        if self._table is not None and not self.equations:
            categorical = tuple(map(self.graph.find, name_list(self.categorical)))
            options = EffectOptions(control, arm, categorical, random_state=self.random_state)
            return graph_effect(
                self.graph._identifier, self._table, self.graph.find(cause), self.graph.find(outcome), options
            )
        cause, outcome, draws = self.graph.find(cause), self.graph.find(outcome), self._draws(rows := 100_000)
        usual = self._run({}, draws)[cause]
        binary = not self._features[cause].levels and np.isin(usual, (0, 1)).all()
        if (control is None) != (arm is None) or (control is None and self._features[cause].levels):
            raise InputError(f"Give both control and arm: the two values of {quoted(cause)} to compare.")
        ends = (control, arm) if control is not None else (0, 1) if binary else (usual, usual + 1)
        before, after = (self._run(self._settings({cause: end}, rows), draws)[outcome] for end in ends)
        found = Sample(np.ones(rows)).mean(after - before)
        return GraphEffect(
            [found if found.se > 1e-12 else Estimate.of(found.value, 0)], ["by the equations, taken as exact"], False
        )

    @property
    def _confounded(self) -> bool:
        return (
            self.graph.ancestral
            or any(mark == "<->" for _, mark, _ in self.graph.edges)
            or bool(self.graph.hidden and self._table)
        )

    def _own(self, name: str) -> Callable[[Values, int], Floats] | None:
        def mean(values: Values, count: int) -> Floats:
            given = {one: self._features[one].restored(values[one]).to_numpy() for one in self._parents[name]}
            try:
                return np.broadcast_to(np.asarray(self.equations[name](given), np.float64), count)
            except KeyError as error:
                raise InputError(
                    f"The equation of {quoted(name)} uses {error}, which is not among its causes. Add the edge."
                ) from None

        return mean if name in self.equations else None

    def _equations(self) -> dict[str, Equation]:
        if self._confounded:
            raise InputError(
                "With hidden confounders the equations cannot be learned. Use effect, or give a graph without them."
            )
        if self._table is not None:
            return self._solved
        if missing := [name for name, own in self._parents.items() if own and name not in self.equations]:
            raise InputError(f"{listed(missing)} has no equation. Give one, or call fit.")

        def given(name: str) -> Equation:
            spread = abs(finite(f"The noise of {name}", self.noise.get(name, 1.0)))
            return Equation(
                self._own(name) or (lambda _, count: np.zeros(count)),
                None,
                lambda random, count: random.normal(0, spread, count),
            )

        return {name: given(name) for name in self.graph.nodes}

    def _draws(self, rows: int) -> dict[str, Floats]:
        """The same in every call, so that two interventions differ by nothing else."""
        seed = fixed_seed(self.random_state)
        return {
            name: one.noise(np.random.default_rng(seed_for(seed, name)), rows)
            for name, one in self._equations().items()
        }

    def _settings(self, settings: Mapping[str, Any], rows: int) -> dict[str, Array]:
        fixed = {self.graph.find(name): value for name, value in settings.items()}
        self._require_directions(set(fixed))
        columns = {
            name: table_of({name: [value] if np.ndim(value) == 0 else value}, rows if np.ndim(value) else 1)
            for name, value in fixed.items()
        }
        return {name: np.resize(self._read(table, name, name), rows) for name, table in columns.items()}

    def _read(self, table: Table, name: str, column: str) -> Array:
        feature = self._features[name]
        if not known(feature, values := feature.read(table, column)).all():
            raise InputError(
                f"{quoted(name)} needs {f'one of {listed(feature.levels)}' if feature.levels else 'a number'} in every "
                "row."
            )
        return values if feature.levels else values.astype(np.float64)

    def _require_directions(self, names: set[str]) -> None:
        for one, mark, other in self.graph.edges:
            if mark == "--" and {one, other} & names:
                raise InputError(
                    f"Not identified: the answer depends on the direction between {listed((one, other))}. Add "
                    "knowledge, or try each of graph.dags()."
                )

    def _run(self, fixed: dict[str, Array], noises: dict[str, Floats]) -> dict[str, Array]:
        values, equations = dict(fixed), self._equations()
        with threads(None):
            for name in TopologicalSorter(self._parents).static_order():
                if name not in values:
                    values[name] = equations[name].value(values, noises[name])
        return values

    def _frame(self, values: dict[str, Array]) -> pl.DataFrame:
        return pl.DataFrame({name: self._features[name].restored(values[name]) for name in self.graph.nodes})
