import numpy as np
import polars as pl
import pytest
from scipy import stats
from scipy.special import expit

import whylift as wl

ROLES = {"treatment": "treatment", "outcome": "y", "features": "x*"}


def near(estimate, truth):
    return abs(estimate.value - truth) < 3 * estimate.se


def confounded(random, x, effect=1.0):
    treatment = (random.random(len(x)) < expit(x)) * 1
    return {"x": x, "treatment": treatment, "y": x + effect * treatment + random.normal(size=len(x))}


def test_simpsons_paradox_is_undone(campaign, campaign_roles):
    means = dict(campaign.group_by("offer").agg(pl.col("bought").mean()).rows())
    estimate = wl.average_effect(campaign, **campaign_roles)
    assert means["coupon"] < means["none"]
    assert estimate.low > 0
    assert near(estimate, campaign["true_effect"].mean())


@pytest.mark.parametrize("outcome", ["continuous", "binary", "zero-heavy"])
@pytest.mark.parametrize("confounding", ["mild", "lognormal"])
def test_confounding_is_removed(outcome, confounding):
    data = wl.datasets.simulate(40_000, 8, outcome=outcome, confounding=confounding, random_state=2)
    assert near(wl.average_effect(data.columns(), **ROLES), data.effect.mean())


@pytest.mark.parametrize(("rows", "share"), [(200, 0.5), (1000, 0.1), (5000, 0.5)])
@pytest.mark.parametrize("seed", range(4))
def test_an_experiment_is_no_wider_than_the_t_interval(rows, share, seed):
    random = np.random.default_rng(seed)
    treated = random.random(rows) < share
    y = treated + random.normal(size=rows)
    data = {"treatment": treated, "y": y} | {f"x{n}": random.normal(size=rows) for n in range(5)}
    estimate, plain = (
        wl.average_effect(data, randomized=True, **ROLES),
        stats.ttest_ind(y[treated], y[~treated], equal_var=False),
    )
    assert estimate.high - estimate.low <= 1.02 * np.ptp(plain.confidence_interval())


def test_each_estimand_is_for_its_own_population(random):
    x = random.normal(size=60_000)
    data, chance = confounded(random, x, effect=x + x**2), expit(x)
    for estimand, weight in {"ate": None, "att": chance, "atc": 1 - chance, "overlap": chance * (1 - chance)}.items():
        assert near(wl.average_effect(data, estimand=estimand, **ROLES), np.average(x + x**2, weights=weight))


def test_weights_choose_the_population(random):
    x = random.normal(size=20_000)
    data = confounded(random, x, effect=x) | {"weight": 1 + 4.0 * (x > 0)}
    estimate = wl.average_effect(data, weight="weight", **ROLES)
    assert estimate.low > 0.4
    assert near(estimate, np.average(x, weights=data["weight"]))


def test_copies_within_clusters_add_no_certainty(random):
    data = confounded(random, random.normal(size=1000)) | {"home": np.arange(1000)}
    copied = {name: np.repeat(column, 10) for name, column in data.items()}
    assert wl.average_effect(copied, cluster="home", **ROLES).se == pytest.approx(
        wl.average_effect(data, **ROLES).se, rel=0.15
    )


def test_a_confounder_with_thousands_of_small_levels(random):
    level = random.integers(0, 2000, 20_000)
    data = confounded(random, random.normal(size=2000)[level]) | {"x": np.char.add("store ", level.astype(str))}
    assert near(wl.average_effect(data, **ROLES), 1)


def test_one_of_several_arms(random):
    x = random.normal(size=9000)
    arm = np.argmax(np.outer(x, [0, 0.5, -0.5]) + random.gumbel(size=(9000, 3)), axis=1)
    data = {"x": x, "treatment": arm, "y": 2 * x + np.array([0, 1, -2])[arm] + random.normal(size=9000)}
    assert near(wl.average_effect(data, arm=1, **ROLES), 1)
    assert near(wl.average_effect(data, arm=2, **ROLES), -2)
    with pytest.raises(wl.InputError, match="which arm"):
        wl.average_effect(data, **ROLES)


def test_missing_outcomes_are_reweighted(random):
    x = random.normal(size=20_000)
    data = confounded(random, x, effect=1 + x)
    data["y"][random.random(len(x)) < expit(x + data["treatment"] - 1.5)] = np.nan
    assert near(wl.average_effect(data, blank_outcome="missing", **ROLES), 1)


def test_one_blank_outcome_is_left_out_and_said(random):
    data = confounded(random, random.normal(size=1000))
    data["y"][3] = np.nan
    with pytest.warns(UserWarning, match="left out"):
        assert near(wl.average_effect(data, **ROLES), 1)


def test_units_a_constant_and_spelling_change_nothing(random):
    data = confounded(random, random.normal(size=3000))
    changed = {
        "x": data["x"] * 1.8 + 32,
        "treatment": np.where(data["treatment"], "A", "control"),
        "y": data["y"] + 100,
    }
    assert wl.average_effect(changed, **ROLES).value == pytest.approx(wl.average_effect(data, **ROLES).value, abs=1e-4)


def test_features_are_never_guessed(random):
    with pytest.raises(wl.InputError, match="--features"):
        wl.average_effect(confounded(random, random.normal(size=100)), treatment="treatment", outcome="y")


def test_blank_spend_is_asked_about(public_data, reference):
    mail = wl.read_table(public_data / "hillstrom.csv.gz").with_columns(pl.col("spend").replace(0, None))
    roles = {
        "treatment": "segment",
        "outcome": "spend",
        "control": "No E-Mail",
        "arm": "Mens E-Mail",
        "randomized": True,
    }
    with pytest.raises(wl.InputError, match="blank_outcome"):
        wl.average_effect(mail, **roles)
    estimate, expected = (
        wl.average_effect(mail, blank_outcome="zero", **roles),
        reference["hillstrom"]["Mens E-Mail"]["spend"],
    )
    assert (estimate.value, estimate.se) == pytest.approx((expected["estimate"], expected["se"]), rel=1e-3)


def test_nsw_against_the_survey_controls_recovers_the_experiment(public_data, reference):
    trained = wl.read_table(public_data / "nsw_dw.csv").filter(treat=1)
    data = pl.concat([trained, wl.read_table(public_data / "nsw_cps_controls.csv")], how="vertical_relaxed")
    roles = {"treatment": "treat", "outcome": "re78", "features": "*"}
    with pytest.raises(wl.InputError, match='estimand="att"'):
        wl.average_effect(data, **roles)
    estimate = wl.average_effect(data, estimand="att", **roles)
    assert estimate.low < reference["nsw"]["experimental"]["estimate"] < estimate.high < 4000


def test_a_cluster_named_as_a_feature_is_adjusted_for(random):
    store = random.integers(0, 200, 10_000)
    data = confounded(random, random.normal(size=200)[store]) | {"x": np.char.add("store ", store.astype(str))}
    estimate = wl.average_effect(data, treatment="treatment", outcome="y", features="x", cluster="x")
    assert estimate.value == pytest.approx(1, abs=0.07)


def test_rows_alone_in_their_level_leave_no_bias(random):
    level = random.integers(0, 12_000, 40_000)
    data = confounded(random, random.normal(size=12_000)[level]) | {"x": level}
    assert near(wl.average_effect(data, categorical="x", **ROLES), 1)


def test_a_small_control_without_buyers_proves_nothing(random):
    treatment = np.arange(4000) >= 200
    data = {"treatment": treatment, "y": treatment * (random.random(4000) < 0.008)}
    assert wl.average_effect(data, treatment="treatment", outcome="y", randomized=True).low < 0
