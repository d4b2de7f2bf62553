"""Commands write their results under an address-space limit, whatever the core count."""

import os
import subprocess
import sys

import pytest

import whylift as wl

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="RLIMIT_AS is enforced only on Linux")

THREAD_VARIABLES = ("OMP_NUM_THREADS", "POLARS_MAX_THREADS")
PRINT_THREAD_COUNTS = f"""
import os
from whylift.address_space import get_max_thread_count
print(get_max_thread_count(), *map(os.environ.get, {THREAD_VARIABLES}))
"""


def run_python(limit_kib, *arguments, **variables):
    """Run Python on 64 simulated cores, under `ulimit -v limit_kib`."""
    environment = {name: value for name, value in os.environ.items() if name not in THREAD_VARIABLES}
    environment |= {"PYTHON_CPU_COUNT": "64", **variables}
    command = ["sh", "-c", f'ulimit -v {limit_kib} && exec "$@"', "sh", sys.executable, *map(str, arguments)]
    process = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert (process.returncode, process.stderr) == (0, "")
    return process.stdout


@pytest.mark.parametrize(
    ("limit_kib", "variables", "expected"),
    [
        ("unlimited", {}, "64 None None"),
        (100 << 20, {}, "64 None None"),
        (8 << 20, {}, "8 8 8"),
        (8 << 20, {"OMP_NUM_THREADS": "1"}, "8 1 8"),
        (1 << 19, {}, "1 1 1"),
    ],
)
def test_the_limit_caps_default_thread_counts(limit_kib, variables, expected):
    assert run_python(limit_kib, "-c", PRINT_THREAD_COUNTS, **variables).strip() == expected


def test_a_command_writes_its_charts_under_8_gib_with_64_polars_threads(tmp_path):
    wl.datasets.credit_limits(200).write_csv(tmp_path / "panel.csv")
    roles = ["--unit", "customer", "--time", "month", "--treatment", "raised", "--outcome", "spend"]
    arguments = ["-m", "whylift", "did", tmp_path / "panel.csv", *roles, "--out", tmp_path / "result"]
    # 512 arenas is glibc's default on 64 cores.
    run_python(8 << 20, *arguments, POLARS_MAX_THREADS="64", MALLOC_ARENA_MAX="512")
    assert (tmp_path / "result/report.html").read_text(encoding="utf-8").count("<svg") == 2
