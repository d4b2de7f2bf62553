"""The time axis of a graph, and the names of its lagged nodes."""

import re
from dataclasses import dataclass
from typing import NamedTuple

_LAGGED_NAME = re.compile(r"(.+)\[t-([1-9]\d{0,5})\]", re.DOTALL)


@dataclass(frozen=True)
class Timing:
    """The `time` and `unit` columns that a graph was discovered with, and the longest lag that was searched."""

    time: str
    unit: str | None
    max_lag: int


class LaggedEdge(NamedTuple):
    """An edge between two columns, where `source` is `lag` periods earlier than `target`."""

    source: str
    mark: str
    target: str
    lag: int


def format_node(column: str, lag: int) -> str:
    return f"{column}[t-{lag}]" if lag else column


def parse_node(node: str) -> tuple[str, int]:
    """Split a node name such as "price[t-2]" into its column and lag."""
    match = _LAGGED_NAME.fullmatch(node)
    return (match[1], int(match[2])) if match else (node, 0)
