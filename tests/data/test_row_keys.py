"""Row keys follow a row's contents, and give folds that are independent of its outcome."""

import numpy as np
import polars as pl
import pytest
from scipy.stats import kstest

from whylift.data.roles import Roles
from whylift.data.study import build_study, open_table
from whylift.designs.holdout import at_random
from whylift.hashing import folds


def create_study(data, **keywords):
    return build_study(*open_table(data, Roles.of("t", "y", **{"features": "x*"} | keywords)))


def create_table(random, kind, row_count=600):
    features = {
        "continuous": lambda: random.normal(size=(3, row_count)).astype(np.float32),
        "one column": lambda: random.normal(size=(1, row_count)).astype(np.float32),
        "coarse": lambda: random.integers(0, 2, (3, row_count)),
    }[kind]()
    return pl.DataFrame({f"x{index}": column for index, column in enumerate(features)}).with_columns(
        x_region=random.choice(["north", "south"], row_count, p=[0.3, 0.7]),
        t=random.integers(0, 2, row_count),
        y=random.normal(size=row_count).astype(np.float32),
    )


@pytest.mark.parametrize("kind", ["continuous", "one column", "coarse"])
def test_keys_ignore_row_order_columns_units_labels_and_file_format(random, kind, tmp_path):
    table = create_table(random, kind)
    expected = create_study(table).row_keys
    assert len(set(expected)) == len(table)
    order = random.permutation(len(table))
    np.testing.assert_array_equal(create_study(table[order]).row_keys, expected[order])

    table.write_csv(tmp_path / "table.csv")
    variants = [
        tmp_path / "table.csv",
        table.select(reversed(table.columns)).rename({"x0": "xz"}),
        table.with_columns(pl.col("x0", "y").cast(pl.Float64) * 1.8 + 32),
        table.with_columns(pl.col("x_region").replace({"north": "Z", "south": "A"}), pl.col("t").cast(pl.Boolean)),
    ]
    for variant in variants:
        np.testing.assert_array_equal(create_study(variant).row_keys, expected)


def test_an_id_keeps_its_key_in_any_table_and_type(random):
    table = create_table(random, "continuous").with_columns(id=pl.int_range(pl.len()) - 5)
    expected = create_study(table, id="id").row_keys[:300]
    for dtype in (pl.Int32, pl.Float64, pl.String):
        other = create_table(random, "coarse", 300).with_columns(table["id"][:300].cast(dtype))
        np.testing.assert_array_equal(create_study(other, id="id").row_keys, expected)


@pytest.mark.parametrize("outcome", ["binary", "continuous"])
def test_the_folds_of_a_coarse_table_are_independent_of_the_outcome(random, outcome):
    z_scores = []
    for _ in range(200):
        y = random.normal(size=400) if outcome == "continuous" else 1.0 * (random.random(400) < 0.3)
        study = create_study({"x": np.arange(400) // 200, "t": np.arange(400) % 2, "y": y})
        fold = folds(study.keys, 2, "nuisance", 0)
        z_scores.append(np.corrcoef(fold, y)[0, 1] * 20)
    assert kstest(z_scores, "norm").pvalue > 0.001


def test_the_holdout_of_clusters_with_several_arms_ignores_row_order(random):
    table = create_table(random, "coarse").with_columns(shop=random.integers(0, 60, 600))
    order = random.permutation(len(table))
    is_held, shuffled = (at_random(create_study(data, cluster="shop"), 0.4, 0) for data in (table, table[order]))
    np.testing.assert_array_equal(shuffled, is_held[order])
    assert not set(table["shop"].filter(is_held)) & set(table["shop"].filter(~is_held))


def test_bins_and_samples_of_a_large_table_ignore_row_order(random):
    row_count = 210_000
    table = create_table(random, "one column", row_count).with_columns(
        x_sparse=random.lognormal(size=row_count) * (random.random(row_count) < 1e-5 * 20),
        x_tied_levels=(pl.int_range(pl.len()) % 300).cast(pl.String) + " street",
    )
    order = random.permutation(row_count)
    original, shuffled = create_study(table).features, create_study(table[order]).features
    np.testing.assert_array_equal(shuffled.codes, original.codes[order])
    np.testing.assert_array_equal(np.sort(order[shuffled.sample_rows(1000)]), original.sample_rows(1000))
    np.testing.assert_array_equal(shuffled.gather_sample(500).values, original.gather_sample(500).values)
