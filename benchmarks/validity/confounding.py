"""Randomized data-generating processes in which the recorded features hold every confounder."""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np
from scipy.special import expit, logit

Random = np.random.Generator


@dataclass(frozen=True)
class Confounding:
    """Feature columns, and the two functions of them that bias a comparison of the arms."""

    columns: dict[str, np.ndarray]
    propensity: np.ndarray
    baseline: np.ndarray  # standardized
    modifier: np.ndarray  # a standard normal feature on which the effect may depend


@dataclass(frozen=True)
class SimulatedLog:
    columns: dict[str, np.ndarray]  # features match "x*"
    effect: np.ndarray
    modifier: np.ndarray
    keywords: dict[str, str] = field(default_factory=dict)


def standardize(values: np.ndarray) -> np.ndarray:
    return (values - values.mean()) / values.std()


def draw_normal_features(random: Random, row_count: int) -> np.ndarray:
    """5 to 20 columns with a common correlation of up to 0.3."""
    correlation = random.uniform(0, 0.3)
    independent = random.normal(size=(row_count, random.integers(5, 21)))
    return np.sqrt(1 - correlation) * independent + np.sqrt(correlation) * random.normal(size=(row_count, 1))


def draw_index(random: Random, features: np.ndarray) -> np.ndarray:
    weights = random.normal(size=features.shape[1])
    weights[random.permutation(len(weights))[random.integers(3, len(weights) + 1) :]] = 0
    return standardize(features @ weights)


def draw_link(random: Random) -> Callable[[np.ndarray], np.ndarray]:
    """A nonlinear function of a standardized index."""
    cutoff = random.uniform(-0.7, 0.7)
    links = [
        lambda index: 1.0 * (index > cutoff),
        lambda index: np.tanh(2 * (index - cutoff)),
        lambda index: np.maximum(index - cutoff, 0),
        lambda index: np.abs(index - cutoff),
        lambda index: np.sin(1.5 * index + 2 * cutoff),
        lambda index: np.exp(0.6 * index.clip(-3, 3)),
    ]
    link = links[random.integers(len(links))]
    return lambda index: standardize(link(index))


def build_confounding(random: Random, features, assignment, baseline, modifier, **further_columns) -> Confounding:
    """The propensity rises with `assignment`, and stays between 0.1 and 0.9."""
    log_odds = random.uniform(0.6, 1.6) * standardize(assignment) + random.uniform(-0.7, 0.3)
    columns = {f"x{index}": column for index, column in enumerate(features.T)} | further_columns
    return Confounding(columns, 0.1 + 0.8 * expit(log_odds), standardize(baseline), modifier)


def confound_by_score(random: Random, row_count: int) -> Confounding:
    """A threshold on one weighted sum decides treatment, and the outcome is a nonlinear function of the same sum."""
    features = draw_normal_features(random, row_count)
    score = draw_index(random, features)
    baseline = draw_link(random)(score) + 0.5 * score + 0.3 * draw_index(random, features)
    return build_confounding(random, features, 1.0 * (score > random.uniform(-0.7, 0.7)), baseline, features[:, 0])


def confound_by_indices(random: Random, row_count: int) -> Confounding:
    features = draw_normal_features(random, row_count)
    indices = [draw_index(random, features) for _ in range(random.integers(2, 4))]
    shared = [draw_link(random)(index) for index in indices]
    assignment = sum(random.uniform(0.5, 1) * part for part in shared)
    baseline = sum(part + 0.5 * draw_link(random)(index) for part, index in zip(shared, indices, strict=True))
    return build_confounding(random, features, assignment, baseline, features[:, 0])


def confound_by_products(random: Random, row_count: int) -> Confounding:
    features = draw_normal_features(random, row_count)
    surfaces = [
        lambda a, b: a * b,
        lambda a, b: np.sin(a * b),
        lambda a, b: np.tanh(a) * np.abs(b),
        lambda a, b: np.exp(-(a**2 + b**2) / 2),
        lambda a, b: a / (1 + np.exp(b)),
    ]
    parts = [features[:, 0]]
    for _ in range(random.integers(1, 4)):
        pair = features[:, random.choice(features.shape[1], 2, replace=False)]
        parts.append(standardize(surfaces[random.integers(len(surfaces))](*pair.T)))
    assignment, baseline = random.uniform(0.4, 1, (2, len(parts))) @ np.array(parts)
    return build_confounding(random, features, assignment, baseline, features[:, 0])


def confound_by_rules(random: Random, row_count: int) -> Confounding:
    features = draw_normal_features(random, row_count)
    rules = []
    for _ in range(random.integers(1, 4)):
        used = features[:, random.choice(features.shape[1], random.integers(2, 4), replace=False)]
        signs = random.choice([-1, 1], used.shape[1])
        rules.append((signs * used > random.uniform(-0.8, 0.2, used.shape[1])).all(axis=1))
    assignment, baseline = random.uniform(0.5, 1, (2, len(rules))) @ np.array(rules)
    baseline = standardize(baseline) + draw_index(random, features)
    return build_confounding(random, features, assignment, baseline, features[:, 0])


def confound_by_skewed_features(random: Random, row_count: int) -> Confounding:
    """The score is a sum of logarithms, and the table holds the amounts, a third of them as counts."""
    latent = draw_normal_features(random, row_count)
    features = np.exp(latent * random.uniform(0.5, 1.3, latent.shape[1]))
    features[:, 1::3] = np.floor(3 * features[:, 1::3])
    score = draw_index(random, np.log(features + 0.5))
    assignment = draw_link(random)(score) + score
    return build_confounding(random, features, assignment, score + 0.5 * draw_link(random)(score), latent[:, 0])


def confound_by_codes(random: Random, row_count: int) -> Confounding:
    """An integer column whose order means nothing, with 10 to 1,000 levels of uneven size."""
    features = draw_normal_features(random, row_count)
    level_count = int(np.exp(random.uniform(np.log(10), np.log(min(1000, row_count / 15)))))
    level = random.choice(level_count, row_count, p=random.dirichlet(np.full(level_count, 3.0)))
    level_effect, linear = random.normal(size=level_count)[level], draw_index(random, features)
    codes = random.choice(np.arange(10_000, 99_999), level_count, replace=False)[level]
    assignment, baseline = (level_effect + random.uniform(0.3, 1.5) * linear for _ in range(2))
    return build_confounding(random, features, assignment, baseline, features[:, 0], x_code=codes)


def confound_by_calendar(random: Random, row_count: int) -> Confounding:
    features = draw_normal_features(random, row_count)
    minutes = random.integers(0, random.integers(120, 1100) * 1440, row_count)
    moment = np.datetime64("2023-01-02T00:00", "ms") + minutes.astype("timedelta64[m]")
    day, month = moment.astype("datetime64[D]"), moment.astype("datetime64[M]")
    parts = [minutes // 1440 % 7 >= 5, (day - month).astype(int) >= 24, np.cos(month.astype(int) * np.pi / 6)]
    has_time = random.random() < 0.5
    parts += [np.abs(minutes % 1440 / 60 - 19) < 3] * has_time
    weights = random.uniform(0.3, 1, len(parts)) * np.append(1, random.random(len(parts) - 1) < 0.6)
    shared = weights @ np.array([standardize(1.0 * part) for part in parts])
    assignment, baseline = (shared + 0.7 * draw_index(random, features) for _ in range(2))
    return build_confounding(random, features, assignment, baseline, features[:, 0], x_date=moment if has_time else day)


CONFOUNDINGS = {
    "score": confound_by_score,
    "indices": confound_by_indices,
    "products": confound_by_products,
    "rules": confound_by_rules,
    "skewed": confound_by_skewed_features,
    "codes": confound_by_codes,
    "calendar": confound_by_calendar,
}


def draw_confounding(random: Random, row_count: int) -> Confounding:
    return CONFOUNDINGS[random.choice(list(CONFOUNDINGS))](random, row_count)


def simulate_log(
    random: Random, confounding: Confounding, outcome_type: str = "continuous", effect_scale: float = 1.0
) -> SimulatedLog:
    """`outcome_type` is "continuous", "binary", "rare" (1 to 4% of rows) or "heavy" (mostly zero, else lognormal)."""
    row_count = len(confounding.baseline)
    treated = random.random(row_count) < confounding.propensity
    shift = effect_scale * (random.uniform(0, 0.3) + random.uniform(0, 0.2) * np.tanh(confounding.modifier))
    control_level = random.uniform(0.4, 1.2) * confounding.baseline
    if outcome_type == "continuous":
        effect, outcome = shift, control_level + shift * treated + random.normal(size=row_count)
    else:
        rate_range = {"binary": (0.15, 0.5), "rare": (0.01, 0.04), "heavy": (0.1, 0.4)}[outcome_type]
        control_level = control_level + logit(random.uniform(*rate_range))
        effect = expit(control_level + shift) - expit(control_level)
        outcome = 1.0 * (random.random(row_count) < expit(control_level + shift * treated))
        if outcome_type == "heavy":
            sigma = random.uniform(0.8, 1.4)
            outcome *= random.lognormal(-(sigma**2) / 2, sigma, row_count)
    return SimulatedLog(confounding.columns | {"t": 1 * treated, "y": outcome}, effect, confounding.modifier)


def simulate_repeated_units(random: Random, row_count: int) -> SimulatedLog:
    """2 to 6 rows for each unit, which share the features, the treatment and most of the noise."""
    unit_count = row_count // 4
    log = simulate_log(random, confound_by_score(random, unit_count))
    unit = np.repeat(np.arange(unit_count), random.integers(2, 7, unit_count))
    columns = {name: column[unit] for name, column in log.columns.items()} | {"unit": unit}
    columns["y"] = columns["y"] + 0.5 * random.normal(size=len(unit))
    keywords = {"cluster": "unit"} if random.random() < 0.5 else {}
    return SimulatedLog(columns, log.effect[unit], log.modifier[unit], keywords)


def simulate_kang_schafer(random: Random, row_count: int) -> SimulatedLog:
    """Kang and Schafer (2007), with only the transformed covariates recorded."""
    latent = random.normal(size=(row_count, 4))
    first, second, third, fourth = latent.T
    columns = {
        "x0": np.exp(first / 2),
        "x1": second / (1 + np.exp(first)) + 10,
        "x2": (first * third / 25 + 0.6) ** 3,
        "x3": (second + fourth + 20) ** 2,
        "t": 1 * (random.random(row_count) < expit(latent @ [-1, 0.5, -0.25, -0.1])),
        "y": 210 + latent @ [27.4, 13.7, 13.7, 13.7] + random.normal(size=row_count),
    }
    return SimulatedLog(columns, np.zeros(row_count), first)
