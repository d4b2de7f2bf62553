"""A Bayesian linear model of each arm's outcome: coefficients that arms share, and each arm's departure from them."""

from dataclasses import dataclass

import numpy as np

from whylift.arrays import Floats

_ROUNDS = 6
_TEMPER = 0.5  # varied users explore by themselves, so full draws would explore too much
_STRENGTH = 0.5  # how many observed coefficients the first guess at a prior's variance counts for


@dataclass(frozen=True)
class Belief:
    mean: Floats  # (columns,) of the shared coefficients
    root: Floats  # of their covariance
    start: Floats  # (arms, columns): given shared coefficients b, an arm's are start + carry @ b, and noise
    carry: Floats
    own_root: Floats

    @classmethod
    def of(cls, products: Floats, centre: Floats, shared: Floats, departure: Floats) -> Belief:
        """`products` is (arms, columns + 1, columns + 1): sums of products of a 1, other columns, and the outcome.

        The rest is the prior: the shared coefficients' mean and variance, and the departures' variance. Both
        variances are revised by the evidence (MacKay 1992), so that idle features soon cost no exploration.
        """
        gram, moment, squares, rows = (
            products[:, :-1, :-1],
            products[:, :-1, -1],
            products[:, -1, -1],
            products[:, 0, 0],
        )
        pooled = squares.sum() / rows.sum() - (moment[:, 0].sum() / rows.sum()) ** 2
        noise, variances = np.full(len(gram), pooled), (shared, departure)
        for _ in range(_ROUNDS):
            weight, pull = gram / noise[:, None, None], moment / noise[:, None]
            own = np.linalg.inv(weight + np.diag(1 / variances[1]))
            start, carry = np.einsum("kij,kj->ki", own, pull), own / variances[1]
            precision = (weight @ carry).sum(axis=0) + np.diag(1 / variances[0])
            covariance = np.linalg.inv((precision + precision.T) / 2)
            mean = covariance @ (centre / variances[0] + start.sum(axis=0) / variances[1])
            by_arm, lost = start + carry @ mean, carry - np.eye(len(mean))
            doubt = np.einsum("kii->ki", own) + np.einsum("kij,kij->ki", lost @ covariance, lost)
            variances = (
                _revised(shared, variances[0], (mean - centre)[None], np.diag(covariance)[None]),
                _revised(departure, variances[1], by_arm - mean, doubt),
            )
            misses = squares - np.einsum("ki,ki->k", by_arm, 2 * moment - np.einsum("kij,kj->ki", gram, by_arm))
            noise = (misses.clip(0) + 20 * pooled) / (rows + 20)
        return cls(mean, _root(covariance), start, carry, _root(own))

    def draws(self, count: int, seed: int) -> Floats:
        """(arms, columns, count), in opposite pairs."""
        noise = np.random.default_rng(seed).standard_normal((len(self.start) + 1, len(self.mean), count // 2))
        noise = _TEMPER * np.concatenate([noise, -noise], axis=2)
        return (
            self.start[..., None] + self.carry @ (self.mean[:, None] + self.root @ noise[0]) + self.own_root @ noise[1:]
        )


def _revised(first: Floats, variance: Floats, found: Floats, doubt: Floats) -> Floats:
    determined = (1 - doubt / variance).clip(0).sum(axis=0)
    return ((found**2).sum(axis=0) + _STRENGTH * first) / (determined + _STRENGTH)


def _root(covariance: Floats) -> Floats:
    """By the correlations' eigenvectors, which bear columns of any scale that repeat each other."""
    scale = np.sqrt(np.einsum("...ii->...i", covariance).clip(1e-300))[..., None]
    lengths, axes = np.linalg.eigh(covariance / scale / scale.swapaxes(-1, -2))
    return scale * axes * np.sqrt(lengths.clip(0))[..., None, :]
