import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

from rigflow.parallel import map_parallel


@pytest.fixture(autouse=True, params=[1, 3])
def core_count(request):
    initial_count = torch.get_num_threads()
    torch.set_num_threads(request.param)
    yield request.param
    torch.set_num_threads(initial_count)


def process_slowly(chunk, progress):
    for step in range(5):
        progress(step / 5, "Counting")
        time.sleep(0.004 * (chunk % 3))
    return chunk, torch.get_num_threads(), torch.is_grad_enabled()


@torch.no_grad()
def test_results_are_ordered_and_chunks_get_one_core_and_caller_grad_mode():
    assert map_parallel(process_slowly, range(9)) == [(chunk, 1, False) for chunk in range(9)]


def test_progress_is_monotonic_and_reported_on_calling_thread():
    reports = []
    map_parallel(
        process_slowly, range(9), lambda fraction, stage: reports.append((fraction, threading.current_thread()))
    )
    fractions, threads = zip(*reports, strict=True)
    assert list(fractions) == sorted(fractions)
    assert 0 <= fractions[0] < fractions[-1] <= 1
    assert set(threads) == {threading.current_thread()}


def test_thread_count_is_restored_for_caller_and_new_threads(core_count):
    map_parallel(process_slowly, range(4))
    with ThreadPoolExecutor(1) as executor:
        assert torch.get_num_threads() == executor.submit(torch.get_num_threads).result() == core_count


def test_cancellation_stops_chunks_and_joins_threads():
    def run_forever(chunk, progress):
        while True:
            progress(0.5, "Waiting")
            time.sleep(0.001)

    def cancel_job(fraction, stage):
        if fraction:
            raise KeyboardInterrupt

    initial_count = threading.active_count()
    with pytest.raises(KeyboardInterrupt):
        map_parallel(run_forever, range(100), cancel_job)
    assert threading.active_count() == initial_count


def test_chunk_exception_propagates_to_caller():
    with pytest.raises(ZeroDivisionError):
        map_parallel(lambda chunk, progress: 1 / chunk, [2, 1, 0, 3])
