import json

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.distance import cdist
from scipy.special import logit
from scipy.stats import ks_2samp

import whylift as wl
from whylift.datasets import simulate

pytestmark = pytest.mark.filterwarnings("ignore:Balance fails")
LALONDE = {"treatment": "treat", "features": ["age", "educ", "race", "married", "nodegree", "re74", "re75"]}
ROLES = {"treatment": "treatment", "outcome": "y", "features": "x*"}
SETTINGS = [
    {},
    {"replace": False},
    {"replace": True, "ratio": 2, "caliper": 0.2},
    {"distance": "mahalanobis", "replace": False, "exact": "x1"},
    {"distance": "mahalanobis", "caliper": 0.3, "ratio": 2, "estimand": "ate"},
    {"distance": "coarsened"},
    {"distance": "boosted", "estimand": "atc"},
]


@pytest.fixture(scope="module")
def lalonde(public_data):
    return wl.read_table(public_data / "lalonde_matchit.csv")


@pytest.fixture(scope="module")
def data():
    return simulate(4000, 6, confounding="mild")


@pytest.fixture(scope="module")
def tied():
    random = np.random.default_rng(3)
    x0, x1 = random.integers(0, 30, 1200), random.integers(0, 3, 1200)
    treatment = random.random(1200) < 0.2 + 0.01 * x0
    y = random.random(1200) < 0.1 + 0.02 * x0 + 0.2 * treatment
    return pl.DataFrame({"x0": x0, "x1": x1, "treatment": treatment, "y": y})


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("ps_no_replace", {"replace": False}),
        ("ps_replace", {"replace": True}),
        ("ps_caliper_0.2", {"replace": False, "caliper": 0.2}),
        ("logit_ps_caliper_0.2", {"replace": False, "caliper": 0.2}),
        ("mahalanobis_no_replace", {"distance": "mahalanobis", "replace": False}),
        ("mahalanobis_replace", {"distance": "mahalanobis", "replace": True}),
    ],
)
def test_matchits_settings_give_its_effects(lalonde, reference, name, settings):
    theirs, found = reference["matchit_lalonde"][name], wl.match(lalonde, **LALONDE, **settings)
    low, high = theirs["att_range_over_30_row_shuffles"]
    assert low - theirs["se"] / 2 < found.effect("re78").value < high + theirs["se"] / 2
    assert found.effect("re78").se == pytest.approx(theirs["se"], rel=0.2)
    before = dict(found.balance["feature", "smd_before"].rows())
    assert before["race: black"] == pytest.approx(theirs["smd_before"]["raceblack"])


def test_the_default_balances_where_the_textbook_match_does_not(lalonde):
    default, textbook = wl.match(lalonde, **LALONDE), wl.match(lalonde, replace=False, **LALONDE)
    assert (default.balanced, default.dropped) == (True, 0)
    assert textbook.balance["smd_after"].abs().max() == pytest.approx(1.026, abs=0.001)
    assert repr(textbook).startswith("Balance fails")


def test_the_trainees_against_the_survey_give_the_experiments_effect(public_data):
    trainees, survey = (wl.read_table(public_data / name) for name in ("nsw_dw.csv", "nsw_cps_controls.csv"))
    table, roles = pl.concat([trainees.filter(treat=1), survey], how="vertical_relaxed"), {"features": "*"}
    found = wl.match(table, treatment="treat", outcome="re78", **roles)
    assert found.summary["outcomes"]["re78"]["naive"]["value"] == pytest.approx(-8498, abs=1)
    for effect in (
        found.effect(),
        wl.average_effect(table, treatment="treat", outcome="re78", estimand="att", **roles),
    ):
        assert effect.low < 1794 < effect.high < 5000
    with pytest.raises(wl.InputError, match="too little overlap for the effect on everyone"):
        found.effect(estimand="ate")


@pytest.mark.parametrize("estimand", ["att", "atc", "ate"])
def test_each_population_gets_its_own_effect(estimand):
    data = simulate(40_000, 6, effect="linear", confounding="mild")
    rows = {"att": data.treatment == 1, "atc": data.treatment == 0, "ate": data.treatment >= 0}[estimand]
    effect = wl.match(data.columns(), **ROLES).effect(estimand=estimand).at(0.99)
    assert effect.low < data.effect[rows].mean() < effect.high < effect.low + 0.1


def test_the_default_finds_confounding_that_a_line_misses(random):
    x = random.normal(size=6000)
    treatment = random.random(6000) < 1 / (1 + np.exp(1.5 - 0.7 * x.clip(-2, 2) ** 2))
    table = {"x0": x, "treatment": treatment, "y": x**2 + random.normal(size=6000)}
    default, textbook = wl.match(table, **ROLES), wl.match(table, distance="logistic", replace=False, ratio=9, **ROLES)
    assert default.effect().low < 0 < default.effect().high
    assert textbook.robustness().placebo.failed
    assert not default.robustness().placebo.failed


@pytest.mark.parametrize("settings", SETTINGS, ids=str)
def test_row_order_and_threads_change_nothing(tied, settings):
    one = wl.match(tied.sort("y"), n_jobs=1, **ROLES, **settings).effect()
    other = wl.match(tied.sort("y", descending=True), n_jobs=3, **ROLES, **settings).effect()
    assert other.to_dict() == pytest.approx(one.to_dict(), abs=1e-9)
    assert one.at(0.999).low < 0.2 < one.at(0.999).high


@given(
    seed=st.integers(0, 10**6),
    distance=st.sampled_from(["logistic", "mahalanobis"]),
    replace=st.booleans(),
    ratio=st.integers(1, 4),
    caliper=st.sampled_from([None, 0.5]),
    exact=st.sampled_from([None, "group"]),
)
def test_matches_keep_every_rule_and_miss_nobody_nearer(seed, distance, replace, ratio, caliper, exact):
    random = np.random.default_rng(seed)
    x, group, treated = random.normal(size=(28, 2)), np.arange(28) % 2, np.arange(28) < 10
    settings = {"distance": distance, "replace": replace, "ratio": ratio, "caliper": caliper, "exact": exact}
    found = wl.match(
        {"x0": x[:, 0], "x1": x[:, 1], "group": group, "t": treated}, treatment="t", features="x*", **settings
    )
    odds, (own, other) = logit(found.propensity), found.pairs.to_numpy().T
    allowed = np.outer(treated, ~treated) & ((group[:, None] == group) | (exact is None))
    allowed &= np.abs(odds[:, None] - odds) <= (caliper or np.inf) * odds.std() + 1e-9
    within = np.vstack([x[side] - x[side].mean(axis=0) for side in (treated, ~treated)])
    points = odds[:, None] if distance == "logistic" else x @ np.linalg.cholesky(np.linalg.inv(within.T @ within))
    far = np.linalg.norm(points[:, None] - points, axis=2)
    assert allowed[own, other].all()
    assert found.pairs.is_unique().all()
    assert replace or len(set(other)) == len(other)
    for row in range(10):
        mine = other[own == row]
        passed_over = np.setdiff1d(np.flatnonzero(allowed[row]), mine if replace else other)
        assert len(mine) <= ratio
        assert not len(passed_over) or (
            len(mine) == ratio and far[row, mine].max() <= far[row, passed_over].min() + 1e-5
        )


def test_in_many_dimensions_each_gets_the_nearest_by_mahalanobis(random):
    x, treated = random.normal(size=(6000, 14)) @ random.normal(size=(14, 14)), random.random(6000) < 0.02
    table = pl.DataFrame(x).with_columns(t=treated)
    pairs = wl.match(table, treatment="t", features="*", distance="mahalanobis").pairs
    within = x - np.where(treated[:, None], x[treated].mean(axis=0), x[~treated].mean(axis=0))
    distances = cdist(x[treated], x[~treated], "mahalanobis", VI=np.linalg.inv(within.T @ within))
    assert pairs["control"].to_list() == np.flatnonzero(~treated)[distances.argmin(axis=1)].tolist()


def test_three_pairs_are_six_rows():
    table = pl.DataFrame({"x0": [1.0, 2, 3, 1.1, 2.1, 3.1], "treatment": [1, 1, 1, 0, 0, 0], "y": [3, 5, 4, 1, 2, 3]})
    found = wl.match(table, **ROLES)
    assert found.pairs.rows() == [(0, 3), (1, 4), (2, 5)]
    assert found.matched.drop("match_weight").equals(table)
    assert found.effect().value == pytest.approx(2)
    assert "Matched 3 of 3" in repr(found)


def test_too_few_controls_are_all_used_and_the_shortfall_is_reported():
    table = {"x0": [1, 2, 3, 1.1, 2.1, 3.1, 2.6], "treatment": [1, 1, 1, 0, 0, 0, 0], "y": range(7)}
    found = wl.match(table, ratio=2, replace=False, **ROLES)
    assert (sorted(found.pairs["control"]), found.shortfall, found.dropped) == ([3, 4, 5, 6], 2, 0)
    assert "2 rows found fewer than the 2 matches" in repr(found)


def test_balance_agrees_with_scipy_and_dropped_rows_are_described(data):
    found = wl.match(data.columns(), replace=False, caliper=0.05, **ROLES)
    treated, control = (data.X[found.pairs[side], 0] for side in ("treated", "control"))
    row, test = found.balance.row(0, named=True), ks_2samp(treated, control)
    assert (row["ks_after"], row["ks_p_after"]) == (pytest.approx(test.statistic), pytest.approx(test.pvalue, abs=0.02))
    assert row["variance_ratio_after"] == pytest.approx(treated.var() / control.var())
    assert found.dropped == data.treatment.sum() - len(found.pairs) > 0
    assert 'differ most in "x0"' in found.cautions[0]


def test_blanks_and_categories_and_pandas(campaign):
    table = campaign.with_columns(bought=pl.when(pl.int_range(pl.len()) > 9).then("bought")).to_pandas()
    found = wl.match(table, treatment="offer", features=["orders_last_year", "channel", "age", "joined"])
    assert {"age: blank", "channel: web"} < set(found.balance.feature)
    with pytest.warns(UserWarning, match="10 rows with a blank outcome"):
        effect = found.effect("bought")
    assert effect.low < table.true_effect[table.offer == "coupon"].mean() < effect.high


@pytest.mark.parametrize(
    ("change", "settings", "message"),
    [
        (lambda d: {"x9": d.treatment * 2.0}, {}, 'almost no overlap.*"x9"'),
        (lambda d: {"x9": np.array(["a", "b", "c"])[d.treatment * (1 + (d.y > 0))]}, {}, 'almost no overlap.*"x9: a"'),
        (lambda d: {}, {"caliper": 1e-12}, "caliper of 1e-12 matches nobody"),
        (lambda d: {"g": d.treatment}, {"exact": "g"}, "No group of the --exact"),
        (lambda d: {"x9": [f"u{n // 4}" for n in range(4000)]}, {}, '"x9" has 1,000 levels'),
        (lambda d: {}, {"distance": "near"}, "distance is"),
        (lambda d: {}, {"ratio": 0}, "ratio is 0"),
    ],
)
def test_bad_input_is_refused_by_its_cause(data, change, settings, message):
    with pytest.raises(wl.InputError, match=message):
        wl.match(data.columns() | change(data), **ROLES, **settings)


def test_an_outcome_that_a_pattern_took_in_is_refused(data):
    with pytest.raises(wl.InputError, match="was used in the matching"):
        wl.match(data.columns(), treatment="treatment", features="*", caliper=0.2).effect("y")


def test_the_command_writes_its_files(data, command, tmp_path):
    table = pl.DataFrame(data.columns()).with_columns(id=pl.int_range(4000).cast(pl.String).str.zfill(6))
    table.rename({"x0": "<script>x"}).write_csv(file := tmp_path / "log.csv")
    options = ["--treatment", "treatment", "--outcome", "y", "--features", "*", "--id", "id", "--no-replace"]
    code, said = command("match", file, *options, "--out", tmp_path / "m")
    assert (code, said[:13]) == (0, "Balance fails")
    report, summary = (
        (tmp_path / "m" / "report.html").read_text(),
        json.loads((tmp_path / "m" / "summary.json").read_text()),
    )
    assert "<script>" not in report
    assert report.index("Balance fails") < report.index("the effect on y is") < report.index("a made-up treatment")
    pairs = pl.read_csv(tmp_path / "m" / "pairs.csv", infer_schema=False)
    means = [table.filter(pl.col("id").is_in(pairs[side].implode()))["y"].mean() for side in ("treated", "control")]
    assert summary["effects"]["1"]["value"] == pytest.approx(means[0] - means[1])
