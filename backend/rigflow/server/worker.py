"""The worker threads. They import PyTorch themselves, so that the socket responds from startup."""

import gc
import logging
import os
import time
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from queue import SimpleQueue
from threading import Event, Lock, Thread

from rigflow.errors import RigFlowError
from rigflow_protocol.messages import Message, ProtocolError

log = logging.getLogger(__name__)

MAX_PENDING_REQUESTS = 64  # per client
_INTERACTIVE_KINDS = ("grab", "drag")  # these have their own thread, and wait behind a take only on MPS
_PROGRESS_SECONDS = 0.05

_Queue = SimpleQueue[tuple[bytes, Event]]


class _CancelledError(Exception):
    pass


class Workers:
    def __init__(
        self, reply: Callable[[bytes, Message], object], device: str | None, weights: Sequence[Path] = ()
    ) -> None:
        """`reply` is called by one thread at a time."""
        self.device: str | None = None  # until the models are loaded
        self._reply, self._reply_lock = reply, Lock()
        self._interactive_queue, self._job_queue = _Queue(), _Queue()
        self._open_requests: dict[tuple[bytes, int], Event] = {}
        self._queued_requests: dict[Event, Message] = {}  # by cancellation event; removing one claims its reply
        Thread(target=self._start, args=(device, weights), daemon=True).start()

    def submit(self, peer: bytes, request: Message) -> None:
        if (peer, request.id) in self._open_requests:
            raise ProtocolError(f"a request with id {request.id} is still open; give each its own", request.id)
        if sum(owner == peer for owner, _ in list(self._open_requests)) >= MAX_PENDING_REQUESTS:
            raise ProtocolError(
                f"{MAX_PENDING_REQUESTS} requests are waiting already; wait for some to end", request.id
            )
        self._open_requests[peer, request.id] = cancelled = Event()
        self._queued_requests[cancelled] = request
        (self._interactive_queue if request.kind in _INTERACTIVE_KINDS else self._job_queue).put((peer, cancelled))

    def cancel(self, peer: bytes | None = None, request: int | None = None) -> None:
        """Cancel one `request` of `peer`, or all of that peer's requests, or with no arguments every request."""
        for (owner, request_id), cancelled in list(self._open_requests.items()):
            if peer in (None, owner) and request in (None, request_id):
                cancelled.set()
                if self._queued_requests.pop(cancelled, None):
                    self._send(owner, Message("cancelled", request_id, {}))

    def respond_to_ping(self, peer: bytes, ping_id: int, fields: dict) -> None:
        """Reply with `fields` and the ids of the peer's open requests, after the terminal message of all others."""
        with self._reply_lock:
            open_ids = [request for owner, request in self._open_requests if owner == peer]
            self._reply(peer, Message("result", ping_id, fields | {"device": self.device, "open": open_ids}))

    def _send(self, peer: bytes, message: Message) -> None:
        with self._reply_lock:
            if message.kind != "progress":
                self._open_requests.pop((peer, message.id), None)
            self._reply(peer, message)

    def _start(self, device: str | None, weights: Sequence[Path]) -> None:
        try:
            from rigflow.models.context import set_default_weights
            from rigflow.server import requests

            set_default_weights(weights)
            self.device = requests.warm_up(device)
        except Exception as error:
            # A backend that cannot compute must not keep responding to pings.
            log.error("rigflow: %s.", error, exc_info=not isinstance(error, RigFlowError))
            os._exit(1)
        # PyTorch's MPS backend shares one Metal command buffer between threads, and concurrent use aborts the process.
        device_lock = Lock() if self.device == "mps" else nullcontext()
        Thread(
            target=self._process_queue,
            args=(self._interactive_queue, requests.handle_request, device_lock),
            daemon=True,
        ).start()
        self._process_queue(self._job_queue, requests.handle_request, device_lock)

    def _process_queue(self, queue: _Queue, handler: Callable[..., dict], device_lock: AbstractContextManager) -> None:
        while True:
            peer, cancelled = queue.get()
            with device_lock:
                if request := self._queued_requests.pop(cancelled, None):
                    self._process_request(peer, request, cancelled, handler)
                    del request  # an idle worker must not hold the last take
                    gc.collect(1)  # a cancelled job leaves reference cycles, which retain its take

    def _process_request(self, peer: bytes, request: Message, cancelled: Event, handler: Callable[..., dict]) -> None:
        next_progress_time = 0.0

        def send(kind: str, fields: dict) -> None:
            self._send(peer, Message(kind, request.id, fields))

        def progress(done: float, stage: str) -> None:
            nonlocal next_progress_time
            if cancelled.is_set():
                raise _CancelledError
            if time.monotonic() >= next_progress_time:
                next_progress_time = time.monotonic() + _PROGRESS_SECONDS
                send("progress", {"done": done, "stage": stage})

        try:
            progress(0, "Starting")
            send("result", handler(request, progress=progress, device=self.device))
        except _CancelledError:
            send("cancelled", {})
        except (RigFlowError, ProtocolError) as error:
            send("error", {"text": str(error)})
        except Exception as error:
            log.exception("The %s request failed.", request.kind)
            cause = f"{type(error).__name__}: {str(error).partition(chr(10))[0]}"
            send("error", {"text": f"the backend failed ({cause}); try again, and report it if it stays"})
