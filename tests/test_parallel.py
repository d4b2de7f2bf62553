import os
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager

import numpy as np  # noqa: F401  (loads BLAS)
import pytest
from threadpoolctl import ThreadpoolController

from whylift import parallel
from whylift.parallel import each, threads


def test_nested_work_finishes_in_order():
    with threads(3):
        assert each(lambda a: each(lambda b: a * b, range(4)), range(5)) == [
            [a * b for b in range(4)] for a in range(5)
        ]


def test_a_failure_in_any_thread_stops_the_rest_and_is_raised():
    done = []

    def task(number):
        done.append(1 / (number - 3))

    with pytest.raises(ZeroDivisionError), threads(4):
        each(task, range(1_000_000))
    assert len(done) < 999_999


@pytest.fixture
def get_blas_counts():
    """Sets BLAS to three threads, as a caller would, and returns a getter of the libraries' distinct counts."""
    parallel._find_blas_libraries.cache_clear()  # other tests may have loaded another library since
    controller = ThreadpoolController().select(user_api="blas", threading_layer="pthreads")
    if not controller.lib_controllers:
        pytest.skip("needs a BLAS whose thread count is process-wide")
    with controller.limit(limits=3):
        yield lambda: {library.num_threads for library in controller.lib_controllers}


@contextmanager
def run_job_in_thread():
    """Keeps another thread inside a job for the duration of the block."""
    started, stop_requested = threading.Event(), threading.Event()

    def run_job():
        with threads(1):
            started.set()
            stop_requested.wait(60)

    with ThreadPoolExecutor(1) as pool:
        future = pool.submit(run_job)
        assert started.wait(60)
        try:
            yield
        finally:
            stop_requested.set()
        future.result()


@pytest.mark.parametrize("first_to_end", [0, 1])
def test_blas_is_restored_when_the_last_of_overlapping_jobs_ends(get_blas_counts, first_to_end):
    with ExitStack() as first, ExitStack() as second:
        first.enter_context(run_job_in_thread())
        second.enter_context(run_job_in_thread())
        (first, second)[first_to_end].close()
        assert get_blas_counts() == {1}
    assert get_blas_counts() == {3}


def test_blas_is_restored_after_an_exception(get_blas_counts):
    with pytest.raises(ZeroDivisionError), threads(2):
        each(lambda number: 1 / number, range(4))
    assert get_blas_counts() == {3}


def test_a_count_set_during_a_job_is_kept(get_blas_counts):
    with run_job_in_thread():
        ThreadpoolController().limit(limits=2, user_api="blas")
    assert get_blas_counts() == {2}


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork")
def test_blas_is_restored_in_a_child_forked_during_another_threads_job(get_blas_counts):
    with run_job_in_thread():
        if not (child_id := os.fork()):
            counts = []
            try:
                counts.append(get_blas_counts())
                with run_job_in_thread():
                    counts.append(get_blas_counts())
                counts.append(get_blas_counts())
            finally:
                os._exit(counts != [{3}, {1}, {3}])
        assert (os.waitpid(child_id, 0)[1], get_blas_counts()) == (0, {1})
    assert get_blas_counts() == {3}
