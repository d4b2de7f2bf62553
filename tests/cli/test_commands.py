import json
import os
import subprocess
import sys

import numpy as np
import polars as pl
import pytest

import whylift as wl
from whylift.data import delimited

ROLES = [
    "--treatment",
    "offer",
    "--outcome",
    "bought",
    "--features",
    "*",
    "--ignore",
    "true_effect",
    "--id",
    "customer",
]


@pytest.fixture(scope="module")
def analyzed(campaign, campaign_roles, tmp_path_factory):
    folder = tmp_path_factory.mktemp("analyzed")
    campaign.write_csv(folder / "campaign.csv")
    wl.analyze(folder / "campaign.csv", id="customer", cost=2, value=30, budget=6000, **campaign_roles).save(folder)
    return folder


def python(code, **environment):
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, env=os.environ | environment)
    assert done.returncode == 0, done.stderr
    return done


def test_the_demo_writes_its_four_files_and_can_run_again(command, tmp_path):
    for _ in range(2):
        code, said = command("demo", "--out", tmp_path / "demo")
        assert (code, "Targeting pays" in said) == (0, True)
    assert sorted(path.name for path in tmp_path.rglob("*")) == [
        "demo",
        "model.whylift",
        "report.html",
        "scores.csv",
        "summary.json",
    ]


@pytest.mark.parametrize(
    ("name", "file", "options", "outcome"),
    [
        (
            "hillstrom",
            "hillstrom.csv.gz",
            ["segment", "--control", "No E-Mail", "--ignore", "conversion,spend"],
            "visit",
        ),
        ("gotv", "gotv_social_pressure.csv.gz", ["messages"], "primary2006"),
    ],
)
def test_public_experiments_agree_with_their_reference(
    command, public_data, reference, tmp_path, name, file, options, outcome
):
    roles = ["--treatment", *options, "--outcome", outcome, "--features", "*", "--randomized"]
    assert command("analyze", public_data / file, *roles, "--out", tmp_path)[0] == 0
    summary = json.loads((tmp_path / "summary.json").read_text())
    assert set(summary["effects"]) == set(reference[name]) - {"method"}
    for arm, effect in summary["effects"].items():
        expected, naive = (
            reference[name][arm].get(outcome, reference[name][arm]),
            summary["outcomes"][outcome]["naive"][arm],
        )
        assert (naive["value"], naive["se"]) == pytest.approx((expected["estimate"], expected["se"]), rel=1e-4)
        assert abs(effect["value"] - expected["estimate"]) < expected["se"]
        assert 0.9 * expected["se"] < effect["se"] <= expected["se"]


def test_a_mistake_exits_with_2_and_writes_nothing(command, analyzed, tmp_path):
    for mistake, message in (
        (["--cost", "free"], '"free"'),
        (["--control", "nil"], '"nil"'),
        (["--colour"], "--colour"),
    ):
        code, said = command("analyze", analyzed / "campaign.csv", *ROLES, *mistake, "--out", tmp_path / "out")
        assert (code, said.startswith("error:"), message in said) == (2, True, True)
    assert not list(tmp_path.iterdir())


def test_output_replaces_neither_an_input_nor_a_strangers_file(command, analyzed, tmp_path):
    (tmp_path / "report.html").write_text("mine")
    before = (analyzed / "campaign.csv").read_bytes()
    assert command("analyze", analyzed / "campaign.csv", *ROLES, "--out", tmp_path)[0] == 2
    assert (
        command("score", analyzed / "model.whylift", analyzed / "campaign.csv", "--out", analyzed / "campaign.csv")[0]
        == 2
    )
    assert ((tmp_path / "report.html").read_text(), (analyzed / "campaign.csv").read_bytes()) == ("mine", before)


@pytest.mark.parametrize("out", ["s.csv", "s.tsv.gz", "s.parquet"])
def test_scoring_in_batches_repeats_the_analysis(command, analyzed, tmp_path, monkeypatch, out):
    monkeypatch.setattr(delimited, "_BATCH_CHARACTERS", 100_000)
    code, said = command("score", analyzed / "model.whylift", analyzed / "campaign.csv", "--out", tmp_path / out)
    scored, original = wl.read_table(tmp_path / out), wl.read_table(analyzed / "scores.csv")
    assert (code, "drift" in said) == (0, False)
    assert scored["customer"].equals(original["customer"])
    np.testing.assert_allclose(scored["effect"], original["effect"], atol=1e-6)
    assert (scored["recommended"] == "coupon").sum() == pytest.approx(3000, rel=0.03)


def test_a_late_bad_row_leaves_the_earlier_output_whole(command, analyzed, campaign, tmp_path, monkeypatch):
    monkeypatch.setattr(delimited, "_BATCH_CHARACTERS", 100_000)
    campaign.with_columns(campaign["age"].cast(pl.String).scatter(11_000, "12x")).write_csv(tmp_path / "new.csv")
    (tmp_path / "s.csv").write_text(earlier := "customer,effect,recommended,supported\n1,0.5,none,true\n")
    code, said = command("score", analyzed / "model.whylift", tmp_path / "new.csv", "--out", tmp_path / "s.csv")
    assert (code, 'row 11001: "12x"' in said) == (2, True)
    assert ((tmp_path / "s.csv").read_text(), len(list(tmp_path.iterdir()))) == (earlier, 2)


def test_drift_is_named(command, analyzed, campaign, tmp_path):
    campaign.with_columns(pl.col("age") + 25, channel=pl.lit("fax")).write_parquet(tmp_path / "new.parquet")
    said = command("score", analyzed / "model.whylift", tmp_path / "new.parquet", "--out", tmp_path / "s.csv")[1]
    assert [line.split('"')[1] for line in said.splitlines() if "drifted" in line] == ["channel", "age"]


def test_ids_come_back_exactly_and_formulas_stay_text(command, analyzed, campaign, tmp_path):
    exact, formulas = (
        ["007", "9223372036854775809", "1.50", "-12", "+8613800138000", "a,b"],
        ["=1+1", "@SUM(A1)", "-2+3"],
    )
    campaign.head(9).with_columns(customer=pl.Series(exact + formulas)).write_csv(tmp_path / "new.csv")
    command("score", analyzed / "model.whylift", tmp_path / "new.csv", "--out", tmp_path / "s.csv")
    assert pl.read_csv(tmp_path / "s.csv", infer_schema=False)["customer"].to_list() == exact + [
        f"'{f}" for f in formulas
    ]


def test_help_loads_no_numba():
    code = "import sys; from whylift.cli.main import main; main(['analyze', '--help']); print('numba' in sys.modules)"
    assert python(code).stdout.endswith("False\n")


def test_a_second_run_compiles_nothing_and_gives_the_same_result(tmp_path):
    code = f"from whylift.cli.main import main; main(['demo', '--rows', '2000', '--out', {str(tmp_path / 'out')!r}])"
    first, second = (python(code, PYTHONHASHSEED=seed) for seed in "12")
    assert (second.stdout, second.stderr) == (first.stdout, "")


def test_a_random_plan_picks_the_same_customers_when_scored(command, tmp_path):
    pl.DataFrame(wl.datasets.simulate(4000, 6, effect="flat").columns()).write_csv(file := tmp_path / "t.csv")
    result = wl.analyze(file, treatment="treatment", outcome="y", features="x*", budget=1000)
    command("score", result.save(tmp_path) / "model.whylift", file, "--out", tmp_path / "s.csv")
    assert (wl.read_table(tmp_path / "s.csv")["recommended"] * result.scores["recommended"]).sum() > 930
