"""A connection that drops during a job, through a relay on loopback. The job resumes or ends with an error."""

import time
from contextlib import closing
from dataclasses import replace

import numpy as np
import pytest

from rigflow.demo.walk import make_walk
from rigflow.motion.standard_skeleton import make_standard_clip
from rigflow_protocol.client import Client
from tests.support.backend import collect_replies, make_request, wait_for_terminal_message
from tests.support.relay import Relay

pytestmark = pytest.mark.timeout(120)

SHORT_REQUEST = make_request(make_standard_clip(make_walk(1), 30))


def make_long_request(repeat_count):
    return SHORT_REQUEST | {"channels": np.tile(SHORT_REQUEST["channels"], repeat_count)}


@pytest.fixture
def relay(ticket):
    with closing(Relay(int(ticket.address.rpartition(":")[2]))) as relay:
        yield relay


@pytest.fixture
def remote(ticket, relay):
    with closing(Client(replace(ticket, address=f"tcp://127.0.0.1:{relay.port}"))) as remote:
        assert wait_for_terminal_message(remote, "inspect", SHORT_REQUEST).kind == "result"
        yield remote


def assert_job_lost(remote, request):
    reply = collect_replies(remote, request)[-1]
    assert reply.kind == "error"
    assert "disconnected or restarted, and has lost the job" in reply.fields["text"]
    # This also fails on a second terminal message.
    assert wait_for_terminal_message(remote, "clean", SHORT_REQUEST).kind == "result"


def test_job_resumes_after_half_open_drop(relay, remote):
    request = remote.send("clean", make_long_request(300))
    assert remote.receive(60).kind == "progress"
    relay.drop_connections(half_open=True)
    reply = collect_replies(remote, request)[-1]
    assert (reply.kind, reply.fields["channels"].shape[-1]) == ("result", 9000)


def test_job_fails_when_backend_sees_disconnect(relay, remote, client):
    request = remote.send("clean", make_long_request(1000))
    assert remote.receive(60).kind == "progress"
    relay.accepting = False
    relay.drop_connections()
    # This request is queued behind the job, which has therefore ended.
    assert wait_for_terminal_message(client, "inspect", SHORT_REQUEST).kind == "result"
    relay.accepting = True
    assert_job_lost(remote, request)


def test_job_fails_when_request_is_lost(relay, remote):
    relay.discard["requests"] = True
    request = remote.send("clean", make_long_request(100))
    assert relay.discarded.wait(30)
    relay.drop_connections()
    assert_job_lost(remote, request)


def test_job_fails_when_result_is_lost(relay, remote, client):
    relay.discard["replies"] = True
    request = remote.send("clean", SHORT_REQUEST)
    assert relay.discarded.wait(30)
    assert wait_for_terminal_message(client, "inspect", SHORT_REQUEST).kind == "result"
    relay.drop_connections(half_open=True)
    assert_job_lost(remote, request)


def test_receive_honours_timeout_while_disconnected(relay, remote):
    relay.accepting = False
    relay.drop_connections()
    remote.send("clean", SHORT_REQUEST)
    start = time.monotonic()
    assert remote.receive(2.5) is None
    assert 2.4 < time.monotonic() - start < 10
