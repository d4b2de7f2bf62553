import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import whylift as wl
from whylift.data.arms import Arms
from whylift.data.table import as_table
from whylift.decisions.rules import OneOf, Range, Rules, Split

ROWS = 12_000


def columns(random):
    """For each kind of column: its values with blanks, and who truly responds."""
    blank, draws = random.random(ROWS) < 0.15, random.random(ROWS)
    labels = random.choice(
        ["O'Brien", " o'brien ", 'say "hi"', "ÉCOLE", "école", "'; drop table t; --", "北京\\"], ROWS
    )
    days = np.datetime64("2020-01-01") + (draws * 900).astype(int)
    found = {
        "float32": (pl.Series(draws.round(1), dtype=pl.Float32), (draws.round(1) >= 0.3) & ~blank),
        "low or blank": (pl.Series(draws * 1e-7), (draws < 0.4) | blank),
        "blank alone": (pl.Series(draws), blank),
        "text": (pl.Series(labels), np.isin(labels, ["O'Brien", " o'brien ", "ÉCOLE", "école"]) & ~blank),
        "date": (pl.Series(days), (draws > 0.6) | blank),
        "boolean": (pl.Series(draws > 0.5), (draws > 0.5) & ~blank),
        "yes or no": (pl.Series(np.where(draws > 0.5, "Yes", "no")), (draws <= 0.5) & ~blank),
        "store": (pl.Series((draws * 6).astype(int) * 1.0), ((draws * 6).astype(int) % 2 == 1) & ~blank),
    }
    return {kind: (values.set(pl.Series(blank), None), responds) for kind, (values, responds) in found.items()}


@pytest.mark.parametrize("kind", columns(np.random.default_rng(0)))
def test_sql_assigns_every_row_as_python_does(kind, random, run_default_sql):
    (values, responds), name = columns(random)[kind], 'it\'s "x"; --'
    X = pl.DataFrame({name: values, "noise": random.random(ROWS)})
    treated = random.random(ROWS) < 0.5
    y = treated * np.where(responds, 1, -1) + random.normal(size=ROWS)
    tree = wl.PolicyTree(categorical=name if kind == "store" else None).fit(
        X, y, treatment=np.where(treated, "10% o'ff", "none")
    )
    predicted = tree.predict(X)
    assert np.mean((predicted != "none") == responds) > 0.97
    assert "noise" not in tree.to_text()
    for table in (X, *[X.fill_null(np.nan)] * values.dtype.is_float()):
        assert run_default_sql(tree.to_sql(), table) == [predicted.tolist()] * 2


@settings(max_examples=25)
@given(
    st.lists(
        st.text(st.characters(exclude_categories=["Cs", "Cn"], exclude_characters="\0"), max_size=6),
        min_size=3,
        max_size=6,
    ),
    st.lists(st.floats(width=32) | st.none(), min_size=6, max_size=6),
    st.floats(-1e9, 1e9).map(lambda cut: round(cut, 3)),
)
def test_any_labels_and_numbers_stay_what_they_are(run_default_sql, labels, numbers, cut):
    table = pl.DataFrame({"a'\"": (labels * 2)[:6], "n": pl.Series(numbers, dtype=pl.Float32)})
    inner = Split(Range("n", "number", cut, False), 1, Split(Range("n", "number", cut), 2, 0))
    rules = Rules(
        Arms(labels[0], ("x" + labels[1], "y'")), Split(OneOf.from_spellings("a'\"", labels[:2], labels[:2]), inner, 0)
    )
    expected = [rules.arms.all[at] for at in rules.choose(as_table(table))]
    assert run_default_sql(rules.to_sql(), table) == [expected] * 2


def test_it_finds_rules_that_no_single_split_would_start(random):
    X, arm = random.uniform(0, 100, (20_000, 6)), random.integers(0, 3, 20_000)
    best = np.where((X[:, 1] < 50) == (X[:, 4] < 50), 1, 2)
    tree = wl.PolicyTree().fit(X, (arm == best) - 0.5 * (arm > 0) + random.normal(size=20_000), treatment=arm)
    assert np.mean(tree.predict(X) == best) > 0.97
    assert tree.value_.against_none.low < 0.5 < tree.value_.against_none.high


def test_on_noise_there_is_no_rule(random):
    X, arm = random.normal(size=(5000, 8)), random.integers(0, 2, 5000)
    assert wl.PolicyTree(cost=0.2).fit(X, random.normal(size=5000), treatment=arm).to_sql() == "0"


@pytest.mark.parametrize("budget", [0, 1500, 6000])
def test_rules_keep_the_budget(campaign, budget, tmp_path, command):
    X = campaign["orders_last_year", "days_since_order", "channel", "age"]
    tree = wl.PolicyTree(cost=2, value=30, budget=budget, random_state=1).fit(
        X, campaign["bought"], treatment=campaign["offer"]
    )
    given = tree.predict(X) == "coupon"
    assert 0.5 * budget <= 2 * given.sum() <= budget
    assert (30 * campaign["true_effect"].to_numpy() - 2) @ given >= 1.2 * budget
    tree.save(tmp_path / "m")
    X.write_csv(tmp_path / "rows.csv")
    assert command("score", tmp_path / "m", tmp_path / "rows.csv", "--out", tmp_path / "out.csv")[0] == 0
    assert np.array_equal(pl.read_csv(tmp_path / "out.csv")["recommended"] == "coupon", given)


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("budget", [1000, 8000])
def test_a_budget_too_small_for_a_flat_segment_buys_part_of_it(seed, budget):
    random = np.random.default_rng(seed)
    X, treated = random.normal(size=(20_000, 2)), random.integers(0, 2, 20_000)
    y = random.random(20_000) < 0.25 + treated * (0.4 * (X[:, 0] > 0) - 0.05)
    given = wl.PolicyTree(cost=1, value=10, budget=budget).fit(X, y, treatment=treated).predict(X)
    assert 0.7 * budget < given @ (X[:, 0] > 0) <= given.sum() <= budget
