"""A preloading server loads models and then forks. Polars' thread pool does not survive a fork."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import polars as pl
import pytest

import whylift as wl

SERVER = """
import os, signal, sys
from pathlib import Path
import numpy as np
import whylift as wl

model = wl.load(sys.argv[1])
for path in Path(sys.argv[2]).glob("*.whylift"):
    if "net" not in path.name and "neural" not in path.name:  # JAX does not survive a fork
        wl.load(path)
rows = {"customer": ["a", "b"], "income": ["10.5", "NA"], "channel": ["app", None], "signup": ["2024-03-01", None]}
expected = model.predict(rows)
wl.score(model, rows, id="customer")
if not (child := os.fork()):
    signal.alarm(60)
    wl.score(model, rows, id="customer")
    respelled = rows | {"income": ["$10.50", None], "signup": ["1 Mar 2024", None]}
    os._exit(not all(np.array_equal(model.predict(table), expected) for table in (rows, respelled)))
sys.exit(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))
"""


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_child_scores_text_columns_after_its_parent_loaded_and_scored(tmp_path):
    random = np.random.default_rng(0)
    features = pl.DataFrame(
        {
            "income": random.uniform(0, 100, 600),
            "channel": random.choice(["web", "app"], 600),
            "signup": np.datetime64("2024-01-01") + random.integers(0, 700, 600),
        }
    )
    treatment = random.integers(0, 2, 600)
    outcome = treatment * features["income"].to_numpy() + random.normal(size=600)
    wl.CausalBoosting().fit(features, outcome, treatment=treatment).save(tmp_path / "model.whylift")
    arguments = [tmp_path / "model.whylift", Path(__file__).parent / "storage/saved"]
    result = subprocess.run([sys.executable, "-c", SERVER, *arguments], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
