"""Seconds to read a million-row file with `read_table`, in several spellings.

python benchmarks/reading.py [SOURCE_DIRECTORY ...]

Each argument is the `src` directory of another checkout, which is timed side by side with this one.
"""

import os
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import polars as pl

ROW_COUNT, REPEAT_COUNT = 1_000_000, 2
TIMER = """
import sys, time, whylift
read_table = whylift.read_table
start = time.perf_counter()
read_table(sys.argv[1])
print(time.perf_counter() - start)
"""


def write_files(directory: Path) -> list[Path]:
    random = np.random.default_rng(0)
    table = pl.DataFrame(
        {
            "customer": [f"c{index:07}" for index in range(ROW_COUNT)],
            "channel": random.choice(["web", "app", "store"], ROW_COUNT),
            "member": random.random(ROW_COUNT) < 0.5,
            "signup": np.datetime64("2015-01-01") + random.integers(0, 4000, ROW_COUNT),
            "seen": np.datetime64("2025-01-01", "ms") + random.integers(0, 3 * 10**7, ROW_COUNT) * 1000,
            "offer": random.integers(0, 2, ROW_COUNT),
            **{f"x{index}": random.lognormal(5, 1, ROW_COUNT).round(2) for index in range(6)},
        }
    ).with_columns(x0=pl.when(pl.col("x0") > 40).then("x0"))
    table.write_csv(directory / "plain.csv")
    table.select(pl.exclude(pl.String, pl.Boolean, pl.Date, pl.Datetime)).write_csv(directory / "numeric.csv")
    table.write_csv(directory / "plain.csv.gz", compression="gzip")
    table.write_csv(directory / "quoted.csv", quote_style="non_numeric", null_value="NA")
    european = {"separator": ";", "decimal_comma": True, "date_format": "%d.%m.%Y", "datetime_format": "%d.%m.%Y %T"}
    table.write_csv(directory / "european.csv", **european)
    amounts = table.with_columns(pl.format("${}", name).alias(name) for name in ("x1", "x2"))
    amounts.write_csv(directory / "dollars.csv", date_format="%m/%d/%Y", datetime_format="%m/%d/%Y %I:%M %p")
    table.write_parquet(directory / "plain.parquet")
    return sorted(directory.iterdir())


def time_reading(path: Path, source: str) -> float:
    """In a new process, so that imports count."""
    command = [sys.executable, "-c", TIMER, path]
    return float(subprocess.check_output(command, env=os.environ | {"PYTHONPATH": source}))


def main() -> None:
    sources = [str(Path(__file__).parents[1] / "src"), *sys.argv[1:]]
    print("| File |", " | ".join(sources), "|")
    with TemporaryDirectory() as directory:
        for path in write_files(Path(directory)):
            seconds = np.min([[time_reading(path, source) for source in sources] for _ in range(REPEAT_COUNT)], axis=0)
            print(f"| {path.name} |", " | ".join(f"{value:.2f}" for value in seconds), "|", flush=True)


if __name__ == "__main__":
    main()
