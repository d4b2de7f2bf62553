import json

import numpy as np
import polars as pl
import pytest

import whylift as wl
from whylift.averages.synthetic import _fit_cohorts

ROLES = {"unit": "unit", "time": "period", "treatment": "treated", "outcome": "y"}


def panel(random, starts, periods=8, effect=lambda since: 1 + since, length=99, trend=0.0):
    unit, period = np.indices((len(starts), periods)).reshape(2, -1)
    since = period - np.asarray(starts)[unit]
    treated = (since >= 0) & (since < length)
    level = random.normal(size=len(starts)) + np.asarray(starts) / 10
    y = (level[unit] + np.sin(period) + (np.zeros(len(starts)) + trend)[unit] * period) + treated * effect(since)
    return pl.DataFrame({"unit": unit, "period": period, "treated": treated, "y": y + 0.3 * random.normal(size=len(y))})


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("never_treated", {}),
        ("never_treated_lpop", {"features": "lpop"}),
        ("not_yet_treated", {"comparison": "not-yet"}),
    ],
)
def test_mpdta_matches_r(public_data, reference, name, options):
    data = wl.read_table(public_data / "mpdta.csv").with_columns(on=pl.col("first.treat").is_between(1, pl.col("year")))
    result, expected = (
        wl.did(data, unit="countyreal", time="year", treatment="on", outcome="lemp", **options),
        reference["mpdta"][name],
    )
    assert (result.effect.value, result.effect.se) == pytest.approx(
        (expected["simple"]["att"], expected["simple"]["se"]), abs=2e-6
    )
    events = [(event["e"], event["att"], event["se"]) for event in expected["dynamic"]["by"]]
    np.testing.assert_allclose(result.event_study["period", "effect", "se"], events, atol=2e-6)


def test_card_and_krueger(public_data, reference):
    result = wl.did(public_data / "card_krueger.csv", unit="id", time="d", treatment="d_nj", outcome="fte")
    expected = reference["card_krueger"]["balanced_first_difference"]
    assert (result.effect.value, result.effect.se) == (pytest.approx(2.75), pytest.approx(expected["se"], rel=0.01))
    assert "cannot be checked" in repr(result)


def test_proposition_99_from_the_command_line(command, public_data, tmp_path):
    roles = ["--unit", "State", "--time", "Year", "--treatment", "treated", "--outcome", "PacksPerCapita"]
    assert command("did", public_data / "prop99.csv", *roles, "--out", tmp_path)[0] == 0
    effect = json.loads((tmp_path / "summary.json").read_text())["effect"]
    assert effect["value"] == pytest.approx(-15.6, abs=0.05)
    assert effect["high"] < 0  # California is less noisy than most of its placebos
    assert len(wl.read_table(tmp_path / "event_study.csv")) == 31


def test_proposition_99_placebos_have_the_unstudentized_standard_error(public_data):
    controls = wl.read_table(public_data / "prop99.csv").filter(pl.col("State") != "California").sort("State", "Year")
    packs = controls["PacksPerCapita"].to_numpy().reshape(38, 31)
    window = np.array([[19], [31]])
    effects = [_fit_cohorts(packs[[state]], np.delete(packs, state, axis=0), *window).effect for state in range(38)]
    assert np.std(effects, ddof=1) == pytest.approx(9.5, abs=1)


@pytest.mark.parametrize("starts", [[2, 4, 6, 99], [2, 4, 6]], ids=["some never treated", "full rollout"])
def test_staggered_growing_effects_with_gaps(random, starts):
    result = wl.did(panel(random, starts * 100).sample(fraction=0.9, shuffle=True, seed=1), **ROLES)
    period, effect = result.event_study["period", "effect"].to_numpy().T
    np.testing.assert_allclose(effect, np.where(period < 0, 0, 1 + period), atol=0.2)
    assert result.pretrend.passed


def test_a_units_letter_case_counts_only_where_two_spellings_share_a_period(random):
    data = panel(random, [4, 99] * 10)
    expected, cells = wl.did(data, **ROLES).effect.value, data.select("unit", "period").rows()
    careless = [f"{'Store' if period % 3 else 'store'} {unit}" for unit, period in cells]
    twins = [f"{'aA'[unit % 2]}{unit // 2}" for unit, _ in cells]
    for ids in (careless, twins):
        assert wl.did(data.with_columns(unit=pl.Series(ids)), **ROLES).effect.value == pytest.approx(expected)


def test_a_one_off_sale_counts_only_until_it_ends(random):
    result = wl.did(panel(random, [3, 99] * 100, length=1), **ROLES)
    assert (result.effect.value, result.event_study["period"].max()) == (pytest.approx(1, abs=0.15), 0)


def test_units_treated_from_the_start_are_left_out_and_counted(random):
    result = wl.did(panel(random, [-5, 7, 99] * 100), **ROLES)
    assert result.effect.value == pytest.approx(1, abs=0.15)
    assert "100 of the units were treated from their first period" in repr(result)


def test_trends_that_differ_fail_the_test_unless_a_feature_explains_them(random):
    size = random.normal(size=600)
    starts = np.where(size + random.logistic(size=600) > 0, 7, 99)
    data = panel(random, starts, trend=0.5 * size).with_columns(size=size.repeat(8))
    assert repr(wl.did(data, **ROLES)).startswith("The effect cannot be trusted")
    adjusted = wl.did(data, features="size", **ROLES)
    assert (adjusted.pretrend.passed, adjusted.effect.value) == (True, pytest.approx(1, abs=0.12))


def test_copies_within_clusters_add_no_certainty(random):
    data = panel(random, [4, 99] * 30).with_columns(state="unit")
    copied = pl.concat(data.with_columns(pl.col("unit") + 100 * copy) for copy in range(5))
    assert wl.did(copied, cluster="state", **ROLES).effect.se == pytest.approx(wl.did(data, **ROLES).effect.se)


def test_one_unit_on_its_own_trend_gets_a_synthetic_control(random):
    data = panel(random, [20] + [99] * 40, 24, lambda _: 2, trend=np.r_[0.5, np.linspace(-1, 1, 40)])
    result = wl.did(data, **ROLES)
    assert (result.effect.value, result.pretrend.passed) == (pytest.approx(2, abs=0.5), True)


def test_a_unit_that_no_mix_of_controls_can_follow_fails_the_check(random):
    data = panel(random, [20] + [99] * 30, 24, trend=np.r_[0.5, np.zeros(30)])
    assert wl.did(data, **ROLES).pretrend.passed is False


@pytest.mark.parametrize(
    "spelled", ["2025-{:02d}", "2025{:02d}", "2025{:02d}01", "{}/28/2025", "2025年{}月", "2025-W{}"]
)
def test_periods_as_people_write_them(random, spelled):
    data = panel(random, [9, 99] * 20, periods=12)
    labels = data.with_columns(period=pl.Series([spelled.format(period + 1) for period in data["period"]]))
    assert wl.did(labels.reverse(), **ROLES).effect.value == pytest.approx(wl.did(data, **ROLES).effect.value)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda data: pl.concat([data, data[10]]), '"unit" "1" has "period" 2 twice, in rows 11 and 161'),
        (lambda data: data.filter(pl.col("unit") % 2 == 0), 'No comparison is left: like "0"'),
        (lambda data: data.with_columns(treated=pl.col("unit") % 2), "not its group"),
        (lambda data: data.with_columns(period=pl.Series(list("abcdefgh")).gather(data["period"])), "no clear order"),
    ],
)
def test_a_broken_panel_is_named_by_an_example(random, change, message):
    with pytest.raises(wl.InputError, match=message):
        wl.did(change(panel(random, [4, 99] * 10)), **ROLES)
