"""Lift and Fit on input that has the points of the hands."""

import numpy as np
import pytest
import torch

import rigflow
from rigflow.demo.walk import make_walk
from rigflow.formats.hand_points import match_hand_columns
from rigflow.geometry import so3
from rigflow.mapping.binding import bind
from rigflow.mapping.hand_conversion import to_hand
from rigflow.motion import body, hand
from rigflow.motion.skeleton_template import HUMAN
from rigflow.motion.standard_skeleton import make_standard_clip
from tests.support.hands import add_hands, make_hand_motion
from tests.support.views import (
    NAMES_WITH_HANDS,
    compute_hand_points,
    compute_human_points,
    convert_to_layout,
    project_keypoints,
    write_cameras,
    write_openpose,
    write_trc,
)

WRISTS = [arm[2] for arm in body.ARMS]
WALK = make_walk(1)
WALK.rotations[:, WRISTS] = so3.exp(torch.tensor([[0.7, 0, 0.3], [-0.5, 0.2, 0]]))
POSES = torch.stack([make_hand_motion(len(WALK.root), seed) for seed in (0, 1)], 1)
HAND_POINTS = compute_hand_points(WALK, POSES)


def project_body_and_hands(layout, seed=0):
    """Return the body's keypoints in `layout`, and the hands' (frames, 42, 3), with noise of 2 mm."""
    points = torch.cat([compute_human_points(WALK), HAND_POINTS], 1)
    keypoints = project_keypoints(points, HUMAN, range(points.shape[1]), np.random.default_rng(seed), 0.0012)[0]
    values = torch.cat([keypoints.positions, keypoints.confidence[..., None]], 2).numpy()
    return convert_to_layout(keypoints, layout), values[:, len(HUMAN.points) :]


def measure_finger_degrees(clip):
    return [float(so3.angle(to_hand(clip, b), POSES[:, b.side])[:, 1:].mean().rad2deg()) for b in bind(clip).hands]


def measure_wrist_degrees(clip):
    rotations = torch.stack([clip.local(clip.skeleton.index(body.NAMES[wrist])) for wrist in WRISTS], 1)
    return float(so3.angle(rotations, WALK.rotations[:, WRISTS]).mean().rad2deg())


@pytest.fixture(scope="module")
def trc_path(tmp_path_factory):
    points = torch.cat([compute_human_points(WALK)[:, HUMAN.index(*HUMAN.core)], HAND_POINTS], 1).numpy()
    points += np.random.default_rng(0).normal(0, 0.002, points.shape)
    points[20:24, 12:33] = np.nan
    return write_trc(tmp_path_factory.mktemp("hands") / "take.trc", points, NAMES_WITH_HANDS)


def test_fit_recovers_fingers_under_mixamo_names(trc_path):
    clip = rigflow.fit(trc_path)
    assert {*clip.skeleton.names} == {*body.NAMES, *hand.FINGER_JOINT_NAMES}
    assert max(measure_finger_degrees(clip)) < 7
    tips = clip.world()[1][:, [clip.skeleton.index(f"{side}HandIndex3") for side in body.SIDES]] / 100
    assert (tips - HAND_POINTS[:, [7, 28]]).norm(dim=-1).mean() < 0.01


def test_fitted_fingers_go_onto_another_rig(trc_path):
    rig = add_hands(make_standard_clip(WALK[:1], 30), torch.eye(3).expand(1, hand.COUNT, 3, 3), "unreal5", rolled=True)
    assert max(measure_finger_degrees(rigflow.fit(trc_path, onto=rig))) < 9


def test_lift_recovers_fingers_and_wrists_from_wholebody():
    keypoints, hands = project_body_and_hands("coco-wholebody")
    keypoints[:, 91:] = hands
    clip = rigflow.lift(keypoints, size=(1280, 720))
    assert max(measure_finger_degrees(clip)) < 12
    assert measure_wrist_degrees(clip) < 25


def test_openpose_hand_that_is_not_on_the_arm_is_ignored(tmp_path):
    keypoints, hands = project_body_and_hands("body-25", seed=1)
    hands[:, 21:, 1] -= 200
    without_hands = write_openpose(tmp_path / "zeros", np.concatenate([keypoints, 0 * hands], 1)[:5])
    assert {*rigflow.lift(without_hands).skeleton.names} == {*body.NAMES}
    clip = rigflow.lift(write_openpose(tmp_path / "frames", np.concatenate([keypoints, hands], 1)))
    assert measure_finger_degrees(clip)[0] < 12
    assert np.ptp(clip.rotations[:, clip.skeleton.index("RightHandIndex2")], axis=0).max() < 1e-6


def test_hands_are_triangulated_from_several_cameras(tmp_path):
    clip = rigflow.lift(write_cameras(tmp_path, torch.cat([compute_human_points(WALK), HAND_POINTS], 1)))
    assert max(measure_finger_degrees(clip)) < 7


def test_single_image_has_fingers():
    keypoints, hands = project_body_and_hands("coco-wholebody")
    keypoints[:, 91:] = hands
    clip = rigflow.lift(keypoints[:1], size=(1280, 720))
    assert so3.angle(to_hand(clip, bind(clip).hands[0]), POSES[:1, 0])[:, 1:].mean().rad2deg() < 16


@pytest.mark.parametrize(
    "names",
    [
        "mixamorig:RightHandIndex1 mixamorig:RightHandIndex2 mixamorig:RightHandIndex3 mixamorig:RightHandIndex4",
        "right_forefinger1 right_forefinger2 right_forefinger3 right_forefinger4",
        "right_index_finger_mcp right_index_finger_pip right_index_finger_dip right_hand_index_finger_tip",
        "index_metacarpal_r index_01_r index_02_r index_03_r index_end_r",
        "RightHandIndex1 RightHandIndex2 RightHandIndex3 RightHandIndex4 RightHandIndexEnd",
    ],
)
def test_finger_columns_are_matched_by_name(names):
    names = ["right_wrist", "right_foot_index", "RightForeArm", *names.split()]
    labels = match_hand_columns(names, len(names), is_3d=True)
    assert labels[:3] == ["1Hand", "-", "-"]
    assert labels[-4:] == ["1HandIndex1", "1HandIndex2", "1HandIndex3", "1HandIndexTip"]


def test_smplx_joints_have_hands_and_smpl_joints_do_not():
    labels = match_hand_columns(None, 127, is_3d=True)
    assert [labels[index] for index in (20, 25, 37, 54, 66, 75)] == [
        *("0Hand", "0HandIndex1", "0HandThumb1", "1HandThumb3", "0HandThumbTip", "1HandPinkyTip")
    ]
    assert match_hand_columns(None, 45, is_3d=True) is None
