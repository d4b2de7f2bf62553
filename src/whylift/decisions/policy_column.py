"""A policy given as a column of arms."""

import numpy as np

from whylift.arrays import Integers, Mask
from whylift.data.arms import MOST_ARMS, Arms
from whylift.data.labels import find_column, matches
from whylift.data.study import refuse_rows
from whylift.data.table import Table
from whylift.errors import quoted


def read_arm_indices(table: Table, column: str, arms: Arms, is_required: Mask | None = None) -> Integers:
    """Return each row's arm index, or -1 where `column` is missing. Rows in `is_required` must have an arm."""
    labels = table.labels(column)
    if is_required is not None:
        refuse_rows(is_required & (labels.codes < 0), column, None, "A policy needs an arm for every row.")
    if len(arms.all) == 2 and not any(matches(name, map(str, arms.all)) for name in labels.names):
        arms = Arms(False, (True,)) if set(labels.keys) <= {"0", "1", "false", "true"} else arms
    indices = [arms.position(name, f"The policy {quoted(column)}") for name in labels.names[: MOST_ARMS + 1]]
    return np.array([*indices, -1])[labels.codes]


def find_optional_column(column: str | None, available_columns: list[str]) -> list[str]:
    """Return the table's spelling of `column` as a list of one, or an empty list if the table lacks it."""
    if column is None or not matches(column, available_columns):
        return []
    return [find_column(column, available_columns, "policy")]
