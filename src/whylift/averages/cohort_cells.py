"""One cohort against its controls over two periods, doubly robustly (Sant'Anna and Zhao 2020)."""

from dataclasses import dataclass

import numpy as np
from scipy.special import expit

from whylift.arrays import Floats, Integers, Mask
from whylift.averages.cohort_covariates import Covariates
from whylift.errors import InputError

_MAX_UNSUPPORTED_SHARE = 0.05  # of the treated
_MAX_PROPENSITY = 0.995
_RANK_TOLERANCE = 1e-11


@dataclass(frozen=True)
class CellEstimate:
    effect: float
    influence: Floats  # scaled by the treated weight, with the error of both nuisance models
    residual: Floats  # the change less its prediction for an untreated unit


@dataclass(frozen=True)
class CellModel:
    """All of the estimator that does not depend on the outcome, so periods with the same units share it."""

    rows: Integers
    treated: Mask
    weight: Floats
    outcome_design: Floats
    inverse_gram: Floats
    propensity_design: Floats
    inverse_hessian: Floats
    propensity: Floats
    odds_weight: Floats  # of controls, scaled to the treated weight
    control_weight: Floats  # the same, plus each control's weight through the outcome regression
    leverage_factor: Floats  # HC2 for the regression's slopes

    @classmethod
    def fit(cls, rows: Integers, treated: Mask, covariates: Covariates, weight: Floats) -> CellModel:
        control = ~treated
        outcome_design, propensity_design = covariates.select_designs(rows, int(treated.sum()))
        propensity, inverse_hessian = _fit_logistic(propensity_design, treated, weight)
        eigenvalues, eigenvectors = np.linalg.eigh((outcome_design.T * (weight * control)) @ outcome_design)
        is_identified = eigenvalues > _RANK_TOLERANCE * eigenvalues[-1]
        inverse_gram = (eigenvectors[:, is_identified] / eigenvalues[is_identified]) @ eigenvectors[:, is_identified].T

        is_unsupported = (np.abs(outcome_design[treated] @ eigenvectors[:, ~is_identified]) > 1e-3).any(axis=1)
        is_unsupported |= (propensity[treated] > _MAX_PROPENSITY) & (propensity.min() < 0.9)
        if is_unsupported.mean() > _MAX_UNSUPPORTED_SHARE:
            raise InputError(
                f"There is too little overlap: the features separate {is_unsupported.mean():.0%} of a cohort's units "
                "from every control. Use fewer --features, or coarser ones."
            )

        odds_weight = control * propensity / (1 - propensity).clip(1e-6)
        odds_weight *= (weight @ treated) / (weight @ odds_weight)
        projection = outcome_design @ inverse_gram
        control_weight = odds_weight + control * (projection @ ((weight * (treated - odds_weight)) @ outcome_design))
        leverage = weight * np.einsum("ij,ij->i", projection, outcome_design)
        intercept_leverage = weight / (weight @ control)
        variance_factor = np.where(control, (1 - intercept_leverage) / (1 - leverage).clip(1e-2), 1)
        return cls(
            rows=rows,
            treated=treated,
            weight=weight,
            outcome_design=outcome_design,
            inverse_gram=inverse_gram,
            propensity_design=propensity_design,
            inverse_hessian=inverse_hessian,
            propensity=propensity,
            odds_weight=odds_weight,
            control_weight=control_weight,
            leverage_factor=np.sqrt(variance_factor.clip(1)),
        )

    def estimate_effect(self, change: Floats) -> CellEstimate:
        treated, weight = self.treated, self.weight
        coefficients = self.inverse_gram @ ((weight * ~treated * change) @ self.outcome_design)
        residual = change - np.dot(self.outcome_design, coefficients)
        treated_weight = weight @ treated
        control_mean = weight @ (self.odds_weight * residual) / treated_weight
        centered = residual - control_mean
        effect = weight @ (treated * centered) / treated_weight

        influence = treated * (centered - effect) - self.control_weight * residual + self.odds_weight * control_mean
        gradient = (weight * self.odds_weight * centered) @ self.propensity_design
        influence -= (treated - self.propensity) * np.dot(self.propensity_design, self.inverse_hessian @ gradient)
        return CellEstimate(float(effect), influence, centered)


def _fit_logistic(design: Floats, treated: Mask, weight: Floats) -> tuple[Floats, Floats]:
    """Fitted probabilities and the inverse Hessian. The first column of `design` is constant."""
    share = np.average(treated, weights=weight)
    coefficients = np.append(np.log(share / (1 - share)), np.zeros(design.shape[1] - 1))
    ridge = np.diag(np.append(0, np.full(design.shape[1] - 1, 1e-4)))  # keeps a level of one arm finite
    for _ in range(50):
        propensity = expit(np.dot(design, coefficients))
        hessian = (design.T * (weight * propensity * (1 - propensity) + 1e-12)) @ design + ridge
        step = np.linalg.solve(hessian, (weight * (treated - propensity)) @ design - ridge @ coefficients)
        coefficients += step / max(1.0, np.abs(step).max() / 2)
        if np.abs(step).max() < 1e-7:
            break
    return propensity, np.linalg.inv(hessian)
