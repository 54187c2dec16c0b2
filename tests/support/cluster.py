"""Faults for a local Ray cluster."""

import os
import signal
import subprocess
import time


def kill_busy_worker(driver_pid):
    """Kill one busy Ray worker among the descendants of `driver_pid`, the process that started the cluster."""
    for _ in range(2000):
        listing = subprocess.run(["ps", "-eo", "pid=,ppid=,args="], capture_output=True, text=True).stdout
        rows, descendants = [line.split(None, 2) for line in listing.splitlines()], {str(driver_pid)}
        for _ in range(4):
            descendants |= {pid for pid, parent, _ in rows if parent in descendants}
        if busy := [
            pid for pid, _, name in rows if pid in descendants and name.startswith("ray::") and "lambda" in name
        ]:
            return os.kill(int(busy[0]), signal.SIGKILL)
        time.sleep(0.05)
    raise AssertionError("no Ray worker became busy")
