"""Where only some columns of a wide table fit in a model, evidence selects them and position does not."""

import numpy as np
import polars as pl

import whylift as wl
from whylift.attribution.feed import FeedRoles
from whylift.attribution.reading import read_feed
from whylift.attribution.states import Prediction, States
from whylift.data.encoding import fit_encoder
from whylift.data.pairing import build_either
from whylift.data.roles import Roles
from whylift.data.study import open_table
from whylift.data.table import as_table
from whylift.decisions.thompson import select_columns
from whylift.designs.basis import Basis
from whylift.designs.coverage import reach_of


def run_policy(policy, features, effect, noise):
    """Returns the mean regret over batches of 100 rows."""
    regrets = []
    for rows in np.arange(len(features)).reshape(-1, 100):
        decisions = policy.choose(features[rows])
        arm = decisions["arm"].cast(pl.Int64).to_numpy()
        policy.update(decisions["decision"], arm * effect[rows] + noise[rows])
        regrets.append(effect[rows].clip(0) - arm * effect[rows])
    return np.mean(regrets)


def test_online_policy_finds_a_modifier_in_the_last_column(random, tmp_path):
    features = random.normal(size=(900, 150))
    effect = features[:, -1]
    policy = wl.OnlinePolicy([0, 1])
    assert run_policy(policy, features, effect, random.normal(size=900)) < 0.3 * np.abs(effect).mean() / 2
    policy.save(tmp_path / "policy.whylift")
    assert wl.load(tmp_path / "policy.whylift").choose(features).equals(policy.choose(features))


def test_main_effects_do_not_displace_a_modifier(random):
    features, arm = random.normal(size=(20_000, 200)), random.integers(0, 2, 20_000)
    outcome = features[:, :-1].sum(axis=1) + 1.2 * (arm - 0.5) * features[:, -1]
    table = as_table(features)
    binned = fit_encoder(table, table.names, ())[1]
    basis = Basis.of(binned.layout)
    assert 199 in basis.feature[select_columns(basis, binned, arm, outcome)]


def test_trial_correction_finds_a_bias_in_the_last_column():
    errors = []
    for random in map(np.random.default_rng, (7, 8, 9)):
        features, is_trial = random.normal(size=(5000, 120)), np.arange(5000) < 1000
        treatment = random.integers(0, 2, 5000)
        outcome = treatment * is_trial * features[:, -1] + random.normal(size=5000)
        model = wl.FusedEffect().fit(features, outcome, treatment=treatment, randomized=is_trial)
        assert 119 in model.parts_[0].correction.terms.feature
        errors.append(np.std(model.predict(features) - features[:, -1]))
    assert np.median(errors) < 0.1


def test_attribute_projects_out_a_confounder_in_the_last_column(random):
    features = random.normal(size=(1000, 60))
    users = pl.DataFrame(features).with_columns(user=np.arange(1000), y=features[:, -1] + random.normal(size=1000))
    exposures = pl.DataFrame({"user": random.integers(0, 1000, 5000), "item": random.integers(0, 20, 5000)})
    feed = read_feed(as_table(users), as_table(exposures), None, FeedRoles("user", "item", outcome="y", features=["*"]))
    constant = Prediction(np.zeros(1000), 0.0, 0.0)
    without_predictions = States(feed, 0, constant, constant)
    assert without_predictions.design(feed.matrix(feed.count)).residual(features[:, -1]).std() < 0.3


def test_trial_weights_match_the_most_shifted_feature(random, monkeypatch):
    monkeypatch.setattr("whylift.designs.coverage._ROWS_A_MEAN", 1000)
    is_trial = np.arange(5000) < 1000
    features = random.normal(size=(5000, 3)) + np.outer(is_trial, [0.3, 0.3, 0.7])
    table = pl.DataFrame(features, ["x0", "x1", "x2"]).with_columns(
        t=random.integers(0, 2, 5000), y=random.normal(size=5000), is_trial=is_trial
    )
    trial = build_either(*open_table(table, Roles.of("t", "y", features="x*", trial_column="is_trial")))
    matched = reach_of(trial, trial.log, None, lambda rows: np.empty((0, len(rows))), 0).matched
    assert matched.shape[1] == 1
    assert np.corrcoef(matched[:, 0], features[is_trial, 2])[0, 1] > 0.99
