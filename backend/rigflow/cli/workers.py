"""Worker processes, which give each core a file of its own. Threads would contend for the GIL on short takes.

A worker is the same command line, started again. It builds the same job, and then runs it on the files that it is sent.
"""

import json
import os
import subprocess
import sys
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from io import StringIO
from pathlib import Path
from queue import SimpleQueue
from threading import Thread
from typing import IO, Any, Generic, TypeVar

from rigflow.cli.console import console, print_message
from rigflow.progress import Progress, ignore_progress
from rigflow_protocol.messages import Message, decode, encode

Result = TypeVar("Result")
Fields = dict[str, Any]  # JSON values and NumPy arrays

_WORKER_VARIABLE = "RIGFLOW_WORKER"


@dataclass(frozen=True)
class Task(Generic[Result]):
    """A function of a file and its destination, and the conversion of its result to a message's fields and back."""

    run: Callable[[Path, Path, Progress], Result]
    pack: Callable[[Result], Fields]
    unpack: Callable[[Fields], Result]


class Worker:
    """The parent's end. Its methods raise EOFError or OSError if the process has ended."""

    def __init__(self) -> None:
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-m", "rigflow", *sys.argv[1:]],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            env=os.environ | {_WORKER_VARIABLE: "1", "OMP_NUM_THREADS": "1"},
        )
        assert self._process.stdin and self._process.stdout
        self._requests, self._responses = self._process.stdin, self._process.stdout

    def wait_until_ready(self) -> None:
        _read_fields(self._responses)

    def run_task(self, task: Task[Result], thread_count: int, path: Path, destination: Path) -> Result:
        _write_fields(self._requests, {"paths": [str(path), str(destination)], "thread_count": thread_count})
        fields = _read_fields(self._responses)
        if messages := fields.pop("messages"):
            print_message(messages.rstrip("\n"))
        return task.unpack(fields)

    def stop(self) -> None:
        self._process.kill()
        with suppress(OSError):  # on Windows, that may have ended only a launcher; the worker then exits at this EOF
            self._requests.close()
        self._process.wait()
        self._responses.close()


def serve_if_worker(task: Task[Any]) -> None:
    """In a worker, run `task` on each request, and exit as soon as the parent does. Otherwise return."""
    if _WORKER_VARIABLE not in os.environ:
        return
    requests, responses, queue = _detach_stream(0, "rb"), _detach_stream(1, "wb"), SimpleQueue[Fields]()

    def receive_requests() -> None:
        try:
            while True:
                queue.put(_read_fields(requests))
        finally:
            os._exit(0)

    Thread(target=receive_requests, daemon=True).start()
    import torch

    _write_fields(responses, {})
    while True:
        request, console.file = queue.get(), (messages := StringIO())
        torch.set_num_threads(request["thread_count"])
        path, destination = map(Path, request["paths"])
        fields = task.pack(task.run(path, destination, ignore_progress))
        _write_fields(responses, fields | {"messages": messages.getvalue()})


def _detach_stream(descriptor: int, mode: str) -> IO[bytes]:
    """Return a private copy of a standard stream. A library may print, and on Windows a pending read stalls imports."""
    stream = os.fdopen(os.dup(descriptor), mode)
    os.dup2(os.open(os.devnull, os.O_RDWR), descriptor)
    return stream


def _write_fields(stream: IO[bytes], fields: Fields) -> None:
    parts = encode(Message("result", 0, fields))
    stream.writelines([f"{[len(part) for part in parts]}\n".encode(), *parts])
    stream.flush()


def _read_fields(stream: IO[bytes]) -> Fields:
    if not (line := stream.readline()):
        raise EOFError
    return decode([bytearray(stream.read(size)) for size in json.loads(line)]).fields
