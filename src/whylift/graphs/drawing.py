"""A graph as SVG, with no program beside Python. Users' names enter only as escaped text."""

from collections import Counter
from html import escape
from itertools import pairwise

import numpy as np

from whylift.graphs.layout import arrange
from whylift.graphs.marks import Marks
from whylift.graphs.notation import Edge
from whylift.typography import FONT_FAMILIES, estimate_width, sanitize_text, wrap_text

MOST_NODES, MOST_EDGES = 60, 150
_WIDTH, _GAPS, _HALF, _MARGIN = 1200, (46, 120), 14, 24
_FONT_SIZE, _MAX_LABEL_WIDTH = 13, 190
_MIN_SCALE = 0.65  # a graph that a narrow screen would shrink further scrolls instead
_INK, _STRONG, _DOUBT = "#59646f", "#1f6fb2", "#d9822b"
Styled = tuple[Edge, bool, float]  # with whether to stress it, and how sure it is


def draw(nodes: list[str], edges: list[Styled], hidden: list[str]) -> str:
    """Of a large graph, the best connected nodes."""
    degree, whole = Counter(name for edge, *_ in edges for name in edge[::2]), len(nodes)
    nodes = sorted(nodes, key=lambda name: (-degree[name], name))[:MOST_NODES]
    while len(edges := [one for one in edges if {*one[0][::2]} <= {*nodes}]) > MOST_EDGES:
        nodes.pop()
    index = {name: at for at, name in enumerate(nodes)}
    labels = [wrap_text(name, _MAX_LABEL_WIDTH, _FONT_SIZE, max_line_count=1)[0] for name in nodes]
    pairs = _pointing(len(nodes), [(index[one], mark, index[other]) for (one, mark, other), *_ in edges])
    layer, height, routes = arrange(len(nodes), pairs)
    half = np.append([6 + estimate_width(label, _FONT_SIZE) / 2 for label in labels], np.zeros(len(layer) - len(nodes)))
    widest = np.zeros(max(layer, default=0) + 1)
    np.maximum.at(widest, layer, half)
    gap = float(np.clip((_WIDTH - 2 * widest.sum()) / len(widest), *_GAPS))
    x, y, reach = (_MARGIN + (2 * widest + gap).cumsum() - widest - gap)[layer], height + _MARGIN, widest[layer]

    def port(node: int, toward: int) -> float:
        """Edges meet a node's side in the order of where they come from."""
        others = sorted(
            (y[b], b)
            for route in routes
            for a, b in (route[:2], route[:-3:-1])
            if a == node and layer[b] == layer[toward]
        )
        return y[node] + (others.index((y[toward], toward)) - (len(others) - 1) / 2) * min(9, 22 / len(others))

    parts = []
    for ((one, mark, _), stressed, sure), route in zip(edges, routes, strict=True):
        ys = [port(route[0], route[1]), *y[route[1:-1]], port(route[-1], route[-2])]
        start, end = x[route[0]] + half[route[0]], x[route[-1]] - half[route[-1]]
        ends = ("o" if mark[0] == "o" else ">" if mark[0] == "<" else "", mark[-1].strip("-"))[
            :: 1 if index[one] == route[0] else -1
        ]
        path = f"M{start + 7 * bool(ends[0]):.1f},{ys[0]:.1f}"
        for (a, b), (low, high) in zip(pairwise(route), pairwise(ys), strict=True):
            left, right = x[a] + reach[a] + 7, x[b] - reach[b] - 8
            path += (
                f"H{left:.1f}C{(left + right) / 2:.1f},{low:.1f} {(left + right) / 2:.1f},{high:.1f} "
                f"{right:.1f},{high:.1f}"
            )
        colour = _STRONG if stressed else _DOUBT if mark == "<->" else _INK
        dashes = ' stroke-dasharray="5 3"' * (mark != "->")
        line = (
            f'<path d="{path}H{end - 7 * bool(ends[1]):.1f}" fill="none" '
            f'stroke-width="{2.4 if stressed else 1.3}"{dashes}/>'
        )
        tips = _tip(ends[0], start, ys[0], 1) + _tip(ends[1], end, ys[-1], -1)
        parts.append(f'<g stroke="{colour}" fill="{colour}" opacity="{0.25 + 0.75 * sure:.2f}">{line}{tips}</g>')
    for at, (name, label) in enumerate(zip(nodes, labels, strict=True)):
        dashes = ' stroke-dasharray="4 3"' * (name in hidden)
        box = (
            f'x="{x[at] - half[at]:.1f}" y="{y[at] - _HALF:.1f}" width="{2 * half[at]:.1f}" height="{2 * _HALF}" rx="6"'
        )
        parts.append(
            f'<rect {box} fill="#eef5fb" stroke="{_INK}"{dashes}><title>{escape(sanitize_text(name))}</title></rect>'
            f'<text x="{x[at]:.1f}" y="{y[at] + 4.5:.1f}" text-anchor="middle" pointer-events="none">'
            f"{escape(label)}</text>"
        )
    width, tall = (
        max(float((x + reach).max(initial=0)) + _MARGIN, 300),
        float(y.max(initial=0)) + _MARGIN + 20 * (whole > len(nodes)),
    )
    parts += [f'<text x="4" y="{tall - 6:.0f}">The {len(nodes)} best connected of {whole:,} variables</text>'] * (
        whole > len(nodes)
    )
    size = f'width="{width:.0f}" height="{tall:.0f}" viewBox="0 0 {width:.0f} {tall:.0f}"'
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" {size} role="img" '
        f'aria-label="Causal graph of {len(nodes)} variables and {len(edges)} edges" '
        f'font-family="{", ".join(FONT_FAMILIES)}" font-size="{_FONT_SIZE}" '
        f'style="background:#fff;min-width:{_MIN_SCALE * width:.0f}px">{"".join(parts)}</svg>'
    )


def _pointing(size: int, edges: list[tuple[int, str, int]]) -> list[tuple[int, int]]:
    """Every edge from left to right, without a cycle. Only the layout uses the direction of those that have none."""
    marks = Marks(size)
    for one, _, other in sorted(edges, key=lambda edge: edge[1] != "->"):
        if other not in marks.at[one]:
            marks.set(*((other, one) if marks.reaches(other, one) else (one, other)))
    return [(one, other) if marks.causes(one, other) else (other, one) for one, _, other in edges]


def _tip(end: str, x: float, y: float, outward: int) -> str:
    if end == "o":
        return f'<circle cx="{x + 4 * outward:.1f}" cy="{y:.1f}" r="3.2" fill="#fff"/>'
    return f'<path d="M{x + outward:.1f},{y:.1f}l{7 * outward},-3.4v6.8z"/>' * bool(end)
