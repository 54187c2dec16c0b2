"""Progress callbacks for long jobs."""

from collections.abc import Callable

Progress = Callable[[float, str], None]
"""Called with the completed fraction and the name of the stage. An exception that it raises cancels the job."""


def ignore_progress(fraction: float, stage: str) -> None:
    """Discard a progress report."""


def scale_progress(progress: Progress, start: float, end: float) -> Progress:
    """Return a callback that maps fractions from 0 to 1 onto the range of `progress` from `start` to `end`."""
    return lambda fraction, stage: progress(start + (end - start) * fraction, stage)
