"""The model file: a zip of versioned JSON and `.npy` arrays. Loading one runs no code.

Objects are stored by class name and fields, so both belong to the format: changing either needs a new
version and a migration.
"""

import dataclasses
import zipfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from whylift import __version__
from whylift.arrays import Array
from whylift.data.files import PathLike
from whylift.errors import InputError, quoted
from whylift.storage.archive import Archive, TooLarge, is_archive, write_archive
from whylift.storage.output import replace_file

FORMAT = 3
Fields = dict[str, Any]


def save_model(model: object, path: PathLike) -> None:
    arrays: list[Array] = []
    manifest = {"format": FORMAT, "written_by": f"whylift {__version__}", "model": _flatten(model, arrays)}
    # The ending will do, so that a damaged file can be saved again.
    with replace_file(Path(path), lambda old: old.suffix == ".whylift" or is_archive(old), "a model") as staged_path:
        write_archive(staged_path, manifest, arrays)


def load_model(path: PathLike, build: Callable[[int, str, Fields], Any], check: Callable[[Any], None]) -> Any:
    """`build` makes an object from the file's format, a class name and its fields. `check` may refuse the whole."""
    path = Path(path).expanduser()
    if not path.is_file():
        raise InputError(f'There is no model file at "{path}". Check the path.')
    with path.open("rb") as file, _explained(path), zipfile.ZipFile(file) as opened:
        manifest = (archive := Archive(opened)).manifest()
        if type(version := manifest["format"]) is not int or version < 1:
            raise ValueError("the format has no number")
        if version <= FORMAT:
            check(model := _rebuild(manifest["model"], archive, partial(build, version)))
            return model
    raise InputError(f"{quoted(path.name)} was written by a newer whylift. Upgrade whylift to open it.")


@contextmanager
def _explained(path: Path) -> Iterator[None]:
    try:
        yield
    except TooLarge:
        raise
    except MemoryError as error:
        raise InputError(f"{quoted(path.name)} does not fit in memory. Open it where more is free.") from error
    except (Exception, pl.exceptions.PanicException) as error:  # a wrong field can fail in any way
        raise InputError(f"{quoted(path.name)} is damaged or is not a whylift model. Save the model again.") from error


def _flatten(value: Any, arrays: list[Array]) -> Any:
    if isinstance(value, np.generic):
        return value.item()
    if isinstance(value, np.ndarray) and value.dtype.hasobject:  # such as names from pandas
        return _flatten(value.tolist(), arrays)
    if isinstance(value, np.ndarray):
        arrays.append(value)
        return {"array": len(arrays) - 1}
    if isinstance(value, list | tuple):
        items = [_flatten(item, arrays) for item in value]
        return items if isinstance(value, tuple) else {"list": items}
    if isinstance(value, Mapping):
        return {"dict": _flatten(tuple(value.items()), arrays)}
    if dataclasses.is_dataclass(value):
        fields = {field.name: _flatten(getattr(value, field.name), arrays) for field in dataclasses.fields(value)}
        return {"class": type(value).__name__, "fields": fields}
    if hasattr(value, "stored"):  # an estimator; threads and folds belong to the machine and rows that fitted it
        fields = {
            name: _flatten(given, arrays)
            for name, given in value.get_params(deep=False).items()
            if name not in ("n_jobs", "cv")
        }
        learned = {name: _flatten(getattr(value, name), arrays) for name in value.stored}
        return {"class": type(value).__name__, "fields": fields, "learned": learned}
    if value is None or isinstance(value, str | int | float):
        return value
    raise InputError(
        f"A {type(value).__name__} cannot be saved in a model file, which holds no code. Use plain numbers, text and "
        "lists, and whylift's own learners; or pickle the model yourself."
    )


def _rebuild(value: Any, archive: Archive, build: Callable[[str, Fields], Any]) -> Any:
    if isinstance(value, list):
        return tuple(_rebuild(item, archive, build) for item in value)
    if not isinstance(value, dict):
        return value
    if "array" in value:
        return archive.array(value["array"])
    if "list" in value:
        return list(_rebuild(value["list"], archive, build))
    if "dict" in value:
        return dict(_rebuild(value["dict"], archive, build))
    built = build(value["class"], {name: _rebuild(field, archive, build) for name, field in value["fields"].items()})
    for name in getattr(built, "stored", ()):
        if name in value["learned"] or name not in getattr(built, "optional_stored", ()):
            setattr(built, name, _rebuild(value["learned"][name], archive, build))
    return built
