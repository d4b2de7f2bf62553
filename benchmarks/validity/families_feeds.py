"""Content feeds: the verdicts and intervals of `attribute`, and the mean and item scores of `debias_feedback`."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np
import polars as pl
from checks import Check, Family, check_interval, check_verdict
from scipy.special import expit, softmax

import whylift as wl

FEATURE_COUNT = 6
POPULATION_SIZE = 5_000


def draw_trait(random: np.random.Generator, latent: np.ndarray) -> np.ndarray:
    """A standardized function of the features: of a linear index, a product, or a threshold."""
    direction = random.normal(size=FEATURE_COUNT)
    index = latent @ direction / np.linalg.norm(direction)
    first, second = latent[:, random.choice(FEATURE_COUNT, 2, replace=False)].T
    shapes = [
        index,
        np.tanh(3 * (index - random.uniform(-0.7, 0.7))),
        1.0 * (index > random.uniform(-0.7, 0.7)),
        np.tanh(first * second + 0.5 * index),
        (first > 0) * (second > -0.5) + 0.2 * index,
    ]
    trait = shapes[random.integers(len(shapes))]
    return (trait - trait.mean()) / trait.std()


@dataclass(frozen=True)
class Feed:
    """Users are drawn with replacement from a population, so that means over it are exact."""

    users: pl.DataFrame
    exposures: pl.DataFrame
    population_traits: np.ndarray  # (population, 2)
    traits: np.ndarray  # (users, 2)
    item_category: np.ndarray
    category_probabilities: np.ndarray  # (users, categories)
    popularity: np.ndarray  # each item's share of its category

    @property
    def pairs(self) -> tuple[np.ndarray, np.ndarray]:
        return self.exposures["user"].to_numpy(), self.exposures["item"].to_numpy()

    def compute_expected_effect(self, effects: np.ndarray, boost: np.ndarray | float = 0.0) -> float:
        """Per user, were `boost` added to each item's log odds of being shown."""
        share = self.popularity * np.exp(boost)
        total, earned = (
            self.category_probabilities @ np.bincount(self.item_category, values) for values in (share, share * effects)
        )
        return float(np.mean(np.bincount(self.pairs[0]) * earned / total))


def draw_feed(random: np.random.Generator, user_count: int, population_size: int) -> Feed:
    """Two traits of the recorded features drive the number of exposures and their categories."""
    latent = random.normal(size=(population_size, FEATURE_COUNT))
    population_traits = np.column_stack([draw_trait(random, latent) for _ in range(2)])
    members = random.choice(population_size, user_count, replace=population_size < 20 * user_count)
    features, traits = latent[members], population_traits[members]
    features[:, 0] = np.exp(features[:, 0])
    category_count, items_per_category = random.integers(5, 16), random.integers(5, 30)
    affinity = random.uniform(0.1, 0.45) * random.normal(size=(2, category_count))
    category_probabilities = softmax(traits @ affinity, axis=1)
    lengths = 1 + random.poisson(random.uniform(4, 12) * np.exp(random.uniform(0, 0.4) * traits[:, 0]))
    cell_counts = random.multinomial(lengths, category_probabilities).ravel()
    user, category = np.divmod(np.repeat(np.arange(len(cell_counts)), cell_counts), category_count)
    popularity = softmax(random.uniform(0.3, 1.2) * random.normal(size=items_per_category))
    rank = random.choice(items_per_category, len(user), p=popularity)
    exposures = pl.DataFrame(
        {
            "user": user,
            "item": category * items_per_category + rank,
            "category": category,
            "propensity": category_probabilities[user, category] * popularity[rank],
        }
    )
    users = pl.DataFrame({f"x{index}": column for index, column in enumerate(features.T)}).with_row_index("user")
    item_category = np.repeat(np.arange(category_count), items_per_category)
    return Feed(
        users,
        exposures,
        population_traits,
        traits,
        item_category,
        category_probabilities,
        np.tile(popularity, category_count),
    )


def draw_item_effects(random: np.random.Generator, item_category: np.ndarray) -> np.ndarray:
    by_category = random.normal(size=item_category.max() + 1)[item_category]
    return by_category + random.uniform(0.2, 0.8) * random.standard_t(6, len(item_category))


def check_table(estimator: str, table: pl.DataFrame, truth: np.ndarray) -> Check:
    """`truth` is indexed by the table's first column."""
    expected = truth[table[:, 0].to_numpy()]
    is_covered = (table["low"].to_numpy() <= expected) & (expected <= table["high"].to_numpy())
    return Check(estimator, "interval", float(1 - is_covered.mean()))


def simulate_attribution(random: np.random.Generator, user_count: int) -> Iterator[Check]:
    """In half of the runs no item has an effect."""
    has_effects = random.random() < 0.5
    feed = draw_feed(random, user_count, 20 * user_count)
    user, item = feed.pairs
    effects = has_effects * random.uniform(0.003, 0.012) * draw_item_effects(random, feed.item_category)
    mean = 0.5 + 0.25 * np.tanh(feed.traits @ random.uniform(0.2, 1.0, 2)) + np.bincount(user, effects[item])
    is_binary = random.random() < 0.6
    outcome = random.random(user_count) < mean if is_binary else mean + 0.3 * random.standard_t(5, user_count)
    users = feed.users.with_columns(y=outcome)
    result = wl.attribute(
        users,
        feed.exposures,
        user="user",
        item="item",
        outcome="y",
        features="x*",
        groups="category",
        propensity="propensity",
    )
    categories, items = result.by("category"), result.by("item")
    yield check_interval("attribute: average", result.average, effects[item].mean())
    boost = 0.5 * result.rerank({"item": np.arange(len(effects)), "score": np.zeros(len(effects))})["weight"]
    gain = feed.compute_expected_effect(effects, np.asarray(boost)) - feed.compute_expected_effect(effects)
    yield check_interval("attribute: rerank_gain", result.rerank_gain(0.5), gain)
    if not has_effects:
        verdicts = pl.concat([categories["verdict"], items["verdict"]])
        yield check_verdict("attribute: any verdict", (verdicts != "unclear").any())
        return
    category = feed.item_category[item]
    yield check_table("attribute: categories", categories, np.bincount(category, effects[item]) / np.bincount(category))
    yield check_table("attribute: items", items, effects)


def simulate_feedback(random: np.random.Generator, user_count: int) -> Iterator[Check]:
    """In half of the runs the propensity is logged, and in the others it is learned from the features."""
    is_logged = random.random() < 0.5
    feed = draw_feed(random, user_count, POPULATION_SIZE)
    user, item = feed.pairs
    quality = random.uniform(0.2, 0.6) * draw_item_effects(random, feed.item_category)
    slopes = random.uniform(0, 0.5, 2)[:, None] + random.uniform(0, 0.15) * random.normal(
        size=(2, feed.item_category.max() + 1)
    )
    slopes = slopes[:, feed.item_category]
    intercept = random.uniform(-3, 0)
    links = {
        "click": lambda index: expit(intercept + index),
        "rating": lambda index: 3 + index,
        "duration": lambda index: np.exp(index / 2),
    }
    kind = random.choice(list(links))
    truth = links[kind](quality + feed.population_traits @ slopes).mean(axis=0)
    mean = links[kind](quality[item] + np.einsum("ij,ji->i", feed.traits[user], slopes[:, item]))
    draws = {"click": partial(random.binomial, 1), "rating": random.normal, "duration": random.exponential}
    exposures = feed.exposures.with_columns(y=draws[kind](mean))
    options = {"propensity": "propensity"} if is_logged else {"users": feed.users, "features": "x*"}
    result = wl.debias_feedback(exposures, user="user", item="item", feedback="y", groups="category", **options)
    estimator = f"debias_feedback, {'logged' if is_logged else 'learned'} propensity"
    yield check_interval(f"{estimator}: mean", result.mean, truth.mean())
    yield check_table(f"{estimator}: items", result.scores, truth)


FAMILIES = [
    Family("feed_attribution", simulate_attribution, {2_000: 1_000, 20_000: 50}),
    Family("feed_feedback", simulate_feedback, {500: 1_000, 10_000: 50}),
]
