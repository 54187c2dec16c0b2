import numpy as np
import pytest
import torch

import rigflow
from rigflow.demo.walk import make_walk
from rigflow.geometry import so3
from rigflow.mapping.binding import bind
from rigflow.motion import body
from rigflow.motion.standard_skeleton import make_standard_clip
from tests.support.rigs import make_rig_clip
from tests.support.takes import make_crawl

WALK = make_standard_clip(make_walk(4), 30)
FEET = ["LeftFoot", "RightFoot", "LeftToeBase", "RightToeBase"]


def get_positions(clip, *names):
    return clip.world()[1][:, [clip.skeleton.index(name) for name in names]]


def get_planted_mask(feet, fps=30, metres=0.01):
    return torch.gradient(feet, dim=0)[0].norm(dim=-1) * fps * metres < 0.05


def assert_unchanged_outside(edited, clip, start, stop):
    for name in ("rotations", "translations"):
        outside = np.r_[:start, stop : len(clip)]
        assert np.array_equal(getattr(edited, name)[outside], getattr(clip, name)[outside], equal_nan=True)


@pytest.mark.parametrize(
    ("fps", "options"),
    [(30, {}), (120, {"rest": "A", "rolled": True, "unit": 1.0, "z_up": True}), (12, {"unit": 1000.0})],
)
def test_raised_hand_meets_target_smoothly_and_keeps_feet_and_other_frames(fps, options):
    clip, frame = make_rig_clip(make_walk(4, fps), fps=fps, **options), 2 * fps
    unit, offset = options.get("unit", 100), 0.25 * torch.eye(3)[2 if options.get("z_up") else 1]
    bones = bind(clip).bone_map
    edited = rigflow.edit_motion(clip, offsets={frame: {bones["RightHand"]: unit * offset}}, frames=(fps, 3 * fps))
    before, after = (get_positions(each, *map(bones.get, body.NAMES)) / unit for each in (clip, edited))
    change = after - before
    assert (change[frame, body.NAMES.index("RightHand")] - offset).norm() < 1e-3
    assert change[:, body.FEET][get_planted_mask(before[:, body.FEET], fps, 1)].norm(dim=-1).max() < 1e-3
    assert change.diff(2, 0).norm(dim=-1).max() * fps**2 < 8
    assert change[:, body.get_joint_indices("Head", "LeftHand")].norm(dim=-1).max() < 0.05
    assert_unchanged_outside(edited, clip, fps, 3 * fps)


def test_target_at_current_position_changes_nothing():
    edited = rigflow.edit_motion(WALK, targets={60: {"Head": get_positions(WALK, "Head")[60, 0]}})
    assert (edited.world()[1] - WALK.world()[1]).abs().max() < 0.02


def test_edits_combine_on_adjacent_frames_and_at_the_ends():
    offsets = {0: {"Head": (0, -4, 5)}, 60: {"LeftHand": (5, 20, 0)}, 61: {"Hips": (0, -12, 0)}}
    offsets[119] = {"RightHand": (0, 20, 0)}
    edited = rigflow.edit_motion(WALK, offsets=offsets)
    for frame, by_name in offsets.items():
        change = get_positions(edited, *by_name) - get_positions(WALK, *by_name)
        assert (change[frame] - torch.tensor([*by_name.values()])).norm() < 0.1
    feet = get_positions(WALK, *FEET)
    assert (get_positions(edited, *FEET) - feet)[get_planted_mask(feet)].abs().max() < 0.1
    assert (get_positions(edited, *FEET)[..., 1] - feet[..., 1].min()).min() > -0.5


def test_held_hand_keeps_position_and_orientation():
    hand, frames = WALK.skeleton.index("LeftHand"), range(52, 68)
    rotation, position = (values[60, hand] for values in WALK.world())
    position = position + torch.tensor([0, 20, 0])
    edited = rigflow.edit_motion(
        WALK,
        targets={frame: {"LeftHand": position} for frame in frames},
        orientations={frame: {"LeftHand": so3.to_wxyz(rotation)} for frame in frames},
    )
    rotations, positions = (values[frames, hand] for values in edited.world())
    assert (positions - position).norm(dim=1).max() < 0.1
    assert so3.angle(rotations, rotation).max() < 0.01
    assert_unchanged_outside(edited, WALK, 22, 98)


def test_target_on_planted_foot_moves_its_whole_footprint():
    feet = get_positions(WALK, "RightFoot")
    frames = torch.arange(45, 75)[get_planted_mask(feet)[45:75, 0]]
    frames = frames[frames < frames[0] + 15]
    edited = rigflow.edit_motion(WALK, offsets={int(frames[2]): {"RightFoot": (-12, 0, 0)}}, frames=(10, 110))
    assert ((get_positions(edited, "RightFoot") - feet)[frames] - torch.tensor([-12, 0, 0])).abs().max() < 0.1


def test_planted_hands_and_knees_stay():
    clip, names = make_standard_clip(make_crawl(3), 30), ("LeftHand", "RightHand", "LeftLeg", "RightLeg")
    contacts = [rigflow.Contact(name, 0, 90) for name in names]
    edited = rigflow.edit_motion(clip, offsets={45: {"Head": (0, -10, 0)}}, contacts=contacts)
    assert (get_positions(edited, "Head") - get_positions(clip, "Head"))[45, 0, 1] == pytest.approx(-10, abs=0.1)
    assert (get_positions(edited, *names) - get_positions(clip, *names)).abs().max() < 0.3


@pytest.mark.parametrize("frames", [None, (20, 120), (0, 100), (15, 110)])
def test_path_is_followed_without_foot_sliding(frames):
    hips = get_positions(WALK, "Hips")[:, 0]
    start, stop = frames or (0, 120)
    fractions = torch.linspace(0, 1, 30)[:, None]
    path = hips[start].lerp(hips[stop - 1], fractions) + (torch.pi * fractions).sin() * torch.tensor([50, 0, 0])
    edited = rigflow.edit_motion(WALK, path=path, frames=frames)
    assert (get_positions(edited, "Hips")[50:70, :, ::2] - path[:, ::2]).norm(dim=-1).amin(1).max() < 12
    before, after = (get_positions(clip, *FEET).diff(dim=0).norm(dim=-1) for clip in (WALK, edited))
    assert after[before < 0.05].max() < 0.1
    assert edited.world()[1].diff(2, 0).norm(dim=-1).max() < 1.5 * WALK.world()[1].diff(2, 0).norm(dim=-1).max()
    assert_unchanged_outside(edited, WALK, start, stop)


def test_unreachable_target_is_approached_with_a_warning(caplog):
    edited = rigflow.edit_motion(WALK, offsets={60: {"RightHand": (-300, 0, 0)}})
    assert "RightHand is out of reach on frame 60" in caplog.text
    assert (get_positions(edited, "RightHand") - get_positions(WALK, "RightHand"))[60, 0, 0] < -50
    feet = get_positions(WALK, *FEET)
    assert (get_positions(edited, *FEET) - feet)[get_planted_mask(feet)].abs().max() < 0.3


def test_static_take_with_gaps_is_edited_and_keeps_its_gaps():
    clip = WALK[:1].repeat_frames(40)
    clip.rotations[2] = np.nan
    edited = rigflow.edit_motion(clip, offsets={20: {"LeftHand": (0, 10, 0)}}, frames=(19, 22))
    assert (get_positions(edited, "LeftHand") - get_positions(clip, "LeftHand"))[20, 0, 1] == pytest.approx(10, abs=0.1)
    assert_unchanged_outside(edited, clip, 19, 22)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "nothing to edit"),
        ({"targets": {60: {"Tail": (0, 0, 0)}}}, "not a joint"),
        ({"targets": {"Head": (0, 0, 0)}}, "give targets as"),
        ({"targets": {60: {"Head": (0, np.nan, 0)}}}, "3 finite numbers"),
        ({"targets": {60: {"Head": (0, 1e30, 0)}}}, "km away"),
        ({"targets": {120: {"Head": (0, 0, 0)}}}, "within 0:120"),
        ({"targets": {5: {"Head": (0, 0, 0)}}, "frames": (30, 60)}, "within 30:60"),
        ({"orientations": {60: {"Head": (0, 0, 0, 0)}}}, "WXYZ"),
        ({"path": [(0, 0, 0)]}, "2 or more"),
        ({"path": [(0, 0, 0), (0, 500, 0)]}, "no horizontal length"),
        ({"path": [(900, 0, 0), (900, 0, 500)], "frames": (20, 100)}, "steps of"),
    ],
)
def test_invalid_edit_is_rejected(options, message):
    with pytest.raises(rigflow.RigFlowError, match=message):
        rigflow.edit_motion(WALK, **options)
