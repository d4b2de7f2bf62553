"""Serializes a figure as deterministic inline SVG whose text the browser draws."""

from html import escape
from io import StringIO
from typing import Any, override

import matplotlib
from matplotlib.backends.backend_svg import RendererSVG
from matplotlib.figure import Figure
from matplotlib.font_manager import FontProperties

from whylift.report.charts.style import apply_style
from whylift.typography import FONT_FAMILIES, estimate_width

_PIXELS_PER_POINT = 1.2  # on a wide screen; the page's CSS scales the chart down on a narrow one


@apply_style()
def serialize_svg(figure: Figure, id_salt: str) -> str:
    """Serialize `figure` as an `<svg>` element.

    Parameters
    ----------
    figure : Figure
        The result of a `plot_*` function. Its label becomes the `aria-label`.
    id_salt : str
        Determines the element ids. Each chart of a page needs a different one.

    Returns
    -------
    str
        The element, without a prolog or metadata.
    """
    matplotlib.rcParams["svg.hashsalt"] = id_salt
    width, height = figure.bbox.size
    renderer = _InlineRenderer(width, height, buffer := StringIO())
    figure.draw(renderer)
    renderer.finalize()
    # Before the first group come the date and a style sheet that would apply to the whole page.
    document = buffer.getvalue()
    return (
        '<svg xmlns="http://www.w3.org/2000/svg" xmlns:xlink="http://www.w3.org/1999/xlink" class="chart" role="img" '
        f'aria-label="{escape(str(figure.get_label()))}" viewBox="0 0 {width:g} {height:g}" stroke-linejoin="round" '
        f'width="{width * _PIXELS_PER_POINT:.0f}" height="{height * _PIXELS_PER_POINT:.0f}">'
        + document[document.index("<g>") :]
    )


class _InlineRenderer(RendererSVG):
    """Loads no glyphs, so no script is missing from a font."""

    @override
    def get_text_width_height_descent(self, s: str, prop: FontProperties, ismath: Any) -> tuple[float, float, float]:
        font_size = prop.get_size_in_points()
        return estimate_width(s, font_size), font_size, 0.24 * font_size

    @override
    def draw_text(
        self, gc: Any, x: float, y: float, s: str, prop: FontProperties, *arguments: Any, **options: Any
    ) -> None:
        browser_font = prop.copy()
        browser_font.set_family(FONT_FAMILIES)
        super().draw_text(gc, x, y, s, browser_font, *arguments, **options)  # type: ignore[no-untyped-call]

    @override
    def open_group(self, s: str, gid: str | None = None) -> None:
        self.writer.start("g")  # without an id such as "axes_1", which every chart would repeat
