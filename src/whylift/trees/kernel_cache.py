"""Loading a kernel from Numba's cache on disk, even a read-only one, which Numba's own locators skip."""

import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from typing import Any

import numba
from numba.core import caching, event

_config_lock = threading.Lock()


class _ReadOnlyMixin:
    def ensure_cache_path(self) -> None:
        """Skip Numba's check that the directory is writable."""


class ReadOnlyUserProvidedCacheLocator(_ReadOnlyMixin, caching.UserProvidedCacheLocator):  # type: ignore[misc]
    """`NUMBA_CACHE_DIR`."""


class ReadOnlyInTreeCacheLocator(_ReadOnlyMixin, caching.InTreeCacheLocator):  # type: ignore[misc]
    """`__pycache__` beside the source file."""


class ReadOnlyUserWideCacheLocator(_ReadOnlyMixin, caching.UserWideCacheLocator):  # type: ignore[misc]
    """The user's cache directory."""


# Values for `NUMBA_CACHE_LOCATOR_CLASSES`, in Numba's order of preference, and whether each is read-only.
_LOCATORS = [
    locator
    for name in ("UserProvidedCacheLocator", "InTreeCacheLocator", "UserWideCacheLocator")
    for locator in ((name, False), (f"{__name__}.ReadOnly{name}", True))
]


class _CacheMissError(Exception):
    """A read-only cache lacks the kernel for this source, CPU or Numba version."""


class _MissListener(event.Listener):  # type: ignore[misc]
    """Calls `on_miss` when `dispatcher` is about to compile, which it does only after a cache miss."""

    def __init__(self, dispatcher: Any, on_miss: Callable[[], None]) -> None:
        self._dispatcher, self._on_miss = dispatcher, on_miss

    def on_start(self, compile_event: Any) -> None:
        if compile_event.data["dispatcher"] is self._dispatcher:  # listeners also receive other threads' events
            self._on_miss()

    def on_end(self, compile_event: Any) -> None:
        """Numba requires both hooks."""


def load_or_compile(jit: Callable[..., Any], function: Callable[..., Any], signature: Any) -> Any:
    """Return `jit(function)` for `signature`, by the first cache that either is writable or already holds it."""
    dispatcher = jit(function)
    with _config_lock:
        configured_locators = numba.config.CACHE_LOCATOR_CLASSES
    # Last come Numba's defaults, which also cover notebooks and zip files. The user's own setting replaces them all.
    for locator, is_read_only in [*([] if configured_locators else _LOCATORS), (configured_locators, False)]:
        if not _enable_cache(dispatcher, locator):
            continue
        if not is_read_only:
            return _compile_signature(dispatcher, signature, _print_compile_notice)
        with suppress(_CacheMissError, OSError):
            return _compile_signature(dispatcher, signature, _raise_cache_miss)
    return _compile_signature(jit(function), signature, _print_no_cache_notice)


def _enable_cache(dispatcher: Any, locator: str) -> bool:
    """Returns whether `locator` has a directory. The setting is restored, since it applies to all Numba functions."""
    with _config_lock:
        configured_locators, numba.config.CACHE_LOCATOR_CLASSES = numba.config.CACHE_LOCATOR_CLASSES, locator
        try:
            dispatcher.enable_caching()
        except RuntimeError:
            return False
        finally:
            numba.config.CACHE_LOCATOR_CLASSES = configured_locators
    return True


def _compile_signature(dispatcher: Any, signature: Any, on_miss: Callable[[], None]) -> Any:
    with event.install_listener("numba:compile", _MissListener(dispatcher, on_miss)):
        dispatcher.compile(signature)
    return dispatcher


def _raise_cache_miss() -> None:
    raise _CacheMissError


@cache
def _print_compile_notice() -> None:
    print("whylift: compiling its kernels for this machine. Later runs skip this.", file=sys.stderr)


@cache
def _print_no_cache_notice() -> None:
    print(
        "whylift: compiling its kernels on every run, since no cache directory is writable. Set NUMBA_CACHE_DIR to "
        "one, or run `whylift compile` before the install becomes read-only.",
        file=sys.stderr,
    )
