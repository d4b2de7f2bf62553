import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import whylift as wl
from whylift.estimate import Sample
from whylift.evaluation.curves import qini
from whylift.evaluation.ranking import Ranking

ROLES = {"treatment": "treatment", "outcome": "y", "features": "x*"}


@pytest.fixture(scope="module")
def data():
    return wl.datasets.simulate(20_000, 6, effect="linear", confounding="mild")


@given(st.lists(st.tuples(st.integers(0, 4), st.floats(-5, 5), st.floats(0.1, 3)), min_size=2, max_size=25))
def test_qini_is_a_quarter_of_the_mean_signed_difference_over_pairs(rows):
    score, measured, weight = np.array(rows).T
    pairs = np.sign(score[:, None] - score) * (measured[:, None] - measured)
    ranking = Ranking.of(score, measured, np.ones(len(score)), Sample(weight))
    assert qini(ranking).value == pytest.approx(weight @ pairs @ weight / weight.sum() ** 2 / 4, abs=1e-9)


def test_true_effects_are_calibrated_ordered_and_worth_their_true_area(data):
    judged = wl.evaluate(data.effect, data.columns(), **ROLES)
    gains = np.sort(data.effect)[::-1].cumsum() / len(data.y)
    assert abs(judged.qini.value - (gains.mean() - gains[-1] / 2)) < 3 * judged.qini.se
    assert abs(judged.calibration.value - 1) < 3 * judged.calibration.se < 0.15
    assert judged.order.holds
    np.testing.assert_allclose(judged.curve["gain"], gains[999::1000], atol=0.04)
    np.testing.assert_allclose(judged.buckets["effect"], judged.buckets["predicted"], atol=0.2)


def test_overstated_and_disordered_scores_are_caught(data):
    assert wl.evaluate(10 * data.effect, data.columns(), **ROLES).calibration.high < 0.12
    worst_first = np.where(data.effect < np.quantile(data.effect, 0.1), 9, data.effect)
    order = wl.evaluate(worst_first, data.columns(), **ROLES).order
    assert order.reversal_p < 0.001
    assert not order.holds


def test_a_constant_score_on_rows_sorted_by_outcome_gets_zero(data):
    judged = wl.evaluate(np.ones(len(data.y)), pd.DataFrame(data.columns()).sort_values("y"), **ROLES)
    assert judged.qini.value == 0
    assert isinstance(judged.curve, pd.DataFrame)
    np.testing.assert_allclose(judged.curve["qini"], 0, atol=1e-12)


def test_a_zero_average_effect_leaves_qini_meaningful(data):
    centred = data.columns() | {"y": data.y - data.effect.mean() * data.treatment, "score": data.effect}
    assert 0.1 < wl.evaluate("score", centred, **ROLES).qini.low < 0.2


def test_a_shuffled_treatment_and_a_score_of_the_confounder_gain_nothing(data, random):
    placebo = wl.evaluate(data.effect, data.columns() | {"treatment": random.permutation(data.treatment)}, **ROLES)
    flat = wl.datasets.simulate(20_000, 6, effect="flat", confounding="mild")
    for judged in (placebo, wl.evaluate(flat.propensity, flat.columns(), **ROLES)):
        assert abs(judged.qini.value) < 3 * judged.qini.se


def test_several_arms_are_judged_together_and_alone(random):
    x, arm = random.normal(size=12_000), random.integers(0, 3, 12_000)
    data = {"x": x, "treatment": arm, "y": (arm == 1) * x + random.normal(size=12_000)}
    judged = wl.evaluate(np.column_stack([x, -x]), data, randomized=True, **ROLES)
    assert judged.by_arm[1].qini.low > 0.2 > 0.05 > abs(judged.by_arm[2].qini.value)
    assert judged.qini.low > 0
    assert wl.evaluate(x, data, arm=1, randomized=True, **ROLES).qini == judged.by_arm[1].qini
    with pytest.raises(wl.InputError, match="a column for each"):
        wl.evaluate(x, data, **ROLES)


def test_scores_must_fit_the_rows(data):
    with pytest.raises(wl.InputError, match="3 scores for 20,000 rows"):
        wl.evaluate([1, 2, 3], data.columns(), **ROLES)
    with pytest.raises(wl.InputError, match="row 1 is blank"):
        wl.evaluate(np.r_[np.nan, data.effect[1:]], data.columns(), **ROLES)


def test_score_columns_named_for_arms_go_by_name(random):
    x, arm = random.normal(size=6000), random.choice(["none", "small", "large"], 6000)
    data = {
        "x": x,
        "treatment": arm,
        "y": np.select([arm == "small", arm == "large"], [x, -x]) + random.normal(size=6000),
    }
    assert wl.evaluate(pd.DataFrame({"small": x, "large": -x}), data, **ROLES).by_arm["small"].qini.low > 0.2
