"""Estimates with their confidence intervals or bounds."""

from itertools import cycle

from matplotlib.figure import Figure

from whylift.report.charts.layout import create_axes, finish_chart
from whylift.report.charts.marks import draw_intervals, draw_points, get_column
from whylift.report.charts.scales import CategoryScale, NumericScale
from whylift.report.charts.style import (
    BLUE,
    DOTTED_LINE,
    EXTRA_COLORS,
    GRAY,
    ORANGE,
    VERDICT_COLORS,
    ZERO_LINE,
    Record,
    apply_style,
)


def plot_intervals(rows: list[Record], title: str) -> Figure:
    """Plot each row's "value", from "low" to "high", beside its "label"."""
    return _plot_forest([row | {"series": ""} for row in rows], title, {"": BLUE}, series_offset=12)


def plot_series_intervals(rows: list[Record], title: str) -> Figure:
    """Plot as `plot_intervals` does, with a color and an offset for each "series"."""
    series_names = dict.fromkeys(row["series"] for row in rows)
    colors = dict(zip(series_names, cycle((GRAY, BLUE, *EXTRA_COLORS, ORANGE))))
    return _plot_forest(rows, title, colors, series_offset=10)


def plot_verdict_intervals(rows: list[Record], title: str) -> Figure:
    """Plot as `plot_intervals` does, with a color for each "verdict"."""
    return _plot_forest([row | {"series": row["verdict"]} for row in rows], title, VERDICT_COLORS, series_offset=0)


def plot_adjusted_effects(outcome: str, estimates: Record, arm_names: dict[str, str]) -> Figure:
    """Plot each arm's unadjusted difference and adjusted effect."""
    keys = {"Plain difference": "naive", "Adjusted effect": "effects"}
    rows = [
        {"label": arm_names[arm], "series": name, **estimate}
        for name, key in keys.items()
        for arm, estimate in estimates[key].items()
    ]
    colors = dict(zip(keys, (GRAY, BLUE), strict=True))
    return _plot_forest(rows, f"Change in {outcome} per row", colors, series_offset=12)


def plot_fused_effects(outcome: str, arms: Record, arm_names: dict[str, str]) -> Figure:
    """Plot each arm's observational, trial and fused estimates."""
    keys = {"Log alone": "log", "Trial alone": "trial", "Fused": "fused"}
    rows = [{"label": arm_names[arm], "series": name, **arms[arm][key]} for name, key in keys.items() for arm in arms]
    colors = dict(zip(keys, (ORANGE, GRAY, BLUE), strict=True))
    return _plot_forest(rows, f"Change in {outcome} per row", colors, series_offset=12)


@apply_style()
def _plot_forest(rows: list[Record], title: str, colors: dict[str, str], series_offset: float) -> Figure:
    axes, legend = create_axes(), {}
    y_scale = CategoryScale((row["label"] for row in rows), series_offset * len(colors) + 14)
    axes.axvline(0, **ZERO_LINE)
    for series_index, (name, color) in enumerate(colors.items()):
        series = [row for row in rows if row["series"] == name]
        offset = series_offset * (series_index - (len(colors) - 1) / 2)
        positions = [y_scale.positions[row["label"]] + offset for row in series]
        draw_intervals(axes, positions, series, color)
        legend[name] = draw_points(axes, get_column(series, "value"), positions, color)
    description = f"{title}: estimates with confidence intervals"
    return finish_chart(axes, description, NumericScale(title), y_scale, legend if any(legend) else None)


@apply_style()
def plot_bounds(groups: dict[str, Record], title: str) -> Figure:
    """Plot a bar for each group's bounds, a line for their confidence interval, and a point for the midpoint."""
    axes, y_scale, bounds = create_axes(), CategoryScale(groups, 26), list(groups.values())
    positions = list(y_scale.positions.values())
    intervals = [{"low": group["interval"][0], "high": group["interval"][1]} for group in bounds]
    axes.axvline(0, **ZERO_LINE)
    draw_intervals(axes, positions, intervals, BLUE, linewidth=1.4)
    draw_intervals(axes, positions, bounds, BLUE, linewidth=11)
    draw_points(axes, get_column(bounds, "midpoint"), positions, ORANGE, markersize=7)
    return finish_chart(axes, f"{title}: bounds and midpoint of each group", NumericScale(title), y_scale)


@apply_style()
def plot_calibration(outcome: str, buckets: list[Record]) -> Figure:
    """Plot the measured and the predicted effect in each bucket of predicted effect."""
    axes, positions = create_axes(), get_column(buckets, "bucket")
    axes.axhline(0, **ZERO_LINE)
    draw_intervals(axes, positions, buckets, BLUE, vertical=True)
    legend = {
        "Measured": draw_points(axes, positions, get_column(buckets, "effect"), BLUE),
        "Predicted": draw_points(axes, positions, get_column(buckets, "predicted"), ORANGE, "D", markersize=6),
    }
    x_scale = NumericScale("Groups, from the highest predicted effect to the lowest", "integer", padding=0.1)
    description = f"Measured and predicted effect on {outcome}, by group of predicted effect"
    return finish_chart(axes, description, x_scale, NumericScale(f"Effect on {outcome}"), legend, plot_height=150)


@apply_style()
def plot_event_study(outcome: str, rows: list[Record]) -> Figure:
    """Plot the effect in each period relative to the start of treatment."""
    axes, periods = create_axes(), get_column(rows, "period")
    size_ratio = min(1, max(0.3, 45 / len(rows)))  # or the marks of a long panel would merge
    axes.axhline(0, **ZERO_LINE)
    axes.axvline(-0.5, **DOTTED_LINE)
    draw_intervals(axes, periods, rows, BLUE, vertical=True, linewidth=2.2 * size_ratio)
    draw_points(axes, periods, get_column(rows, "effect"), BLUE, markersize=8 * size_ratio)
    x_scale = NumericScale("Periods since treatment began", "integer")
    description = f"Effect on {outcome} in each period, with confidence intervals"
    return finish_chart(axes, description, x_scale, NumericScale(f"Effect on {outcome}"))
