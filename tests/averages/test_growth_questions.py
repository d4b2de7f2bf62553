import numpy as np
import polars as pl
import pytest
from scipy.special import expit

import whylift as wl
from whylift.datasets import app_engagement, simulate

FEATURES = ["active_days", "tenure_days", "device"]


@pytest.fixture(scope="module")
def users():
    return app_engagement(30_000)


def test_a_click_and_a_segment_translate_to_the_whole_metric():
    click = wl.translate(wl.Estimate.of(0.05, 0.01), change=0.01)
    assert (click.value, click.se) == pytest.approx((0.0005, 0.0001))
    assert wl.translate(0.004, share=0.2).value == pytest.approx(0.0008)
    assert wl.translate(0.004, share=0.2, baseline=0.4).value == pytest.approx(0.002)
    with pytest.raises(wl.InputError, match="share is 20"):
        wl.translate(0.004, share=20)


def test_two_uncertain_factors_multiply_their_errors(random):
    product = random.normal(0.05, 0.02, 400_000) * random.normal(0.1, 0.05, 400_000)
    found = wl.translate(wl.Estimate.of(0.05, 0.02), change=wl.Estimate.of(0.1, 0.05))
    assert found.se == pytest.approx(product.std(), rel=0.01)


def test_the_screen_ranks_causes_above_what_only_goes_with_retention(users):
    found = wl.screen(users, behaviours=["liked", "clicked", "followed"], outcome="retained", features=FEATURES)
    assert found.table["behaviour", "clear"].rows() == [("followed", True), ("clicked", True), ("liked", False)]
    assert found.table["naive"].min() > 0.1
    assert (found.effects["liked"].level, found.cautions) == (pytest.approx(1 - 0.05 / 3), [])


def test_a_behaviour_that_follows_another_is_not_credited_with_it(users):
    users = users.with_columns(shared=pl.col("clicked") & pl.col("invited"), keen=pl.col("active_days") > 10)
    roles = {"behaviours": ["clicked", "shared", "keen"], "outcome": "retained", "features": FEATURES}
    alone, in_order = wl.screen(users, **roles), wl.screen(users.filter(~pl.col("followed")), in_order=True, **roles)
    assert '"clicked" and "shared" go together' in alone.cautions[0]
    assert in_order.effects["shared"].low < 0 < in_order.effects["shared"].high
    assert "almost no overlap" in alone.table["note"][-1]


def test_segments_cover_their_own_effects_and_say_what_they_cannot():
    data = simulate(20_000, 6, effect="linear", confounding="mild")
    town = np.where(np.arange(20_000) < 6, "tiny", np.where(data.X[:, 5] > 0, "east", "west"))
    found = wl.segment_effects(
        data.columns() | {"town": town}, treatment="treatment", outcome="y", features="x*", by=["x0", "town"]
    )
    quarters = data.effect[np.argsort(data.X[:, 0])].reshape(4, -1).mean(axis=1)
    assert ((found.table["low"][:4] < quarters) & (found.table["high"][:4] > quarters)).all()
    assert found.table["differs"].to_list() == [True, True, True, True, False, False, False]
    assert "fewer than 5 rows" in found.table.filter(segment="(rare labels)")["note"].item()


def test_the_curve_follows_diminishing_returns(users):
    found = wl.dose_response(users, treatment="videos", outcome="minutes", features=FEATURES)
    truth = (users["minutes"] - 6 * users["videos"].log1p()).mean() + 6 * found.curve["dose"].log1p()
    assert ((found.curve["low"] < truth) & (truth < found.curve["high"])).all()
    assert (found.curve["high"] - found.curve["low"]).max() < 1.5
    assert 1.3 < found.slope.low < found.slope.high < 1.7 < found.naive_slope.low


@pytest.mark.parametrize("kind", ["CausalBoosting", "CausalForest"])
def test_slopes_for_each_unit(kind, random, tmp_path):
    x = random.normal(size=(20_000, 5))
    dose, slope = x[:, 1] + random.normal(size=20_000), 0.5 + (x[:, 0] > 0)
    y = 2 * x[:, 1] + slope * dose + random.normal(size=20_000)
    getattr(wl, kind)(dose=True).fit(x, y, treatment=dose).save(tmp_path / "m")
    assert np.sqrt(np.mean((wl.load(tmp_path / "m").predict(x) - slope) ** 2)) < 0.1
    with pytest.raises(wl.InputError, match="dose=True"):
        getattr(wl, kind)().fit(x, y, treatment=dose)


def test_analyze_promises_the_true_gain_of_one_more_unit(random, command, tmp_path):
    x = random.normal(size=30_000)
    dose, slope = random.poisson(3 * np.exp(0.5 * x)), 1 + 0.5 * np.tanh(x)
    pl.DataFrame({"x": x, "d": dose, "y": x + slope * dose + random.normal(size=30_000)}).write_csv(
        file := tmp_path / "log.csv"
    )
    result = wl.analyze(file, treatment="d", outcome="y", features="x", dose=True, cost=1)
    chosen = result.scores["recommended"].to_numpy() == "one more unit"
    assert result.gain.at(0.99).low < (slope - 1)[chosen].sum() < result.gain.at(0.99).high
    assert np.mean(chosen == (x > 0)) > 0.95
    assert (
        command(
            "analyze",
            file,
            *["--treatment", "d", "--outcome", "y", "--features", "x", "--dose", "--out"],
            tmp_path / "r",
        )[0]
        == 0
    )
    assert "What does each dose do?" in (tmp_path / "r" / "report.html").read_text()


def test_a_hidden_twin_of_a_feature_causes_the_bias_that_is_foretold(random):
    seen, hidden, noise = random.normal(size=(3, 40_000))
    dose = 0.5 * seen + 0.5 * hidden + random.normal(size=40_000)
    table = {"seen": seen, "d": dose, "y": 0.3 * seen + 0.3 * hidden + noise}
    found = wl.robustness(table, treatment="d", outcome="y", features="seen", dose=True)
    assert found.hidden.bias(0.25 / 1.25, 0.09 * 0.8 / (1 + 0.09 * 0.8)) == pytest.approx(found.effect.value, rel=0.08)
    assert found.hidden.bias(found.hidden.to_erase, found.hidden.to_erase) == pytest.approx(found.effect.value)
    assert 0 < found.hidden.to_blur < found.hidden.to_erase
    assert found.hidden.benchmarks[0].of_treatment == pytest.approx(0.25 / 1.25, rel=0.08)


def test_an_observational_report_holds_both_checks_and_an_experiments_does_not(random):
    x = random.normal(size=5000)
    table = {
        "x": x,
        "t": (t := random.random(5000) < expit(x)),
        "coin": random.random(5000) < 0.5,
        "y": x + t + random.normal(size=5000),
    }
    result = wl.analyze(table, treatment="t", outcome="y", features="x")
    assert not result.summary["robustness"]["True"]["placebo"]["failed"]
    assert all(words in result._repr_html_() for words in ("A hidden confounder would erase", "The placebo passes"))
    assert wl.analyze(table, treatment="coin", outcome="y", features="x", randomized=True).summary["robustness"] == {}


def test_a_skewed_count_with_no_effect_shows_none(random):
    x = random.normal(size=30_000)
    table = {"x": x, "d": random.poisson(np.exp(0.5 + x)), "y": np.exp(x) + random.normal(size=30_000)}
    slope = wl.average_effect(table, treatment="d", outcome="y", features="x", dose=True)
    assert -0.03 < slope.low < 0 < slope.high < 0.03


def test_a_skewed_dose_confounded_by_many_small_levels_has_no_bias(random):
    z_scores = []
    for _ in range(4):
        level = random.integers(0, 400, 20_000)
        baseline = random.normal(size=400)[level]
        dose = random.poisson(random.gamma(3, np.exp(0.2 * baseline)))
        table = {"level": random.permutation(400)[level], "d": dose, "y": baseline + random.normal(size=20_000)}
        slope = wl.average_effect(table, treatment="d", outcome="y", features="level", dose=True)
        z_scores.append(slope.value / slope.se)
    assert abs(np.mean(z_scores)) < 1.5  # three standard errors of the mean


@pytest.mark.parametrize("disguise", ["copies", "levels"])
def test_a_strong_confounder_is_the_yardstick_however_it_is_recorded(random, disguise):
    level, hidden = random.integers(0, 30, 20_000), random.normal(size=20_000)
    seen = random.normal(size=30)[level]
    copies = {f"x{at}": seen + 0.1 * random.normal(size=20_000) for at in range(2)}
    table = copies if disguise == "copies" else {"x0": level.astype(str).astype(object) + "a"}
    table |= {
        "t": random.random(20_000) < expit(0.7 * (seen + hidden)),
        "y": seen + hidden + random.normal(size=20_000),
    }
    found = wl.robustness(table, treatment="t", outcome="y", features="x*")
    assert found.hidden.benchmarks[0].bias > 0.5 * found.effect.value


def test_a_rare_behaviour_keeps_its_row_and_an_unbounded_interval_stays_so(users):
    found = wl.screen(
        users.with_columns(none=False), behaviours=["none", "clicked"], outcome="retained", features=FEATURES
    )
    assert (list(found.effects), len(found.table)) == (["clicked"], 2)
    assert wl.translate(wl.Estimate(3, 15, -np.inf, np.inf), change=-0.01).high == np.inf
