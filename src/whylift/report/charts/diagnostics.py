"""Diagnostics of a comparison or a model: overlap, covariate balance, feature contributions and confounding."""

import numpy as np
from matplotlib.figure import Figure

from whylift.report.charts.layout import create_axes, finish_chart
from whylift.report.charts.marks import draw_points, get_column
from whylift.report.charts.scales import CategoryScale, NumericScale
from whylift.report.charts.style import BLUE, GRAY, ORANGE, VERDICT_COLORS, ZERO_LINE, Record, apply_style

_BALANCE_THRESHOLD, _BAR_HEIGHT = 0.1, 11


@apply_style()
def plot_overlap(arm: str, control: str, histograms: Record) -> Figure:
    """Plot the "treated" and "control" histograms of the propensity score."""
    axes, legend = create_axes(), {}
    for name, shares, color in ((arm, histograms["treated"], BLUE), (control, histograms["control"], ORANGE)):
        edges = np.linspace(0, 1, len(shares) + 1)
        legend[name] = axes.fill_between(edges, [*shares, 0], step="post", color=color, alpha=0.55, linewidth=0)
    x_scale = NumericScale(f"Chance of getting {arm} rather than {control}", "percent", padding=0)
    y_scale = NumericScale("Share of the arm's rows", "percent", starts_at_zero=True)
    description = f"Histograms of the propensity score for {arm} and {control}"
    return finish_chart(axes, description, x_scale, y_scale, legend, plot_height=130)


@apply_style()
def plot_balance(rows: list[Record]) -> Figure:
    """Plot each feature's absolute standardized difference "before" and "after" adjustment (a Love plot)."""
    axes, y_scale = create_axes(), CategoryScale((row["feature"] for row in rows), 19)
    positions = [y_scale.positions[row["feature"]] for row in rows]
    axes.axvline(_BALANCE_THRESHOLD, dashes=(4, 4), **ZERO_LINE)
    legend = {
        name: draw_points(axes, np.abs(get_column(rows, key)), positions, color, alpha=0.85)
        for name, key, color in (("As recorded", "before", GRAY), ("After adjusting", "after", BLUE))
    }
    x_scale = NumericScale("Difference between the arms, in standard deviations", starts_at_zero=True)
    description = "Standardized difference of each feature between the arms, before and after adjustment"
    return finish_chart(axes, description, x_scale, y_scale, legend)


def plot_matched_balance(rows: list[Record]) -> Figure:
    """Plot the balance table of a match as `plot_balance` does."""
    return plot_balance([row | {"before": row["smd_before"], "after": row["smd_after"]} for row in rows])


@apply_style()
def plot_contributions(outcome: str, rows: list[Record]) -> Figure:
    """Plot each feature's mean contribution in the "top" and "bottom" quintiles of predicted effect."""
    axes, y_scale = create_axes(), CategoryScale((row["feature"] for row in rows), 2 * _BAR_HEIGHT + 8)
    positions = np.array([y_scale.positions[row["feature"]] for row in rows])
    series = (("Most responsive fifth", "top", BLUE, -0.5), ("Least responsive fifth", "bottom", ORANGE, 0.5))
    legend = {
        name: axes.barh(positions + offset * _BAR_HEIGHT, get_column(rows, key), _BAR_HEIGHT, color=color)[0]
        for name, key, color, offset in series
    }
    axes.axvline(0, **ZERO_LINE)
    title = f"Mean contribution to the effect on {outcome}"
    return finish_chart(axes, f"{title}, by feature", NumericScale(title), y_scale, legend)


@apply_style()
def plot_naive_and_causal(outcome: str, points: list[Record]) -> Figure:
    """Plot each item's causal estimate against its naive estimate, with a color for each verdict."""
    axes, legend = create_axes(), {}
    axes.axvline(0, **ZERO_LINE)
    axes.axhline(0, **ZERO_LINE)
    for verdict, color in VERDICT_COLORS.items():
        series = [point for point in points if point["verdict"] == verdict]
        naive_effects, causal_effects = get_column(series, "naive"), get_column(series, "lead")
        legend[verdict] = draw_points(axes, naive_effects, causal_effects, color, markersize=7, alpha=0.8)
    x_scale, y_scale = NumericScale(f"Viewers' {outcome}, less the average"), NumericScale("Causal lead per exposure")
    description = f"Scatter plot of the causal against the naive effect on {outcome}"
    return finish_chart(axes, description, x_scale, y_scale, legend, plot_height=190)
