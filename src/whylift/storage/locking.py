"""An exclusive lock on a directory, among threads and processes, which is released if its holder is killed."""

import errno
import os
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

_TIMEOUT_SECONDS = 300
_POLL_SECONDS = 0.02

if sys.platform == "win32":

    def _try_lock(directory: Path, cleanup: ExitStack) -> bool:
        """Windows cannot lock a directory, but deletes an `O_TEMPORARY` file when its process closes it or exits."""
        try:
            descriptor = os.open(directory / ".whylift.lock", os.O_CREAT | os.O_EXCL | os.O_RDWR | os.O_TEMPORARY)
        except FileExistsError, PermissionError:  # the latter while the deletion is pending
            return False
        cleanup.callback(os.close, descriptor)
        return True

else:
    import fcntl

    def _try_lock(directory: Path, cleanup: ExitStack) -> bool:
        """Lock the directory's own descriptor, which needs no lock file."""
        with ExitStack() as attempt:
            try:
                attempt.callback(os.close, descriptor := os.open(directory, os.O_RDONLY))
                fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                return False
            except OSError:  # a file system without locks, or a write-only directory, must not lose the results
                return True
            attempt.callback(fcntl.flock, descriptor, fcntl.LOCK_UN)  # a forked child may share the descriptor
            cleanup.push(attempt.pop_all())
        return True


@contextmanager
def lock_directory(directory: Path) -> Iterator[None]:
    """Hold the lock for the block. Raises `TimeoutError` if another holder keeps it for `_TIMEOUT_SECONDS`."""
    deadline = time.monotonic() + _TIMEOUT_SECONDS
    with ExitStack() as cleanup:
        while not _try_lock(directory, cleanup):
            if time.monotonic() >= deadline:
                raise TimeoutError(
                    errno.ETIMEDOUT, f'another process has locked "{directory}" for {_TIMEOUT_SECONDS} s'
                )
            time.sleep(_POLL_SECONDS)
        yield
