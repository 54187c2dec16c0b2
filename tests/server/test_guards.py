"""A real backend's handling of malformed requests, disconnected clients and concurrent clients."""

import json
import os
import socket
import time
from contextlib import closing

import numpy as np
import pytest
import zmq
from hypothesis import HealthCheck, example, given, settings
from hypothesis import strategies as st

from rigflow.demo.walk import make_walk
from rigflow.motion.standard_skeleton import make_standard_clip
from rigflow.server.worker import MAX_PENDING_REQUESTS
from rigflow_protocol.armature import MAX_BONES, MAX_DEPTH
from rigflow_protocol.client import Client, Ticket
from rigflow_protocol.messages import MAX_HEADER_BYTES, Message, ProtocolError, encode
from tests.support.backend import collect_replies, make_request, run_server, wait_for_terminal_message

pytestmark = pytest.mark.timeout(200)

SHORT_REQUEST = make_request(make_standard_clip(make_walk(0.3), 30))
LONG_REQUEST = SHORT_REQUEST | {"channels": np.tile(SHORT_REQUEST["channels"], 9000)}
POSE_REQUEST = SHORT_REQUEST | {"channels": SHORT_REQUEST["channels"][..., :1]}
FILE_REQUEST = {"files": ["a.json"], "lengths": np.array([2]), "content": np.frombuffer(b"[]", np.uint8)}
REQUESTS = {
    "clean": SHORT_REQUEST
    | {"frames": [0, 5], "bones": ["Head"], "strength": 1, "bone_map": {}, "contacts": np.zeros((0, 4), int)},
    "fill": SHORT_REQUEST | {"keys": np.array([0, 4, 8]), "variation": 1},
    "fix": SHORT_REQUEST | {"pinned_places": ["Head"]},
    "reduce": SHORT_REQUEST | {"lengths": np.ones(23), "counts": np.full((23, 10), 9), "tolerance": np.full(9, 0.01)},
    "grab": POSE_REQUEST | {"keep": 0.5, "variation": 1},
    "follow": SHORT_REQUEST
    | {
        "matrices": np.tile(np.eye(4), (9, 23, 1, 1)),
        "watched": np.array([1]),
        "expected": np.tile(np.eye(4), (9, 1, 1, 1)),
        "handles": [{"control": 1, "bone": 1, "carrier": -1, "bends": []}],
    },
    "lift": FILE_REQUEST | {"size": np.array([9, 9]), "person": 1, "layout": "coco"},
    "drag": {"grip": "", "targets": {"Head": [0, 150, 0]}, "orientations": {"Head": [1, 0, 0, 0]}},
}
INVALID_VALUES = [
    None,
    True,
    -1,
    10**17,
    10**30,
    1e30,
    "",
    "x",
    [],
    [[]],
    [0],
    ["Head"],
    [-5, 10**17],
    [{}],
    {},
    {"Head": 1},
    {"Head": "x"},
]
ARRAY_MUTATIONS = {
    "NaN": lambda array: np.full(array.shape, np.nan),
    "infinite": lambda array: np.full(array.shape, np.inf),
    "huge": lambda array: np.full(array.shape, 1e11),
    "zero": lambda array: np.zeros_like(array),
    "negative": lambda array: np.full(array.shape, -3),
    "short": lambda array: array[..., :-1],
    "empty": lambda array: array[:0],
    "flat": lambda array: array.ravel(),
    "flags": lambda array: array > 0,
}
MUTATIONS = [
    (kind, name, change)
    for kind, fields in REQUESTS.items()
    for name, value in fields.items()
    if kind == "clean" or name not in SHORT_REQUEST or name == "channels"
    for change in ([*ARRAY_MUTATIONS, None] if isinstance(value, np.ndarray) else INVALID_VALUES)
]


@settings(
    max_examples=int(os.environ.get("RIGFLOW_FUZZ", 150)), suppress_health_check=[HealthCheck.function_scoped_fixture]
)
@given(st.sampled_from(MUTATIONS))
@example(("clean", "frames", [0]))
@example(("fill", "variation", True))
@example(("follow", "matrices", "zero"))
@example(("follow", "watched", "zero"))
@example(("follow", "handles", [{}]))
@example(("drag", "targets", {"Head": "x"}))
def test_mutated_field_never_causes_internal_error(client, mutation):
    kind, name, change = mutation
    fields = dict(REQUESTS[kind])
    if kind == "drag":
        fields["grip"] = wait_for_terminal_message(client, "grab", POSE_REQUEST).fields["grip"]
    fields[name] = (
        ARRAY_MUTATIONS[change](fields[name]) if isinstance(change, str) and change in ARRAY_MUTATIONS else change
    )
    assert "the backend failed" not in wait_for_terminal_message(client, kind, fields).fields.get("text", "")


def make_header(**changes):
    return json.dumps({"version": 1, "kind": "clean", "id": 5, "fields": {}, "arrays": []} | changes).encode()


@pytest.mark.parametrize(
    ("parts", "cause"),
    [
        ([b""], "malformed"),
        ([make_header()[:-9]], "malformed"),
        ([b"[" * 100_000], "malformed"),
        ([b" " * MAX_HEADER_BYTES + make_header()], "header is too long"),
        ([make_header(fields={"fps": float("nan")})], "holds NaN"),
        ([make_header(fields={"fps": 7}).replace(b"7", b"1e999")], "holds 1e999"),
        ([make_header(arrays=[["a", "<f4", [10**9]]]), b"1234"], "not what the header says"),
        ([make_header(arrays=[["a", "|O", [1]]]), b"12345678"], "not what the header says"),
        (encode(Message("clean", 5, SHORT_REQUEST))[:-1], "malformed"),
        ([make_header(version=2)], "different versions"),
    ],
)
def test_malformed_message_is_rejected_and_backend_survives(client, parts, cause):
    client._socket.send_multipart(parts)
    response = client.receive(30)
    assert response.kind == "error"
    assert cause in response.fields["text"]
    assert wait_for_terminal_message(client, "inspect", SHORT_REQUEST).kind == "result"


@pytest.mark.parametrize(
    ("bones", "cause"), [(MAX_BONES + 1, "more than 2048 bones"), (MAX_DEPTH + 1, "nested more than")]
)
def test_rig_over_size_limit_is_rejected(client, bones, cause):
    rig = {"names": ["bone"] * bones, "modes": ["XYZ"] * bones, "parents": np.arange(-1, bones - 1)}
    assert cause in wait_for_terminal_message(client, "clean", SHORT_REQUEST | rig).fields["text"]


def test_client_rejects_message_over_size_limit(client):
    with pytest.raises(ProtocolError, match="over 2 GB"):
        client.send("clean", {"channels": np.zeros(2**31, np.uint8)})


@pytest.mark.parametrize("name", ["../a.json", "/a.json", "..", "a\0", "a" * 300])
def test_uploaded_file_name_cannot_be_path(client, name):
    assert "plain names" in wait_for_terminal_message(client, "lift", FILE_REQUEST | {"files": [name]}).fields["text"]


def test_client_without_keys_gets_no_response(ticket):
    with zmq.Context() as context, context.socket(zmq.DEALER) as unauthenticated:
        unauthenticated.linger = 0
        unauthenticated.connect(ticket.address)
        unauthenticated.send_multipart(encode(Message("ping", 1)))
        assert not unauthenticated.poll(500)


def test_drag_is_not_blocked_by_other_clients_job(ticket, client):
    with closing(Client(ticket)) as other:
        long_request = other.send("clean", LONG_REQUEST)
        other.receive(60)
        drag_session = wait_for_terminal_message(client, "grab", POSE_REQUEST).fields["grip"]
        assert (
            wait_for_terminal_message(
                client, "drag", {"grip": drag_session, "targets": {"Head": [0, 150, 20]}, "live": True}
            ).kind
            == "result"
        )
        other.cancel(long_request)
        assert collect_replies(other, long_request)[-1].kind == "cancelled"


def test_jobs_of_disconnected_client_are_cancelled(ticket, client):
    with closing(Client(ticket)) as other:
        for _ in range(6):  # minutes of work
            other.send("clean", LONG_REQUEST)
        assert wait_for_terminal_message(other, "ping").kind == "result"
    start = time.monotonic()
    assert wait_for_terminal_message(client, "inspect", SHORT_REQUEST).kind == "result"
    assert time.monotonic() < start + 45


def test_pending_requests_per_client_are_limited(client):
    sent = [
        client.send("clean", LONG_REQUEST),
        *(client.send("clean", SHORT_REQUEST) for _ in range(MAX_PENDING_REQUESTS)),
    ]
    assert "waiting already" in collect_replies(client, sent[-1])[-1].fields["text"]
    for request in sent[-2::-1]:
        client.cancel(request)
    assert {reply.kind for reply in collect_replies(client, *sent[:-1])} <= {"progress", "cancelled"}


def test_pairing_code_survives_restart_and_key_file_is_private(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as occupied:
        options = "--listen", f"127.0.0.1:{occupied.getsockname()[1]}", "--keys", tmp_path / "keys"
        with run_server(*options) as (backend, _):
            assert backend.wait(30) == 1
    with run_server(*options) as (_, code):
        assert (tmp_path / "keys").stat().st_mode & 0o077 == 0
    with run_server(*options), closing(Client(Ticket.from_code(f' "{code}" '))) as client:
        assert wait_for_terminal_message(client, "ping").kind == "result"
    with pytest.raises(ProtocolError, match="not a whole pairing code"):
        Ticket.from_code(code[:-5])
