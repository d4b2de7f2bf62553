"""One thread pool for a whole job. Kernels release the GIL, so threads share the data."""

import os
import threading
import weakref
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError, ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar, copy_context
from dataclasses import dataclass, replace
from functools import cache
from numbers import Integral
from typing import Any

from threadpoolctl import LibController, OpenBLASController, ThreadpoolController

from whylift.address_space import get_max_thread_count
from whylift.errors import InputError


@dataclass(frozen=True)
class _PoolState:
    pool: ThreadPoolExecutor
    thread_count: int
    threads_per_task: int
    failures: list[BaseException]


_pool_state: ContextVar[_PoolState | None] = ContextVar("pool_state", default=None)


class _BlasLimit:
    """Keeps BLAS at one thread from the start of the first concurrent job to the end of the last."""

    def __init__(self) -> None:
        self._lock = threading.RLock()
        self._thread_id_by_job: dict[object, int] = {}
        self._saved_counts: list[tuple[LibController, int]] = []
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(
                before=self._lock.acquire, after_in_parent=self._lock.release, after_in_child=self._reset_after_fork
            )

    @contextmanager
    def apply(self) -> Iterator[None]:
        job, thread_counts = object(), []
        try:
            with self._lock:
                process_libraries, thread_libraries = _find_blas_libraries()
                self._thread_id_by_job[job] = threading.get_ident()
                if len(self._thread_id_by_job) == 1:
                    self._saved_counts = _limit_libraries(process_libraries)
                thread_counts = _limit_libraries(thread_libraries)
            yield
        finally:
            with self._lock:
                _restore_libraries(thread_counts)
                self._thread_id_by_job.pop(job, None)
                self._restore_if_idle()

    def _restore_if_idle(self) -> None:
        if not self._thread_id_by_job:
            _restore_libraries(self._saved_counts)
            self._saved_counts = []

    def _reset_after_fork(self) -> None:
        """Only the forking thread exists in the child, so the jobs of other threads never end there."""
        jobs, current_id = self._thread_id_by_job, threading.get_ident()
        self._thread_id_by_job = {job: thread_id for job, thread_id in jobs.items() if thread_id == current_id}
        self._lock.release()
        self._restore_if_idle()


@cache
def _find_blas_libraries() -> tuple[list[LibController], list[LibController]]:
    """The loaded BLAS libraries whose thread count is process-wide, and those where it is thread-local."""
    process_libraries: list[LibController] = []
    thread_libraries: list[LibController] = []
    for library in ThreadpoolController().select(user_api="blas").lib_controllers:
        uses_openmp = library.internal_api == "openblas" and library.threading_layer == "openmp"
        (thread_libraries if uses_openmp or library.internal_api == "mkl" else process_libraries).append(library)
    return process_libraries, thread_libraries


def _limit_libraries(libraries: list[LibController]) -> list[tuple[LibController, int]]:
    """Set each library to one thread, and return the previous counts of those that changed."""
    saved_counts = [(library, count) for library in libraries if (count := library.get_num_threads()) != 1]
    for library, _ in saved_counts:
        _set_thread_count(library, 1)
    return saved_counts


def _restore_libraries(saved_counts: list[tuple[LibController, int]]) -> None:
    for library, count in saved_counts:
        if library.get_num_threads() == 1:  # otherwise the caller has set another count since
            _set_thread_count(library, count)


def _set_thread_count(library: LibController, count: int) -> None:
    # threadpoolctl ignores every thread but the first that set OpenBLAS's count, and another may end the last job.
    OpenBLASController.clear_controlling_thread(force=True)
    library.set_num_threads(count)
    OpenBLASController.clear_controlling_thread()


_blas_limit = _BlasLimit()


def _resolve_thread_count(n_jobs: int | None) -> int:
    core_count = get_max_thread_count()
    if n_jobs is None:
        return core_count
    if not isinstance(n_jobs, Integral) or n_jobs == 0:
        raise InputError(f"n_jobs is {n_jobs!r}. Give a number of threads, or leave it out for all cores.")
    return int(n_jobs) if n_jobs > 0 else max(1, core_count + 1 + int(n_jobs))


@contextmanager
def threads(n_jobs: int | None) -> Iterator[None]:
    """Let `each` use `n_jobs` threads. The pool ends with the job, so forking stays safe."""
    thread_count = _resolve_thread_count(n_jobs)
    if _pool_state.get() is not None:
        yield
        return
    # One BLAS thread per task: no oversubscription, and sums that ignore the thread count.
    with _blas_limit.apply(), ThreadPoolExecutor(max(1, thread_count - 1)) as pool:
        token = _pool_state.set(state := _PoolState(pool, thread_count, thread_count, []))
        try:
            yield
        except BaseException as failure:  # the pool waits for its workers, so they must stop
            state.failures.append(failure)
            raise
        finally:
            _pool_state.reset(token)


def spare_threads() -> int:
    state = _pool_state.get()
    return state.threads_per_task if state else 1


def each[Item, Result](task: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
    """`task` of every item, in order. The calling thread runs tasks too, so calls can nest without deadlock."""
    state = _pool_state.get()
    if state is not None and state.failures:
        raise CancelledError
    if state is None or state.thread_count == 1 or len(items) <= 1:
        return [task(item) for item in items]

    task_state = replace(state, threads_per_task=max(1, state.threads_per_task // len(items)))
    results: list[Any] = [None] * len(items)
    pending_indices, lock = iter(range(len(items))), threading.Lock()

    def run_tasks() -> None:
        _pool_state.set(task_state)
        try:
            while not task_state.failures:
                with lock:
                    index = next(pending_indices, None)
                if index is None:
                    return
                results[index] = task(items[index])
        except BaseException as failure:  # Ctrl-C too: the other threads stop at their next `each`
            task_state.failures.append(failure)

    # A cancelled future stays in the pool's queue, and must not keep the task's arrays alive from there.
    reference, worker_count = weakref.ref(run_tasks), min(state.thread_count, len(items)) - 1
    futures = [state.pool.submit(copy_context().run, _call_if_alive, reference) for _ in range(worker_count)]
    copy_context().run(run_tasks)
    try:
        for future in futures:
            if not future.cancel():
                future.result()
    except KeyboardInterrupt as interrupt:
        state.failures.append(interrupt)
    if state.failures:
        raise state.failures[0]
    return results


def _call_if_alive(reference: Callable[[], Callable[[], None] | None]) -> None:
    if function := reference():
        function()


def in_turn_if_large[Item, Result](task: Callable[[Item], Result], items: Sequence[Item], rows: int) -> list[Result]:
    """For tasks that each copy the rows. With enough of them, one task alone keeps all threads busy in less memory."""
    return [task(item) for item in items] if rows >= 600_000 * spare_threads() else each(task, items)


def spans(rows: int, size: int = 16_384) -> list[slice]:
    """Fixed runs of rows that fit in cache, whatever the thread count."""
    return [slice(start, min(start + size, rows)) for start in range(0, rows, size)]
