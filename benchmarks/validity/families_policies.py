"""Benefit bounds, policy values from logged propensities, prices, and the choice between an incumbent and a model."""

from collections.abc import Iterator

import numpy as np
from checks import Check, Family, check_bound, check_interval, check_verdict
from scipy.special import expit, softmax

import whylift as wl
from whylift.arrays import Floats, Integers

FEATURES = ["x0", "x1", "x2"]


def draw_features(random: np.random.Generator, row_count: int) -> tuple[Floats, dict[str, np.ndarray]]:
    features = random.normal(size=(row_count, len(FEATURES)))
    return features, dict(zip(FEATURES, features.T, strict=True))


def draw_index(random: np.random.Generator, features: Floats) -> Floats:
    """A linear index with unit variance."""
    direction = random.normal(size=features.shape[1])
    return features @ direction / np.linalg.norm(direction)


def draw_arms(random: np.random.Generator, propensity: Floats) -> Integers:
    return (random.random((len(propensity), 1)) > propensity.cumsum(axis=1)[:, :-1]).sum(axis=1)


def compute_true_bounds(payoffs: Floats, treated_rate: float, control_rate: float) -> Floats:
    """The benefit at the smallest and the largest share of compliers that the two rates allow."""
    compliers = np.array([max(0, treated_rate - control_rate), min(treated_rate, 1 - control_rate)])
    defiers = compliers - treated_rate + control_rate
    shares = [compliers, treated_rate - compliers, 1 - treated_rate - defiers, defiers]
    return np.sort(payoffs @ shares)


def simulate_counts(random: np.random.Generator, size: int) -> Iterator[Check]:
    """Bounds from counts, and verdicts on groups whose benefit is exactly zero."""
    payoffs, rates = random.normal(0, 100, 4), expit(random.normal(-1, 1.2, 2))
    treated, control = ((int(count), size) for count in random.binomial(size, rates))
    low, high = wl.benefit_bounds(payoffs=payoffs, treated=treated, control=control).interval
    true_low, true_high = compute_true_bounds(payoffs, *rates)
    yield check_bound("benefit_bounds", low <= true_low and true_high <= high)
    group_rates = expit(random.normal(-1, 1, random.integers(2, 7)))
    treated_counts, control_counts = (
        {str(group): (int(count), size) for group, count in enumerate(random.binomial(size, group_rates))}
        for _ in range(2)
    )
    groups = wl.select(payoffs=(1, 0, 0, -1), treated=treated_counts, control=control_counts).groups
    yield check_verdict("select, any group", any(group.verdict != "undecided" for group in groups.values()))


def simulate_clustered_bounds(random: np.random.Generator, size: int) -> Iterator[Check]:
    """An experiment on 12 to 60 clusters, with response rates from 2% to 50%."""
    cluster_count = 2 * random.integers(6, 31)
    cluster = np.arange(size) % cluster_count
    treatment = cluster % 2
    rates = np.exp(random.uniform(np.log(0.02), np.log(0.5), 2))
    cluster_factor = 1 + random.uniform(0, 0.9) * random.uniform(-1, 1, cluster_count)
    data = {"t": treatment, "y": random.random(size) < rates[treatment] * cluster_factor[cluster], "cluster": cluster}
    payoffs = np.array([1, 0, 0, -1]) * random.uniform(1, 100)
    bounds = wl.benefit_bounds(data, payoffs=payoffs, treatment="t", outcome="y", randomized=True, cluster="cluster")
    yield check_interval("benefit_bounds, exact", bounds.exact, payoffs[0] * (rates[1] - rates[0]))


def simulate_logged_propensities(random: np.random.Generator, size: int) -> Iterator[Check]:
    """An epsilon-greedy log of two to four arms, with 1% to 20% exploration."""
    features, data = draw_features(random, size)
    arm_count, exploration = random.integers(2, 5), np.exp(random.uniform(np.log(0.01), np.log(0.2)))
    logging_scores, policy_scores, effects = (
        np.column_stack([draw_index(random, features) for _ in range(arm_count)]) for _ in range(3)
    )
    propensity = (1 - exploration) * np.eye(arm_count)[logging_scores.argmax(axis=1)] + exploration / arm_count
    means = draw_index(random, features)[:, None] + random.uniform(0, 0.7) * np.tanh(2 * effects)
    is_binary = random.random() < 0.5
    means = expit(means + random.uniform(-3, 0)) if is_binary else means
    arm, policy, rows = draw_arms(random, propensity), policy_scores.argmax(axis=1), np.arange(size)
    outcome = random.random(size) < means[rows, arm] if is_binary else means[rows, arm] + random.normal(size=size)
    data |= {"t": arm, "y": outcome, "logged": propensity[rows, arm]}
    result = wl.policy_value(policy, data, treatment="t", outcome="y", features=FEATURES, logged_odds="logged")
    truth = means[rows, policy].mean()
    yield check_interval("policy_value", result.value, truth)
    yield check_interval("policy_value, against today", result.against_today, truth - means[rows, arm].mean())
    yield check_interval("policy_value, against none", result.against_none, truth - means[:, 0].mean())


def simulate_zero_support(random: np.random.Generator, size: int) -> Iterator[Check]:
    """The log never gives arm 1 to 1% to 40% of the rows, which it would harm."""
    features, data = draw_features(random, size)
    arm_count, score = random.integers(2, 4), draw_index(random, features)
    is_excluded = score < np.quantile(score, np.exp(random.uniform(np.log(0.01), np.log(0.4))))
    logits = 0.3 * np.column_stack([draw_index(random, features) for _ in range(arm_count)])
    logits[is_excluded, 1] = -np.inf
    propensity, rows = softmax(logits, axis=1), np.arange(size)
    means = np.tile(0.5 * draw_index(random, features)[:, None], arm_count)
    means[:, 1] += np.where(is_excluded, -1, 1) * random.uniform(0.3, 1)
    arm, policy = draw_arms(random, propensity), 1 * (~is_excluded & (features[:, 0] > 0))
    data |= {"t": arm, "y": means[rows, arm] + random.normal(size=size), "logged": propensity[rows, arm]}
    result = wl.policy_value(policy, data, treatment="t", outcome="y", features=FEATURES, logged_odds="logged")
    truth = means[rows, policy].mean()
    yield check_interval("policy_value, against none", result.against_none, truth - means[:, 0].mean())
    comparison = result.against_all[1]
    yield check_bound("policy_value, against all", comparison.low <= truth - means[:, 1].mean() <= comparison.high)


def simulate_prices(random: np.random.Generator, size: int) -> Iterator[Check]:
    """Two prices, or a continuous price on a grid. The truth is the lead of one single price over another."""
    features, data = draw_features(random, size)
    willingness, steepness = 80 + 20 * draw_index(random, features), random.uniform(0.03, 0.15)
    has_grid = random.random() < 0.5
    if has_grid:
        price = random.uniform(55, 105, size)
    else:
        price = np.where(random.random(size) < expit(0.7 * draw_index(random, features)), 100, 60)
    accepted = random.random(size) < expit(steepness * (willingness - price))
    model = wl.OfferModel(grid=[60, 80, 100] if has_grid else None).fit(data, accepted, treatment=price)
    chosen = model.predict(data)
    revenue, control_revenue = (asked * expit(steepness * (willingness - asked)) for asked in (chosen, 100))
    name = "OfferModel, grid" if has_grid else "OfferModel"
    yield check_interval(name, model.value_.against_none, np.mean(revenue - control_revenue))


def simulate_dose_grid(random: np.random.Generator, size: int) -> Iterator[Check]:
    """A confounded dose with a saturating response, on a grid that includes both ends of its range."""
    features, data = draw_features(random, size)
    confounder, steepness = draw_index(random, features), random.uniform(0.05, 0.4)
    dose = 20 * random.random(size) ** np.exp(random.uniform(0, 0.3) * np.tanh(confounder))
    scale = 3 + random.uniform(0, 1) * np.tanh(draw_index(random, features))
    data |= {"dose": dose, "y": scale * np.tanh(steepness * dose) + confounder + random.normal(size=size)}
    result = wl.analyze(data, treatment="dose", outcome="y", features=FEATURES, grid=[0, 5, 10, 20], model="boosting")
    point = int(random.choice([5, 10, 20]))
    yield check_interval("analyze, grid", result.effects[point], scale.mean() * np.tanh(steepness * point))


def simulate_online_log(random: np.random.Generator, size: int) -> Iterator[Check]:
    """The adaptive log of an `OnlinePolicy`, whose propensities fall as it learns."""
    features, data = draw_features(random, size)
    rates = expit(random.uniform(-1.5, 0, 2) + 0.7 * np.column_stack([draw_index(random, features) for _ in range(2)]))
    policy = wl.OnlinePolicy([0, 1], random_state=int(random.integers(2**31)))
    for rows in np.array_split(np.arange(size), 4):
        picks = policy.choose({name: column[rows] for name, column in data.items()})
        policy.update(picks["decision"], random.random(len(rows)) < rates[rows, picks["arm"].to_numpy()])
    roles = {"treatment": "arm", "outcome": "outcome", "features": FEATURES, "propensity": policy.propensity}
    result = wl.policy_value({1: 1}, policy.log, **roles)
    yield check_interval("policy_value, against none", result.against_none, np.diff(rates).mean())


def simulate_incumbent(random: np.random.Generator, size: int) -> Iterator[Check]:
    """The incumbent is the optimal policy, and the log departs from it for 1% to 50% of the rows."""
    features, data = draw_features(random, size)
    effect = random.uniform(0.1, 0.3) * expit(random.uniform(1, 4) * draw_index(random, features))
    cost = 30 * float(np.quantile(effect, random.uniform(0.3, 0.7)))
    incumbent = 30 * effect > cost
    exploration = np.exp(random.uniform(np.log(0.01), np.log(0.5)))
    propensity = np.where(incumbent, 1 - exploration, exploration)
    treatment = random.random(size) < propensity
    outcome = random.random(size) < 0.4 * expit(draw_index(random, features)) + effect * treatment
    data |= {"t": treatment, "y": outcome, "p": propensity, "incumbent": incumbent}
    options = {"randomized": True, "propensity": "p", "cost": cost, "value": 30, "policy": "incumbent"}
    result = wl.analyze(data, treatment="t", outcome="y", features=FEATURES, model="boosting", **options)
    yield check_verdict("incumbent replaced", result.summary["decision"]["incumbent"]["status"] != "kept")
    yield check_interval("analyze, gain", result.gain, (30 * effect - cost) @ result.scores["recommended"].to_numpy())


FAMILIES = [
    Family("bounds_counts", simulate_counts, {50: 1000, 5000: 50}),
    Family("bounds_clusters", simulate_clustered_bounds, {600: 1000, 20_000: 50}),
    Family("policy_logged", simulate_logged_propensities, {2000: 1000, 50_000: 50}),
    Family("policy_zero_support", simulate_zero_support, {2000: 1000, 50_000: 50}),
    Family("policy_prices", simulate_prices, {2000: 1000, 20_000: 200}),
    Family("policy_dose_grid", simulate_dose_grid, {2000: 1000, 20_000: 50}),
    Family("policy_online_log", simulate_online_log, {2000: 1000}),
    Family("policy_incumbent", simulate_incumbent, {2000: 1000, 30_000: 50}),
]
