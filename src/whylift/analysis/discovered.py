"""What `discover` returns: a graph with how it was found, and its files."""

from dataclasses import asdict
from functools import cached_property
from pathlib import Path
from typing import Any

import polars as pl

from whylift import __version__
from whylift.data.files import PathLike
from whylift.errors import InputError, quoted
from whylift.graphs.drawing import draw
from whylift.graphs.graph import Graph
from whylift.graphs.notation import Edge
from whylift.graphs.timing import parse_node
lazy from whylift.graphs.effect import EffectOptions
lazy from whylift.report.page import render_report
lazy from whylift.storage.results import save_result

FILES, _LISTED = ("edges.csv", "graph.json", "graph.dot"), 200


class Discovered(Graph):
    """A graph with how it was found.

    `surviving` lists the arrows that hold even with hidden confounders. After a bootstrap, `confidence` maps each edge
    to the share of resamples that link its ends, and `mark_confidence` to the share with the very same mark.
    """

    method: str
    reason: str
    rows: int
    notes: list[str]
    conflicts: list[str]  # between the knowledge and the data
    surviving: list[Edge] | None = None
    confidence: dict[Edge, float]
    mark_confidence: dict[Edge, float]
    _sources: list[Path]
    _categorical: tuple[str, ...] = ()
    _cluster: str | None = None
    _is_serial: bool = False  # whether the rows were found to be serially dependent without a time column

    @cached_property
    def _effect_options(self) -> EffectOptions:
        if self._is_serial:
            raise InputError(
                "The rows are serially dependent, so an effect needs their time axis. Name the period column with "
                "--time, and a panel's unit with --unit."
            )
        return EffectOptions(categorical=self._categorical, cluster=self._cluster, is_discovered=True)

    @property
    def table(self) -> pl.DataFrame:
        schema = {"from": pl.String, "mark": pl.String, "to": pl.String, "lag": pl.Int64}
        frame = pl.DataFrame([*map(tuple, self.lagged_edges)], schema, orient="row")
        frame = frame if self.timing else frame.drop("lag")
        if self.surviving is not None:
            surviving = set(self.surviving)
            frame = frame.with_columns(
                survives_hidden=pl.Series([edge in surviving for edge in self.edges], dtype=pl.Boolean)
            )
        shares = {"confidence": self.confidence, "mark_confidence": self.mark_confidence}
        return frame.with_columns(
            **{name: pl.Series([*map(own.get, self.edges)]) for name, own in shares.items() if own}
        )

    def to_svg(self) -> str:
        surviving = {*(self.surviving or ())}
        return draw(self.nodes, [(edge, edge in surviving, self.confidence.get(edge, 1.0)) for edge in self.edges], [])

    @property
    def summary(self) -> dict[str, Any]:
        about = {name: getattr(self, name) for name in ("method", "reason", "rows", "notes", "conflicts")}
        return {
            "whylift": __version__,
            "statement": self._statement(),
            **about,
            **(asdict(self.timing) if self.timing else {}),
            "nodes": self.nodes,
            "edges": self.table.to_dicts(),
        }

    def save(self, folder: PathLike) -> Path:
        """Write report.html, edges.csv, graph.json, graph.dot and summary.json, replacing only an earlier result."""
        report = render_report(self.summary | {"drawing": self.to_svg, "ancestral": self.ancestral}, "discovery.html")
        files: dict[str, Any] = dict(zip(FILES, (self.table, self.to_json(), self.to_dot()), strict=True))
        return save_result(folder, self._sources, self.summary, report, files)

    def _statement(self) -> str:
        # That a series depends on its own past is no finding, so the statement counts only links between columns.
        links = {
            edge: lagged
            for edge, lagged in zip(self.edges, self.lagged_edges, strict=True)
            if lagged.source != lagged.target
        }
        column_count = sum(not (self.timing and parse_node(node)[1]) for node in self.nodes)
        arrow_count = sum(mark == "->" for _, mark, _ in links)
        lagged_count = sum(link.lag > 0 for link in links.values())
        by_lag = f" ({lagged_count:,} lagged, {len(links) - lagged_count:,} in the same period)" * bool(
            self.timing and links
        )
        statement = (
            f"{len(links):,} link{'s' * (len(links) != 1)} among {column_count:,} variables{by_lag}, {arrow_count:,} "
            "with a known direction."
        )
        if own_past_count := len({edge.source for edge in self.lagged_edges if edge.source == edge.target}):
            statement += f" Series that depend on their own past: {own_past_count:,}."
        if self.surviving is None or not arrow_count:
            return statement
        return f"{statement} Of those, {len(links.keys() & self.surviving):,} would survive hidden confounders."

    def __repr__(self) -> str:
        def line(edge: Edge) -> str:
            about = ["survives hidden confounders"] * (edge in (self.surviving or ()))
            about += [f"linked in {self.confidence[edge]:.0%} of resamples"] if self.confidence else []
            return f"  {quoted(edge[0])} {edge[1]} {quoted(edge[2])}" + f"  ({'; '.join(about)})" * bool(about)

        more = [f"  and {len(self.edges) - _LISTED:,} more"] * (len(self.edges) > _LISTED)
        notes = [*(f"Conflict: {one}" for one in self.conflicts), *(f"Note: {one}" for one in self.notes)]
        return "\n".join([self._statement(), self.reason, *map(line, self.edges[:_LISTED]), *more, *notes])
