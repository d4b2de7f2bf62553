"""Writing tables as CSV, TSV or Parquet, one batch at a time."""

import csv
import gzip
import io
import zlib
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from itertools import chain
from pathlib import Path
from tempfile import mkdtemp
from typing import BinaryIO, Literal

import polars as pl

from whylift.errors import InputError
from whylift.storage.escaping import escape_frame
from whylift.storage.exact_copies import ExactCopy, build_copy_metadata, find_stale_copies
from whylift.storage.locking import lock_directory
from whylift.storage.output import commit_files, stage_output, validate_replaceable

_BATCH_ROWS = 200_000
_MAX_HEADER_BYTES = 1 << 22

Batches = Callable[[], Iterable[pl.DataFrame]]


def split_batches(table: pl.DataFrame) -> Iterable[pl.DataFrame]:
    return table.iter_slices(_BATCH_ROWS) if len(table) else [table]


def is_table_name(target: Path) -> bool:
    return target.name.lower().removesuffix(".gz").endswith((".csv", ".tsv", ".txt")) or _is_parquet(target.name)


def write_batches(batches: Iterable[pl.DataFrame], target: Path, inputs: Collection[Path] = ()) -> None:
    """Write `target` in the format of its extension, replacing only an earlier table with the same columns.

    If CSV alters a value, an exact Parquet copy is written too, which never changes one of `inputs`.
    """
    if not is_table_name(target):
        raise InputError(f'The output "{target}" has an unknown extension. End it in .csv, .tsv, .csv.gz or .parquet.')
    format_name, target = target.name, target.expanduser().resolve()  # a symbolic link's own name sets the format
    directory, batches = target.parent, iter(batches)
    first_batch = next(batches, pl.DataFrame())
    has_same_columns = partial(_has_same_columns, first_batch.clear(), format_name)
    validate_target = partial(validate_replaceable, target, has_same_columns, "an earlier output with the same columns")
    validate_target()
    with stage_output(directory, target) as staging_directory:
        exact_copy = write_staged_table(chain([first_batch], batches), staging_directory / target.name, format_name)
        with lock_directory(directory):
            validate_target()  # again, since another run may have written it
            names = [target.name, *([exact_copy.assign_name(directory, inputs)] if exact_copy else [])]
            commit_files(staging_directory, directory, names, find_stale_copies(target, inputs))
    if exact_copy:
        exact_copy.emit_warning(directory)


def write_staged_table(batches: Iterable[pl.DataFrame], path: Path, format_name: str) -> ExactCopy | None:
    """Write `path`, in a directory from `stage_output`, in the format of the file name `format_name`.

    Returns the exact copy staged beside it, if CSV alters a value.
    """
    # Batches come only once, and the last may be the first to need escaping, so all are spooled.
    spool = _Spool(Path(mkdtemp(dir=path.parent.parent)))
    if _is_parquet(format_name):
        for batch in batches:
            spool.append(batch)
        spool.write_parquet(path)
        return None
    altered_columns: dict[str, None] = {}
    with _open_delimited_file(path, "wb", format_name) as file:
        for index, batch in enumerate(batches):
            spool.append(batch)
            escaped_batch, names = escape_frame(batch)
            altered_columns |= dict.fromkeys(names)
            file.write(
                escaped_batch.write_csv(include_header=not index, separator=_get_separator(format_name)).encode()
            )
    if not altered_columns:
        return None
    copy_path = path.with_name(f".{path.name}.copy")
    spool.write_parquet(copy_path, build_copy_metadata(path.name, spool.scan_rows()))
    return ExactCopy(copy_path, path.name, list(altered_columns))


class _Spool:
    """Batches in temporary Arrow IPC files, except the latest, so that a table of one batch needs no file."""

    def __init__(self, directory: Path) -> None:
        self._directory = directory
        self._paths: list[Path] = []
        self._latest_batch: pl.DataFrame | None = None

    def append(self, batch: pl.DataFrame) -> None:
        if self._latest_batch is not None:
            self._paths.append(self._directory / f"{len(self._paths)}.arrow")
            with _convert_write_errors():
                self._latest_batch.write_ipc(self._paths[-1], compat_level=pl.CompatLevel.oldest())
        self._latest_batch = batch

    def scan_rows(self) -> pl.LazyFrame:
        assert self._latest_batch is not None
        parts = [*(pl.scan_ipc(path, glob=False) for path in self._paths), self._latest_batch.lazy()]
        return pl.concat(parts, how="vertical_relaxed")

    def write_parquet(self, path: Path, metadata: dict[str, str] | None = None) -> None:
        with _convert_write_errors():
            self.scan_rows().sink_parquet(path, metadata=metadata)


@contextmanager
def _convert_write_errors() -> Iterator[None]:
    """Raise `OSError` for a full disk, which Polars reports as `ComputeError`."""
    try:
        yield
    except pl.exceptions.ComputeError as error:
        raise OSError(str(error).splitlines()[0]) from error


def _has_same_columns(frame: pl.DataFrame, format_name: str, path: Path) -> bool:
    """Ignores the first column, the id, whose name may differ."""
    with suppress(OSError, EOFError, ValueError, csv.Error, zlib.error, pl.exceptions.PolarsError):
        if _is_parquet(format_name):
            return pl.scan_parquet(path, glob=False).collect_schema().names()[1:] == frame.columns[1:]
        with _open_delimited_file(path, "rb", format_name) as file:
            lines = io.StringIO(file.read(_MAX_HEADER_BYTES).decode(errors="replace"), newline="")
            header = next(csv.reader(lines, delimiter=_get_separator(format_name)), [])
        return header[1:] == escape_frame(frame)[0].columns[1:]
    return False


def _is_parquet(name: str) -> bool:
    return name.lower().endswith(".parquet")


def _get_separator(name: str) -> str:
    return "\t" if ".tsv" in name.lower() else ","


def _open_delimited_file(path: Path, mode: Literal["rb", "wb"], format_name: str) -> gzip.GzipFile | BinaryIO:
    return gzip.open(path, mode, compresslevel=3) if format_name.lower().endswith(".gz") else path.open(mode)
