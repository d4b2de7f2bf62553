import numpy as np

from whylift.data.encoding import fit_encoder
from whylift.data.table import as_table
from whylift.effects.learners import Lesson


def test_task_without_arms_predicts_through_a_derived_index(random):
    features = random.normal(size=(4000, 6))
    mean = np.tanh(2 * features.sum(axis=1))
    table, rows = as_table(features), np.arange(4000)
    binned = fit_encoder(table, table.names, ())[1]
    task = Lesson(binned, mean + 0.3 * random.normal(size=4000), np.ones(4000), rows, False, 0)
    assert np.std(task.cross_fit(rows % 2).at(binned, rows % 2) - mean) < 0.15
    assert np.std(task.learn().predict(binned) - mean) < 0.15
