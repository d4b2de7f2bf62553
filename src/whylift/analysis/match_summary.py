"""A match in plain sentences, and as the data from which its report is drawn."""

from typing import Any

import numpy as np
import polars as pl
from scipy.special import expit

from whylift import __version__
from whylift.arrays import Floats, Mask
from whylift.averages.average import plain_difference
from whylift.averages.balance import Gauge, effective_size
from whylift.averages.estimands import POPULATIONS
from whylift.averages.matching.search import Matched, Settings
from whylift.averages.matching.source import Source
from whylift.averages.robustness import Robustness
from whylift.data.identifiers import format_skipped_columns
from whylift.designs.balance import NOTABLE_GAP
from whylift.errors import listed, quoted
from whylift.estimate import Estimate, Sample

_METHODS = {
    "logistic": "a logistic propensity",
    "quadratic": "a logistic propensity with squared terms",
    "boosted": "a boosted propensity",
    "mahalanobis": "the Mahalanobis distance",
    "shifted": "the Mahalanobis distance and the propensity, steered toward balance",
    "coarsened": "coarsened features",
}
_BINS = 20


def balance_statement(gauge: Gauge, matched: Matched) -> str:
    gaps = np.abs(gauge.differences(matched.weight))
    if (gaps <= NOTABLE_GAP).all():
        return f"The matched arms are balanced: the widest gap is {gaps.max(initial=0):.2f} standard deviations."
    widest = [gauge.columns.about[at].label for at in np.argsort(-gaps) if gaps[at] > NOTABLE_GAP]
    return (
        f"Balance fails: the matched arms differ by up to {gaps.max():.2f} standard deviations, in "
        f"{listed(widest, 5)}, so the effect may be biased."
    )


def cautions(
    source: Source, kept: Mask, gauge: Gauge, matched: Matched, balance: pl.DataFrame, shortfall: int, ratio: int
) -> list[str]:
    found = []
    for treated, links in matched.links.items():
        if dropped := np.count_nonzero(links.counts == 0):
            asked, whom = gauge.treated == treated, "treated rows" if treated else "controls"
            said = f"{dropped:,} of the {len(links.counts):,} {whom} found no match. The effect is for the rest."
            if dropped < len(links.counts) and len(gauge.columns):
                lost = asked * (1 - matched.population)
                shares = lost / lost.sum() - asked * matched.population / (asked @ matched.population)
                gaps = gauge.columns.values @ shares / gauge.spreads
                at = int(np.abs(gaps).argmax())
                said += (
                    f" Those dropped differ most in {quoted(gauge.columns.about[at].label)}, which is "
                    f"{abs(gaps[at]):.1f} standard deviations {'higher' if gaps[at] > 0 else 'lower'}."
                )
            found.append(said)
    if shortfall:
        found.append(f"{shortfall:,} rows found fewer than the {ratio} matches asked for, and use what they found.")
    uneven = (pl.col("variance_ratio_after").log(2).abs() > 1) | (pl.col("ks_after") > NOTABLE_GAP)
    if len(shapes := balance.filter(uneven, pl.col("ks_p_after") < 0.05, pl.col("smd_after").abs() <= NOTABLE_GAP)):
        found.append(
            f"The matched arms agree in the mean of {listed(shapes['feature'], 5)}, but not in its distribution."
        )
    if _mostly_tied(matched):
        found.append(
            "Many rows have equal features. They share their weight, so more rows are matched than the pairs name."
        )
    if source.of_other_arms:
        found.append(f"{source.of_other_arms:,} rows of other arms take no part.")
    if left_out := source.without_arm + int(np.count_nonzero((source.arm >= 0) & ~kept)):
        found.append(f"Rows left out for a blank treatment or outcome: {left_out:,}.")
    return [*found, *format_skipped_columns(source.roles.skipped_features)]


def _mostly_tied(matched: Matched) -> bool:
    return any(len(links.pool.starts) < 0.8 * len(links.pool.rows) for links in matched.links.values())


def summarise_match(
    source: Source,
    kept: Mask,
    gauge: Gauge,
    matched: Matched,
    settings: Settings,
    balance: pl.DataFrame,
    notes: list[str],
    checks: dict[str, Robustness],
) -> dict[str, Any]:
    roles, treated, weight = source.roles, gauge.treated, matched.weight
    sides, sample = {"treated": treated, "control": ~treated}, Sample(np.ones(len(weight)), matched.units.cluster)
    rules = [f"1:{settings.ratio} {'with' if settings.reuse else 'without'} replacement"]
    rules += [f"within a caliper of {settings.caliper:g}"] if settings.caliper is not None else []
    rules += [f"exactly on {listed(roles.strata)}"] if roles.strata else []

    def overlap(weight: Floats) -> dict[str, list[float]]:
        chance = expit(matched.space.log_odds)
        return {
            side: np.histogram(chance[rows], _BINS, (0, 1), weights=weight[rows] / weight[rows].sum())[0]
            .round(6)
            .tolist()
            for side, rows in sides.items()
        }

    def outcome(name: str, check: Robustness) -> dict[str, Any]:
        naive = plain_difference(sample, source.outcome(name, kept)[kept], treated, ~treated)
        return {"effect": check.effect.to_dict(), "naive": naive.to_dict(), "robustness": check.to_dict()}

    return {
        "whylift": __version__,
        "design": "matching",
        "rows": len(weight),
        "treatment": roles.treatment,
        "control": str(source.arms.control),
        "arm": str(source.arms.treated[0]),
        "features": roles.features,
        "skipped_columns": roles.skipped_features,
        "method": f"{_METHODS[matched.method]}, {', '.join(rules)}",
        "population": (
            "the rows of these two arms"
            if source.of_other_arms and matched.estimand == "ate"
            else POPULATIONS[matched.estimand]
        )
        + " who found a match" * bool(matched.dropped),
        "dropped": matched.dropped,
        "sizes": {
            side: {
                "rows": int(rows.sum()),
                "matched": int(np.count_nonzero(weight[rows])),
                "effective": effective_size(weight[rows]),
            }
            for side, rows in sides.items()
        },
        "balanced": bool((balance["smd_after"].abs() <= NOTABLE_GAP).all()),
        "placebo_failed": any(check.placebo and check.placebo.failed for check in checks.values()),
        "balance_statement": balance_statement(gauge, matched),
        "balance": balance.sort(pl.col("smd_before").abs(), descending=True).to_dicts(),
        "overlap": {"before": overlap(sample.weight), "after": overlap(weight)},
        "effects": {str(source.arms.treated[0]): check.effect.to_dict() for check in list(checks.values())[:1]},
        "outcomes": {name: outcome(name, check) for name, check in checks.items()},
        "cautions": notes,
    }


def in_words(summary: dict[str, Any]) -> str:
    treated, control = summary["sizes"].values()
    lines = [
        summary["balance_statement"]
        + " But the placebo fails, so the effect may be biased." * summary["placebo_failed"],
        f"Matched {treated['matched']:,} of {treated['rows']:,} treated rows and {control['matched']:,} of "
        f"{control['rows']:,} controls on {summary['method']}.",
        f"Taken as measured before treatment: {listed(summary['features'], 25) or 'no features'}.",
    ]
    for name, found in summary["outcomes"].items():
        placebo = found["robustness"]["placebo"]
        lines += [
            f"\nEffect on {quoted(name)} for {summary['population']}: {Estimate(**found['effect'])}",
            f"Unadjusted: {Estimate(**found['naive'])}",
            found["robustness"]["statement"],
            *([placebo["statement"]] if placebo else []),
        ]
    return "\n".join([*lines, *(f"\nNote: {caution}" for caution in summary["cautions"])])
