"""A real backend process, over a real socket on loopback."""

import json
import subprocess
import time
from contextlib import closing
from dataclasses import replace

import numpy as np
import pytest
import torch

import rigflow
from rigflow.demo.walk import make_walk
from rigflow.geometry import so3
from rigflow.motion import body
from rigflow.motion.contacts import contacts_to_masks
from rigflow.motion.standard_skeleton import make_standard_clip
from rigflow_protocol.armature import ROTATION
from rigflow_protocol.client import Client, Ticket, new_keys
from rigflow_protocol.contacts import Contact, pack, unpack
from rigflow_protocol.messages import ENDINGS
from tests.support.backend import collect_replies, make_request, wait_for_terminal_message
from tests.support.paths import PROGRAM
from tests.support.takes import add_jitter, make_noisy_walk

pytestmark = pytest.mark.timeout(90)


def test_clean_reports_progress_and_matches_python_api(client):
    clip = make_standard_clip(make_noisy_walk(), 30)
    *progress, result = collect_replies(client, client.send("clean", make_request(clip)))
    assert {message.kind for message in progress} == {"progress"}
    assert result.fields["changed"].tolist() == list(range(1, 23))
    sent = so3.from_wxyz(torch.tensor(result.fields["channels"][:, ROTATION].transpose(2, 0, 1)))
    assert so3.angle(sent, so3.from_wxyz(torch.tensor(rigflow.clean(clip).rotations))).rad2deg().mean() < 0.1
    assert collect_replies(client, client.send("ping"))[-1].fields["device"] in ("cpu", "cuda", "mps")


def test_lock_applies_contact_edits_and_returns_locked_contacts(client):
    edit = Contact("LeftHand", 10, 14)
    request = make_request(make_standard_clip(make_walk(2), 30)) | {"contacts": pack([edit])}
    locked = unpack(collect_replies(client, client.send("lock", request))[-1].fields["contacts"])
    assert edit in locked
    assert {contact.joint for contact in locked} == {"LeftHand", "LeftFoot", "RightFoot", "LeftToeBase", "RightToeBase"}


def test_ping_and_cancel_work_during_job_and_next_job_runs(client):
    short = make_request(make_standard_clip(make_walk(3), 30))
    long_request = client.send("clean", short | {"channels": np.tile(short["channels"], 300)})
    queued = client.send("clean", short)
    assert client.receive(60).kind == "progress"
    ping = client.send("ping")
    assert collect_replies(client, ping)[-1].kind == "result"
    client.cancel(queued)
    client.cancel(long_request)
    after = client.send("inspect", make_request(make_standard_clip(make_walk(2), 30)))
    terminal_messages = [
        (m.id, m.kind) for m in collect_replies(client, long_request, queued, after) if m.kind in ENDINGS
    ]
    assert terminal_messages == [(queued, "cancelled"), (long_request, "cancelled"), (after, "result")]


@pytest.mark.parametrize(
    ("kind", "change", "cause"),
    [
        ("dance", {}, "no request 'dance'"),
        ("clean", {"fps": "fast"}, "fps must be"),
        ("clean", {"fps": 0}, "give its real rate"),
        ("clean", {"names": []}, "names must"),
        ("clean", {"parents": np.zeros(23, np.int32)}, "after its parent"),
        ("clean", {"channels": np.zeros((23, 3, 5))}, "channels must be an array of shape"),
        ("clean", {"rest": np.full((23, 4, 4), np.nan)}, "not finite"),
        ("lock", {"contacts": np.array([[99, 0, 5, 1]], np.int32)}, "joints from 0 to 7"),
        ("lock", {"contacts": np.zeros((1, 3), np.int32)}, "contacts must be an array of shape"),
    ],
)
def test_invalid_request_gets_error_and_backend_survives(client, kind, change, cause):
    response = collect_replies(client, client.send(kind, make_request(make_standard_clip(make_walk(1), 30)) | change))[
        -1
    ]
    assert response.kind == "error"
    assert cause in response.fields["text"]
    assert collect_replies(client, client.send("ping"))[-1].kind == "result"


def test_backend_listens_on_loopback_and_ignores_wrong_key(ticket, client):
    assert ticket.address.startswith("tcp://127.0.0.1:")
    with closing(Client(replace(ticket, client_secret=new_keys()[1]))) as unauthorised:
        unauthorised.send("ping")
        assert collect_replies(client, client.send("ping"))[-1].kind == "result"
        assert unauthorised.receive(1) is None


def test_launched_backend_exits_when_stdin_closes(tmp_path):
    (server_key, server_secret), (client_key, client_secret) = new_keys(), new_keys()
    with subprocess.Popen([PROGRAM, "serve", "--launched", tmp_path / "address"], stdin=subprocess.PIPE) as backend:
        backend.stdin.write(json.dumps({"server_secret": server_secret, "client_key": client_key}).encode() + b"\n")
        backend.stdin.flush()
        while not (tmp_path / "address").exists():
            time.sleep(0.02)
        with closing(Client(Ticket((tmp_path / "address").read_text(), server_key, client_secret))) as client:
            assert collect_replies(client, client.send("ping"))[-1].kind == "result"
        backend.stdin.close()
        assert backend.wait(30) == 0


@pytest.mark.parametrize(("fps", "frames"), [(15, None), (30, None), (120, None), (30, [0, 20])])
def test_clean_returns_contacts_of_whole_take(client, fps, frames):
    ground_truth = make_walk(8, fps)
    reply = wait_for_terminal_message(
        client, "clean", make_request(make_standard_clip(add_jitter(ground_truth, 1), fps)) | {"frames": frames}
    )
    planted = contacts_to_masks(unpack(reply.fields["contacts"]), 8 * fps)[0]
    stays_planted, speeds = (
        planted[1:] & planted[:-1],
        fps * ground_truth.positions[:, body.SUPPORTS].diff(dim=0).norm(dim=-1),
    )
    assert stays_planted[speeds < 0.03].float().mean() > (
        0.7 if frames else 0.85
    )  # outside a range, the take stays noisy
    assert not stays_planted[speeds > 0.8].any()
