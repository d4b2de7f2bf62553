"""The `whylift` command: how a run starts and ends."""

import atexit
import gc
import io
import signal
import sys
import threading
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

lazy from cyclopts import CycloptsError

from whylift.errors import InputError, OutputWarning
lazy from whylift.cli.app import app


@contextmanager
def _tidy_if_terminated() -> Iterator[None]:
    """A scheduler's kill then unwinds as Ctrl-C does, which removes partial output."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    before = signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, before)


@contextmanager
def _print_output_warnings() -> Iterator[None]:
    """Print each `OutputWarning` without a source location, whatever the warning filters."""
    with warnings.catch_warnings(action="always", category=OutputWarning):
        show_other_warning = warnings.showwarning

        def show_warning(message: Warning | str, category: type[Warning], *location: Any) -> None:
            if category is OutputWarning:
                print(f"warning: {message}", file=sys.stderr)
            else:
                show_other_warning(message, category, *location)

        warnings.showwarning = show_warning  # type: ignore[assignment]
        yield


def _run(arguments: Sequence[str] | None) -> None:
    # The lazy imports resolve here, so Ctrl-C during start-up is caught too.
    try:
        app(arguments, exit_on_error=False, print_error=False)
    except CycloptsError as error:
        raise InputError(str(error)) from None


def main(arguments: Sequence[str] | None = None) -> None:
    atexit.register(gc.freeze)  # or the exit would spend a tenth of a short run on collecting Numba's objects
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a narrow terminal encoding must not fail a finished run
    try:
        with _tidy_if_terminated(), _print_output_warnings():
            _run(arguments)
    except KeyboardInterrupt:
        sys.exit(130)
    except MemoryError:
        print("error: There is not enough memory. Use fewer rows or columns, or --spark.", file=sys.stderr)
        sys.exit(1)
    except BrokenPipeError:  # the reader, such as head, has seen enough
        sys.exit(141)
    except (InputError, OSError) as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(2)
