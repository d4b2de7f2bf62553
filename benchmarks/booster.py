"""The engine's booster, as the nuisance models use it, beside scikit-learn's histogram boosting.

python benchmarks/booster.py
"""

import time

import numpy as np
from harness import heading, row
from scipy.special import expit
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor

from whylift.data.encoding import fit_encoder
from whylift.data.table import as_table
from whylift.designs.nuisance import nuisance_schedule
from whylift.parallel import threads
from whylift.trees.boosting import boost
from whylift.trees.losses import Target

SURFACES = {
    "Friedman": lambda x: 2 * np.sin(np.pi * x[:, 0] * x[:, 1]) + 4 * (x[:, 2] - 0.5) ** 2 + 2 * x[:, 3] + x[:, 4] - 3,
    "Boxes": lambda x: 2.0 * (x[:, :3] > 0.3).all(axis=1) - 1.5 * (x[:, 2:6] < 0.8).all(axis=1) + (x[:, 6] > x[:, 7]),
    "Ridge": lambda x: np.sin(3 * x[:, :4].sum(axis=1)) + x[:, 4:9].max(axis=1),
}


def ours(x, y, binary):
    table, rows, ones = as_table(x), np.arange(len(y)), np.ones(len(y))
    with threads(None):
        encoder, features = fit_encoder(table, table.names, ())
        target = Target.binary(y, ones) if binary else Target.squared(y, ones)
        model = boost(features, target, nuisance_schedule(len(y)), rows[rows % 10 > 0], rows[::10])
    return lambda new: (expit if binary else np.asarray)(model.predict(encoder.encode(as_table(new))))


def theirs(x, y, binary):
    model = (HistGradientBoostingClassifier if binary else HistGradientBoostingRegressor)(random_state=0).fit(x, y)
    return (lambda new: model.predict_proba(new)[:, 1]) if binary else model.predict


if __name__ == "__main__":
    random = np.random.default_rng(0)
    x, new = random.random((100_000, 20)), random.random((20_000, 20))
    heading("Surface (100,000 x 20)", "Outcome", "whylift s", "RMSE", "scikit-learn s", "RMSE")
    for name, surface in SURFACES.items():
        for binary in (False, True):
            y = random.random(len(x)) < expit(surface(x)) if binary else surface(x) + random.normal(size=len(x))
            truth, cells = expit(surface(new)) if binary else surface(new), []
            for fit in (ours, theirs):
                fit(x[:2000], y[:2000], binary)
                start = time.perf_counter()
                predict = fit(x, y, binary)
                cells += [f"{time.perf_counter() - start:.2f}", f"{np.sqrt(np.mean((predict(new) - truth) ** 2)):.3f}"]
            row(name, "binary" if binary else "continuous", *cells)
