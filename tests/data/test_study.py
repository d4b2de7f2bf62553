import numpy as np
import pandas as pd
import polars as pl
import pytest

import whylift as wl
from whylift.data.roles import Roles
from whylift.data.study import build_study, open_table


def study_of(data, **roles):
    return build_study(*open_table(data, Roles.of("t", "y", **{"features": "*"} | roles)))


def table(arms, rows=300, **more):
    return {"t": np.resize(np.array(arms, object), rows), "y": np.arange(rows) % 7.0, "x": np.arange(rows)} | more


@pytest.mark.parametrize(
    ("arms", "control", "treated"),
    [
        (["Womens", "None", "Mens"], "None", ("Mens", "Womens")),
        ([2, 1, 0], 0, (1, 2)),
        ([True, False], False, (True,)),
        ([1.0, 0.0], 0, (1,)),
        (["发券", "对照组"], "对照组", ("发券",)),
        (["Coupon", "Control", " coupon", "CONTROL"], "Control", ("Coupon",)),
    ],
)
def test_the_control_is_inferred_from_its_label(arms, control, treated):
    found = study_of(table(arms)).arms
    assert (found.control, found.treated) == (control, treated)


@pytest.mark.parametrize(
    ("data", "roles", "message"),
    [
        (table(["A", "B", "B"]), {}, "none is clearly the control"),
        (table([1, 2]), {}, "none is clearly the control"),
        (table([0, 1]), {"control": "x"}, "not an arm"),
        (table([1]), {}, 'Every row has "1"'),
        (table([0] + [1] * 299), {}, 'control arm "0" of "t" has only 1 row'),
        (table(range(300)), {}, "limit is 50"),
        (table([0, 1, None]), {}, "blank in 100 rows"),
        (table([0, 1]), {"features": ["y"]}, "is the outcome"),
        (table([0, 1]), {"features": ["xx"]}, 'Did you mean "x"'),
        (table([0, 1]), {"features": ["z*"]}, "No column fits"),
        (table([0, 1], w=np.arange(300) - 1), {"weight": "w"}, '"w" is -1 in row 1'),
        (table([0, 1], c=[None] + ["a"] * 299), {"cluster": "c"}, '"c" is blank in row 1'),
        (table([0, 1], c=["a", "b"] * 150), {"cluster": "c"}, "only 1 cluster"),
        (table([0, 1], p=np.full(300, 50)), {"propensity": "p"}, "between 0 and 1"),
        (table([0, 1, 2]), {"propensity": 0.3}, "each treated arm"),
        (table([0, 1], y=np.r_[np.inf, np.ones(299)]), {}, "inf in row 1"),
        (table([0, 1], y=["high"] * 300), {}, 'row 1: "high" is not a number'),
        (table([0, 1], y=np.resize([np.nan, 5, 3], 300)), {}, "What does blank mean"),
    ],
)
def test_a_mistake_is_named(data, roles, message):
    with pytest.raises(wl.InputError, match=message):
        study_of(data, **roles)


def test_a_few_blank_rows_are_left_out_and_counted_by_arm():
    data = table([0, 1])
    data["y"][1], data["t"][4] = np.nan, None
    study = study_of(data)
    assert (len(study), study.left_out) == (298, {1: 1, None: 1})


def test_rare_blanks_that_fall_in_one_arm_stop_the_run():
    data = table([0, 1], rows=5000)
    data["y"][:80:2] = np.nan
    with pytest.raises(wl.InputError, match=r'1\.6% of "0", 0\.0% of "1"'):
        study_of(data)


def test_patterns_pass_over_other_roles():
    data = table([0, 1], w=np.ones(300), later=np.ones(300), Age=np.ones(300))
    assert study_of(data, weight="W", ignore="late*").encoder.names == ["x", "Age"]


def test_every_kind_of_table_encodes_alike(campaign, tmp_path):
    frame = campaign.drop("customer").rename({"offer": "t", "bought": "y"}).head(2000)
    frame.write_csv(tmp_path / "t.csv")
    frame.write_excel(tmp_path / "t.xlsx")
    pandas = frame.to_pandas()
    kinds = [
        frame.to_arrow(),
        pandas,
        pandas.convert_dtypes(),
        pandas.astype({"channel": "category", "region": object}),
    ]
    kinds += [frame.with_columns(pl.col("age").cast(pl.Float64).fill_null(np.nan)), frame.lazy()]
    expected = study_of(frame, ignore="true_effect").features
    for data in [*kinds, tmp_path / "t.csv", str(tmp_path / "t.xlsx")]:
        assert np.array_equal(study_of(data, ignore="true_effect").features.codes, expected.codes)
    pd.testing.assert_frame_equal(pandas, frame.to_pandas())


def test_pandas_bands_are_categories():
    frame = pd.DataFrame(table([0, 1])).assign(x=lambda frame: pd.cut(frame["x"], 3))
    assert len(study_of(frame).encoder.features[0].levels) == 3
