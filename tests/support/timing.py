"""Time and memory measurement. This imports nothing large, since a child's peak memory starts at its parent's."""

import os
import subprocess
import time

from tests.support.paths import PROGRAM


def time_call(function, repeats=1):
    """Return the minimum time of `repeats` calls of `function` in seconds, and the last result."""
    seconds = []
    for _ in range(repeats):
        start = time.perf_counter()
        result = function()
        seconds.append(time.perf_counter() - start)
    return min(seconds), result


def measure_command(*arguments, program=PROGRAM, log=None):
    """Run `program`, and return its seconds and its peak memory in GB. Raise CalledProcessError if it fails."""
    start, command = time.perf_counter(), [program, *arguments]
    _, status, usage = os.wait4(subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=log).pid, 0)
    if status:
        raise subprocess.CalledProcessError(os.waitstatus_to_exitcode(status), command)
    return time.perf_counter() - start, usage.ru_maxrss / 1e6
