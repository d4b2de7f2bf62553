"""What matters stands in the last of very many columns."""

import polars as pl
import pytest

import whylift as wl

ROLES = {"treatment": "t", "outcome": "y", "features": "*"}


def confounded(random, x, confounder, effect=0.5):
    treated = random.logistic(size=len(x)) < 0.6 * confounder
    outcome = confounder + effect * treated + random.normal(size=len(x))
    return pl.DataFrame(x, [f"x{at}" for at in range(x.shape[1])]).with_columns(t=treated, y=outcome)


def test_a_confounder_that_is_only_a_product_is_adjusted_for(random):
    x = random.normal(size=(4000, 100))
    found = wl.average_effect(confounded(random, x, 1.5 * x[:, 70] * x[:, 90]), **ROLES)
    assert found.value == pytest.approx(0.5, abs=0.1)
    assert found.se < 0.042  # it is over 0.055 with the product left in the noise


def test_two_flags_that_confound_only_by_agreeing_are_adjusted_for(random):
    x = 1.0 * (random.random((4000, 80)) < 0.5)
    found = wl.average_effect(confounded(random, x, 2.0 * (x[:, 50] == x[:, 75]) - 1), **ROLES)
    assert found.value == pytest.approx(0.5, abs=0.1)


@pytest.mark.parametrize("columns", [120, 450])
def test_a_confounder_that_is_the_difference_of_two_twins_is_adjusted_for(random, columns):
    x = random.normal(size=(4000, columns))
    x[:, -1] = x[:, -2] + 0.03 * (gap := random.normal(size=len(x)))
    assert wl.average_effect(confounded(random, x, gap), **ROLES).value == pytest.approx(0.5, abs=0.1)


def test_the_last_of_400_features_is_the_yardstick_for_a_hidden_confounder(random):
    x = random.normal(size=(3000, 400))
    assert '"x399", the strongest' in str(wl.robustness(confounded(random, x, x[:, -1]), **ROLES))


def test_a_line_in_the_last_of_250_features_is_found_and_reported(random):
    x = random.normal(size=(5000, 250))
    result = wl.analyze(confounded(random, x, x[:, 0], 0.5 + 0.5 * x[:, -1]), **ROLES, cost=0.5)
    gains = dict(result.model.leaderboard_.select("model", "gain").iter_rows())
    assert gains["linear"] > 0.15  # of the effect's variance, 0.25
    assert result.model.feature_importances_[-1] > 0.9
