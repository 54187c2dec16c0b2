from dataclasses import replace

import numpy as np
import pytest
import torch
from scipy.signal import butter, sosfiltfilt

import rigflow
from rigflow.demo.walk import make_walk
from rigflow.formats.markers import read_markers
from rigflow.geometry import so3
from rigflow.motion.skeleton_template import HUMAN
from tests.support.takes import make_crawl
from tests.support.views import compute_human_points, get_core_points, write_trc

CORE = HUMAN.index(*HUMAN.core)
WALK = compute_human_points(make_walk(3))[:, CORE] + torch.tensor([2.0, 0, -1])
NAMES = [name.replace("Left", "L").replace("Right", "R") for name in HUMAN.core]


def add_noise(points, std_metres, seed=0):
    return points + std_metres * torch.randn(points.shape, generator=torch.Generator().manual_seed(seed))


def measure_error_mm(clip, ground_truth=WALK):
    return 1000 * float((get_core_points(clip) - ground_truth).norm(dim=-1).mean())


@pytest.mark.parametrize(("noise", "max_error_mm"), [(0, 5), (0.01, 9), (0.04, 24)])
def test_fit_is_accurate_with_twelve_joints(noise, max_error_mm):
    assert measure_error_mm(rigflow.fit(add_noise(WALK, noise))) < max_error_mm


@pytest.mark.parametrize(("unit", "scale"), [("mm", 1000), ("cm", 100), ("m", 1000), ("", 1)])
@pytest.mark.parametrize("rotvec", [(0, 0, 0), (torch.pi / 2, 0, 0)], ids=["Y up", "Z up"])
def test_fit_detects_units_and_up_axis_despite_wrong_header(tmp_path, unit, scale, rotvec):
    child = 0.7 * WALK[:40]
    positions = scale * child @ so3.exp(torch.tensor(rotvec, dtype=torch.float32)).T
    assert measure_error_mm(rigflow.fit(write_trc(tmp_path / "take.trc", positions, NAMES, unit=unit)), child) < 5


def test_fit_beats_tuned_low_pass_filter():
    noisy = add_noise(WALK, 0.04)
    filtered = [sosfiltfilt(butter(2, hertz, fs=30, output="sos"), noisy, 0) for hertz in np.geomspace(1, 8, 13)]
    filter_error_mm = min(1000 * np.linalg.norm(points - WALK.numpy(), axis=-1).mean() for points in filtered)
    assert measure_error_mm(rigflow.fit(noisy)) < 0.75 * filter_error_mm


def test_fit_preserves_sliding_feet():
    sliding = WALK + torch.arange(len(WALK))[:, None, None] * torch.tensor([0.01, 0, 0])
    assert measure_error_mm(rigflow.fit(add_noise(sliding, 0.01)), sliding) < 9


def test_fit_recovers_unusual_spine_from_noisy_joints_without_flips():
    motion = make_walk(2)
    offsets = motion.offsets.clone()
    offsets[HUMAN.joints.index("Spine")] = torch.tensor([0, 0.015, -0.02])
    offsets[HUMAN.joints.index("Spine1")] = torch.tensor([0, 0.02, 0.01])
    offsets[HUMAN.joints.index("Spine2"), 1] += 0.15
    joints = replace(motion, offsets=offsets).world()[1]
    clip = rigflow.fit(add_noise(joints, 0.04))
    rotations, positions = (part[:, [clip.skeleton.index(name) for name in HUMAN.joints]] for part in clip.world())
    assert (positions / 100 - joints).norm(dim=-1).mean() < 0.018
    assert so3.angle(rotations[1:], rotations[:-1]).max() < 0.5


def test_fit_preserves_crawling_orientation():
    points = compute_human_points(make_crawl(2))[:, CORE]
    assert measure_error_mm(rigflow.fit(points), points) < 15


def test_fit_repairs_gaps_spikes_and_swaps(tmp_path):
    positions = add_noise(WALK, 0.005)
    positions[20:30, 2] = positions[50:54] = positions[:3, 11] = torch.nan
    positions[40, 4] += 0.5
    positions[70:74, [4, 5, 10, 11]] = positions[70:74, [10, 11, 4, 5]]
    result = get_core_points(rigflow.fit(write_trc(tmp_path / "take.trc", positions, NAMES)))
    assert (result - WALK).norm(dim=-1).max() < 0.1


@pytest.mark.parametrize("fps", [15, 60, 100])
def test_fit_preserves_frame_count_at_any_rate(fps):
    points = compute_human_points(make_walk(2, fps))[:, CORE]
    clip = rigflow.fit(add_noise(points, 0.005), fps=fps)
    assert (len(clip), clip.fps) == (len(points), fps)
    assert measure_error_mm(clip, points) < 9


@pytest.mark.parametrize("frame_count", [1, 3, 4])
def test_fit_handles_very_short_takes(frame_count):
    assert measure_error_mm(rigflow.fit(WALK[:frame_count]), WALK[:frame_count]) < 12


def test_fit_has_no_discontinuities_in_long_take():
    points = compute_human_points(make_walk(15))[:, CORE]
    residuals = get_core_points(rigflow.fit(add_noise(points, 0.01))) - points
    assert residuals.diff(dim=0).norm(dim=-1).mean(1).max() < 0.01


def test_fit_interpolates_long_gap_without_jump():
    clip = rigflow.fit(torch.cat([torch.full((50, 12, 3), torch.nan), WALK, torch.full((400, 12, 3), torch.nan), WALK]))
    assert get_core_points(clip).diff(dim=0).norm(dim=-1).max() < 1.2 * WALK.diff(dim=0).norm(dim=-1).max()


def test_fit_recovers_full_skeleton_from_smpl_joints():
    motion = make_walk(2)
    clip = rigflow.fit(motion.world()[1])
    indices = [clip.skeleton.index(name) for name in HUMAN.joints]
    assert (clip.world()[1][:, indices] / 100 - motion.world()[1]).norm(dim=-1).mean() < 0.005


@pytest.mark.extra
def test_c3d_and_trc_give_same_result(tmp_path):
    ezc3d = pytest.importorskip("ezc3d")
    positions = 1000 * WALK[:30]
    positions[5:8, 3] = torch.nan
    content = ezc3d.c3d()
    for name, value in (("RATE", [30]), ("LABELS", [f"Actor:{name}" for name in NAMES]), ("UNITS", ["mm"])):
        content["parameters"]["POINT"][name]["value"] = value
    content["data"]["points"] = np.concatenate([positions.numpy().T, np.ones((1, 12, 30))])
    content.write(str(tmp_path / "täke.c3d"))
    trc = rigflow.fit(write_trc(tmp_path / "take.trc", positions, NAMES, unit="mm"))
    assert measure_error_mm(rigflow.fit(tmp_path / "täke.c3d"), get_core_points(trc)) < 0.1


def test_fit_smooths_real_triangulation_without_displacing_it(material):
    path = material / "samples/noisy/triangulated.trc"
    measured, result = read_markers(path, None).positions[:, CORE], get_core_points(rigflow.fit(path))
    assert (result - measured).norm(dim=-1).mean() < 0.025
    assert result.diff(n=2, dim=0).norm(dim=-1).mean() < 0.15 * measured.diff(n=2, dim=0).norm(dim=-1).mean()


@pytest.mark.parametrize(
    ("points", "options", "message"),
    [
        (WALK[:, :11], {}, "11 points are in no layout"),
        (WALK, {"layout": ",".join([*NAMES[:11], "-"])}, "no point for RightAnkle"),
        (WALK * torch.nan, {}, "no frame has the point"),
        (WALK * 0 + 1, {}, "no frame shows a whole leg"),
        (WALK * torch.tensor([1, 1, -1]), {}, "it is mirrored"),
        (WALK, {"up": "W"}, "no axis 'W'"),
    ],
)
def test_errors_name_cause(points, options, message):
    with pytest.raises(rigflow.RigFlowError, match=message):
        rigflow.fit(points, **options)
