from dataclasses import replace
from itertools import combinations

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from whylift.data.encoding import fit_encoder
from whylift.data.table import as_table
from whylift.parallel import threads
from whylift.trees.criteria import Criterion, criterion, newton
from whylift.trees.growing import Block, Grower, Limits, Search, root_histogram
from whylift.trees.histogram import on_grid
from whylift.trees.tree import Ensemble

PLAIN = newton(0.0, 0.0, 0.0)


def binned(columns):
    return fit_encoder(as_table(columns), list(columns), ())[1]


def mixed_features(random, rows):
    number = np.where(random.random(rows) < 0.2, np.nan, random.normal(size=rows))
    return binned({"a": number, "b": random.integers(0, 5, rows), "c": random.choice(list("pqrstu"), rows)})


def grow(features, statistics, limits, parts=(slice(None),), score=PLAIN, **options):
    blocks = [Block(np.ascontiguousarray(features.codes[part]), statistics[part].copy()) for part in parts]
    search = Search(np.arange(features.codes.shape[1]))
    return Grower(features.layout, limits, statistics.shape[1], **options).grow(blocks, score, search)


def leaf_means(grown, codes):
    return Ensemble.of([grown.tree], [grown.totals[:, [1]] / grown.totals[:, [0]]]).sum(codes)[:, 0]


@given(st.integers(0, 10**6), st.integers(1, 9))
def test_histograms_equal_plain_sums_at_any_width(seed, columns):
    random = np.random.default_rng(seed)
    features, statistics = mixed_features(random, 200), on_grid(*random.normal(size=(columns, 200)))
    expected = np.zeros((features.layout.offsets[-1], statistics.shape[1]))
    for column, offset in enumerate(features.layout.offsets[:-1]):
        np.add.at(expected, offset + features.codes[:, column], statistics)
    assert np.array_equal(root_histogram(features.layout, features.codes, statistics), expected)


@given(st.integers(0, 10**6))
def test_the_first_split_is_the_best_of_all_thresholds_blank_sides_and_subsets(seed):
    random = np.random.default_rng(seed)
    features, statistics = mixed_features(random, 150), on_grid(random.normal(size=150), np.ones(150))
    y, (a, b, c) = statistics[:, 1].astype(float), features.codes.T
    sides = [x <= cut for x in (a, np.where(a == 0, 255, a), b) for cut in np.unique(x)]
    sides += [np.isin(c, subset) for size in (1, 2, 3) for subset in combinations(np.unique(c), size)]
    gains = [y[s].sum() ** 2 / s.sum() + y[~s].sum() ** 2 / (~s).sum() for s in sides if 0 < s.sum() < 150]
    assert grow(features, statistics, Limits(1, 1)).gain[0] == pytest.approx(max(gains) - y.sum() ** 2 / 150)


@given(st.integers(0, 10**6), st.integers(0, 600), st.integers(0, 600))
def test_three_blocks_of_rows_give_exactly_what_one_gives(seed, first, second):
    random = np.random.default_rng(seed)
    features, statistics = mixed_features(random, 600), on_grid(random.normal(size=600), random.random(600))
    whole = grow(features, statistics, Limits(6, 5))
    with threads(3):
        parts = grow(features, statistics, Limits(6, 5), np.split(random.permutation(600), sorted([first, second])))
    assert len(whole.tree) > 15
    for name in ("feature", "child", "goes_right"):
        assert np.array_equal(getattr(whole.tree, name), getattr(parts.tree, name))
    assert np.array_equal(whole.totals, parts.totals)


def test_subtracted_totals_equal_those_of_the_rows_that_arrive(random):
    features, statistics = mixed_features(random, 3000), on_grid(random.normal(size=3000), np.ones(3000))
    grown = grow(features, statistics, Limits(12, 5))
    assert np.array_equal(grown.totals, grown.tree.totals(features.codes, statistics))
    assert grown.totals[:, 0].min() >= 5


def test_whole_levels_and_small_batches_grow_the_same_tree(random):
    features, statistics = mixed_features(random, 3000), on_grid(random.normal(size=3000), np.ones(3000))
    small, whole = (grow(features, statistics, Limits(9, 5), batch_bytes=size) for size in (1, 1 << 24))
    assert np.array_equal(leaf_means(small, features.codes), leaf_means(whole, features.codes))


@criterion
def _gap_between_arms(totals, count, settings, scores, values):
    for node in range(count):
        rows, treated = totals[node, 0], totals[node, 5]
        values[node] = totals[node, 6] / treated - (totals[node, 4] - totals[node, 6]) / (rows - treated)
        scores[node] = rows * values[node] ** 2 if min(treated, rows - treated) >= settings[0] else -np.inf


def test_a_criterion_with_its_own_statistics_plugs_in(random):
    x, arm, noise = random.integers(0, 10, (2, 4000)), random.integers(0, 2, 4000), random.normal(size=(3, 4000))
    y = x[0] / 3 + arm * (x[1] > 6)
    features, statistics = binned({"level": x[0], "gap": x[1]}), on_grid(*noise, y, arm, arm * y)
    tree = grow(features, statistics, Limits(1, 1), score=Criterion(_gap_between_arms, np.array([20.0]))).tree
    assert np.array_equal(tree.sides(0)[features.codes[:, tree.feature[0]]], x[1] > 6)


def test_pruning_keeps_a_weak_split_only_above_a_strong_one(random):
    x = random.integers(0, 2, (2, 400))
    features = binned({"a": x[0], "b": x[1]})
    tree = grow(features, on_grid(1.0 * (x[0] ^ x[1]), np.ones(400)), Limits(2, 1)).tree
    assert [len(tree.pruned(np.array([-1, left, -1, 0, 0, 0, 0]))[0]) for left in (0.5, 2)] == [1, 5]


@given(st.integers(0, 10**6), st.sampled_from([2, 5, 9]), st.booleans())
def test_many_rows_find_the_leaves_that_each_would_alone(seed, depth, with_levels):
    random = np.random.default_rng(seed)
    features, statistics = mixed_features(random, 1300), on_grid(random.normal(size=1300), np.ones(1300))
    codes = features.codes * np.uint8([1, 1, with_levels])
    tree = grow(replace(features, codes=codes), statistics, Limits(depth, 3)).tree
    sides, expected = np.array([tree.sides(node) for node in range(len(tree))]), np.zeros(1300, int)
    for _ in range(depth):
        expected = tree.child[expected] + sides[expected, codes[np.arange(1300), tree.feature[expected]]]
    numbers = Ensemble.of([tree, tree], [np.arange(len(tree))[:, None] / 2] * 2)
    assert np.array_equal(numbers.sum(codes)[:, 0], expected)
    assert np.array_equal(numbers.sum(codes[:7])[:, 0], expected[:7])
    counts = tree.totals(codes, statistics)[:, 0] * ~tree.splits
    assert np.array_equal(counts, np.bincount(expected, minlength=len(tree)))
