import json

import numpy as np
import polars as pl
import pytest

import whylift as wl
from whylift.datasets import credit_limits, simulate_panel

LONG = {
    "unit": "customer",
    "time": "month",
    "treatment": "raised",
    "features": ["limit_usage", "credit_score", "region"],
}


@pytest.fixture(scope="module")
def bank():
    return credit_limits(6000)


def wide(data, **changes):
    history = {f"m{at}": column for at, column in enumerate(data.history.T)}
    features = {f"x{at}": column for at, column in enumerate(data.X.T)}
    return pl.DataFrame(features | history | {"raised": data.treatment, "y": data.y[:, 0]} | changes)


def test_a_wide_file_gives_a_plan_for_the_treated_that_keeps_its_promise(command, tmp_path):
    data = simulate_panel(15_000, 6, parallel=0, trends="hidden", after=1)
    wide(data).write_csv(file := tmp_path / "t.csv")
    roles = ["--treatment", "raised", "--outcome", "y", "--features", "*", "--history", "m*"]
    assert command("analyze", file, *roles, "--cost", 0.6, "--budget", 900, "--out", tmp_path)[0] == 0
    summary, scores = json.loads((tmp_path / "summary.json").read_text()), wl.read_table(tmp_path / "scores.csv")
    effect, gain, chosen = summary["effects"]["1"], summary["decision"]["gain"], scores["recommended"].to_numpy() == 1
    assert (summary["design"], summary["population"], summary["targeting"]["proven"]) == (
        "history",
        "the treated",
        True,
    )
    assert abs(effect["value"] - data.effect[data.treatment == 1].mean()) < 3 * effect["se"]
    assert abs(gain["value"] - (data.effect[chosen] - 0.6).sum()) < 3 * gain["se"]
    assert (chosen.sum(), scores["in_population"].to_list()) == (1500, list(data.treatment == 1))
    assert "Did the arms run parallel?" in (tmp_path / "report.html").read_text()
    assert command("score", tmp_path / "model.whylift", file, "--out", tmp_path / "s.csv")[0] == 0
    np.testing.assert_allclose(wl.read_table(tmp_path / "s.csv")["effect", "violation"], scores["effect", "violation"])


def test_after_a_dip_the_verdict_is_distrust_and_the_rival_estimate_is_right(random):
    data = simulate_panel(10_000, 6, effect="none", after=1)
    picked = data.history[:, -1] + 2 * random.logistic(size=10_000) < 4
    result = wl.analyze(wide(data, raised=picked), treatment="raised", outcome="y", features="x*", history="m*")
    assert repr(result).startswith("The effect cannot be trusted")
    assert (result.targeting_proven, result.scores["recommended"].sum()) == (False, 0)
    assert result.effects[True].low > 0.1 > abs(result.summary["history"]["conditioned"]["True"]["value"])


def test_one_earlier_period_says_that_trends_are_unchecked():
    result = wl.analyze(
        wide(simulate_panel(2000, 6, before=1)), treatment="raised", outcome="y", features="x*", history="m0"
    )
    assert "parallel trends cannot be checked" in repr(result)


@pytest.mark.parametrize("kept", [1.0, 0.85])
def test_long_staggered_input_with_two_outcomes(bank, kept):
    result = wl.analyze(
        bank.sample(fraction=kept, shuffle=True, seed=2).to_pandas(), outcome=["spend", "overdue"], **LONG
    )
    for name, effects in result.effects_by_outcome.items():
        assert abs(effects[1].value - bank.filter(raised=1)[f"true_{name}_effect"].mean()) < 3 * effects[1].se
    assert result.summary["history"]["trusted"]
    assert sorted(result.scores["customer"]) == list(range(1, 6001))


def test_a_full_rollout_uses_the_last_cohort_as_controls(bank):
    result = wl.analyze(bank.filter(pl.col("raised").max().over("customer") == 1), outcome="spend", **LONG)
    assert "are the controls until then" in repr(result)
    assert abs(result.effects[1].value - bank.filter(raised=1)["true_spend_effect"].mean()) < 3 * result.effects[1].se


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"history": "m*", "features": ["x0", "m1"]}, "is the history"),
        ({"history": ["m0", "y"]}, "before treatment"),
        ({"history": "m*", "randomized": True}, "needs no correction"),
        ({"unit": "x0"}, "both --unit and --time"),
        ({"history": {"z": "m0"}}, "one for each of the outcomes"),
    ],
)
def test_mistaken_roles_are_named(options, message):
    with pytest.raises(wl.InputError, match=message):
        wl.analyze(wide(simulate_panel(300, 6)), **{"treatment": "raised", "outcome": "y", "features": "x*"} | options)


@pytest.mark.parametrize("code", ["%Y%m%d", "%Y%m"])
def test_coded_dates_do_not_leap_at_new_year(bank, code):
    later = bank.with_columns(pl.col("month").dt.offset_by("5mo"))
    coded = later.with_columns(pl.col("month").dt.strftime(code).cast(pl.Int64))
    first, second = (wl.analyze(table, outcome="spend", **LONG).effects[1] for table in (later, coded))
    assert abs(first.value - second.value) < first.se / 2


def test_history_given_newest_first_is_refused():
    table = wide(simulate_panel(5000, 6, parallel=0, trends="hidden"))
    with pytest.raises(wl.InputError, match="newest first"):
        wl.analyze(table, treatment="raised", outcome="y", features="x*", history=[f"m{7 - at}" for at in range(8)])


def test_arms_that_start_at_different_times_meet_controls_of_their_own_season(random):
    arm, (unit, period) = random.integers(0, 3, 3000), np.indices((3000, 12)).reshape(2, -1)
    x, given = random.normal(size=3000) + 0.7 * (arm > 0), arm[unit] * (period >= np.array([0, 4, 9])[arm[unit]])
    y = arm[unit] + 2 * x[unit] * np.sin(period) + given + random.normal(size=len(unit))
    table = {"unit": unit, "period": period, "given": given, "x": x[unit], "y": y}
    result = wl.analyze(table, unit="unit", time="period", treatment="given", outcome="y", features="x")
    assert result.summary["history"]["trusted"]
    assert all(abs(effect.value - arm) < 3 * effect.se for arm, effect in result.effects.items())
