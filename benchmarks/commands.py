"""Whole commands, start-up included: wall time and peak memory.

WHYLIFT_DATA=FOLDER python benchmarks/commands.py
"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from harness import heading, row


def run(name, *arguments, **environment):
    start = time.perf_counter()
    command = [sys.executable, "-m", "whylift", *map(str, arguments)]
    child = subprocess.Popen(
        command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL, env=os.environ | environment
    )
    _, status, usage = os.wait4(child.pid, 0)
    if status:
        raise SystemExit(f"{command} failed")
    row(name, f"{time.perf_counter() - start:.1f}", usage.ru_maxrss // 1024)


def write_campaign(rows, path):
    """In another process, since a child's peak memory starts at its parent's."""
    code = f"import whylift; whylift.datasets.coupon_campaign({rows}).drop('true_effect').write_csv({str(path)!r})"
    subprocess.run([sys.executable, "-c", code], check=True)


with tempfile.TemporaryDirectory() as scratch:
    folder, data = Path(scratch), Path(os.environ["WHYLIFT_DATA"])
    heading("Command", "Seconds", "Peak MB")
    run("`--help`", "--help")
    hillstrom = ["analyze", data / "hillstrom.csv.gz", "--treatment", "segment", "--control", "No E-Mail"]
    hillstrom += ["--outcome", "visit", "--features", "*", "--ignore", "conversion,spend", "--randomized"]
    for name in ("`analyze` Hillstrom, first run, compiling", "`analyze` Hillstrom (64,000 rows, 3 arms)"):
        run(name, *hillstrom, "--out", folder / "out", NUMBA_CACHE_DIR=str(folder / "cache"))
    for rows in (1000, 100_000, 1_000_000):
        write_campaign(rows, file := folder / "campaign.csv")
        roles = ["--treatment", "offer", "--outcome", "bought", "--features", "*", "--id", "customer"]
        run(f"`analyze` {rows:,} rows", "analyze", file, *roles, "--cost", 2, "--value", 30, "--out", folder / "out")
    for rows in (1, 1_000_000, 10_000_000):
        write_campaign(rows, file)
        run(f"`score` {rows:,} rows", "score", folder / "out" / "model.whylift", file, "--out", folder / "scores.csv")
