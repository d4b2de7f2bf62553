import json

import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from polars.testing import assert_frame_equal
from scipy.stats import spearmanr

import whylift as wl

FEATURES = ["active_days", "tenure_days", "minutes", "age", "device"]
ROLES = {"user": "user", "item": "item", "outcome": "retained", "features": FEATURES, "groups": ["category", "author"]}
METHODS = ["regression", "equal", "engagement", "after_minus_before", "propensity"]


@pytest.fixture(scope="module")
def feed():
    return wl.datasets.simulate_feed(120_000, random_state=501)


@pytest.fixture(scope="module")
def result(feed):
    return wl.attribute(feed.users, feed.exposures, propensity="odds", **ROLES)


@pytest.fixture(scope="module")
def small():
    return wl.datasets.simulate_feed(4000, items=200, categories=5, effect=0.02, random_state=502)


def beside_truth(result, feed, column):
    return result.by(column).join(feed.truth(column), on=column)


def error(table):
    return float(((table["effect"] - table["true_effect"]) ** 2).mean()) ** 0.5


def covered(table):
    return table["true_effect"].is_between(table["low"], table["high"]).mean()


def test_it_finds_what_viewers_retention_hides(feed, result):
    found = beside_truth(result, feed, "category")
    assert spearmanr(found["naive"], found["true_effect"])[0] < 0.1
    assert spearmanr(found["effect"], found["true_effect"])[0] > 0.9
    assert error(found) < 0.5 * error(
        beside_truth(wl.attribute(feed.users, feed.exposures, method="equal", **ROLES), feed, "category")
    )
    assert min(covered(beside_truth(result, feed, column)) for column in ("category", "author", "item")) > 0.85
    assert (found.filter(verdict="helps")["true_effect"] > result.average.value).all()
    assert len(result.winners["category"]) >= 3


@pytest.mark.parametrize("seed", range(3))
def test_without_effects_nothing_wins(seed):
    feed = wl.datasets.simulate_feed(20_000, effect=0, random_state=510 + seed)
    result = wl.attribute(feed.users, feed.exposures, **ROLES)
    assert (result.winners, "No item or group" in repr(result)) == ({}, True)
    assert result.weights["weight"].abs().median() < 0.4


@pytest.mark.parametrize("method", METHODS)
def test_a_users_credits_sum_to_the_lift(small, method):
    engagement = {"liked": 2} if method == "engagement" else None
    result = wl.attribute(small.users, small.exposures, method=method, engagement=engagement, **ROLES)
    both = result.credits.group_by("user").agg(pl.col("credit").sum()).join(result.lifts, on="user")
    np.testing.assert_allclose(both["credit"], both["lift"], atol=1e-9)
    found = beside_truth(result, small, "category")
    assert np.corrcoef(found["effect"], found["true_effect"])[0, 1] > 0.8


def test_a_like_weighs_its_exposure(small):
    credit = wl.attribute(small.users, small.exposures, method="engagement", engagement={"liked": 2}, **ROLES).credits[
        "credit"
    ]
    even = (
        small.exposures.with_columns(even=credit / (1 + 2 * pl.col("liked")))
        .group_by("user")
        .agg(pl.col("even").max() - pl.col("even").min())
    )
    assert even["even"].max() < 1e-12


def test_new_items_borrow_from_their_groups(feed):
    new = feed.items["item"] % 5 == 0
    exposures = feed.exposures.filter(pl.col("item") % 5 > 0).select("user", "item")
    result = wl.attribute(feed.users, exposures, items=feed.items, **ROLES)
    found = result.by("item").join(feed.items.filter(new), on="item")
    assert (found["exposures"].max(), covered(found) > 0.85) == (0, True)
    by_category = found.select("category", "true_effect").join(result.by("category"), on="category")
    assert error(found) < error(by_category) < found["true_effect"].std()
    unheard = feed.items.filter(new).with_columns(item=-1, score=0.0)
    assert np.corrcoef(result.rerank(unheard, spread=1)["new_score"], unheard["true_effect"])[0, 1] > 0.7


def test_an_attribute_outside_the_hierarchy_and_activity_keep_their_size(random):
    users = pl.DataFrame({"user": range(40_000), "days": random.integers(0, 30, 40_000)})
    row = np.repeat(np.arange(40_000), random.poisson(2 + users["days"] / 4))
    item, keen = random.integers(0, 20_000, len(row)), (users["days"] >= 20).to_numpy()
    y = users["days"] / 5 + np.bincount(row, item % 2, 40_000) * (0.1 + 0.1 * keen) + random.normal(size=40_000)
    exposures = pl.DataFrame(
        {"user": row, "item": item, "format": np.where(item % 2, "video", "text"), "parity": item % 2}
    )
    result = wl.attribute(users.with_columns(y=y), exposures, user="user", item="item", outcome="y", features="days")
    assert result.by("parity")["parity"].to_list() == [1, 0]
    assert result.by("format")["effect"].to_list() == pytest.approx([0.1 + 0.1 * keen[row].mean(), 0], abs=0.012)
    video = dict(result.by("format", activity=True).filter(format="video")["activity", "effect"].rows())
    assert (video["low"], video["high"]) == pytest.approx((0.1, 0.2), abs=0.025)


def test_errors_are_clustered_by_user(small):
    days = pl.DataFrame({"day": range(6)})
    once = wl.attribute(small.users, small.exposures, **ROLES | {"groups": "category"}).by("category")
    repeated = wl.attribute(
        small.users.join(days, how="cross"),
        small.exposures.join(days, how="cross"),
        time="day",
        **ROLES | {"groups": "category"},
    )
    assert repeated.by("category")["se"].mean() == pytest.approx(once["se"].mean(), rel=0.2)


def test_a_fixed_slate_gives_effects_against_the_average(small):
    slate = (
        small.exposures.filter(pl.len().over("user") >= 4)
        .sample(fraction=1, shuffle=True, seed=0)
        .group_by("user")
        .head(4)
    )
    result = wl.attribute(small.users.join(slate, on="user", how="semi"), slate, **ROLES)
    found = result.by("category")
    assert "fixes how many" in repr(result)
    assert (found["effect"] * found["exposures"]).sum() / len(slate) == pytest.approx(0, abs=2e-3)
    assert found["se"].max() < 0.02


def test_random_traffic_finds_and_lowers_a_hidden_bias():
    feed = wl.datasets.simulate_feed(120_000, hidden=2, random_share=0.08, random_state=503)
    plain, fixed = (wl.attribute(feed.users, feed.exposures, randomized=name, **ROLES) for name in (None, "random"))
    before, after = (beside_truth(own, feed, "category") for own in (plain, fixed))
    assert (plain.bias_p_value, fixed.bias_p_value < 0.05) == (None, True)
    assert error(after) < 0.7 * error(before)
    assert covered(after) > 0.8 > covered(before)


def test_reranking_is_bounded_and_gains_what_it_promised(feed, result, random):
    candidates = feed.items.select("item", user=pl.col("item") % 7, score=random.normal(3, 2, len(feed.items)))
    ranked = result.rerank(candidates, strength=0.25)
    assert 0.4 < (ranked["new_score"] - ranked["score"]).abs().max() <= 0.25 * candidates["score"].std()
    assert ranked.filter(user=0).sort("rank")["new_score"].is_sorted(descending=True)
    gain = (
        feed.retention(result.rerank(candidates.with_columns(score=0.0), spread=1)["new_score"].to_numpy())
        - feed.retention()
    )
    assert gain > 0.01
    assert abs(result.rerank_gain().value - gain) < 3 * result.rerank_gain().se < 0.3 * gain


@settings(max_examples=5)
@given(seed=st.integers(0, 1000))
def test_row_order_threads_and_the_kind_of_table_change_nothing(small, seed):
    users, exposures = (
        table.sample(fraction=1, shuffle=True, seed=seed).to_pandas() for table in (small.users, small.exposures)
    )
    first, second = (
        wl.attribute(small.users, small.exposures, n_jobs=1, **ROLES),
        wl.attribute(users, exposures, n_jobs=3, **ROLES),
    )
    assert_frame_equal(first.by("author"), pl.from_pandas(second.by("author")), abs_tol=1e-7)


def test_what_is_left_out_or_cannot_be_told_apart_is_named(small):
    twin = small.exposures.filter(item=small.exposures["item"].mode()[0]).with_columns(item=pl.lit(999, pl.Int64))
    strangers = small.exposures[:7].with_columns(user=pl.lit(-5, pl.Int64))
    result = wl.attribute(small.users, pl.concat([small.exposures, twin, strangers]), **ROLES)
    assert "7 exposures belong to no user-day in the table of users, the first in row" in repr(result)
    assert "2 items always appear together" in repr(result)
    assert result.by("item").filter(item=999)["verdict"][0] == "unclear"


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda users, shown: (pl.concat([users, users[3]]), shown), 'user "3" is in row 4 and again'),
        (
            lambda users, shown: (users, pl.concat([shown, shown[0].with_columns(category=pl.lit("other"))])),
            'and also "other"',
        ),
        (lambda users, shown: (users, shown.with_columns(pl.col("user") + 9000)), "Spell ids and days alike"),
        (lambda users, shown: (users.with_columns(retained=1), shown), "must vary"),
        (lambda users, shown: (users, shown[:0]), "No exposure"),
        (lambda users, shown: (users, shown.drop("author")), '"author" is missing'),
    ],
)
def test_bad_input_is_refused_by_name(small, change, message):
    with pytest.raises(wl.InputError, match=message):
        wl.attribute(*change(small.users, small.exposures), **ROLES)


def test_the_command_writes_a_report_with_text_as_text(small, command, tmp_path):
    small.users.write_parquet(tmp_path / "users.parquet")
    small.exposures.with_columns(category="=1+1<script>" + pl.col("category")).write_csv(tmp_path / "shown.csv")
    options = [
        "--user",
        "user",
        "--item",
        "item",
        "--outcome",
        "retained",
        "--features",
        ",".join(FEATURES),
        "--groups",
        "category",
    ]
    code, said = command(
        "attribute",
        tmp_path / "users.parquet",
        tmp_path / "shown.csv",
        *options,
        "--out",
        tmp_path / "out",
        "--credits",
        tmp_path / "credits.csv",
    )
    assert (code, "help" in said) == (0, True)
    assert "<script>" not in (tmp_path / "out/report.html").read_text()
    assert pl.read_csv(tmp_path / "out/groups.csv")["group"].str.starts_with("'=").all()
    assert json.loads((tmp_path / "out/summary.json").read_text())["exposures"] == len(
        pl.read_csv(tmp_path / "credits.csv")
    )


def test_a_slate_that_is_fixed_but_for_a_lost_row_shifts_no_item(random):
    users = pl.DataFrame({"user": range(6000), "x": random.normal(size=6000), "y": random.random(6000) < 0.5})
    shown = pl.DataFrame({"user": np.repeat(range(6000), 10), "item": random.integers(0, 200, 60_000)})[1:]
    found = wl.attribute(users, shown, user="user", item="item", outcome="y", features="x").by("item")
    assert (found["lead"].abs().max() < 0.05, set(found["verdict"])) == (True, {"unclear"})


def test_a_partial_table_of_items_and_names_like_ours_lose_nothing(small):
    shown, items = small.exposures.rename({"item": "weight"}), small.items[:3].rename({"item": "weight"})
    result = wl.attribute(
        small.users,
        shown.with_columns(pl.col("user").cast(pl.Float64).cast(pl.String)),
        items=items,
        **ROLES | {"item": "weight"},
    )
    assert len(result.by("category")) == 5
    assert {"weight_", "weight"} <= set(result.weights.columns) & set(result.rerank(items, "true_effect").columns)
