"""The arms of a treatment, and which of them is the control."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from decimal import Decimal

import numpy as np
import polars as pl

from whylift.arrays import Integers
from whylift.data.labels import BLANK_WORDS, NO, YES, key_of
from whylift.data.table import Table
from whylift.errors import InputError, listed, quoted

Arm = str | int | float | bool

MOST_ARMS = 50
_CONTROL_WORDS = {
    *("0", "false", "no", "control", "ctrl", "control group", "none", "holdout", "hold-out", "placebo"),
    *("untreated", "no treatment", "对照", "对照组", "控制组", "空白组", "无", "否"),
}


@dataclass(frozen=True)
class Arms:
    control: Arm
    treated: tuple[Arm, ...]

    @property
    def all(self) -> tuple[Arm, ...]:
        return (self.control, *self.treated)

    def position(self, arm: object, option: str) -> int:
        """0 for the control, k for the k-th treated arm."""
        return _position(arm, [key_of(own) for own in self.all], self.all, option)

    def contrast(self, arm: object) -> int:
        """The place of `arm` among the treated ones. With two arms it may be None."""
        if arm is None and len(self.treated) == 1:
            return 0
        if arm is None or (position := self.position(arm, "arm")) == 0:
            raise InputError(f"Say which arm to compare with the control: give arm= one of {listed(self.treated)}.")
        return position - 1

    def spread[Value](self, values: Mapping[object, Value], option: str) -> dict[int, Value]:
        return {self.position(arm, option): value for arm, value in values.items()}


def _position(arm: object, keys: list[str], names: tuple[object, ...], option: str) -> int:
    key = key_of(arm)
    for spelling in (key, {"0": "false", "1": "true", "false": "0", "true": "1"}.get(key)):
        if spelling in keys:
            return keys.index(spelling)
    raise InputError(f"{option} names {quoted(arm)}, which is not an arm. The arms are {listed(names)}.")


def read_arms(table: Table, column: str, control: object) -> tuple[Arms, Integers]:
    """The arms, and each row's position among them: -1 where blank."""
    named_key = None if control is None else key_of(control)
    labels, name = table.labels(column, literal_keys=[named_key]), quoted(column)
    kept = [at for at, key in enumerate(labels.keys) if key not in BLANK_WORDS or key == named_key]
    if len(kept) > MOST_ARMS:
        raise InputError(
            f"The treatment {name} has {len(kept):,} different values, such as {listed(labels.names[:3])}, and "
            f"the limit is {MOST_ARMS} arms. Group them into arms. "
            "If it is an amount, give --dose (in Python, dose=True)."
        )
    if len(kept) < 2:
        found = f"Every row has {quoted(labels.names[kept[0]])}" if kept else "No row has a value"
        blanks = " If blank means untreated, fill it in." if (labels.codes < 0).any() else ""
        raise InputError(
            f"{found} in the treatment {name}, so there is nothing to compare. Add treated and control rows.{blanks}"
        )
    source = table.fetch(column)
    from_text = isinstance(source, pl.Series) and source.dtype in (pl.String, pl.Categorical, pl.Enum)
    values = _native_values([labels.names[at] for at in kept], keep_text=from_text and not table.from_file)
    keys = [labels.keys[at] for at in kept]
    base = (
        _infer_control(keys, values, name) if control is None else _position(control, keys, tuple(values), "--control")
    )
    order = [base, *sorted(set(range(len(kept))) - {base}, key=lambda at: values[at])]
    position = np.full(len(labels.keys) + 1, -1, np.int8)
    position[np.array(kept)[order]] = np.arange(len(order))
    return Arms(values[base], tuple(values[at] for at in order[1:])), position[labels.codes]


def _infer_control(keys: list[str], values: list[Arm], name: str) -> int:
    words = _CONTROL_WORDS | (set(NO) if len(keys) == 2 and set(keys) & set(YES) else set())
    clear = [at for at, key in enumerate(keys) if key in words or values[at] == 0]
    if len(clear) == 1:
        return clear[0]
    likely = next((value for key, value in zip(keys, values, strict=True) if key.startswith(("no", "control"))), None)
    example = f", for example: --control {quoted(likely)}" if likely else " with --control."
    raise InputError(
        f"The treatment {name} has {len(keys)} arms and none is clearly the control: {listed(sorted(values))}.\n"
        f"Name it{example}"
    )


def _native_values(names: list[str], keep_text: bool) -> list[Arm]:
    """Arms as the numbers or booleans that they spell, so that results are keyed as users expect."""
    keys = [key_of(name) for name in names]
    if keep_text:
        return list(names)
    if set(keys) == {"true", "false"}:
        return [key == "true" for key in keys]
    if not all(re.fullmatch(r"-?\d*\.?\d+(e[-+]?\d\d?)?", key) for key in keys):
        return list(names)
    return [int(number) if (number := Decimal(key)) == number.to_integral() else float(key) for key in keys]
