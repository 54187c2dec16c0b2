"""Messages on a training run: its progress, and how its result compares with the earlier weights."""

import logging
import time

log = logging.getLogger(__name__)

_FIRST_REPORT_SECONDS, _REPORT_SECONDS = 5, 30
_METRICS = {"mm": "joint error in mm", "percent": "rate error in percent", "loss": "loss"}  # by preference


class ProgressLog:
    """Logs the step and the time left, which a progress bar cannot show in a file or a pipe."""

    def __init__(self, step_count: int) -> None:
        self._step_count = step_count
        self._start: tuple[int, float] | None = None  # after the first step, which includes the start-up
        self._next_time = time.monotonic() + _FIRST_REPORT_SECONDS

    def update(self, completed_steps: int) -> None:
        now = time.monotonic()
        if self._start is None:
            self._start = completed_steps, now
        elif now >= self._next_time and completed_steps < self._step_count:
            seconds = (now - self._start[1]) / (completed_steps - self._start[0]) * (self._step_count - completed_steps)
            log.info("Step %d of %d, about %s left.", completed_steps, self._step_count, _format_duration(seconds))
            self._next_time = now + _REPORT_SECONDS


def log_comparison(old: dict[str, float], new: dict[str, float], old_name: str) -> None:
    """Log the most readable of the validation losses `old` and `new`, which are of the same batches."""
    key = next(key for key in _METRICS if key in new)
    change = f" ({new[key] / old[key] - 1:+.1%})" if key != "loss" and old[key] else ""
    verdict = "The new weights are better." if new[key] < old[key] else "The new weights are no better."
    log.info(
        "On the held-out clips, the %s is %.3f with %s and %.3f with the new ones%s. %s",
        *(_METRICS[key], old[key], old_name, new[key], change, verdict),
    )


def _format_duration(seconds: float) -> str:
    if seconds < 90:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 5400 else f"{seconds / 3600:.1f} h"
