"""Content feeds in which loyal users see different things, with each item's true effect on retention."""

from dataclasses import dataclass

import numpy as np
import polars as pl
from scipy.special import expit, softmax

from whylift.arrays import Floats, Integers


@dataclass(frozen=True)
class _Shelf:
    """Items in order of category, with their share of it and their effect."""

    table: pl.DataFrame
    category: Integers
    share: Floats
    effect: Floats
    pulls: Floats  # (4, categories): how loyalty, two other traits and a hidden one draw users to each

    @classmethod
    def of(cls, items: int, categories: int, size: float, random: np.random.Generator) -> _Shelf:
        category = np.arange(items) * categories // items
        author = category * items + random.integers(0, max(1, items // categories // 8), items)
        author = np.unique(author, return_inverse=True)[1]
        by_category, appeal = random.standard_normal(categories), random.pareto(1.5, items) + 0.2
        effect = size * (
            0.15
            + by_category[category]
            + 0.5 * random.standard_normal(items)[author]
            + 0.3 * random.standard_t(4, items)
        )
        pulls = random.standard_normal((4, categories))
        pulls[0] -= 0.35 * by_category  # the loyal lean to what does least for them, which hides the truth
        table = pl.DataFrame({"item": np.arange(items), "category": category, "author": author, "true_effect": effect})
        table = table.with_columns(category=pl.format("topic {}", "category"), author=pl.format("author {}", "author"))
        return cls(table, category, appeal / np.bincount(category, appeal)[category], effect, pulls)

    def draw(self, chances: Floats, counts: Integers, random: np.random.Generator) -> tuple[Integers, Integers, Floats]:
        """Each exposure's row, item and chance."""
        row, category = np.divmod(
            np.repeat(np.arange(chances.size), random.multinomial(counts, chances).ravel()), chances.shape[1]
        )
        item = np.searchsorted(self.share.cumsum(), category + random.uniform(1e-9, 1 - 1e-9, len(row)))
        return row, item, chances[row, category] * self.share[item]


@dataclass(frozen=True)
class FeedSimulation:
    users: pl.DataFrame  # user, five features, random, retained
    exposures: pl.DataFrame  # user, item, category, author, odds, liked
    items: pl.DataFrame  # item, category, author, true_effect
    _shelf: _Shelf
    _chances: Floats
    _base: Floats
    _counts: Integers

    def truth(self, column: str) -> pl.DataFrame:
        """The mean `true_effect` of the exposures of each item, category or author."""
        effects = self.exposures.select(column, true_effect=self._shelf.effect[self.exposures["item"].to_numpy()])
        return effects.group_by(column).mean().sort(column)

    def retention(self, boost: Floats | None = None) -> float:
        """The expected share retained, were `boost` added to each item's log odds of being shown."""
        shelf = self._shelf
        share = shelf.share * np.exp(0 if boost is None else boost)
        mass, earned = (self._chances @ np.bincount(shelf.category, own) for own in (share, share * shelf.effect))
        return float(np.mean(self._base + self._counts * earned / mass))


def simulate_feed(
    users: int = 100_000,
    *,
    items: int = 3_000,
    categories: int = 30,
    effect: float = 0.01,
    hidden: float = 0.0,
    random_share: float = 0.0,
    random_state: int = 0,
) -> FeedSimulation:
    """A day of about ten exposures for each user. Categories' effects on retention differ by about `effect`.

    With `hidden` near 1, an unrecorded mood sways both the feed and retention. A `random_share` of the users get
    categories at random.
    """
    random = np.random.default_rng(random_state)
    shelf = _Shelf.of(items, categories, effect, random)
    active, tenure = random.binomial(28, random.beta(2, 2.5, users)), random.integers(1, 900, users)
    age, device = random.integers(16, 70, users), random.choice(["android", "ios", "web"], users)
    minutes, mood = np.round(random.lognormal(2 + active / 20, 0.6), 1), hidden * random.standard_normal(users)
    loyalty = np.tanh((active - 12) / 8 + 0.3 * np.log(tenure / 300) * (device != "web") + 0.2 * np.log(minutes / 14))
    traits = np.column_stack(
        [0.9 * loyalty, 0.5 * np.sin(age / 9), 0.4 * (device == "ios") * (active > 10), 0.2 * mood]
    )
    in_slice = random.random(users) < random_share
    chances, counts = (
        softmax(traits @ shelf.pulls * ~in_slice[:, None], axis=1),
        1 + random.poisson(8.5 * np.exp(0.4 * loyalty)),
    )
    row, item, odds = shelf.draw(chances, counts, random)
    base = 0.5 + 0.27 * loyalty + 0.04 * np.sin(age / 9) * (device == "ios") + 0.08 * np.tanh(mood)
    retained = random.random(users) < base + np.bincount(row, shelf.effect[item], users)
    liked = random.random(len(row)) < expit(-2.5 + loyalty[row] + 60 * shelf.effect[item])
    state = {"active_days": active, "tenure_days": tenure, "minutes": minutes, "age": age, "device": device}
    people = pl.DataFrame({"user": np.arange(users), **state, "random": in_slice, "retained": retained})
    exposures = (
        shelf.table.drop("true_effect")[item]
        .with_columns(odds=odds, liked=liked)
        .insert_column(0, pl.Series("user", row))
    )
    return FeedSimulation(people, exposures, shelf.table, shelf, chances, base, counts)


def feed_events(
    users: int = 20_000, days: int = 21, *, effect: float = 0.015, random_state: int = 0
) -> tuple[pl.DataFrame, pl.DataFrame]:
    """A raw log of views and likes (user, time, item, category, action), and the items with their `true_effect`.

    Loyalty is not recorded. It shows only in each user's past.
    """
    random = np.random.default_rng(random_state)
    shelf, loyalty = _Shelf.of(600, 10, effect, random), random.uniform(-1, 1, users)
    chances, active, frames = softmax(0.7 * np.outer(loyalty, shelf.pulls[0]), axis=1), random.random(users) < 0.5, []
    for day in range(days):
        row, item, _ = shelf.draw(chances, active * (1 + random.poisson(5 * np.exp(0.5 * loyalty))), random)
        time = np.datetime64("2026-03-01", "ms") + (1000 * (86_400 * day + random.integers(0, 86_400, len(row))))
        views = shelf.table["item", "category"][item].with_columns(user=row, time=time, action=pl.lit("view"))
        frames += [
            views,
            views.filter(random.random(len(row)) < expit(loyalty[row] - 2.5)).with_columns(action=pl.lit("like")),
        ]
        active = random.random(users) < 0.4 + 0.15 * active + 0.22 * loyalty + np.bincount(
            row, shelf.effect[item], users
        )
    return pl.concat(frames).select("user", "time", "item", "category", "action").sort(
        "time", maintain_order=True
    ), shelf.table
