"""The user's `policy` column as a candidate, in the analysis and at scoring."""

import numpy as np
import polars as pl
import pytest

import whylift as wl

ROW_COUNT = 12_000
OPTIONS = {
    **{"treatment": "t", "outcome": "y", "features": ["x"], "randomized": True, "propensity": "p"},
    **{"cost": 2, "value": 30, "model": "boosting", "id": "id", "policy": "current"},
}


def simulate_log(exploration, incumbent_rule=lambda x: x > 0.6, seed=0):
    """The offer's net gain is 7 where x > 0.6, and -2 elsewhere."""
    random = np.random.default_rng(seed)
    x = random.random(ROW_COUNT)
    current = incumbent_rule(x)
    exploration = exploration(x) if callable(exploration) else exploration
    propensity = np.where(current, 1 - exploration, exploration)
    treatment = random.random(ROW_COUNT) < propensity
    outcome = random.random(ROW_COUNT) < 0.15 + 0.3 * (x > 0.6) * treatment
    columns = {"id": np.arange(ROW_COUNT), "x": x, "t": treatment, "y": outcome, "current": current}
    return pl.DataFrame(columns | {"p": propensity}).cast({"t": int, "y": int, "current": int})


def compute_true_gain(log, recommended):
    return np.where(log["x"] > 0.6, 7, -2) @ recommended.to_numpy()


def get_status(result):
    return result.summary["decision"]["incumbent"]["status"]


@pytest.fixture(scope="module")
def log():
    return simulate_log(exploration=0.01)


@pytest.fixture(scope="module")
def kept(log):
    return wl.analyze(log, budget=2 * log["current"].sum(), **OPTIONS)


def test_an_incumbent_stays_unless_it_is_beaten(log, kept):
    assert get_status(kept) == "kept"
    assert kept.scores["recommended"].to_list() == log["current"].to_list()
    assert kept.gain.value == pytest.approx(compute_true_gain(log, log["current"]), abs=3 * kept.gain.se)
    assert f'Keep your policy "current", which gives "t = 1" to {log["current"].sum():,}' in repr(kept)
    assert not kept.summary["decision"]["targeted"]


def test_a_harmful_incumbent_is_replaced():
    log = simulate_log(exploration=0.3, incumbent_rule=lambda x: x < 0.5)
    result = wl.analyze(log, **OPTIONS)
    assert get_status(result) == "replaced"
    assert compute_true_gain(log, result.scores["recommended"]) > 0.9 * 7 * (log["x"] > 0.6).sum()
    assert wl.score(result.model, log)["recommended"].equals(result.scores["recommended"])


@pytest.mark.parametrize("limit", [{"budget": 2000}, {"cap": 1000}])
def test_an_incumbent_over_a_limit_is_no_candidate(log, limit):
    result = wl.analyze(log, **limit, **OPTIONS)
    assert get_status(result) == "over_limits"
    assert result.scores["recommended"].sum() <= 1000


def test_rows_without_overlap_keep_the_incumbent_and_its_cost_counts():
    log = simulate_log(lambda x: 0.4 * (x < 0.85), incumbent_rule=lambda x: (x < 0.1) | (x >= 0.85))
    budget = 2 * log["current"].sum()
    result = wl.analyze(log, budget=budget, **OPTIONS)
    recommended = result.scores["recommended"]
    assert get_status(result) == "replaced"
    assert recommended.filter(log["x"] >= 0.85).min() == 1
    assert 2 * recommended.sum() == result.summary["decision"]["limits"][0]["planned"] <= budget
    assert compute_true_gain(log, recommended) > 1.5 * compute_true_gain(log, log["current"])
    assert wl.score(result.model, log)["recommended"].filter(log["x"] >= 0.87).min() == 1


def test_the_saved_model_uses_the_column_and_otherwise_the_learned_policy(tmp_path, command):
    log = simulate_log(exploration=0.5)
    result = wl.analyze(log, **OPTIONS)
    assert get_status(result) == "kept"
    result.model.save(model_path := tmp_path / "model.whylift")
    rows = log.select("id", "x", current=pl.when(pl.col("id") >= 2000).then(pl.col("id") % 2))
    with pytest.warns(UserWarning, match='"current".* missing in 12,000 of 12,000 rows.* best learned policy'):
        learned = wl.score(wl.load(model_path), rows.drop("current"))["recommended"]
    assert (learned == log["current"]).mean() > 0.95
    expected = rows["current"].fill_null(learned).to_list()
    with pytest.warns(UserWarning, match="missing in 2,000 of 12,000 rows"):
        assert wl.score(wl.load(model_path), rows)["recommended"].to_list() == expected
    rows.write_csv(tmp_path / "rows.csv")
    status, output = command("score", model_path, tmp_path / "rows.csv", "--out", tmp_path / "scores.csv")
    assert status == 0
    assert "decided 10,000 rows" in output
    assert "missing in 2,000 of 12,000 rows" in output
    assert pl.read_csv(tmp_path / "scores.csv")["recommended"].to_list() == expected


def test_a_smaller_budget_at_scoring_takes_a_subset_of_the_incumbent(log, kept):
    recommended = wl.score(kept.model, log, budget=1000)["recommended"]
    assert recommended.sum() == 500
    assert (recommended <= log["current"]).all()


def test_policy_value_of_the_model_is_that_of_the_column(kept, tmp_path):
    log = simulate_log(exploration=0.5, seed=1).with_columns(current=1)
    log.write_parquet(path := tmp_path / "log.parquet")
    options = {key: OPTIONS[key] for key in ("treatment", "outcome", "features", "randomized", "cost", "value")}
    assert wl.policy_value(kept.model, path, **options).against_all[1].value == 0
