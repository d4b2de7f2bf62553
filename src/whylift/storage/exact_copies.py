"""The Parquet copy beside a CSV file whose values were escaped: its name, and how to tell it from a user's file."""

import json
import os
import warnings
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path

import polars as pl

from whylift.errors import InputError, OutputWarning, listed
from whylift.storage.output import find_input_conflict
from whylift.storage.permissions import copy_permissions

_METADATA_KEY = "whylift.exact_copy"
_PACKAGE_PREFIX = str(Path(__file__).parents[1]) + os.sep


def build_copy_metadata(table_name: str, rows: pl.LazyFrame) -> dict[str, str]:
    """Parquet metadata that marks a copy. It includes the shape, since PyArrow keeps metadata when a user edits one."""
    row_count = rows.select(pl.len()).collect().item()
    return {_METADATA_KEY: json.dumps({"table": table_name, "columns": list(rows.collect_schema()), "rows": row_count})}


def find_stale_copies(table_path: Path, inputs: Collection[Path]) -> list[str]:
    """The names of the copies that earlier runs wrote beside `table_path`, except those among `inputs`."""
    return [
        path.name
        for path in _list_candidates(table_path)
        if _is_copy(path, table_path.name) and not find_input_conflict(path, inputs)
    ]


@dataclass
class ExactCopy:
    """A staged copy of the table `table_name`, whose CSV alters `altered_columns`."""

    path: Path
    table_name: str
    altered_columns: list[str]

    def assign_name(self, directory: Path, inputs: Collection[Path]) -> str:
        """Rename the staged file to the first name that replaces no user's file in `directory`, and return it."""
        candidates = _list_candidates(table_path := directory / self.table_name)
        for path in candidates:
            if (not os.path.lexists(path) or _is_copy(path, self.table_name)) and not find_input_conflict(path, inputs):
                self.path = self.path.rename(self.path.with_name(path.name))
                copy_permissions(table_path, self.path)  # the first copy of a private table is private too
                return path.name
        raise InputError(
            f'"{table_path}" needs an exact Parquet copy, but {listed(path.name for path in candidates)} are all your '
            "own files. Remove one, or choose another --out."
        )

    def emit_warning(self, directory: Path) -> None:
        warnings.warn(
            f'"{directory / self.table_name}" has escaped text in {listed(self.altered_columns, 3)}, so that it is '
            f'safe in a spreadsheet. For joins, use the exact values in "{directory / self.path.name}".',
            OutputWarning,
            skip_file_prefixes=(_PACKAGE_PREFIX,),
        )


def _list_candidates(table_path: Path) -> list[Path]:
    """In order of preference. The last is for an input pattern such as *.parquet, which skips a leading underscore."""
    name = table_path.name
    stem = Path(table_path.stem).stem if name.lower().endswith(".gz") else table_path.stem
    return [table_path.with_name(f"{prefix}.parquet") for prefix in (stem, name, f"_{name}")]


def _is_copy(path: Path, table_name: str) -> bool:
    if path.is_symlink() or not path.is_file():
        return False
    try:
        with path.open("rb") as file:  # Polars would expand a path as a pattern
            metadata = pl.read_parquet_metadata(file)
        return (
            _METADATA_KEY in metadata
            and build_copy_metadata(table_name, pl.scan_parquet(path, glob=False)).items() <= metadata.items()
        )
    except OSError, pl.exceptions.PolarsError, pl.exceptions.PanicException:
        return False
