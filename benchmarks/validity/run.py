"""Coverage of intervals and rates of false verdicts, over randomized data-generating processes.

python benchmarks/validity/run.py [FAMILY_PATTERN ...] [--scale 0.1] [--max-size 20000] [--records FILE]

The exit status is 1 if a target is missed. Each module named `families_*.py` defines `FAMILIES`.
"""

import argparse
import importlib
import json
import os
import sys
import time
import warnings
import zlib
from concurrent.futures import ProcessPoolExecutor
from dataclasses import asdict
from fnmatch import fnmatch
from math import ceil
from pathlib import Path

import numpy as np
import polars as pl
from scipy.stats import binom

import whylift as wl
from whylift.parallel import threads

POOLED_COVERAGE = (0.93, 0.97)
FALSE_VERDICT_RATE = 0.05
SIGNIFICANCE = 0.01
FAMILIES = {
    family.name: family
    for path in sorted(Path(__file__).parent.glob("families_*.py"))
    for family in importlib.import_module(path.stem).FAMILIES
}


def run_simulation(task: tuple[str, int, int]) -> dict:
    """An InputError is a refusal, which is counted apart from the checks."""
    name, size, run_index = task
    random = np.random.default_rng([zlib.crc32(name.encode()), size, run_index])
    checks, refusal, start_time = [], None, time.process_time()
    with warnings.catch_warnings(action="ignore"), threads(1):
        try:
            checks.extend(map(asdict, FAMILIES[name].simulate(random, size)))
        except wl.InputError as error:
            refusal = str(error)
    seconds = time.process_time() - start_time
    return {"family": name, "size": size, "run": run_index, "checks": checks, "refusal": refusal, "seconds": seconds}


def collect_records(tasks: list[tuple[str, int, int]], records_path: Path | None, worker_count: int) -> list[dict]:
    """Runs already in `records_path` are reused, and new ones are appended to it."""
    lines = records_path.read_text().splitlines() if records_path and records_path.exists() else []
    records = {(record["family"], record["size"], record["run"]): record for record in map(json.loads, lines)}
    pending = [task for task in tasks if task not in records]
    with ProcessPoolExecutor(worker_count) as pool, (records_path or Path(os.devnull)).open("a") as file:
        for task, record in zip(pending, pool.map(run_simulation, pending), strict=True):
            records[task] = record
            print(json.dumps(record), file=file, flush=True)
    return [records[task] for task in tasks]


def print_report(records: list[dict]) -> bool:
    """Print one line for each family, size and estimator, and return whether every target is met."""
    checks = pl.from_dicts(
        [{"family": run["family"], "size": run["size"], **check} for run in records for check in run["checks"]],
        infer_schema_length=None,
    )
    cells = checks.group_by("family", "size", "estimator", "kind", maintain_order=True).agg(
        run_count=pl.len(), failure_count=pl.sum("failure"), bias=pl.col("standardized_error").cast(float).mean()
    )
    print("| Family | Size | Estimator | Runs | Coverage | False verdicts | Bias in SE | |\n" + "|---" * 8 + "|")
    miss_count = 0
    for name, size, estimator, kind, run_count, failure_count, bias in cells.iter_rows():
        rate = failure_count / run_count
        if kind == "verdict":
            is_missed = binom.sf(ceil(failure_count) - 1, run_count, FALSE_VERDICT_RATE) < SIGNIFICANCE
            figures = f" | {rate:.1%} | "
        else:
            is_missed = 1 - rate < FAMILIES[name].min_coverage - 1e-9
            figures = f"{1 - rate:.1%} | | {'' if bias is None else f'{bias:+.2f}'}"
        miss_count += is_missed
        print(f"| {name} | {size:,} | {estimator} | {run_count} | {figures} | {'MISSED' * bool(is_missed)} |")
    intervals = checks.filter(kind="interval")
    if len(intervals):
        pooled = 1 - intervals["failure"].mean()
        miss_count += not POOLED_COVERAGE[0] <= pooled <= POOLED_COVERAGE[1]
        print(f"\nPooled coverage: {pooled:.1%} of {len(intervals):,} intervals.")
    runs = pl.from_dicts(records, ["family", "size", "refusal", "seconds"], infer_schema_length=None)
    refusals = runs.drop_nulls("refusal").group_by("family", "size", maintain_order=True)
    for name, size, count, message in refusals.agg(pl.len(), pl.first("refusal")).iter_rows():
        print(f"Refused: {name}, size {size:,}, {count} runs: {message[:100]}")
    print(f"{len(runs):,} runs in {runs['seconds'].sum():,.0f} CPU seconds. Targets missed: {miss_count}.")
    return miss_count == 0


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("patterns", nargs="*", default=["*"], help=f"of {', '.join(FAMILIES)}")
    parser.add_argument("--scale", type=float, default=1.0, help="multiplies every run count")
    parser.add_argument("--min-size", type=int, default=0)
    parser.add_argument("--max-size", type=int, default=sys.maxsize)
    parser.add_argument("--workers", type=int, default=os.process_cpu_count())
    parser.add_argument("--records", type=Path, help="a JSON Lines file of finished runs, to resume from")
    arguments = parser.parse_args()
    tasks = [
        (name, size, run_index)
        for name, family in FAMILIES.items()
        if any(fnmatch(name, pattern) for pattern in arguments.patterns)
        for size, run_count in family.run_counts.items()
        if arguments.min_size <= size <= arguments.max_size
        for run_index in range(ceil(arguments.scale * run_count))
    ]
    if not tasks:
        parser.error(f"no family matches {arguments.patterns} at the given sizes")
    sys.exit(not print_report(collect_records(tasks, arguments.records, arguments.workers)))


if __name__ == "__main__":
    main()
