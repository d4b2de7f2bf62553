"""Per-unit effect models beside their peers: fit time, RMSE on new rows, and peak memory.

python benchmarks/effects.py --peers PEERS/bin/python --rscript GRF/bin/Rscript [--rows 100000 1000000]

PEERS is an environment with lightgbm, utboost and econml; GRF is one with R and grf.
"""

import argparse
import json
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
from harness import heading, row

from whylift.datasets import simulate

PEERS = Path(__file__).parent / "peers"
SHAPES = [(effect, confounding) for confounding in ("mild", "none") for effect in ("smooth", "steps", "flat")]


def save_data(folder, rows, effect, confounding, seed):
    data = simulate(rows, 20, effect=effect, confounding=confounding, random_state=seed)
    new = simulate(20_000, 20, effect=effect, random_state=seed + 1)
    for name, values in {"x": data.X, "y": data.y, "w": data.treatment, "new": new.X, "truth": new.effect}.items():
        values.astype(np.float64).tofile(Path(folder) / name)


def measure(command, repeats):
    """The fastest of some runs, each in a fresh process."""
    runs = [subprocess.run(command, capture_output=True, text=True, check=True).stdout for _ in range(repeats)]
    return min((json.loads(run.splitlines()[-1]) for run in runs), key=lambda figures: figures["seconds"])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--peers", required=True)
    parser.add_argument("--rscript", required=True)
    parser.add_argument("--rows", type=int, nargs="+", default=[100_000, 1_000_000])
    parser.add_argument("--seed", type=int, default=2027)
    parser.add_argument("--grf", type=int, default=len(SHAPES), help="run grf on this many shapes")
    parser.add_argument("--econml", type=int, default=len(SHAPES), help="run EconML on this many shapes")
    options = parser.parse_args()
    pythons = {"CausalBoosting": sys.executable, "X-learner": options.peers, "CausalForest": sys.executable}
    pythons |= {"UTBoost": options.peers, "EconML": options.peers}
    commands = {tool: [python, PEERS / "fit_effects.py", tool] for tool, python in pythons.items()}
    commands["grf"] = [options.rscript, PEERS / "fit_effects.R"]
    slow = {"grf": options.grf, "EconML": options.econml}

    heading("Rows", "Effect", "Confounding", "Tool", "Seconds", "RMSE", "Peak MB")
    for rows in options.rows:
        for number, shape in enumerate(SHAPES):
            with tempfile.TemporaryDirectory() as folder:
                save_data(folder, rows, *shape, options.seed)
                for tool, command in commands.items():
                    if number < slow.get(tool, len(SHAPES)):
                        got = measure([*command, folder], 1 if tool in slow or rows > 100_000 else 3)
                        memory = f"{got['megabytes']:.0f}" if got["megabytes"] else ""
                        row(f"{rows:,}", *shape, tool, f"{got['seconds']:.2f}", f"{got['rmse']:.3f}", memory)


if __name__ == "__main__":
    main()
