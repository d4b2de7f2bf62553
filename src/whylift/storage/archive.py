"""The zip that holds a model: a JSON manifest and numbered arrays, read in no more memory than its limits."""

import io
import json
import math
import zipfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from whylift.arrays import Array
from whylift.errors import InputError

MOST_BYTES, MOST_MANIFEST_BYTES = 2 << 30, 256 << 20  # unpacked
_MANIFEST = "model.json"
_WIDEST_EMPTY = 100_000


class TooLarge(InputError):
    def __init__(self) -> None:
        super().__init__(
            f"The model unpacks to more than the limit of {MOST_BYTES >> 30} GB, or of {MOST_MANIFEST_BYTES >> 20} MB "
            "for its names and labels. Fit it with fewer trees or levels."
        )


def write_archive(path: Path, manifest: dict[str, Any], arrays: Sequence[Array]) -> None:
    members = {_MANIFEST: json.dumps(manifest).encode()}
    for number, array in enumerate(arrays):
        np.save(buffer := io.BytesIO(), np.ascontiguousarray(array), allow_pickle=False)
        members[f"{number}.npy"] = buffer.getvalue()
    _refuse_large(sum(map(len, members.values())), len(members[_MANIFEST]))
    with zipfile.ZipFile(path, "w") as archive:
        for name, content in members.items():  # a ZipInfo has a fixed date, so equal models give equal files
            archive.writestr(zipfile.ZipInfo(name), content, zipfile.ZIP_DEFLATED, compresslevel=1)


def is_archive(path: Path) -> bool:
    try:
        with zipfile.ZipFile(path) as archive:
            return _MANIFEST in archive.namelist()
    except zipfile.BadZipFile:
        return False


class Archive:
    def __init__(self, opened: zipfile.ZipFile) -> None:
        self._zip, self._unread = opened, {member.filename: member for member in opened.infolist()}
        _refuse_large(sum(member.file_size for member in opened.infolist()), self._unread[_MANIFEST].file_size)

    def manifest(self) -> Any:
        return json.loads(self._take(_MANIFEST))

    def array(self, number: int) -> Array:
        """From the bytes that are there, whatever shape its header claims."""
        stream = io.BytesIO(content := self._take(f"{number}.npy"))
        if np.lib.format.read_magic(stream) != (1, 0):
            raise ValueError("an array has an unknown header")
        shape, by_column, dtype = np.lib.format.read_array_header_1_0(stream)
        if by_column or max(shape) > max(math.prod(shape), _WIDEST_EMPTY):
            raise ValueError("an array has a shape that no model does")
        return np.frombuffer(content, dtype, offset=stream.tell()).reshape(shape).copy()  # it refuses objects

    def _take(self, name: str) -> bytes:
        """Each member once, and only as far as its stated size, so that the sum of those bounds the memory."""
        member = self._unread.pop(name)
        if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
            raise ValueError("a member has an unknown compression")
        with self._zip.open(member) as stream:
            return stream.read(member.file_size)


def _refuse_large(whole: int, manifest: int) -> None:
    if whole > MOST_BYTES or manifest > MOST_MANIFEST_BYTES:
        raise TooLarge
