"""Batch processing on a Ray cluster. Every node must see the files under the same paths."""

import logging
import os
from collections import Counter, deque
from collections.abc import Callable, Iterator
from pathlib import Path

from rigflow.cli.journal import Outcome
from rigflow.errors import RigFlowError
from rigflow.extras import require_extra

_MAX_RETRIES = 3  # of a file whose worker died
_MAX_IN_FLIGHT = 1000


def map_on_ray(
    address: str, job: Callable[[Path, Path], Outcome], destinations: dict[Path, Path], device: str | None = None
) -> Iterator[tuple[Path, Outcome]]:
    """Yield each path with its outcome, in order of completion.

    Ray reuses its workers, so each loads the models once.
    """
    os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")
    if address == "local":  # despite its name, this is what keeps Ray on loopback on Linux too
        os.environ["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "0"
    with require_extra("ray", "Clusters"):
        import ray
    try:
        ray.init(address, log_to_driver=False, logging_level=logging.ERROR, include_dashboard=False)
    except (ConnectionError, ValueError) as error:
        raise RigFlowError(f"there is no Ray cluster at {address!r}; start one, or give --ray local") from error
    try:
        gpu_count = 0 if device == "cpu" else min(ray.cluster_resources().get("GPU", 0), 1)
        # With any other max_retries, Ray retries for ever a task that it killed for using too much memory.
        remote = ray.remote(num_cpus=1, num_gpus=gpu_count, max_calls=0, max_retries=0)(lambda *paths: job(*paths))
        pending, running, failure_counts = deque(destinations), dict[ray.ObjectRef, Path](), Counter[Path]()
        while pending or running:
            while pending and len(running) < _MAX_IN_FLIGHT:
                path = pending.popleft()
                running[remote.remote(path.absolute(), destinations[path].absolute())] = path
            (finished,), _ = ray.wait(list(running))
            path = running.pop(finished)
            try:
                yield path, ray.get(finished)
            except ray.exceptions.RayError as error:
                failure_counts[path] += 1
                if failure_counts[path] <= _MAX_RETRIES:
                    pending.append(path)
                    continue
                message = f"{path}: its workers kept failing ({type(error).__name__}); clean it alone to see why"
                yield path, Outcome(message)
    finally:
        ray.shutdown()
