import os
import stat
import struct

import polars as pl
import pytest

from whylift.storage.results import save_result
from whylift.storage.tables import write_batches

pytestmark = pytest.mark.filterwarnings("ignore::whylift.errors.OutputWarning")
requires_root = pytest.mark.skipif(os.geteuid() != 0, reason="only root may assign any owner and group")

TABLE = pl.DataFrame({"id": ["a"], "effect": [0.1]})


@pytest.fixture(autouse=True)
def default_umask():
    previous_umask = os.umask(0o022)
    yield
    os.umask(previous_umask)


def write_result(directory, table=TABLE):
    save_result(directory, [], {"whylift": 1}, "", {"scores.csv": table}, lambda path: path.write_text("model"))


def get_mode(path):
    return stat.S_IMODE(path.stat().st_mode)


def test_new_output_follows_the_umask_and_replaced_output_keeps_its_mode(tmp_path):
    write_result(directory := tmp_path / "result")
    assert (get_mode(directory), {get_mode(path) for path in directory.iterdir()}) == (0o755, {0o644})
    modes = {"scores.csv": 0o600, "report.html": 0o664, "summary.json": 0o440, "model.whylift": 0o640}
    for name, mode in modes.items():
        (directory / name).chmod(mode)
    write_result(directory, TABLE.with_columns(id=pl.lit("=a")))
    assert {path.name: get_mode(path) for path in directory.iterdir()} == modes | {"scores.parquet": 0o600}


@pytest.mark.parametrize("name", ["s.csv", "s.parquet", None])
def test_files_are_private_while_they_are_written(name, tmp_path):
    modes = []

    def generate_batches():
        for _ in range(3):
            yield TABLE
        modes.extend(map(get_mode, tmp_path.iterdir()))

    write_batches(generate_batches(), tmp_path / name) if name else write_result(tmp_path, generate_batches)
    assert modes == [0o700]


@requires_root
def test_owner_and_group_are_kept(tmp_path):
    write_result(tmp_path)
    os.chown(tmp_path / "scores.csv", 1234, 5678)
    write_result(tmp_path)
    status = (tmp_path / "scores.csv").stat()
    assert (status.st_uid, status.st_gid) == (1234, 5678)


@requires_root
def test_another_group_gains_no_access_if_the_group_cannot_be_kept(tmp_path, monkeypatch):
    def deny_chown(*arguments):
        raise PermissionError

    write_result(tmp_path)
    for name, mode in {"scores.csv": 0o640, "report.html": 0o664}.items():
        os.chown(tmp_path / name, -1, 5678)
        (tmp_path / name).chmod(mode)
    monkeypatch.setattr(os, "chown", deny_chown)
    write_result(tmp_path)
    assert (get_mode(tmp_path / "scores.csv"), get_mode(tmp_path / "report.html")) == (0o600, 0o644)


def test_an_acl_is_kept(tmp_path):
    write_result(tmp_path)
    # user::rw- user:1234:r-- group::--- mask::r-- other::---, as (tag, permissions, id)
    entries = [(1, 6, -1), (2, 4, 1234), (4, 0, -1), (16, 4, -1), (32, 0, -1)]
    acl = struct.pack("<I", 2) + b"".join(struct.pack("<HHi", *entry) for entry in entries)
    try:
        os.setxattr(tmp_path / "scores.csv", "system.posix_acl_access", acl)
    except AttributeError, OSError:
        pytest.skip("the file system has no POSIX ACLs")
    write_result(tmp_path)
    assert os.getxattr(tmp_path / "scores.csv", "system.posix_acl_access") == acl
