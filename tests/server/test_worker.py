"""The two worker threads, with a stub in place of the jobs."""

from queue import SimpleQueue
from threading import Event

import pytest

from rigflow.server import requests
from rigflow.server.worker import Workers
from rigflow_protocol.messages import Message


@pytest.mark.parametrize(("device", "concurrent"), [("cpu", True), ("cuda", True), ("mps", False)])
def test_requests_run_concurrently_except_on_mps(monkeypatch, device, concurrent):
    started, release, replies = {"clean": Event(), "drag": Event()}, Event(), SimpleQueue()

    def handle_request(request, progress, device):
        started[request.kind].set()
        assert release.wait(30)
        return {}

    monkeypatch.setattr(requests, "warm_up", lambda device: device)
    monkeypatch.setattr(requests, "handle_request", handle_request)
    workers = Workers(lambda peer, message: replies.put(message), device)
    workers.submit(b"peer", Message("clean", 1))
    assert started["clean"].wait(30)
    workers.submit(b"peer", Message("drag", 2))
    assert started["drag"].wait(30 if concurrent else 0.5) == concurrent
    release.set()
    messages = [replies.get(timeout=30) for _ in range(4)]
    assert {message.id for message in messages if message.kind == "result"} == {1, 2}


def test_queued_request_is_cancelled_while_another_job_runs(monkeypatch):
    started, release, replies = SimpleQueue(), Event(), SimpleQueue()

    def handle_request(request, progress, device):
        started.put(request.id)
        assert release.wait(30)
        return {}

    monkeypatch.setattr(requests, "warm_up", lambda device: device)
    monkeypatch.setattr(requests, "handle_request", handle_request)
    workers = Workers(
        lambda peer, message: message.kind == "progress" or replies.put((message.id, message.kind)), "cpu"
    )
    workers.submit(b"first", Message("clean", 1))
    assert started.get(timeout=30) == 1
    workers.submit(b"second", Message("clean", 2))
    workers.cancel(b"second", 2)
    assert replies.get_nowait() == (2, "cancelled")
    workers.submit(b"second", Message("clean", 3))
    release.set()
    assert [replies.get(timeout=30) for _ in range(2)] == [(1, "result"), (3, "result")]
    assert started.get_nowait() == 3
