"""A studio's own weights, of any kind, in every job."""

import copy
import json
from contextlib import closing

import numpy as np
import pytest
import torch

import rigflow
from rigflow import RigFlowError
from rigflow.demo.walk import make_walk
from rigflow.models import weights
from rigflow.models.context import Context
from rigflow.models.motion_prior import MotionPrior
from rigflow.models.pose_prior import PosePrior
from rigflow.motion.skeleton_template import HUMAN
from rigflow.motion.standard_skeleton import make_standard_clip
from rigflow.server.fill import handle_fill
from rigflow_protocol.client import Client, Ticket
from tests.support.backend import make_request, run_server, wait_for_terminal_message
from tests.support.takes import add_jitter, add_pop
from tests.support.views import compute_human_points, convert_to_layout, project_keypoints

CPU = torch.device("cpu")
MOTION = add_jitter(make_walk(0.5))
CLIP, POINTS = make_standard_clip(MOTION, 30), compute_human_points(MOTION)
KEYPOINTS = convert_to_layout(project_keypoints(POINTS, HUMAN, range(26), np.random.default_rng(0))[0], "coco")
KEYPOINTS[5:10] = np.nan  # the motion prior fills the gap
MARKERS = POINTS[:, HUMAN.index(*HUMAN.core)].index_fill(0, torch.arange(5, 10), torch.nan)
BAD_POSE = make_standard_clip(add_pop(make_walk(0.2), "LeftLeg", slice(None), (-2.0, 0, 0)), 30)[:1]
JOBS = {
    "fill": lambda files: rigflow.fill(CLIP, frames=(5, 9), weights=files),
    "fit": lambda files: rigflow.fit(MARKERS, weights=files),
    "fix": lambda files: rigflow.fix_poses(BAD_POSE, weights=files)[0],
    "lift": lambda files: rigflow.lift(KEYPOINTS, weights=files),
    "pose": lambda files: rigflow.pose(CLIP, targets={"LeftHand": (30, 140, 20)}, keep=0, weights=files),
    "sample": lambda files: rigflow.sample(1, weights=files),
}


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    """Both priors, with perturbed weights, under names that do not give their kinds."""
    paths = [tmp_path_factory.mktemp("weights") / "mine.safetensors" for _ in range(2)]
    for kind, path in zip((MotionPrior, PosePrior), paths, strict=True):
        model = copy.deepcopy(weights.load(kind, CPU))
        for parameter in model.parameters():
            parameter.mul_(0.95)
        weights.save(model, path, {})
    return paths


@pytest.mark.parametrize("job", JOBS)
def test_job_selects_its_kinds_from_given_weights(files, job):
    shipped = [weights.get_shipped_path(kind) for kind in (MotionPrior, PosePrior)]
    assert np.abs(JOBS[job](files).rotations - JOBS[job](shipped).rotations).max() > 1e-4


def test_context_loads_each_file_as_its_own_kind(files):
    assert Context("cpu", weight_paths={MotionPrior: files}).load_model(PosePrior) is weights.load(
        PosePrior, CPU, files[1]
    )
    context = Context("cpu", weight_paths={MotionPrior: str(files[0])})
    assert context.load_model(MotionPrior) is weights.load(MotionPrior, CPU, files[0])
    assert context.load_model(PosePrior) is weights.load(PosePrior, CPU)


def test_unusable_and_conflicting_weights_are_rejected(files):
    with pytest.raises(RigFlowError, match="holds no pose model"):
        JOBS["sample"](files[0])
    with pytest.raises(RigFlowError, match="both hold a pose model"):
        JOBS["sample"]([files[1], weights.get_shipped_path(PosePrior)])


def test_serve_uses_given_weights(files):
    with (
        run_server(*(f"--weights={path}" for path in files)) as (_, line),
        closing(Client(Ticket(**json.loads(line)))) as client,
    ):
        reply = wait_for_terminal_message(client, "fill", make_request(CLIP) | {"frames": [5, 9]})
    with torch.no_grad():
        custom, shipped = (
            handle_fill(make_request(CLIP) | {"frames": [5, 9]}, Context(weight_paths={MotionPrior: paths}))
            for paths in (files, None)
        )
    assert np.allclose(reply.fields["channels"], custom["channels"], atol=1e-4)
    assert not np.allclose(reply.fields["channels"], shipped["channels"], atol=1e-4)
