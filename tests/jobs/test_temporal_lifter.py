from copy import deepcopy
from dataclasses import replace

import numpy as np
import pytest
import torch

import rigflow
from rigflow.demo.walk import make_walk
from rigflow.models import weights
from rigflow.models.lifter import HumanLifter
from rigflow.models.temporal_lifter import TAP_SPACING
from rigflow.motion.body import FLIP
from rigflow.motion.skeleton_template import HUMAN
from rigflow.reconstruction import camera
from rigflow.reconstruction.hypotheses import Sampling, lift_frames
from rigflow.training import loop
from rigflow.training.library import Library, Run
from rigflow.training.lifter_data import get_detector_layouts
from rigflow.training.objectives import OBJECTIVES
from rigflow.training.window_projection import project_windows
from tests.support.views import (
    H36M,
    compute_human_points,
    convert_to_layout,
    get_core_points,
    measure_aligned_error_mm,
    project_keypoints,
)

CPU = torch.device("cpu")
WALK = make_walk(10)
KEYPOINTS, GROUND_TRUTH = project_keypoints(
    compute_human_points(WALK), HUMAN, H36M, np.random.default_rng(0), follow=True
)
RAYS, CONFIDENCE = camera.compute_rays(KEYPOINTS, None), KEYPOINTS.confidence


@pytest.fixture(scope="module")
def lifter():
    return weights.load(HumanLifter, CPU)


def lift_take(lifter, rays, confidence, hypotheses=2):
    return lift_frames(lifter, rays, confidence, Sampling(hypotheses), is_take=True)


def test_windows_beat_single_frames_and_join_without_jumps(lifter):
    single = lift_frames(lifter, RAYS, CONFIDENCE, Sampling()).points[:, H36M]
    temporal, expected = lift_take(lifter, RAYS, CONFIDENCE).points[:, H36M], GROUND_TRUTH[:, H36M]
    assert (
        measure_aligned_error_mm(temporal, expected).mean() < 0.75 * measure_aligned_error_mm(single, expected).mean()
    )
    residuals = temporal - expected + expected.mean(1, keepdim=True)
    steps = residuals.diff(dim=0).norm(dim=-1).mean(1)
    assert steps.max() < 3 * steps.median()


def test_take_is_symmetric_and_ignores_missing_point_positions(lifter):
    rays, confidence = RAYS[:40], CONFIDENCE[:40]
    mirrored = torch.where(confidence[..., None] > 0, rays * FLIP[:2], 5)[:, HUMAN.mirror]
    result = lift_take(lifter, mirrored, confidence[:, HUMAN.mirror]).points[:, HUMAN.mirror] * FLIP
    torch.testing.assert_close(result[:, H36M], lift_take(lifter, rays, confidence).points[:, H36M], atol=0.005, rtol=0)


def test_training_stride_matches_inference_stride(lifter):
    dense, strided = (lifter.estimate_windows(RAYS[None, :97], CONFIDENCE[None, :97], s) for s in (1, TAP_SPACING))
    assert (dense.mean[::TAP_SPACING] - strided.mean).norm(dim=-1).mean() < 0.003


def test_hypotheses_of_take_differ_most_at_occluded_point(lifter):
    confidence, wrist = CONFIDENCE[:30].clone(), HUMAN.names.index("LeftWrist")
    confidence[:, wrist] = 0
    scatter = lift_take(lifter, RAYS[:30], confidence, 10).hypothesis_std.mean(0)
    assert scatter[wrist] == scatter[H36M].max()


@pytest.mark.parametrize("frame_count", [1, 2, 5, 161])
def test_take_of_any_length_with_empty_frames_is_finite(lifter, frame_count):
    confidence = CONFIDENCE[:frame_count].clone()
    confidence[1:150] = 0
    lifted = lift_take(lifter, RAYS[:frame_count], confidence)
    assert len(lifted.points) == frame_count
    assert all(values.isfinite().all() for values in vars(lifted).values())


def test_weights_without_temporal_network_lift_takes(lifter, tmp_path):
    legacy = deepcopy(lifter)
    del legacy.temporal
    weights.save(legacy, path := tmp_path / "legacy.safetensors", {})
    assert lifter.is_temporal
    assert not weights.load(HumanLifter, CPU, path).is_temporal
    clip = rigflow.lift(convert_to_layout(KEYPOINTS, "h36m")[:40], layout="h36m", weights=path)
    assert measure_aligned_error_mm(get_core_points(clip), GROUND_TRUTH[:40, HUMAN.index(*HUMAN.core)]).mean() < 35


def test_simulated_keypoints_are_projections_of_their_ground_truth():
    points = compute_human_points(WALK)[None, :49].expand(32, -1, -1, -1)
    rays, confidence, expected, up = project_windows(
        points, HUMAN, get_detector_layouts(HUMAN), np.random.default_rng(0)
    )
    heights = points[..., 1] - points[..., HUMAN.index(*HUMAN.core), 1].mean(2, keepdim=True)
    torch.testing.assert_close((expected * up[:, :, None]).sum(3), heights, atol=1e-4, rtol=0)
    valid_mask = (confidence > 0)[..., None]
    correlation = torch.cosine_similarity((rays * valid_mask).flatten(1), (expected[..., :2] * valid_mask).flatten(1))
    assert correlation.median() > 0.95


@pytest.mark.parametrize("fps", [30, 12], ids=["motion", "poses only"])
def test_temporal_objective_trains_only_temporal_network(lifter, tmp_path, fps):
    library, output = Library([Run(WALK, fps, ("walk",))]), tmp_path / "lifter.safetensors"
    objective = replace(OBJECTIVES["temporal"], steps=2, batch=32, learning_rate=0.05)
    loop.train(objective, library, library, output, CPU, start_from=weights.get_shipped_path(HumanLifter))
    trained = weights.load(HumanLifter, CPU, output).state_dict()
    changed = {name.split(".")[0] for name, value in lifter.state_dict().items() if not value.equal(trained[name])}
    assert changed == {"temporal"}
