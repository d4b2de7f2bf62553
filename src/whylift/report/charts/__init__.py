"""Charts. Each `plot_*` function maps summary data to a Matplotlib `Figure`, which `serialize_svg` inlines."""

from whylift.report.charts.importing import import_matplotlib
lazy from whylift.report.charts.curves import (
    plot_arm_means,
    plot_bounds_sensitivity,
    plot_did_means,
    plot_dose_response,
    plot_gain_curve,
    plot_partial_dependence,
)
lazy from whylift.report.charts.diagnostics import (
    plot_balance,
    plot_contributions,
    plot_matched_balance,
    plot_naive_and_causal,
    plot_overlap,
)
lazy from whylift.report.charts.intervals import (
    plot_adjusted_effects,
    plot_bounds,
    plot_calibration,
    plot_event_study,
    plot_fused_effects,
    plot_intervals,
    plot_series_intervals,
    plot_verdict_intervals,
)
lazy from whylift.report.charts.svg import serialize_svg

__all__ = [
    "plot_adjusted_effects",
    "plot_arm_means",
    "plot_balance",
    "plot_bounds",
    "plot_bounds_sensitivity",
    "plot_calibration",
    "plot_contributions",
    "plot_did_means",
    "plot_dose_response",
    "plot_event_study",
    "plot_fused_effects",
    "plot_gain_curve",
    "plot_intervals",
    "plot_matched_balance",
    "plot_naive_and_causal",
    "plot_overlap",
    "plot_partial_dependence",
    "plot_series_intervals",
    "plot_verdict_intervals",
    "serialize_svg",
]

import_matplotlib()
