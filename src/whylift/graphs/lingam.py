"""DirectLiNGAM (Shimizu et al. 2011): where noise is not Gaussian, the first cause can be told from the rest."""

import numpy as np

from whylift.arrays import Floats, Integers
from whylift.errors import InputError
from whylift.graphs.knowledge import Constraints
from whylift.graphs.variables import Variables

MOST_VARIABLES, _MOST_ROWS, _TOGETHER = 500, 20_000, 6


def lingam_order(variables: Variables, constraints: Constraints) -> Integers:
    """No row may have a blank."""
    if (size := len(variables)) > MOST_VARIABLES:
        raise InputError(f"There are {size:,} columns, and lingam takes {MOST_VARIABLES}. Use the method auto.")
    sample = variables.sample(_MOST_ROWS)
    left = _standard(sample.residualize(sample.values).astype(np.float32))
    nodes, order, doubts, faint = np.arange(size), [], np.zeros(size), 2 / np.sqrt(left.shape[1])
    while len(nodes):
        correlations, alone, least, first = left @ left.T / left.shape[1], _negentropy(left), np.inf, 0
        tier = constraints.tier[nodes]
        waiting = np.count_nonzero(constraints.required[np.ix_(nodes, nodes)] | (tier[:, None] < tier), axis=0)
        is_lagged = variables.is_lagged[nodes]
        waiting += ~is_lagged & is_lagged.any()
        # The likeliest goes first, so that most others are given up after their closest few rivals.
        for at in (at for at in np.argsort(doubts, kind="stable").tolist() if not waiting[at]):
            rivals = np.argsort(-np.abs(correlations[at]), kind="stable")[
                : np.count_nonzero(np.abs(correlations[at]) > faint)
            ]
            rivals, doubts[at] = rivals[rivals != at], 0
            for start in range(0, len(rivals), _TOGETHER):
                own = rivals[start : start + _TOGETHER]
                slope = correlations[at, own, None]
                scale = (1 - slope**2).clip(1e-6) ** -0.5
                forward, backward = (
                    _negentropy((left[own] - slope * left[at]) * scale),
                    _negentropy((left[at] - slope * left[own]) * scale),
                )
                doubts[at] += np.square(np.minimum(0, alone[at] + forward - alone[own] - backward)).sum()
                if doubts[at] >= least:
                    break
            least, first = min((least, first), (doubts[at], at))
        order.append(nodes[first])
        rest = np.arange(len(nodes)) != first
        left, nodes, doubts = (
            _standard(left[rest] - correlations[rest, first, None] * left[first]),
            nodes[rest],
            doubts[rest],
        )
    return constraints.sorted(np.array(order))


def _standard(rows: Floats) -> Floats:
    rows -= rows.mean(axis=1, keepdims=True)
    return rows / np.sqrt(np.einsum("ij,ij->i", rows, rows) / rows.shape[1] + np.float32(1e-12))[:, None]


def _negentropy(rows: Floats) -> Floats:
    """How far each standardised row is from Gaussian (Hyvärinen and Smith 2013)."""
    size = np.abs(rows)
    log_cosh = (size + np.log(1 + np.exp(-2 * size))).mean(axis=1, dtype=np.float64) - np.log(2)
    return (
        79.047 * (log_cosh - 0.37457) ** 2
        + 7.4129 * (rows * np.exp(-0.5 * rows * rows)).mean(axis=1, dtype=np.float64) ** 2
    )
