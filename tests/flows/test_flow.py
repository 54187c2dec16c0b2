import pytest
import torch
from safetensors.torch import load_file, save_file

import rigflow
from rigflow import RigFlowError
from rigflow.flows.flow import Euler, Flow, compute_matching_loss
from rigflow.geometry import so3
from rigflow.geometry.manifolds import ROTATIONS
from rigflow.mapping.take import prepare_take
from rigflow.models import weights
from rigflow.models.motion_prior import MotionPrior
from rigflow.models.pose_prior import PosePrior
from rigflow.motion import body
from tests.support.rigs import make_rig_clip
from tests.support.takes import make_noisy_walk

CPU = torch.device("cpu")
IDENTITY = torch.eye(3).expand(64, 2, 3, 3)
TARGET = so3.exp(torch.tensor([[0.3, 1, 0], [-1, 0, 0.5]])).expand(64, 2, 3, 3)


def make_flow(velocity):
    return Flow(ROTATIONS, IDENTITY, torch.full((64, 2, 3), 0.3), velocity)


@pytest.mark.parametrize(("ode", "tolerance"), [(Euler(1), 1e-5), (Euler(100, "last"), 1e-3)])
def test_euler_integrates_constant_field_in_both_directions(ode, tolerance):
    flow = make_flow(lambda x, t: so3.log(TARGET))
    assert so3.angle(ode.integrate(flow, IDENTITY)[-1], TARGET).max() < tolerance
    assert so3.angle(ode.integrate(flow, TARGET, backwards=True)[-1], IDENTITY).max() < tolerance


def test_exact_field_of_single_pose_has_zero_loss():
    exact = make_flow(lambda x, t: ROTATIONS.log(x, TARGET) / (1 - t[:, None, None]))
    assert compute_matching_loss(exact, TARGET, torch.Generator().manual_seed(0)) < 1e-6
    assert compute_matching_loss(make_flow(lambda x, t: 0 * exact.std), TARGET, torch.Generator().manual_seed(0)) > 1


def test_straightened_flow_fixes_mean():
    flow = make_flow(lambda x, t: ROTATIONS.log(x, TARGET) * (1 + t[:, None, None])).straighten()
    assert torch.allclose(Euler(1).integrate(flow, IDENTITY)[-1], IDENTITY)


@pytest.mark.parametrize("std_ratio", [0.3, 1, 2])
def test_one_straightened_step_equals_two_euler_steps(std_ratio):
    def compute_gaussian_velocity(x, t):
        t = t[:, None, None]
        return ROTATIONS.log(IDENTITY, x) * (t * std_ratio**2 - (1 - t)) / ((t * std_ratio) ** 2 + (1 - t) ** 2)

    flow, source = make_flow(compute_gaussian_velocity), so3.slerp(IDENTITY, TARGET, 0.3)
    assert (
        so3.angle(Euler(1).integrate(flow.straighten(), source)[-1], Euler(2).integrate(flow, source)[-1]).max() < 1e-4
    )


def test_pose_samples_respect_knee_and_elbow_limits():
    poses = rigflow.sample(300, seed=1)
    for side, sign in (("Left", 1), ("Right", -1)):
        knee, elbow = (
            so3.log(poses.local(poses.skeleton.index(side + joint))).rad2deg() for joint in ("Leg", "ForeArm")
        )
        assert (knee[:, 0] > -10).float().mean() > 0.97
        assert (knee[:, 2].abs() < 20).float().mean() > 0.95
        assert (-sign * elbow[:, 1] > -15).float().mean() > 0.95
        assert knee[:, 0].std() > 15
    assert poses.world()[1][..., 1].amin(1) == pytest.approx(2, abs=0.01)
    assert (rigflow.sample(300, seed=1).rotations == poses.rotations).all()


def test_motion_prior_detects_pop_and_foot_contacts():
    take = prepare_take(make_rig_clip(make_noisy_walk(4)))
    indices = torch.arange(120)[None]
    estimate = weights.load(MotionPrior, CPU).estimate(take.motion.windows(indices), take.missing[indices])
    frames, joints = (estimate.outlier_logit[0] > 0).nonzero().T
    assert frames[joints == body.NAMES.index("LeftArm")].tolist() == frames.unique().tolist() == [39, 40, 41]
    assert set(joints.tolist()) <= set(body.ARMS[0])
    phase = torch.arange(120) / 30 / 1.15 % 1
    left_toe = estimate.contact[0, :, 2].sigmoid()
    assert left_toe[(phase > 0.15) & (phase < 0.45)].mean() > 0.6
    assert left_toe[(phase > 0.7) & (phase < 0.9)].max() < 0.1


def test_shipped_weights_are_small_and_float16():
    files = list(weights.SHIPPED.glob("*.safetensors"))
    assert {file.stem for file in files} == set(weights.KINDS.values())
    assert sum(file.stat().st_size for file in files) < 40e6
    assert {tensor.dtype for file in files for tensor in load_file(file).values()} == {torch.float16}


def test_load_rejects_weights_of_wrong_kind_or_format(tmp_path):
    with pytest.raises(RigFlowError, match="holds no pose model"):
        weights.load(PosePrior, CPU, weights.SHIPPED / "motion.safetensors")
    save_file({}, tmp_path / "new.safetensors", {"kind": "pose", "rigflow_format": "999"})
    with pytest.raises(RigFlowError, match="newer RigFlow"):
        weights.load(PosePrior, CPU, tmp_path / "new.safetensors")
    (tmp_path / "text").write_text("not weights")
    with pytest.raises(RigFlowError, match="cannot be read as weights"):
        weights.load(PosePrior, CPU, tmp_path / "text")
