"""Curves along a budget, a dose, a feature, a payoff or time."""

from itertools import chain, cycle, product

import numpy as np
from matplotlib.figure import Figure

from whylift.report.charts.layout import create_axes, finish_chart
from whylift.report.charts.marks import draw_band, draw_points, get_column
from whylift.report.charts.scales import CategoryScale, NumericScale
from whylift.report.charts.style import BLUE, DOTTED_LINE, EXTRA_COLORS, GRAY, ORANGE, ZERO_LINE, Record, apply_style

_MAX_MARKED_PERIOD_COUNT = 60


@apply_style()
def plot_gain_curve(curve: list[Record], decision: Record) -> Figure:
    """Plot the gain of targeting at each budget, against random assignment and treating everyone."""
    axes, budgets = create_axes(), get_column(curve, "budget")
    draw_band(axes, budgets, curve, BLUE)
    axes.axhline(0, **ZERO_LINE)
    if decision["budget"] is not None and decision["budget"] <= budgets[-1]:
        axes.axvline(decision["budget"], clip_on=False, **DOTTED_LINE)
    legend = {
        "Targeted by the model": axes.plot(budgets, get_column(curve, "gain"), color=BLUE, zorder=3)[0],
        "At random": axes.plot(budgets, get_column(curve, "random"), color=GRAY)[0],
        "Treating everyone": axes.plot(budgets, get_column(curve, "everyone"), color=ORANGE, dashes=(5, 3))[0],
    }
    x_scale = NumericScale("Budget" if decision["costly"] else "Rows treated, at most", padding=0)
    y_scale = NumericScale(f"Gain {decision['gain_unit']}")
    description = f"{y_scale.title} at each budget: targeted, at random, and treating everyone"
    return finish_chart(axes, description, x_scale, y_scale, legend, plot_height=220)


@apply_style()
def plot_dose_response(treatment: str, outcome: str, rows: list[Record]) -> Figure:
    """Plot the mean outcome at each dose, with its confidence band."""
    axes, doses = create_axes(), get_column(rows, "dose")
    draw_band(axes, doses, rows, BLUE)
    axes.plot(doses, get_column(rows, "outcome"), color=BLUE)
    description = f"Mean {outcome} at each dose of {treatment}, with a confidence band"
    x_scale, y_scale = NumericScale(treatment, padding=0), NumericScale(f"Mean {outcome}")
    return finish_chart(axes, description, x_scale, y_scale, plot_height=190)


@apply_style()
def plot_partial_dependence(feature: str, curve: Record) -> Figure:
    """Plot the predicted effect along a feature: points for categories or up to three values, otherwise a line."""
    axes, points, description = create_axes(), curve["points"], f"Predicted effect, by {feature}"
    if curve["kind"] == "category" or len(points) <= 3:
        labels = ["blank" if point["value"] is None else str(point["value"]) for point in points]
        y_scale = CategoryScale(labels, 20)
        axes.axvline(0, **ZERO_LINE)
        draw_points(axes, get_column(points, "effect"), [y_scale.positions[label] for label in labels], BLUE)
        return finish_chart(axes, description, NumericScale(description), y_scale)
    points, is_date = [point for point in points if point["value"] is not None], curve["kind"] == "date"
    values = np.array([point["value"] for point in points], "datetime64[D]" if is_date else float).astype(float)
    order = np.argsort(values)
    axes.axhline(0, **ZERO_LINE)
    axes.plot(values[order], get_column(points, "effect")[order], color=BLUE)
    x_scale = NumericScale(feature, "date" if is_date else "number", padding=0)
    return finish_chart(axes, description, x_scale, NumericScale("Predicted effect", padding=0.08), plot_height=120)


@apply_style()
def plot_bounds_sensitivity(response_type: str, payoff: float, points: list[Record]) -> Figure:
    """Plot each group's bounds and midpoint as the payoff of `response_type` varies around `payoff`."""
    axes, legend = create_axes(), {}
    axes.axhline(0, **ZERO_LINE)
    axes.axvline(payoff, **DOTTED_LINE)
    for group, color in zip(dict.fromkeys(point["group"] for point in points), cycle((BLUE, ORANGE, *EXTRA_COLORS))):
        series = [point for point in points if point["group"] == group]
        payoffs = get_column(series, "payoff")
        draw_band(axes, payoffs, series, color)
        legend[group] = axes.plot(payoffs, get_column(series, "midpoint"), color=color, linewidth=1.8)[0]
    x_scale, y_scale = NumericScale(f"Payoff of each {response_type}", padding=0), NumericScale("Benefit per person")
    description = f"Bounds on the benefit per person as the payoff of each {response_type} varies"
    return finish_chart(axes, description, x_scale, y_scale, legend, plot_height=220)


@apply_style()
def plot_arm_means(outcome: str, points: list[Record], arm_names: dict[str, str]) -> Figure:
    """Plot each arm's mean outcome over time. `points` hold "period", "arm" and "mean", with the control first."""
    axes, legend = create_axes(), {}
    axes.axvline(-0.5, **DOTTED_LINE)
    styles = chain([("o", ORANGE)], cycle(product("osD^v<>", (BLUE, *EXTRA_COLORS, GRAY))))  # distinct for 50 arms
    for arm, (marker, color) in zip(dict.fromkeys(point["arm"] for point in points), styles, strict=False):
        series = [point for point in points if point["arm"] == arm]
        legend[arm_names[arm]] = axes.plot(
            get_column(series, "period"),
            get_column(series, "mean"),
            color=color,
            linewidth=1.8,
            marker=marker,
            markersize=5,
            markevery=1 + len(series) // _MAX_MARKED_PERIOD_COUNT,
        )[0]
    x_scale = NumericScale("Periods since treatment began", "integer", padding=0.02)
    description = f"Mean {outcome} of each arm in each period"
    return finish_chart(axes, description, x_scale, NumericScale(f"Mean {outcome}", padding=0.06), legend)


def plot_did_means(outcome: str, paths: list[Record]) -> Figure:
    """Plot the mean outcome of the treated and of the weighted controls over time."""
    arm_names = {"control": "Controls, as weighted", "treated": "Treated"}
    points = [{"period": row["period"], "arm": arm, "mean": row[arm]} for arm in arm_names for row in paths]
    return plot_arm_means(outcome, points, arm_names)
