"""The distribution of a directory's files: short takes get a process each, and long ones every thread in turn."""

import os
from collections.abc import Callable, Generator
from concurrent.futures import CancelledError, ThreadPoolExecutor
from contextlib import ExitStack, closing, suppress
from functools import partial
from pathlib import Path
from queue import Empty, SimpleQueue
from threading import Event

from rigflow.cli.workers import Result, Task, Worker
from rigflow.progress import Progress, scale_progress

_MAX_PROCESSES, _MIN_FILES_PER_PROCESS = 8, 6  # each takes about 0.4 GB, and seconds to start
_MAX_SHARED_BYTES = 8_000_000  # a larger file fills every core by itself, and needs more memory


def map_files(
    task: Task[Result], destinations: dict[Path, Path], progress: Progress, device: str | None
) -> Generator[tuple[Path, Result], None, None]:
    """Yield each path with its result, in order of completion. A file whose worker died is run in this process."""
    pending, total = dict(destinations), len(destinations)
    with closing(_map_on_workers(task, destinations, device)) as results:
        for path, result in results:
            del pending[path]
            progress(1 - len(pending) / total, path.name)
            yield path, result
    for done, (path, destination) in enumerate(pending.items(), total - len(pending)):
        progress(done / total, path.name)
        yield path, task.run(path, destination, scale_progress(progress, done / total, (done + 1) / total))


def _map_on_workers(
    task: Task[Result], destinations: dict[Path, Path], device: str | None
) -> Generator[tuple[Path, Result], None, None]:
    """This process is one of the workers, so a worker that starts slowly, or not at all, delays nothing."""
    sizes = {path: size for path in destinations if (size := _get_size(path)) <= _MAX_SHARED_BYTES}
    process_count = min(os.cpu_count() or 1, len(sizes) // _MIN_FILES_PER_PROCESS, _MAX_PROCESSES)
    if process_count < 2:
        return
    requests, results, stopped = SimpleQueue[Path](), SimpleQueue[tuple[Path, Result | None]](), Event()

    def check_cancelled(*_: object) -> None:
        if stopped.is_set():
            raise CancelledError

    def run_requests(run: Callable[[Path, Path], Result], worker: Worker | None) -> None:
        if worker:
            worker.wait_until_ready()
        with suppress(Empty):
            while not stopped.is_set():
                path, result = requests.get_nowait(), None
                with suppress(Exception):  # `map_files` runs it again, and raises what recurs
                    result = run(path, destinations[path])
                results.put((path, result))
                if worker and result is None:
                    return

    with ExitStack() as stack:
        pool, workers = stack.enter_context(ThreadPoolExecutor(process_count)), list[Worker]()
        with suppress(OSError):
            for _ in range(process_count - 1):  # they import PyTorch while this process does
                workers.append(Worker())
                stack.callback(workers[-1].stop)
        stack.callback(stopped.set)
        import torch

        from rigflow.models.devices import select_device

        core_count = torch.get_num_threads() if select_device(device).type == "cpu" else 1
        while workers[core_count - 1 :]:
            workers.pop().stop()
        if not workers:
            return
        thread_count, max_size = core_count // (len(workers) + 1), sum(sizes.values()) / (len(workers) + 1)
        paths = [path for path in sorted(sizes, key=sizes.__getitem__, reverse=True) if sizes[path] <= max_size]
        for path in paths:
            requests.put(path)
        torch.set_num_threads(thread_count)
        try:
            pool.submit(run_requests, lambda path, destination: task.run(path, destination, check_cancelled), None)
            for worker in workers:
                pool.submit(run_requests, partial(worker.run_task, task, thread_count), worker)
            for path, result in (results.get() for _ in paths):
                if result is not None:
                    yield path, result
        finally:
            torch.set_num_threads(core_count)


def _get_size(path: Path) -> float:
    try:
        return path.stat().st_size
    except OSError:
        return float("inf")
