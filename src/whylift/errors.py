"""The one error for a user's mistake, and helpers to word it."""

import math
from collections.abc import Iterable
from contextlib import suppress
from numbers import Integral
from typing import Any


class InputError(ValueError):
    """The input cannot be used as given. The message names the cause and the fix."""


class OutputWarning(UserWarning):
    """The output was written, with an additional file that the message names."""


def quoted(value: object) -> str:
    """A user's name or value as it appears in a message: short, and free of control characters."""
    text = "".join(char if char.isprintable() else " " for char in str(value)[:200])
    return f'"{text}"' if len(text) <= 60 else f'"{text[:57]}..."'


def finite(name: str, value: Any) -> float:
    with suppress(TypeError, ValueError):
        if math.isfinite(number := float(value)):
            return number
    raise InputError(f"{name} is {quoted(value)}. Give one number.")


def whole_number(name: str, value: object, least: int) -> int:
    if not isinstance(value, Integral) or int(value) < least:
        raise InputError(f"{name} is {value!r}. Give a whole number of at least {least}.")
    return int(value)


def listed(values: Iterable[object], most: int = 12) -> str:
    names = [quoted(value) for value in values]
    rest = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(names[:most]) + rest


def require_one_of(name: str, given: object, choices: Iterable[str]) -> None:
    if given not in tuple(choices):
        raise InputError(f"{name} is {quoted(given)}. Give one of {listed(choices)}.")
