"""Keeps threads within an address-space limit (RLIMIT_AS, `ulimit -v`).

Each core reserves about 250 MB for stacks, BLAS buffers and malloc arenas. That memory is mostly untouched, but it
counts against the limit, and Polars and OpenBLAS abort the process when an allocation fails.
"""

import os
import sys
lazy import ctypes
lazy import resource

_BYTES_PER_THREAD = 1 << 30  # leaves three quarters of the limit for code and data
_M_ARENA_MAX = -8  # from glibc's malloc.h


def get_max_thread_count() -> int:
    """Return the number of usable cores, at most one for each GiB of the address-space limit."""
    core_count, limit = os.process_cpu_count() or 1, _get_address_space_limit()
    return core_count if limit is None else max(1, min(core_count, limit // _BYTES_PER_THREAD))


def limit_native_threads() -> None:
    """Under a limit, cap the malloc arenas, and the thread pools of libraries that are not loaded yet."""
    if _get_address_space_limit() is None:
        return
    thread_count = get_max_thread_count()
    if thread_count < (os.process_cpu_count() or 1):
        for name in ("OMP_NUM_THREADS", "POLARS_MAX_THREADS"):  # OpenBLAS reads the first too
            os.environ.setdefault(name, str(thread_count))
    arena_count, configured_count = 2 * thread_count, os.environ.get("MALLOC_ARENA_MAX", "")
    is_already_lower = configured_count.isdecimal() and 0 < int(configured_count) <= arena_count
    if not is_already_lower and (mallopt := getattr(ctypes.CDLL(None), "mallopt", None)):  # musl has none
        mallopt(_M_ARENA_MAX, arena_count)


def _get_address_space_limit() -> int | None:
    if sys.platform != "linux":
        return None
    limit = resource.getrlimit(resource.RLIMIT_AS)[0]
    return None if limit == resource.RLIM_INFINITY else limit
