"""A coupon campaign with Simpson's paradox in it."""

import numpy as np
import polars as pl
from scipy.special import expit


def coupon_campaign(rows: int = 40_000, *, randomized: bool = False, random_state: int = 0) -> pl.DataFrame:
    """A shop sent its coupons mostly to customers who seldom order.

    So those with a coupon buy less than those without, although it lifts seldom buyers and leaves regulars
    as they were. `true_effect` is each customer's rise in the chance of buying; it is no feature.
    """
    random = np.random.default_rng(random_state)
    appetite = random.gamma(1.3, 4.0, rows)
    orders = random.poisson(appetite)
    days_away = np.minimum(random.exponential(240 / (1 + appetite)), 365).astype(np.int64)
    channel = random.choice(["app", "web", "store"], rows, p=[0.45, 0.35, 0.2])
    age = np.where(random.random(rows) < 0.08, np.nan, random.integers(18, 75, rows))

    regular = expit((orders - 5) / 1.2)
    chance = 0.08 + 0.5 * regular + 0.04 * np.exp(-days_away / 30)
    effect = 0.2 * (1 - regular) * np.select([channel == "app", channel == "web"], [1.0, 0.6], 0.1)
    coupon = random.random(rows) < (0.5 if randomized else 0.8 - 0.65 * regular)
    return pl.DataFrame(
        {
            "customer": [f"{number:07d}" for number in range(1, rows + 1)],
            "orders_last_year": orders,
            "days_since_order": days_away,
            "channel": channel,
            "region": random.choice(["north", "south", "east", "west"], rows),
            "age": pl.Series(age, nan_to_null=True).cast(pl.Int64),
            "joined": np.datetime64("2019-01-01") + random.integers(0, 2000, rows),
            "offer": np.where(coupon, "coupon", "none"),
            "bought": (random.random(rows) < chance + effect * coupon).astype(np.int64),
            "true_effect": effect,
        }
    )
