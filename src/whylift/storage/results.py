"""A result directory: a report, its summary, and the tables and model that belong to them."""

import json
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import polars as pl

from whylift.data.files import PathLike
from whylift.errors import InputError
from whylift.storage.exact_copies import ExactCopy, find_stale_copies
from whylift.storage.locking import lock_directory
from whylift.storage.output import commit_files, stage_output, validate_not_input
from whylift.storage.tables import Batches, split_batches, write_staged_table

_SUMMARY_NAME, _REPORT_NAME, _MODEL_NAME = "summary.json", "report.html", "model.whylift"
_TABLE_NAMES = (
    "scores.csv",
    "event_study.csv",
    "pairs.csv",
    "weights.csv",
    "balance.csv",
    "items.csv",
    "groups.csv",
    "edges.csv",
)
_OPTIONAL_NAMES = (*_TABLE_NAMES, _MODEL_NAME, "graph.json", "graph.dot")


def save_result(
    directory: PathLike,
    sources: list[Path],
    summary: dict[str, Any],
    report: str,
    tables: Mapping[str, pl.DataFrame | Batches | str],
    save_model: Callable[[Path], None] | None = None,
) -> Path:
    """Replace the result in `directory` as a whole. Other files there, and the input files `sources`, stay."""
    directory = Path(directory).expanduser()
    names = [*tables, *[_MODEL_NAME] * bool(save_model)]
    check_destination(directory, sources, names)
    target = directory.resolve()
    with stage_output(target if target.is_dir() else target.parent, target) as staging_directory:
        (staging_directory / _REPORT_NAME).write_text(report, encoding="utf-8")
        exact_copies = []
        for name, table in tables.items():
            if isinstance(table, str):
                (staging_directory / name).write_text(table, encoding="utf-8")
                continue
            batches = table() if callable(table) else split_batches(table)
            if exact_copy := write_staged_table(batches, staging_directory / name, name):
                exact_copies.append(exact_copy)
        if save_model:
            save_model(staging_directory / _MODEL_NAME)
        (staging_directory / _SUMMARY_NAME).write_text(
            json.dumps(summary, indent=1, ensure_ascii=False, allow_nan=False), encoding="utf-8"
        )
        _commit_result(staging_directory, target, sources, names, exact_copies)
    for exact_copy in exact_copies:
        exact_copy.emit_warning(directory)
    return directory


def _commit_result(
    staging_directory: Path, target: Path, sources: list[Path], names: list[str], exact_copies: Sequence[ExactCopy]
) -> None:
    if not target.exists():
        for exact_copy in exact_copies:
            exact_copy.assign_name(target, sources)
        try:
            staging_directory.rename(target)
            return
        except OSError:
            if not target.is_dir():  # otherwise another run has just created it
                raise
    with lock_directory(target):
        _validate_contents(target, sources, names)  # again, since another run may have changed them
        copy_names = [exact_copy.assign_name(target, sources) for exact_copy in exact_copies]
        stale_names = [name for table_name in _TABLE_NAMES for name in find_stale_copies(target / table_name, sources)]
        # The summary identifies the other files as whylift's, so they are never in `target` without it.
        commit_files(staging_directory, target, [_SUMMARY_NAME, _REPORT_NAME, *names, *copy_names], stale_names)


def check_destination(directory: Path, sources: list[Path], names: Iterable[str]) -> None:
    """Raise unless `directory` holds no result, or one whose files beside the report and summary are in `names`."""
    directory = directory.expanduser()
    if not directory.exists():
        for name in (_SUMMARY_NAME, _REPORT_NAME, *names):
            validate_not_input(directory / name, sources)
    elif not directory.is_dir():
        raise InputError(f'"{directory}" is a file. Give a directory for --out.')
    else:
        with lock_directory(directory):  # or another run's renames could look like a user's files
            _validate_contents(directory, sources, names)


def _validate_contents(directory: Path, sources: list[Path], names: Iterable[str]) -> None:
    output_names = [_SUMMARY_NAME, _REPORT_NAME, *names]
    for name in output_names:
        validate_not_input(directory / name, sources)
        if (directory / name).is_dir():
            raise InputError(f'"{directory}" holds a directory named {name}. Choose another --out.')
    if not _has_result(directory):
        for name in output_names:
            if (directory / name).exists():
                raise InputError(f'"{directory}" holds a {name} that whylift did not write. Choose another --out.')
    elif any((directory / name).exists() for name in _OPTIONAL_NAMES if name not in output_names):
        raise InputError(f'"{directory}" holds the result of another command. Choose another --out.')


def _has_result(directory: Path) -> bool:
    try:
        return "whylift" in json.loads((directory / _SUMMARY_NAME).read_bytes()).keys()  # noqa: SIM118
    except OSError, ValueError, AttributeError:
        return False
