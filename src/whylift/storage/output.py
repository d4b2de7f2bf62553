"""Staging output in a private directory and renaming it, so that a failure or a mistaken path loses nothing."""

import os
import secrets
import shutil
import sys
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from fnmatch import fnmatchcase
from pathlib import Path

from whylift.data.parts import list_files
from whylift.errors import InputError
from whylift.storage.permissions import copy_permissions

# On Windows, 0o700 sets an ACL that the files would keep, in place of the output directory's.
_STAGING_MODE = 0o777 if sys.platform == "win32" else 0o700


class _WriteError(InputError):
    def __init__(self, target: Path, reason: str) -> None:
        super().__init__(f'"{target}" cannot be written: {reason}. Choose another --out.')
        self.reason = reason


def find_input_conflict(target: Path, inputs: Collection[Path]) -> str | None:
    """How writing `target` would change one of `inputs`, or None if it would not."""
    for source in inputs:
        if target.exists() and any(map(target.samefile, list_files(source))):
            return "is also an input"
        is_hidden = target.name.startswith("_") and target.suffix == ".parquet"  # `list_files` skips it
        matches_pattern = not source.exists() and fnmatchcase(str(target.resolve()), str(source.resolve()))
        if (matches_pattern and not is_hidden) or (source.is_dir() and source.resolve() in target.resolve().parents):
            return "is inside an input, which would then include it"
    return None


def validate_not_input(target: Path, inputs: Collection[Path]) -> None:
    if conflict := find_input_conflict(target, inputs):
        raise InputError(f'The output "{target}" {conflict}. Choose another --out.')


def validate_replaceable(target: Path, is_replaceable: Callable[[Path], bool], description: str) -> None:
    """`target` must be absent, empty, or a file that `is_replaceable` accepts and `description` names."""
    if target.exists() and not target.is_file():
        raise InputError(f'"{target}" is not a file. Give a file name.')
    if target.exists() and target.stat().st_size and not is_replaceable(target):
        raise InputError(f'"{target}" exists and is not {description}, so it stays. Remove it, or choose another name.')


@contextmanager
def stage_output(parent: Path, target: Path) -> Iterator[Path]:
    """Yield an empty staging directory under `parent`, from which a rename is atomic. Errors name `target`.

    The directory has the default mode, but its own parent is private, and is deleted after the block.
    """
    private_directory = parent / f".{target.name[:50]}.{secrets.token_hex(4)}.partial"
    try:
        parent.mkdir(parents=True, exist_ok=True)
        private_directory.mkdir(_STAGING_MODE)
        (staging_directory := private_directory / "new").mkdir()
        yield staging_directory
    except OSError as error:
        raise _WriteError(target, error.strerror or str(error)) from error
    except _WriteError as error:  # of a staged file, whose path means nothing to the user
        raise _WriteError(target, error.reason) from error
    finally:
        shutil.rmtree(private_directory, ignore_errors=True)


@contextmanager
def replace_file(target: Path, is_replaceable: Callable[[Path], bool], description: str) -> Iterator[Path]:
    """Yield a path to write, which becomes `target` only if the block succeeds."""
    target = target.expanduser().resolve()
    validate_replaceable(target, is_replaceable, description)
    with stage_output(target.parent, target) as staging_directory:
        yield staging_directory / target.name
        commit_files(staging_directory, target.parent, [target.name])


def commit_files(
    staging_directory: Path, directory: Path, names: Sequence[str], stale_names: Sequence[str] = ()
) -> None:
    """Move the staged files `names` into `directory` with the permissions of those replaced, and delete `stale_names`.

    All earlier files leave before a new one arrives, so not even SIGKILL mixes two runs. `names[0]` leaves last and
    arrives first. Any error restores the earlier files. With several files, the caller must lock `directory`.
    """
    for name in names:
        copy_permissions(directory / name, staging_directory / name)
    if len(names) == 1 and not stale_names:  # atomic, so a reader always finds the file
        (staging_directory / names[0]).replace(directory / names[0])
        return
    (backup_directory := staging_directory.with_name("earlier")).mkdir()
    earlier_names = [name for name in dict.fromkeys([*names, *stale_names]) if os.path.lexists(directory / name)]
    renames = [(directory / name, backup_directory / name) for name in reversed(earlier_names)]
    renames += [(staging_directory / name, directory / name) for name in names]
    try:
        for source, destination in renames:
            source.rename(destination)
    except BaseException:
        for source, destination in reversed(renames):
            if not os.path.lexists(source):
                destination.rename(source)
        raise
