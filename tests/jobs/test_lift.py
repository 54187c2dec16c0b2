import logging
from dataclasses import replace

import numpy as np
import pytest
import torch

import rigflow
from rigflow.demo.walk import make_walk
from rigflow.formats.markers import read_markers
from rigflow.jobs.lift import lift_people
from rigflow.models import weights
from rigflow.models.lifter import HumanLifter
from rigflow.motion import body
from rigflow.motion.points import Points
from rigflow.motion.quadruped import QUADRUPED
from rigflow.motion.skeleton_template import HUMAN
from rigflow.motion.standard_skeleton import make_standard_clip
from rigflow.reconstruction.hypotheses import Sampling, lift_frames
from tests.support.paths import unpack_keypoints
from tests.support.views import (
    H36M,
    SIZE,
    compute_human_points,
    convert_to_layout,
    get_core_points,
    make_trot_points,
    measure_aligned_error_mm,
    project_keypoints,
    write_openpose,
)

CORE = HUMAN.index(*HUMAN.core)
WALK = compute_human_points(make_walk(3))


def make_keypoints(layout="h36m", seed=0, points=WALK, **camera):
    return convert_to_layout(
        project_keypoints(points, HUMAN, range(26), np.random.default_rng(seed), **camera)[0], layout
    )


def measure_error_mm(clip, frames=slice(None)):
    return float(measure_aligned_error_mm(get_core_points(clip), WALK[:, CORE])[frames].mean())


@pytest.fixture(scope="module")
def lifter():
    return weights.load(HumanLifter, torch.device("cpu"))


@pytest.fixture(scope="module")
def view():
    keypoints = project_keypoints(WALK, HUMAN, H36M, np.random.default_rng(0))[0]
    return keypoints.positions * torch.tensor([1, -1]), keypoints.confidence


def test_lifter_is_invariant_to_framing_and_missing_point_positions(lifter, view):
    positions, confidence = view
    moved = torch.where(confidence[..., None] > 0, 0.01 * positions + 7, 99)
    assert torch.allclose(
        lifter.estimate(moved, confidence).mean, lifter.estimate(positions, confidence).mean, atol=0.01
    )


def test_flipped_hypotheses_make_lifter_symmetric(lifter, view):
    positions, confidence, mirror = view[0] / 1e4, view[1], torch.tensor([-1, 1, 1])
    expected = lift_frames(lifter, positions, confidence, Sampling()).points
    mirrored = lift_frames(
        lifter, positions[:, HUMAN.mirror] * mirror[:2], confidence[:, HUMAN.mirror], Sampling()
    ).points
    assert torch.allclose(mirrored[:, HUMAN.mirror] * mirror, expected, atol=2e-3)


def test_uncertainty_is_highest_for_depth_and_missing_points(lifter, view):
    positions, confidence = view[0] / 1e4, view[1].clone()
    wrist = HUMAN.index("LeftWrist")[0]
    confidence[:45, wrist] = 0
    lifted = lift_frames(lifter, positions, confidence, Sampling(20))
    assert lifted.std[:, CORE, 2].mean() > 1.5 * lifted.std[:, CORE, :2].mean()
    for uncertainty in (lifted.std.norm(dim=-1), lifted.hypothesis_std):
        assert uncertainty[:45, wrist].mean() > 1.2 * uncertainty[45:, wrist].mean()


@pytest.mark.parametrize("layout", ["h36m", "coco", "openpose-coco", "body-25", "body-25b", "halpe-26", "mediapipe"])
def test_lift_recognises_every_layout(layout):
    assert measure_error_mm(rigflow.lift(make_keypoints(layout))) < 35


def test_normalised_coordinates_match_pixel_coordinates():
    pixels, normalised = (
        rigflow.lift(make_keypoints()[:20] / np.array([*scale, 1]), size=SIZE) for scale in ((1, 1), SIZE)
    )
    assert (get_core_points(pixels) - get_core_points(normalised)).abs().max() < 0.02


def test_sequence_is_more_accurate_and_smoother_than_independent_frames():
    moving, still = (rigflow.lift(make_keypoints(), size=SIZE, still=still) for still in (False, True))
    assert measure_error_mm(moving) < 0.85 * measure_error_mm(still) < 45
    assert (
        get_core_points(moving).diff(n=2, dim=0).norm(dim=-1).mean()
        < 1.5 * WALK[:, CORE].diff(n=2, dim=0).norm(dim=-1).mean()
    )


@pytest.mark.parametrize("follow", [False, True], ids=["tripod", "dolly"])
@pytest.mark.parametrize("seed", [1, 2])
def test_lift_recovers_root_motion_with_planted_feet_on_level_floor(follow, seed):
    clip = rigflow.lift(make_keypoints("body-25", seed, follow=follow, noise=0.005), size=SIZE)
    result, ground_truth = get_core_points(clip), WALK[:, CORE]
    assert float((result[-1] - result[0]).mean(0).norm()) == pytest.approx(
        float((ground_truth[-1] - ground_truth[0]).mean(0).norm()), rel=0.2
    )
    assert (result - ground_truth)[..., 1].abs().mean() < 0.05
    ankles = result[:, [5, 11]].diff(dim=0).norm(dim=-1)
    assert (ankles.amin(1) < 1e-4).float().mean() > (0.25 if follow else 0.6)  # a dolly hides the path


def test_hops_on_ledge_stay_level_and_drop_is_kept():
    seconds = torch.arange(130) / 30
    hops = sum((0.3 - 4.9 * (seconds - peak) ** 2).relu() for peak in (0.9, 1.8))
    heights = torch.where(seconds < 2.55, 1.5 + hops, (1.8 - 4.9 * (seconds - 2.8) ** 2).relu())
    points = WALK[0] + torch.stack([0 * seconds, heights, 1.2 * (seconds - 2.55).clamp(0, 0.85)], 1)[:, None]
    result = get_core_points(rigflow.lift(make_keypoints("coco", 1, points, noise=0.003, missing=0), size=SIZE))
    start, between, before_drop, landed, end = result[[5, 40, 70, 110, -1]][:, [5, 11], 1].amin(1).tolist()
    assert (between, before_drop) == pytest.approx((start, start), abs=0.08)
    assert (landed, end) == pytest.approx((0.08, 0.08), abs=0.08)
    assert start - end == pytest.approx(1.5, abs=0.3)


def test_people_are_lifted_at_their_relative_positions(tmp_path):
    camera_points = [WALK[:12] + torch.tensor(offset) for offset in ([-1.0, -1, -5], [1.0, -1, -6.5])]
    pixels = [1000 * p[..., :2] / -p[..., 2:] * torch.tensor([1, -1]) + torch.tensor(SIZE) / 2 for p in camera_points]
    people = [convert_to_layout(Points(HUMAN, each, torch.ones(each.shape[:2])), "body-25") for each in pixels]
    first, second = map(get_core_points, lift_people(write_openpose(tmp_path / "two", *people), size=SIZE, focal=1000))
    assert (second - first).mean((0, 1)).tolist() == pytest.approx([2, 0, -1.5], abs=0.3)


def test_lift_repairs_swapped_limbs_and_outliers():
    clean = project_keypoints(WALK, HUMAN, H36M, np.random.default_rng(3))[0]
    positions = clean.positions.clone()
    for frames, swap in ((slice(20, 26), 4), (slice(50, 58), 7), (slice(70, 71), 1)):
        positions[frames] = positions[frames][:, HUMAN.swaps[swap]]
    positions[35, HUMAN.index("LeftWrist")] += 150
    result = rigflow.lift(convert_to_layout(replace(clean, positions=positions), "h36m"))
    assert (
        measure_aligned_error_mm(
            get_core_points(result), get_core_points(rigflow.lift(convert_to_layout(clean, "h36m")))
        )
        .mean(1)
        .max()
        < 20
    )


def test_empty_frames_are_kept_and_interpolated():
    values = make_keypoints()
    values[:5] = values[40:50] = 0
    values[-3:] = np.nan
    clip = rigflow.lift(values)
    assert len(clip) == 90
    assert measure_error_mm(clip, slice(40, 50)) < 70
    assert get_core_points(clip).diff(dim=0).norm(dim=-1).max() < 0.2


@pytest.mark.parametrize("fps", [12, 60, 120])
def test_lift_preserves_frame_count_at_any_rate(fps):
    points = compute_human_points(make_walk(2, fps))
    clip = rigflow.lift(make_keypoints(points=points), fps=fps)
    assert (len(clip), clip.fps) == (len(points), fps)
    assert measure_aligned_error_mm(get_core_points(clip), points[:, CORE]).mean() < 40


@pytest.mark.parametrize("frame_count", [1, 2, 3, 4, 5])
def test_very_short_takes_give_upright_poses_without_knee_hyperextension(frame_count):
    clip = rigflow.lift(make_keypoints("coco", missing=0)[:frame_count])
    assert measure_aligned_error_mm(get_core_points(clip), WALK[:frame_count, CORE]).mean() < 55
    assert (get_core_points(clip) - WALK[:frame_count, CORE])[..., 1].abs().mean() < 0.08
    assert (clip.rotations[:, clip.skeleton.index("LeftLeg"), :2].prod(-1) > -0.03).all()


def test_tracking_separates_two_crossing_people(tmp_path, caplog):
    near, far = make_keypoints("body-25", 4, missing=0), make_keypoints("body-25", 4, missing=0, points=WALK.flip(0))
    far[..., :2] = 0.7 * far[..., :2] + 0.3 * np.array(SIZE) / 2
    people = np.stack([near, far])
    people[:, ::2] = people[::-1, ::2].copy()  # detectors list them in any order
    directory = write_openpose(tmp_path / "two", *people)
    with caplog.at_level(logging.INFO, "rigflow"):
        first, second = rigflow.lift(directory), rigflow.lift(directory, person=2)
    assert caplog.text.count("person 1 was followed, of 1 (around x") == 1
    assert measure_error_mm(first) < 35
    assert measure_aligned_error_mm(get_core_points(second), WALK.flip(0)[:, CORE]).mean() < 40
    with pytest.raises(rigflow.RigFlowError, match="no person 3; choose from 1"):
        rigflow.lift(directory, person=3)


def test_lift_retargets_onto_given_rig():
    motion = make_walk(1)
    offsets = motion.offsets * (1 + 0.3 * body.make_joint_mask(body.ARMS[0] + body.ARMS[1]))[:, None]
    rig = make_standard_clip(replace(motion, offsets=offsets), 24)
    clip = rigflow.lift(make_keypoints(), onto=rig)
    assert (clip.skeleton, len(clip), clip.fps) == (rig.skeleton, 90, 30)
    assert (
        measure_aligned_error_mm(
            get_core_points(clip), compute_human_points(replace(make_walk(3), offsets=offsets))[:, CORE]
        ).mean()
        < 40
    )
    assert get_core_points(clip)[:, [5, 11], 1].amin(1).median() == pytest.approx(0.08, abs=0.03)


@pytest.mark.parametrize("layout", ["animal3d", "ap-10k", "badja"])
def test_lift_reconstructs_trotting_quadruped(layout):
    ground_truth = make_trot_points()
    values = convert_to_layout(
        project_keypoints(ground_truth, QUADRUPED, range(26), np.random.default_rng(1), 0.005)[0], layout
    )
    result = get_core_points(rigflow.lift(values, species="quadruped"), QUADRUPED)
    ground_truth = ground_truth[:, QUADRUPED.index(*QUADRUPED.core)]
    assert (
        measure_aligned_error_mm(result, ground_truth).mean()
        < 0.7 * measure_aligned_error_mm(ground_truth.mean(0).expand_as(ground_truth), ground_truth).mean()
    )


@pytest.mark.parametrize(
    ("values", "options", "message"),
    [
        (np.ones((9, 20, 2)), {}, "20 points are in no layout.*coco \\(17\\).*LeftElbow"),
        (np.zeros((9, 17, 3)), {}, "nobody in it"),
        (np.ones((9, 17, 4)), {}, "shape"),
        (make_keypoints(), {"layout": "body-25"}, "it has 17 points, and the layout has 25"),
        (make_keypoints(), {"layout": "Nose,Wing"}, "no point called 'Wing'"),
        (make_keypoints(), {"fps": 0}, "real rate"),
        (make_keypoints(), {"species": "bird"}, "no species"),
        (make_keypoints(), {"size": (0, 720)}, "above zero"),
        (make_keypoints()[:, :3], {"layout": "Pelvis,RHip,RKnee"}, "no frame shows 5"),
    ],
)
def test_errors_name_cause(values, options, message):
    with pytest.raises(rigflow.RigFlowError, match=message):
        rigflow.lift(values, **options)


def test_lifted_real_detections_match_four_camera_triangulation(material, tmp_path):
    points = read_markers(material / "samples/noisy/triangulated.trc", None)
    cameras = sorted((unpack_keypoints(tmp_path) / "four_cameras").glob("*_json"))
    errors = [
        measure_aligned_error_mm(get_core_points(rigflow.lift(directory, fps=60)), points.positions[:, CORE]).mean()
        for directory in cameras
    ]
    assert len(errors) == 4
    assert max(errors) < 75
