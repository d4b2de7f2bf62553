import errno
import fcntl
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import polars as pl
import pytest

import whylift as wl
from whylift.storage import locking
from whylift.storage.results import save_result
from whylift.storage.tables import write_batches

pytestmark = pytest.mark.filterwarnings("ignore::whylift.errors.OutputWarning")


def write_result(directory, run_name, table_name="scores.csv", barrier=None):
    def generate_batches():
        if barrier:
            barrier.wait(60)
        yield pl.DataFrame({"id": [run_name]})

    save_result(directory, [], {"whylift": run_name}, run_name, {table_name: generate_batches})


@pytest.mark.parametrize("exists", [False, True])
def test_concurrent_runs_leave_the_files_of_one(exists, tmp_path):
    run_names = ["first", "=second", "third", "=fourth"]
    for attempt in range(5):
        directory, barrier = tmp_path / str(attempt), threading.Barrier(len(run_names))
        if exists:
            write_result(directory, "=earlier")
        with ThreadPoolExecutor(len(run_names)) as pool:
            for future in [pool.submit(write_result, directory, name, barrier=barrier) for name in run_names]:
                future.result()
        last_run = (directory / "report.html").read_text()
        expected_names = {"report.html", "summary.json", "scores.csv", *["scores.parquet"] * (last_run[0] == "=")}
        assert {path.name for path in directory.iterdir()} == expected_names
        assert all(last_run.encode() in path.read_bytes() for path in directory.iterdir())
    assert len(list(tmp_path.iterdir())) == 5


def test_of_two_concurrent_commands_one_is_refused(tmp_path):
    barrier = threading.Barrier(2)
    with ThreadPoolExecutor(2) as pool:
        futures = [pool.submit(write_result, tmp_path, name, name, barrier) for name in ("scores.csv", "items.csv")]
    assert sum("another command" in str(future.exception()) for future in futures) == 1
    assert [path.name for path in tmp_path.glob("*.csv")] == [(tmp_path / "report.html").read_text()]


def test_every_rename_into_a_directory_holds_its_lock(tmp_path, monkeypatch):
    rename, locked_names = Path.rename, []

    def rename_and_try_lock(source, target):
        if target.parent == tmp_path:
            with pytest.raises(TimeoutError), locking.lock_directory(tmp_path):
                pass
            locked_names.append(target.name)
        return rename(source, target)

    monkeypatch.setattr(locking, "_TIMEOUT_SECONDS", 0)
    monkeypatch.setattr(Path, "rename", rename_and_try_lock)
    write_result(tmp_path, "first")
    write_batches([pl.DataFrame({"id": ["=a"]})], tmp_path / "s.csv")
    assert locked_names == ["summary.json", "report.html", "scores.csv", "s.csv", "s.parquet"]


def test_the_lock_excludes_another_process_and_is_released_by_sigkill(tmp_path, monkeypatch):
    code = (
        "import sys; from whylift.storage.locking import lock_directory\n"
        "with lock_directory(sys.argv[1]): print(flush=True); input()"
    )
    monkeypatch.setattr(locking, "_TIMEOUT_SECONDS", 0)
    with subprocess.Popen(
        [sys.executable, "-c", code, tmp_path], stdin=subprocess.PIPE, stdout=subprocess.PIPE
    ) as holder:
        holder.stdout.readline()
        with pytest.raises(wl.InputError, match="another process has locked"):
            write_batches([pl.DataFrame({"id": [1]})], tmp_path / "s.csv")
        holder.kill()
    write_batches([pl.DataFrame({"id": [1]})], tmp_path / "s.csv")
    assert [path.name for path in tmp_path.iterdir()] == ["s.csv"]


def test_a_file_system_without_locks_is_still_written(tmp_path, monkeypatch):
    def reject_flock(descriptor, operation):
        raise OSError(errno.ENOLCK, "No locks available")

    monkeypatch.setattr(fcntl, "flock", reject_flock)
    write_result(tmp_path, "first")
    assert (tmp_path / "report.html").read_text() == "first"
