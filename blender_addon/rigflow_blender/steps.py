"""Long work as a generator that yields often, so that blocking and modal operators run the same code."""

from collections.abc import Generator
from typing import TypeVar

Result = TypeVar("Result")
Steps = Generator[tuple[float, str], None, Result]
"""Yields the completed fraction and the stage's name. Closing it cancels the work and reverts its changes."""


class JobError(Exception):
    """A failure to report to the user. The message is one sentence with the cause and the remedy."""


def scale_progress(steps: Steps[Result], start: float, end: float) -> Steps[Result]:
    """Run `steps`, mapping its progress from [0, 1] to [start, end]."""
    try:
        while True:
            fraction, stage = next(steps)
            yield start + (end - start) * fraction, stage
    except StopIteration as stop:
        return stop.value
    finally:
        steps.close()


def split_frames(count: int, size: int = 1024) -> list[slice]:
    """Return slices of `count` frames, each short enough for one step."""
    return [slice(start, start + size) for start in range(0, count, size)]


def run_steps(steps: Steps[Result]) -> Result:
    """Run `steps` to completion, and return its result."""
    while True:
        try:
            next(steps)
        except StopIteration as stop:
            return stop.value
