"""One offline HTML page, rendered from an analysis's summary. No failure here prevents the results from being saved."""

import logging
import warnings
from collections.abc import Callable
from functools import cache
from html import escape
from pathlib import Path
from typing import Any

from markupsafe import Markup
lazy from jinja2 import Environment, PackageLoader, StrictUndefined

from whylift.estimate import rounded
from whylift.typography import sanitize_text
lazy from whylift.report import charts

# Not a template, because the template engine may be what failed.
_ERROR_PAGE = """<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>The report could not be rendered</title>
<h1>The report could not be rendered</h1>
<p>{error}</p>
<p>The analysis is complete. Its figures are in summary.json, and the other result files are unaffected.</p>
</html>
"""


def render_report(summary: dict[str, Any], template_name: str = "report.html") -> str:
    """Render a report page. A failure of a chart or of the page becomes a note in the HTML and a warning.

    Parameters
    ----------
    summary : dict
        The template's variables.
    template_name : str
        A template in this package.

    Returns
    -------
    str
        The HTML document.
    """
    renderer = _ChartRenderer()
    try:
        template = _get_environment().get_template(template_name)
        page = template.render(
            summary, summary=summary, render_chart=renderer.render_chart, render_svg=renderer.render_svg
        )
    except Exception as error:
        _emit_warning(f"The report could not be rendered ({_format_error(error)}).")
        return _ERROR_PAGE.format(error=escape(_format_error(error)))
    if errors := renderer.errors:
        _emit_warning(f"{len(errors)} of the report's {renderer.chart_count} charts could not be drawn ({errors[0]}).")
    return page


class _ChartRenderer:
    """Numbers the charts of one page, and collects their errors."""

    def __init__(self) -> None:
        self.chart_count = 0
        self.errors: list[str] = []

    def render_chart(self, function_name: str, *arguments: Any) -> Markup:
        # The lazy import resolves inside the lambda, so a failure to import Matplotlib is caught too.
        return self.render_svg(
            lambda: charts.serialize_svg(getattr(charts, function_name)(*arguments), f"chart-{self.chart_count}")
        )

    def render_svg(self, create_svg: Callable[[], str]) -> Markup:
        self.chart_count += 1
        try:
            return Markup(create_svg())
        except Exception as error:
            self.errors.append(_format_error(error))
            note = Markup('<p class="caution">This chart could not be drawn ({}). Its data is in summary.json.</p>')
            return note.format(self.errors[-1])


@cache
def _get_environment() -> Environment:
    environment = Environment(
        loader=PackageLoader("whylift.report", "."), autoescape=True, undefined=StrictUndefined, trim_blocks=True
    )
    environment.filters |= {
        "figure": lambda estimate: rounded(estimate["value"], estimate["se"]),
        "range": lambda estimate: " to ".join(rounded(estimate[end], estimate["se"]) for end in ("low", "high")),
        "bounds": lambda bounds: _format_bounds(bounds, bounds["low"], bounds["high"]),
        "widened": lambda bounds: _format_bounds(bounds, *bounds["interval"]),
        "amount": lambda number: f"{float(f'{number:.6g}'):,.12g}",
        "count": "{:,}".format,
        "percent": "{:.0%}".format,
    }
    return environment


def _format_bounds(bounds: dict[str, Any], *ends: float) -> str:
    return " to ".join(dict.fromkeys(rounded(end, max(bounds["low_se"], bounds["high_se"])) for end in ends))


def _format_error(error: Exception) -> str:
    return sanitize_text(f"{type(error).__name__}: {error}".removesuffix(": "))


def _emit_warning(message: str) -> None:
    message += " The other results are unaffected."
    try:
        warnings.warn(message, skip_file_prefixes=(str(Path(__file__).parents[1]),))
    except UserWarning:  # an "error" warning filter must not abort the save either
        logging.getLogger("whylift").warning(message)
