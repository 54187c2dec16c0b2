"""Requests for a real backend, and its replies."""

import subprocess
from contextlib import contextmanager
from dataclasses import replace

import numpy as np

from rigflow.geometry import kinematics
from rigflow_protocol.armature import CHANNELS, LOCATION, ROTATION, SCALE, Armature
from rigflow_protocol.messages import ENDINGS
from tests.support.paths import PROGRAM


@contextmanager
def run_server(*options):
    """Yield a backend's process, and the first line that it prints."""
    with subprocess.Popen([PROGRAM, "serve", *options], stdout=subprocess.PIPE, text=True) as backend:
        try:
            yield backend, backend.stdout.readline()
        finally:
            backend.kill()


def make_request(clip):
    """Return the request fields for `clip`, as an armature whose bones have identity rest rotations."""
    skeleton, count = clip.skeleton, len(clip.skeleton.names) + 1
    channels = np.zeros((count, CHANNELS, len(clip)), np.float32)
    channels[:, SCALE] = channels[0, ROTATION.start] = 1
    channels[1:, ROTATION] = clip.rotations.transpose(1, 2, 0)
    channels[1:, LOCATION] = (clip.translations - skeleton.rest_translations).transpose(1, 2, 0)
    rest = replace(clip, rotations=skeleton.rest_rotations[None], translations=skeleton.rest_translations[None]).world()
    rest = np.concatenate([np.eye(4, dtype=np.float32)[None], kinematics.make_rigid_transforms(*rest)[0].numpy()])
    all_false, all_true, parents = np.zeros(count, bool), np.ones(count, bool), np.array([-2, *skeleton.parents]) + 1
    armature = Armature(
        ["", *skeleton.names],
        ["QUATERNION"] * count,
        parents,
        rest,
        all_false,
        all_true,
        all_true,
        channels,
        np.ones((count, CHANNELS), bool),
    )
    return armature.fields() | {"fps": clip.fps}


def collect_replies(client, *requests):
    """Return every message up to the terminal message of each of `requests`."""
    messages, pending = [], set(requests)
    while pending:
        messages.append(client.receive(60))
        if messages[-1].kind in ENDINGS:
            pending.remove(messages[-1].id)
    return messages


def wait_for_terminal_message(client, kind, fields=None):
    return collect_replies(client, client.send(kind, fields))[-1]
