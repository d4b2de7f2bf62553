"""Places the axes, labels and legend of a chart. Lengths are in points.

Margins come from estimated text widths: Matplotlib's layout engines draw a figure twice, and measure other fonts than
the browser's.
"""

from collections.abc import Mapping
from itertools import pairwise

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import NullLocator

from whylift.report.charts.scales import LINE_HEIGHT, CategoryScale, NumericScale
from whylift.report.charts.style import FONT_SIZE, GRID_LINE
from whylift.typography import estimate_width, sanitize_text, wrap_text

_DPI = 72  # a pixel is a point, as in Matplotlib's SVG renderer
_WIDTH, _MARGIN, _LABEL_GAP, _TICK_LABEL_HEIGHT = 540, 4, 8, 24
_LEGEND_HANDLE_WIDTH, _LEGEND_COLUMN_GAP, _LEGEND_ROW_GAP = 24, 12, 5


def create_axes() -> Axes:
    """Create the axes of a new figure, which `finish_chart` lays out."""
    axes = Figure(dpi=_DPI).add_axes((0, 0, 1, 1))
    axes.set_autoscale_on(False)
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_locator(NullLocator())
    return axes


def finish_chart(
    axes: Axes,
    description: str,
    x_scale: NumericScale,
    y_scale: NumericScale | CategoryScale,
    legend: Mapping[str, Artist] | None = None,
    plot_height: float = 170,
) -> Figure:
    """Add the scales and the legend to the plotted data, and size the figure around them.

    Parameters
    ----------
    axes : Axes
        The result of `create_axes`, with all data plotted.
    description : str
        The figure's label, for screen readers.
    x_scale, y_scale : NumericScale or CategoryScale
        Only `y_scale` can be categorical.
    legend : mapping, optional
        The artist of each legend label.
    plot_height : float
        The height of the plot area for a numeric `y_scale`.

    Returns
    -------
    Figure
    """
    figure = axes.get_figure(root=True)
    assert figure is not None
    figure.set_label(sanitize_text(description))
    if isinstance(y_scale, CategoryScale):
        left, plot_height, y_title = _add_category_labels(axes, y_scale), y_scale.height, []
    else:
        left, y_title = _add_y_ticks(axes, y_scale, plot_height), _wrap_title(y_scale.title)
    left, right = _add_x_ticks(axes, x_scale, left)
    x_title = _wrap_title(x_scale.title)

    bottom = _MARGIN + LINE_HEIGHT * len(x_title) + _TICK_LABEL_HEIGHT
    top = bottom + plot_height
    height = top + (_LABEL_GAP + LINE_HEIGHT * len(y_title) if y_title else 0) + _MARGIN
    if legend:
        height += _add_legend(figure, legend)
    figure.set_size_inches(_WIDTH / _DPI, height / _DPI)
    axes.set_position((left / _WIDTH, bottom / height, (right - left) / _WIDTH, plot_height / height))

    # The x title is centered under the plot area, unless it would then cross the figure's edge.
    title_center = min((left + right) / 2, _WIDTH - _MARGIN - _estimate_max_width(x_title) / 2)
    axes.set_xlabel("\n".join(x_title))
    axes.xaxis.set_label_coords(title_center / _WIDTH, (bottom - _TICK_LABEL_HEIGHT) / height, figure.transFigure)
    # A horizontal y title has the figure's width rather than the plot's height.
    axes.set_ylabel("\n".join(y_title), rotation=0, horizontalalignment="left", verticalalignment="bottom")
    axes.yaxis.set_label_coords(_MARGIN / _WIDTH, (top + _LABEL_GAP) / height, figure.transFigure)
    return figure


def _wrap_title(title: str) -> list[str]:
    return wrap_text(title, _WIDTH - 2 * _MARGIN, FONT_SIZE, max_line_count=2)


def _estimate_max_width(lines: list[str]) -> float:
    return max((estimate_width(line, FONT_SIZE) for line in lines), default=0)


def _add_category_labels(axes: Axes, scale: CategoryScale) -> float:
    """Return the left edge of the plot area."""
    axes.set_ylim(scale.height, 0)
    positions = np.repeat(list(scale.positions.values()), 3)
    grid_line_ends = np.resize([0, 1, np.nan], len(positions))
    axes.add_artist(Line2D(grid_line_ends, positions, transform=axes.get_yaxis_transform(), **GRID_LINE))
    transform = axes.get_yaxis_text1_transform(_LABEL_GAP)[0]
    # One text for each line, because Matplotlib's SVG anchors only single lines. Texts also cost less than ticks.
    for label, lines in scale.label_lines.items():
        for line_index, line in enumerate(lines):
            position = scale.positions[label] + LINE_HEIGHT * (line_index - (len(lines) - 1) / 2)
            axes.text(0, position, line, transform=transform, horizontalalignment="right", verticalalignment="center")
    return _MARGIN + _estimate_max_width([line for lines in scale.label_lines.values() for line in lines]) + _LABEL_GAP


def _add_y_ticks(axes: Axes, scale: NumericScale, plot_height: float) -> float:
    """Return the left edge of the plot area."""
    low, high = scale.compute_limits(*axes.dataLim.intervaly)
    ticks = scale.compute_ticks(low, high, int(plot_height // 24))
    axes.yaxis.grid(True)
    axes.set_ylim(low, high)
    axes.set_yticks(list(ticks), list(ticks.values()))
    return _MARGIN + _estimate_max_width(list(ticks.values())) + _LABEL_GAP


def _add_x_ticks(axes: Axes, scale: NumericScale, left: float) -> tuple[float, float]:
    """Use the most ticks whose labels do not overlap. Return the left and right edges of the plot area."""
    low, high = scale.compute_limits(*axes.dataLim.intervalx)
    for max_interval_count in range(15 if scale.kind == "integer" else 8, 0, -1):
        ticks = scale.compute_ticks(low, high, max_interval_count)
        label_width = _estimate_max_width(list(ticks.values()))
        edges = max(left, _MARGIN + label_width / 2), _WIDTH - _MARGIN - max(label_width / 2, _LABEL_GAP)
        offsets = np.interp(list(ticks), (low, high), edges)
        if all(end - start >= label_width + _LABEL_GAP for start, end in pairwise(offsets)):
            break
    axes.xaxis.grid(True)
    axes.set_xlim(low, high)
    axes.set_xticks(list(ticks), list(ticks.values()))
    return edges


def _add_legend(figure: Figure, legend: Mapping[str, Artist]) -> float:
    """Use the most columns that fit. Return the legend's height."""
    max_width = _WIDTH - 2 * _MARGIN
    labels = [wrap_text(label, max_width - _LEGEND_HANDLE_WIDTH, FONT_SIZE, max_line_count=1)[0] for label in legend]
    entry_widths = np.array([_LEGEND_HANDLE_WIDTH + estimate_width(label, FONT_SIZE) for label in labels])
    for column_count in range(len(labels), 0, -1):
        columns = np.array_split(entry_widths, column_count)  # as Matplotlib fills them
        if sum(column.max() + _LEGEND_COLUMN_GAP for column in columns) - _LEGEND_COLUMN_GAP <= max_width:
            break
    figure.legend(
        list(legend.values()),
        labels,
        loc="upper left",
        ncols=column_count,
        # In units of the font size.
        borderpad=0,
        borderaxespad=_MARGIN / FONT_SIZE,
        columnspacing=_LEGEND_COLUMN_GAP / FONT_SIZE,
        labelspacing=_LEGEND_ROW_GAP / FONT_SIZE,
        handlelength=_LEGEND_HANDLE_WIDTH / FONT_SIZE - 0.4,
        handletextpad=0.4,
    )
    return len(columns[0]) * (FONT_SIZE + _LEGEND_ROW_GAP) + _MARGIN
