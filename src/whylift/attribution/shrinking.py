"""Noisy estimates pulled toward zero, by a prior that they choose themselves."""

from itertools import combinations

import numpy as np
from scipy.special import softmax

from whylift.arrays import Floats, Integers

_MIN_MIXTURE_COUNT = 300  # estimates, above which the prior may have heavy tails
_MAX_TRAIN_COUNT = 10_000
_SLAB_SHARES = (0.4, 0.1, 0.02, 0.003)
_MIN_RESIDUAL_SHARE = 0.25


def shrunk(
    raw: Floats, se: Floats, leverage: Floats | float = 0.0, has_normal_errors: bool = True
) -> tuple[Floats, Floats, Floats]:
    """Posterior means and variances, and the share of each estimate that is kept. `se` may be infinite.

    Few estimates share one normal prior, whose width is integrated out. For many, the prior may also be a mixture of
    two widths, which leaves rare large effects their size while the rest collapse. That needs `has_normal_errors`: it
    would take a single click on a rare item for a large effect.

    If `raw` holds residuals from a fitted center, `leverage` is each one's own weight in that center.
    """
    known = np.isfinite(se) & (se > 0)
    if known.sum() < 3:
        return (
            raw * np.isfinite(se),
            np.where(np.isfinite(se), se, np.abs(raw[known]).max(initial=0)) ** 2,
            1.0 * np.isfinite(se),
        )
    studentized = raw / np.sqrt(np.maximum(1 - leverage, _MIN_RESIDUAL_SHARE))
    best = np.sort(se[known])[min(int(known.sum()) // 4, 50)]
    is_mixture = has_normal_errors and known.sum() > _MIN_MIXTURE_COUNT
    widest = max(2 * best, 1.5 * np.max(np.abs(studentized[known]) - 2 * se[known]))
    widths = np.geomspace(best / 8, widest, 16) if is_mixture else np.geomspace(best / 4, widest, 40)
    total = widths**2 + se[:, None] ** 2
    log_likelihood = np.zeros(total.shape)
    log_likelihood[known] = -0.5 * (np.log(total[known]) + studentized[known, None] ** 2 / total[known])
    if is_mixture:
        train = np.flatnonzero(known)[np.argsort(se[known], kind="stable")[:_MAX_TRAIN_COUNT]]
        probabilities = _compute_width_probabilities(softmax(log_likelihood, axis=1) + 1e-100, train, widths)
    else:
        probabilities = softmax(log_likelihood.sum(axis=0) + np.log(widths))[None]  # a flat prior on the width
    kept = widths**2 / total
    share = (probabilities * kept).sum(axis=1)
    variances = widths**2 * (1 - kept) + (raw[:, None] * (kept - share[:, None])) ** 2
    return share * raw, (probabilities * variances).sum(axis=1), share


def _compute_width_probabilities(likelihood: Floats, train: Integers, widths: Floats) -> Floats:
    """Each estimate's posterior over `widths`, averaged over priors of one or two widths by their evidence.

    The best prior alone would be overconfident, because weak estimates say little about it.
    """
    single = np.eye(len(widths))
    spike, slab = np.array(list(combinations(range(len(widths)), 2))).T
    priors = np.vstack([single, *((1 - share) * single[spike] + share * single[slab] for share in _SLAB_SHARES)])
    # Flat in the narrower width, with as much mass on the mixtures as on the single widths.
    mixture_mass = widths[spike] / (len(widths) - 1 - spike) / len(_SLAB_SHARES)
    hyperprior = np.concatenate([widths, np.tile(mixture_mass, len(_SLAB_SHARES))])
    posterior = softmax(np.log(hyperprior) + np.log(likelihood[train] @ priors.T).sum(axis=0))
    probabilities = likelihood * (posterior @ priors)
    return probabilities / probabilities.sum(axis=1, keepdims=True)
