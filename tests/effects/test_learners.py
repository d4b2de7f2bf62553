import numpy as np
import pytest
from sklearn.base import clone
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.model_selection import KFold, cross_val_predict
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import PolynomialFeatures

import whylift as wl
from whylift.datasets import simulate

BASE, FOLDS = make_pipeline(PolynomialFeatures(2), Ridge()), KFold(3, shuffle=True, random_state=0)


@pytest.fixture(scope="module")
def data():
    data = simulate(4000, 6, confounding="mild")
    return data.X.clip(-2, 2), data.y, data.treatment


def learned(x, y, **weights):
    return clone(BASE).fit(x, y, **weights)


def test_s_t_and_x_follow_their_definitions(data):
    x, y, t = data
    one, (control, treated) = learned(np.column_stack([x, t]), y), (learned(x[t == arm], y[t == arm]) for arm in (0, 1))
    on_treated, on_control = (
        learned(x[t == 1], (y - control.predict(x))[t == 1]),
        learned(x[t == 0], (treated.predict(x) - y)[t == 0]),
    )
    chance = LogisticRegression().fit(x, t).predict_proba(x)[:, 1]
    for model, expected in (
        (wl.SLearner(BASE), one.predict(np.column_stack([x, 1 + 0 * t])) - one.predict(np.column_stack([x, 0 * t]))),
        (wl.TLearner(BASE), treated.predict(x) - control.predict(x)),
        (
            wl.XLearner(BASE, propensity_model=LogisticRegression()),
            chance * on_control.predict(x) + (1 - chance) * on_treated.predict(x),
        ),
    ):
        np.testing.assert_allclose(model.fit(x, y, treatment=t).predict(x), expected, atol=1e-8)


def test_r_and_dr_follow_their_definitions(data):
    x, y, t = data
    chance, means = (
        cross_val_predict(LogisticRegression(), x, t, cv=FOLDS, method="predict_proba")[:, 1],
        np.empty((2, len(y))),
    )
    for learning, held in FOLDS.split(x):
        model = learned(np.column_stack([x, t])[learning], y[learning])
        means[:, held] = [model.predict(np.column_stack([x, arm + 0 * t])[held]) for arm in (0, 1)]
    scores = means[1] - means[0] + t * (y - means[1]) / chance - (1 - t) * (y - means[0]) / (1 - chance)
    slopes = (y - cross_val_predict(BASE, x, y, cv=FOLDS)) / (t - chance)
    for kind, expected in (
        (wl.RLearner, learned(x, slopes, ridge__sample_weight=(t - chance) ** 2)),
        (wl.DRLearner, learned(x, scores)),
    ):
        for folds in (FOLDS, list(FOLDS.split(x))):
            model = kind(BASE, propensity_model=LogisticRegression(), cv=folds).fit(x, y, treatment=t)
            np.testing.assert_allclose(model.predict(x), expected.predict(x), atol=1e-5)


def test_a_users_model_takes_categories_blanks_and_nested_parameters(campaign, campaign_roles, tmp_path):
    model = clone(wl.TLearner(HistGradientBoostingClassifier(max_iter=40))).set_params(outcome_model__max_depth=2)
    assert model.get_params()["outcome_model__max_depth"] == 2
    result = wl.analyze(campaign.drop("joined"), model=model, **campaign_roles)
    assert np.corrcoef(result.scores["effect"], campaign["true_effect"])[0, 1] > 0.5
    assert not hasattr(model.outcome_model, "classes_")
    with pytest.raises(wl.InputError, match="HistGradientBoostingClassifier cannot be saved"):
        result.model.save(tmp_path / "m")


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (wl.RLearner(KNeighborsRegressor()), "takes no sample_weight"),
        (wl.SLearner(LogisticRegression()), "is a classifier"),
        (wl.TLearner(Ridge), "Give an instance"),
        (wl.DRLearner(cv=[([0], [1]), ([1], [0])]), "each row exactly once"),
    ],
    ids=repr,
)
def test_a_model_that_cannot_serve_is_refused(data, model, message):
    with pytest.raises(wl.InputError, match=message):
        model.fit(data[0], data[1], treatment=data[2])


@pytest.mark.parametrize("outcome", ["continuous", "binary"])
@pytest.mark.parametrize("model", [wl.PairModel(), wl.PairModel("neural"), wl.PropensityDropoutNet()], ids=repr)
def test_pairs_and_the_network_beat_the_true_average_on_confounded_data(model, outcome):
    data, new = (simulate(rows, 8, confounding="mild", outcome=outcome, random_state=rows) for rows in (30_000, 3000))
    predicted = clone(model).fit(data.X, data.y, treatment=data.treatment).predict(new.X)
    assert np.sqrt(np.mean((predicted - new.effect) ** 2)) < 0.7 * new.effect.std()


def test_pairs_give_classes_and_slopes(random):
    data = simulate(10_000, 6, outcome="binary")
    model = wl.PairModel().fit(data.X, data.y, treatment=data.treatment)
    classes = model.predict_pairs(data.X)
    np.testing.assert_allclose(
        classes @ [[1, -1], [1, 0], [1, 1]], np.column_stack([np.ones(10_000), model.predict(data.X)]), atol=1e-12
    )
    dose, slope = data.X[:, 1] + random.normal(size=10_000), 1 + 0.5 * data.X[:, 0]
    model = wl.PairModel(dose=True).fit(
        data.X, 2 * data.X[:, 1] + slope * dose + random.normal(size=10_000), treatment=dose
    )
    assert np.sqrt(np.mean((model.predict(data.X) - slope) ** 2)) < 0.1


def test_the_network_doubts_most_where_the_arm_was_surest(data, monkeypatch):
    x, y, t = data
    model = wl.PropensityDropoutNet().fit(x, y, treatment=t)
    sure, spread = np.abs(LogisticRegression().fit(x, t).decision_function(x)), model.predict_spread(x)
    assert spread[sure > 1.3].mean() > 2 * spread[sure < 0.2].mean()
    monkeypatch.setattr("whylift.effects.network.find_spec", lambda name: None)
    with pytest.raises(wl.InputError, match=r'pip install "\.\[neural\]"'):
        wl.PairModel("neural").fit(x, y, treatment=t)
