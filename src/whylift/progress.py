"""How long jobs tell a front end where they are."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Protocol


class Display(Protocol):
    def begin(self, label: str, steps: int | None) -> Callable[[], None]:
        """Show a new stage, and return the function that advances it by one step."""


_display: ContextVar[Display | None] = ContextVar("display", default=None)


@contextmanager
def shown_on(display: Display | None) -> Iterator[None]:
    token = _display.set(display)
    try:
        yield
    finally:
        _display.reset(token)


def stage(label: str, steps: Sequence[object] | None = None) -> Callable[[], None]:
    """Begin a stage, which ends the one before. Call the result once for each of `steps` done."""
    display = _display.get()
    return display.begin(label, None if steps is None else len(steps)) if display else lambda: None
