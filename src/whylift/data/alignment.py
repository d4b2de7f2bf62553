"""The check that pandas objects which are paired by position have matching indexes."""

from collections.abc import Mapping
from itertools import combinations
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np

from whylift.errors import InputError


def get_index(value: Any) -> Any:
    """The index of a pandas object, or of a table that was read from one; otherwise None."""
    if nw.dependencies.is_pandas_series(value) or nw.dependencies.is_pandas_dataframe(value):
        return value.index
    return getattr(value, "pandas_index", None)


def validate_indexes(arguments: Mapping[str, Any]) -> None:
    """Raise InputError if pairing the rows of two pandas objects by position contradicts their indexes.

    They are not aligned instead, as either order may be the intended one: after ``reset_index``, equal labels no
    longer mean the same row.

    Parameters
    ----------
    arguments : mapping of str to object
        Values by the name that the error shows. The values of a nested mapping are checked too. Those without an
        index, and those of unequal length, are skipped.
    """
    indexes: dict[str, Any] = {}
    for name, value in _flatten(arguments).items():
        index = get_index(value)
        if index is not None and not any(index.equals(other) for other in indexes.values()):
            indexes[name] = index
    for (name, index), (other_name, other) in combinations(indexes.items(), 2):
        if len(index) == len(other) and not (_is_renumbering(index, other) or _is_renumbering(other, index)):
            raise InputError(
                f"The pandas indexes of {name} and {other_name} differ, so their rows may not correspond. To pair rows "
                f"by label, reindex {other_name} by the index of {name}. To pair them by position, use .to_numpy()."
            )


def _flatten(arguments: Mapping[str, Any]) -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for name, value in arguments.items():
        is_nested = isinstance(value, Mapping)
        flat |= _flatten({f"{name}[{key!r}]": item for key, item in value.items()}) if is_nested else {name: value}
    return flat


def _is_renumbering(index: Any, other: Any) -> bool:
    """Whether `index` is 0, 1, 2 and so on, and `other` has other labels, so that only positions can pair them."""
    positions = np.arange(len(index))
    if index.nlevels > 1 or not np.array_equal(index, positions):
        return False
    return other.nlevels > 1 or not (other.is_unique and other.isin(positions).all())
