"""How alike two arms' exact features are under some weights, by the measures that matching reports."""

from dataclasses import dataclass

import numpy as np
import polars as pl
from scipy.special import kolmogorov

from whylift.arrays import Floats, Mask
from whylift.data.columns import Columns
from whylift.designs.overlap import widest_gap
from whylift.parallel import each


def effective_size(weight: Floats) -> float:
    """How many equally weighted rows would be as precise (Kish 1965)."""
    return float(weight.sum() ** 2 / (weight @ weight))


def signed_shares(treated: Mask, weight: Floats) -> Floats:
    """Weights that sum to 1 over the treated and to -1 over the others."""
    return weight * np.where(treated, 1 / (weight @ treated), -1 / (weight @ ~treated))


@dataclass(frozen=True)
class Gauge:
    """Differences in means, in standard deviations of the unweighted population that the effect is for."""

    columns: Columns
    treated: Mask
    spreads: Floats

    @classmethod
    def of(cls, columns: Columns, treated: Mask, estimand: str) -> Gauge:
        shares = np.stack([treated / treated.sum(), ~treated / np.count_nonzero(~treated)])

        def variances(at: int) -> Floats:
            values = columns.values[at]
            return np.maximum(shares @ (values * values) - (shares @ values) ** 2, 0)

        own, other = np.reshape(each(variances, range(len(columns))), (-1, 2)).T
        chosen, pooled = {"att": own, "atc": other}.get(estimand, (own + other) / 2), (own + other) / 2
        return cls(columns, treated, np.sqrt(np.where(chosen > 1e-9, chosen, np.maximum(pooled, 1e-6))))

    def differences(self, weight: Floats | None = None) -> Floats:
        weight = np.ones(len(self.treated)) if weight is None else weight
        return self.columns.values @ signed_shares(self.treated, weight) / self.spreads

    def cause(self) -> str:
        gaps = np.abs(self.differences())
        return widest_gap(self.columns.about[int(gaps.argmax())].label, gaps.max()) if len(gaps) else ""

    def table(self, weight: Floats) -> pl.DataFrame:
        """A row for each column, with each measure before and after weighting."""
        stages = {"before": np.ones(len(weight)), "after": weight}
        shares = {stage: signed_shares(self.treated, own) for stage, own in stages.items()}
        sizes = {stage: 1 / np.sqrt(own @ own) for stage, own in shares.items()}
        sides = {stage: np.stack([own.clip(0), (-own).clip(0)]) for stage, own in shares.items()}

        def measure(at: int) -> dict[str, object]:
            column, values = self.columns.about[at], self.columns.values[at]
            order = np.argsort(values)
            ends = np.append(np.diff(values.take(order)) > 0, True)
            found: dict[str, object] = {"feature": column.label}
            for stage, signed in shares.items():
                means = sides[stage] @ values
                treated, control = sides[stage] @ (values * values) - means**2
                distance = float(np.abs(signed.take(order).cumsum()[ends]).max())
                found |= {
                    f"treated_{stage}": column.mean + column.spread * means[0],
                    f"control_{stage}": column.mean + column.spread * means[1],
                    f"smd_{stage}": (means[0] - means[1]) / self.spreads[at],
                    f"variance_ratio_{stage}": None if column.binary or control < 1e-12 else treated / control,
                    f"ks_{stage}": distance,
                    f"ks_p_{stage}": float(kolmogorov(sizes[stage] * distance)),
                }
            return found

        measures = [
            f"{name}_{stage}"
            for name in ("smd", "variance_ratio", "ks", "ks_p", "treated", "control")
            for stage in stages
        ]
        return pl.DataFrame(
            each(measure, range(len(self.columns))), {"feature": pl.String} | dict.fromkeys(measures, pl.Float64)
        )
