import numpy as np
import pytest

import whylift as wl

ROW_COUNT = 20_000


@pytest.mark.parametrize("is_whole_number", [False, True])
def test_a_curved_response_is_recovered_at_the_ends_of_the_range(random, is_whole_number):
    x, dose = random.normal(size=ROW_COUNT), random.uniform(0, 20, ROW_COUNT)
    dose = dose.round() if is_whole_number else dose
    data = {"x": x, "dose": dose, "y": 3 * np.tanh(0.3 * dose) + x + random.normal(size=ROW_COUNT)}
    result = wl.analyze(data, treatment="dose", outcome="y", features=["x"], grid=[0, 5, 20], model="boosting")
    for point, effect in result.effects.items():
        assert effect.value == pytest.approx(3 * np.tanh(0.3 * point), abs=3 * effect.se)
        assert effect.se < 0.1


def test_a_jump_at_a_dose_of_zero_is_not_smoothed(random):
    x, dose = random.normal(size=ROW_COUNT), random.uniform(-1, 20, ROW_COUNT).clip(0)
    data = {"x": x, "dose": dose, "y": 3 * (dose > 0) + x + random.normal(size=ROW_COUNT)}
    result = wl.analyze(data, treatment="dose", outcome="y", features=["x"], grid=[0, 10], model="boosting")
    assert result.effects[10].value == pytest.approx(3, abs=0.12)
