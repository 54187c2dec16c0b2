"""3D points in another order, in a plane, of several subjects, and from several cameras."""

import numpy as np
import pytest
import torch

import rigflow
from rigflow.demo.walk import make_walk
from rigflow.formats.calibration import read_calibration
from rigflow.formats.markers import read_markers
from rigflow.jobs.fit import FitOptions, fit_people, read_points
from rigflow.models.context import Context
from rigflow.motion.skeleton_template import HUMAN
from tests.support.paths import unpack_keypoints
from tests.support.views import (
    compute_human_points,
    get_core_points,
    measure_aligned_error_mm,
    write_cameras,
    write_trc,
)

CORE = HUMAN.index(*HUMAN.core)
MOTION = make_walk(1)
POINTS = compute_human_points(MOTION)
LIMBS = POINTS[:, CORE]


@pytest.mark.parametrize(
    "order", [range(12), [0, 6, 1, 7, 2, 8, 3, 9, 4, 10, 5, 11], [6, 7, 8, 0, 1, 2, 9, 10, 11, 3, 4, 5]]
)
def test_known_orders_of_limb_joints_are_recognised(order):
    assert torch.equal(read_markers(LIMBS[:, list(order)], None).positions[:, CORE], LIMBS)


@pytest.mark.parametrize("seed", range(6))
def test_unknown_order_is_refused(seed):
    joints = MOTION.world()[1] if seed % 2 else LIMBS
    with pytest.raises(rigflow.RigFlowError, match="--layout"):
        read_markers(joints[:, np.random.default_rng(seed).permutation(joints.shape[1])], None)


def test_smplx_package_joints_start_with_body():
    joints = MOTION.world()[1]
    assert torch.equal(
        read_markers(torch.cat([joints, joints[:, :1].expand(-1, 23, -1)], 1), None).positions[:, CORE], LIMBS
    )


@pytest.mark.parametrize("axes", [[2, 1, 0], [2, 0, 1]], ids=["Y up", "Z up"])
def test_flat_points_are_refused_by_fit_and_lifted(tmp_path, axes):
    path = write_trc(tmp_path / "flat.trc", (LIMBS * torch.tensor([0, 1, -1]))[..., axes], HUMAN.core)
    with pytest.raises(rigflow.RigFlowError, match=r"points are 2D.*use lift"):
        rigflow.fit(path)
    result = get_core_points(rigflow.lift(path))
    assert measure_aligned_error_mm(result, LIMBS).mean() < 70
    assert (result - LIMBS)[..., 1].abs().mean() < 0.08


def test_planar_t_pose_is_not_flat_footage():
    assert read_markers(HUMAN.rest_points[None, CORE] * torch.tensor([1, 1, 0]), None).confidence.any()


def test_each_subject_is_fitted(tmp_path):
    names = [f"{subject}:{name}" for subject in ("Ann", "Bob") for name in HUMAN.core]
    path = write_trc(tmp_path / "two.trc", torch.cat([LIMBS, other := LIMBS + torch.tensor([2, 0, 0])], 1)[:8], names)
    for clip, expected in zip([*fit_people(path), rigflow.fit(path, person=2)], (LIMBS, other, other), strict=True):
        assert (get_core_points(clip) - expected[:8]).norm(dim=-1).mean() < 0.01
    with pytest.raises(rigflow.RigFlowError, match=r"no person 3; choose from 1 \('Ann'\), 2 \('Bob'\)"):
        rigflow.fit(path, person=3)


def test_calibrated_cameras_give_world_positions_of_each_person(tmp_path):
    bystander = POINTS.flip(0) + torch.tensor([1.2, 0, 0])
    directory = write_cameras(tmp_path, POINTS, bystander)
    subjects = sorted(read_points(directory, FitOptions(), Context()), key=lambda s: s[1].positions[:, CORE, 0].mean())
    for (_, points), expected in zip(subjects, (POINTS, bystander), strict=True):
        assert (points.positions[:, CORE] - expected[:, CORE]).norm(dim=-1).max() < 0.01
    result = get_core_points(rigflow.lift(directory))
    assert min((result - expected[:, CORE]).norm(dim=-1).mean() for expected in (POINTS, bystander)) < 0.01


def test_cameras_that_do_not_match_calibration_are_refused(tmp_path):
    directory = write_cameras(tmp_path, POINTS)
    (directory / "cam1").rename(directory / "cam9")
    with pytest.raises(rigflow.RigFlowError, match="too few cameras see a person in the same place"):
        rigflow.fit(directory)
    (directory / "cam9").rename(directory / ".cam9")
    with pytest.raises(rigflow.RigFlowError, match="has 3 cameras, and there are files for 2"):
        rigflow.fit(directory)
    (directory / "calibration.toml").write_text("[cam]\nmatrix = 1")
    with pytest.raises(rigflow.RigFlowError, match="not a usable calibration"):
        read_calibration(directory / "calibration.toml")


def test_real_cameras_match_published_triangulation(material, tmp_path):
    expected = read_markers(material / "samples/noisy/triangulated.trc", None).positions[:, CORE]
    points = read_points(unpack_keypoints(tmp_path) / "four_cameras", FitOptions(), Context())[0][1]
    errors = (points.positions[:, CORE][..., [1, 2, 0]] - expected).norm(dim=-1)
    assert errors[points.confidence[:, CORE] > 0].mean() < 0.03
