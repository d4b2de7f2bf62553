"""The built wheel, outside the checkout, with its base dependencies alone.

It downloads packages, so its name keeps it out of `make test`. `make wheel` runs it.
"""

import json
import os
import shlex
import subprocess
import sys
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from uv import find_uv_bin

import whylift as wl

ROOT = Path(__file__).parent.parent
FEATURES = "--features orders_last_year,days_since_order,channel,age,joined"
PANEL = "bank.parquet --unit customer --time month --treatment raised --outcome spend"
PRICES = "prices.csv --treatment price --control 100 --outcome revenue --features plan,rival_in_area"


def run(folder, *arguments):
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    done = subprocess.run(arguments, cwd=folder, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    assert "Warning" not in done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """Holds the environment, in `env`, and the commands' inputs."""
    folder, uv = tmp_path_factory.mktemp("wheel"), find_uv_bin()
    run(folder, uv, "build", "--wheel", "--python", sys.executable, "--out-dir", folder, ROOT)
    run(folder, uv, "venv", "--python", sys.executable, "env")
    run(folder, uv, "pip", "install", "--python=env", *folder.glob("*.whl"))

    campaign, feed = wl.datasets.coupon_campaign(6_000), wl.datasets.simulate_feed(2_000, items=100, categories=5)
    campaign.write_csv(folder / "campaign.csv")
    campaign.write_excel(folder / "campaign.xlsx")
    chinese = campaign.with_columns(pl.col("channel").replace({"app": "手机应用", "web": "网页", "store": "门店"}))
    (folder / "chinese.csv").write_bytes(chinese.write_csv(separator=";").encode("gbk"))
    wl.datasets.credit_limits(1_000).write_parquet(folder / "bank.parquet")
    wl.datasets.renewal_prices(5_000).write_csv(folder / "prices.csv")
    wl.datasets.renewal_prices(1_500, randomized=True, random_state=1).write_csv(folder / "trial.csv")
    wl.datasets.beach_days(500).write_csv(folder / "days.csv")
    feed.users.write_csv(folder / "users.csv")
    feed.exposures.write_csv(folder / "shown.csv")
    return folder


def whylift(folder, line):
    return run(folder, folder / "env/bin/whylift", *shlex.split(line))


def test_base_install_has_no_extras_and_names_the_missing_one(folder):
    packages = json.loads(run(folder, find_uv_bin(), "pip", "list", "--python=env", "--format=json"))
    assert not {"pandas", "jax", "pyspark"} & {package["name"] for package in packages}
    code = "from whylift import *\ntry: spark.session\nexcept InputError as error: print(error)"
    assert 'pip install ".[spark]"' in run(folder, folder / "env/bin/python", "-c", code)


def test_the_main_job_writes_a_report_and_a_model_that_reproduces_its_scores(folder):
    roles = f"--treatment offer --outcome bought {FEATURES} --id customer"
    whylift(folder, f"analyze campaign.csv {roles} --cost 2 --value 30 --budget 4000 --out result")
    whylift(folder, "score result/model.whylift campaign.xlsx --out scores.parquet")
    assert "<svg" in (folder / "result/report.html").read_text(encoding="utf-8")
    expected = wl.load(folder / "result/model.whylift").predict(folder / "campaign.csv")
    for scores in ("result/scores.csv", "scores.parquet"):
        np.testing.assert_allclose(wl.read_table(folder / scores)["effect"], expected, atol=1e-6)


@pytest.mark.parametrize(
    "line",
    [
        "--help",
        "demo --rows 3000",
        f"match chinese.csv --treatment offer --outcome bought {FEATURES} --out matched",
        f"did {PANEL} --out did",
        f"analyze {PANEL} --features limit_usage --out history",
        f"plan {PRICES} --margin 5",
        f"analyze {PRICES} --trial trial.csv --out fused",
        "select --payoffs 100,-60,0,-140 --treated 262/350 --control 175/350 --out wash",
        "attribute users.csv shown.csv --user user --item item --outcome retained --features minutes --groups category",
        "feedback shown.csv --user user --item item --feedback liked --out liked.csv",
        "discover days.csv --bootstrap 5 --effect wind,shark_reports",
    ],
    ids=lambda line: line.split()[0],
)
def test_a_command_runs(folder, line):
    assert whylift(folder, line)


def test_a_scikit_learn_model_serves_as_a_learner(folder):
    code = """
import whylift as wl
from sklearn.linear_model import Ridge
from sklearn.pipeline import Pipeline

data = wl.datasets.simulate(1000, 6)
Pipeline([("effect", wl.TLearner(Ridge()))]).fit(data.X, data.y, effect__treatment=data.treatment).predict(data.X)
print(wl.__file__)
"""
    assert Path(run(folder, folder / "env/bin/python", "-c", code).strip()).is_relative_to(folder.resolve())
