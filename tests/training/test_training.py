from dataclasses import replace

import numpy as np
import pytest
import torch
from safetensors.torch import load_file

import rigflow
from rigflow.demo.walk import make_walk
from rigflow.geometry import so3
from rigflow.models import weights
from rigflow.models.motion_prior import MotionPrior, MotionSizes
from rigflow.models.weights import SHIPPED
from rigflow.motion import body
from rigflow.motion.quadruped import QUADRUPED
from rigflow.motion.standard_skeleton import make_skeleton_clip, make_standard_clip
from rigflow.progress import ignore_progress
from rigflow.training import checkpoint, loop
from rigflow.training.hand_library import HandLibrary
from rigflow.training.hand_synthesis import to_rotvecs
from rigflow.training.library import Library, Run, read_library
from rigflow.training.motion_objective import MotionData
from rigflow.training.muon import Muon
from rigflow.training.objectives import OBJECTIVES
from rigflow.training.quadruped_dataset import read_quadruped_dataset
from rigflow.training.tracked import read_tracked
from rigflow.training.variation import vary_pose, vary_skeleton
from rigflow_protocol.bone_map import write_bone_map
from tests.support.hands import make_hand_motion
from tests.support.takes import add_jitter, add_pop
from tests.support.views import (
    compute_quadruped_points,
    convert_to_layout,
    make_trot,
    make_trot_points,
    project_keypoints,
)

CPU = torch.device("cpu")
LIBRARY = Library([Run(make_walk(6), 30, ("walk",))])
HAND_LIBRARY = HandLibrary([(to_rotvecs(make_hand_motion(90)), 30)])
WINDOWS = make_walk(3).windows(torch.arange(64).expand(24, -1))
SMALL = MotionSizes(part_width=8, part_depth=2, gather_width=8, pool_depth=1, body_width=16, body_depth=2, flow_width=8)


def save_small_prior(directory):
    torch.manual_seed(0)
    weights.save(MotionPrior(SMALL), directory / "small.safetensors", {})
    return directory / "small.safetensors"


@pytest.mark.parametrize("kind", [kind for kind in OBJECTIVES if kind != "quadruped"])
def test_training_lowers_validation_loss(tmp_path, monkeypatch, kind):
    monkeypatch.setattr(loop, "_WARM_UP_STEPS", 3)
    data, objective = (
        {"motion": MotionData(LIBRARY), "hand": HAND_LIBRARY}.get(kind, LIBRARY),
        replace(OBJECTIVES[kind], batch=256, learning_rate=1e-3),
    )
    start_from = save_small_prior(tmp_path) if kind == "motion" else None
    losses = [
        loop.train(
            replace(objective, steps=steps), data, data, tmp_path / f"{steps}.safetensors", CPU, start_from=start_from
        )
        for steps in (0, 20)
    ]
    assert losses[1]["loss"] < losses[0]["loss"]


def test_resumed_run_matches_uninterrupted_run(tmp_path, monkeypatch):
    monkeypatch.setattr(loop, "_SAVE_SECONDS", 0)
    objective = replace(OBJECTIVES["pose"], steps=6, batch=32)
    loop.train(objective, LIBRARY, LIBRARY, tmp_path / "uninterrupted.safetensors", CPU)
    with pytest.raises(ZeroDivisionError):
        loop.train(
            objective,
            LIBRARY,
            LIBRARY,
            tmp_path / "resumed.safetensors",
            CPU,
            progress=lambda done, stage: 1 / (done < 0.5),
        )
    progress_values = []
    loop.train(
        objective,
        LIBRARY,
        LIBRARY,
        tmp_path / "resumed.safetensors",
        CPU,
        progress=lambda done, stage: progress_values.append(done),
    )
    assert progress_values[0] == 0.5
    torch.testing.assert_close(
        *(load_file(tmp_path / f"{name}.safetensors") for name in ("uninterrupted", "resumed")), rtol=0, atol=0
    )


def test_workers_give_same_weights_and_sizes_are_read_from_file(tmp_path):
    objective, data, start = (
        replace(OBJECTIVES["motion"], steps=3, batch=128),
        MotionData(LIBRARY),
        save_small_prior(tmp_path),
    )
    for count in (0, 2):
        loop.train(objective, data, data, tmp_path / f"{count}.safetensors", CPU, start_from=start, worker_count=count)
    without_workers, with_workers = (load_file(tmp_path / f"{count}.safetensors") for count in (0, 2))
    torch.testing.assert_close(without_workers, with_workers, rtol=0, atol=2e-4)
    assert MotionSizes.from_tensors(without_workers) == SMALL
    assert not torch.equal(without_workers["body_output.weight"], load_file(start)["body_output.weight"])
    assert checkpoint.read(tmp_path / "2.safetensors.checkpoint", MotionPrior).step == 3


def test_critic_training_leaves_flows_unchanged(tmp_path):
    objective, shipped = replace(OBJECTIVES["critic"], steps=30, batch=64), SHIPPED / "pose.safetensors"
    loop.train(objective, LIBRARY, LIBRARY, tmp_path / "pose.safetensors", CPU, start_from=shipped)
    before, after = load_file(shipped), load_file(tmp_path / "pose.safetensors")
    assert {name.split(".")[0] for name in before if not torch.equal(before[name], after[name])} == {
        "critic",
        "critic_output",
    }


def test_keyed_clips_keep_snaps_and_fill_window(tmp_path):
    path = tmp_path / "snap.bvh"
    rigflow.save(make_standard_clip(add_pop(make_walk(0.7), "LeftArm", slice(10, None), (0, 1.4, 0)), 30), path)
    assert read_library([path], ignore_progress).frames.max() < 10
    (run,) = read_library([path], ignore_progress, keyed={path}).runs
    assert len(run.motion.root) >= 200
    assert so3.angle(run.motion.rotations[1:], run.motion.rotations[:-1]).max() > 1.3


def test_training_starts_from_given_weights(tmp_path):
    objective, shipped = replace(OBJECTIVES["rate"], steps=1, batch=64), SHIPPED / "rate.safetensors"
    loop.train(objective, LIBRARY, LIBRARY, tmp_path / "mine.safetensors", CPU, start_from=shipped)
    torch.testing.assert_close(load_file(tmp_path / "mine.safetensors"), load_file(shipped), rtol=0, atol=5e-3)
    with pytest.raises(rigflow.RigFlowError, match="holds no pose model"):
        loop.train(OBJECTIVES["pose"], LIBRARY, LIBRARY, tmp_path / "pose.safetensors", CPU, start_from=shipped)


@pytest.mark.parametrize("shape", [(8, 24), (24, 8)])
def test_muon_matches_pytorch(shape):
    gradients = torch.randn(3, *shape, generator=torch.Generator().manual_seed(0))
    actual, expected = (torch.zeros(shape, requires_grad=True) for _ in range(2))
    optimisers = {
        actual: Muon([actual], weight_decay=0.1),
        expected: torch.optim.Muon([expected], weight_decay=0.1, adjust_lr_fn="match_rms_adamw"),
    }
    for matrix, optimiser in optimisers.items():
        optimiser.param_groups[0]["lr"] = 1.0
        for matrix.grad in gradients:
            optimiser.step()
    assert (actual - expected).norm() < 0.05 * expected.norm()


def test_tracked_windows_stay_paired_with_ground_truth(tmp_path):
    rigflow.save(make_standard_clip(make_walk(5), 30), tmp_path / "true/a.bvh")
    rigflow.save(make_standard_clip(add_jitter(make_walk(5), 1), 30), tmp_path / "tracked/a.bvh")
    for side, degrees in (("true", 0), ("tracked", 0.2)):  # a second take, whose noise weighs it differently
        rigflow.save(make_standard_clip(add_jitter(make_walk(9)[100:], degrees), 30), tmp_path / side / "b.bvh")
    expected, observed = read_tracked(tmp_path).draw_windows(64, 64, np.random.default_rng(0))
    error = (expected.world()[1] - observed.world()[1]).norm(dim=-1).mean((1, 2))
    assert 0.003 < error.mean() < error.max() < 0.04

    rigflow.save(make_standard_clip(make_walk(4), 30), tmp_path / "true/a.bvh")
    with pytest.raises(rigflow.RigFlowError, match=r"a\.bvh: its true take has other bones or frames"):
        read_tracked(tmp_path)


@pytest.mark.parametrize("frames", [3, 40])
def test_library_excludes_flipped_frames(tmp_path, frames):
    flipped = add_pop(make_walk(4), "LeftUpLeg", slice(60, 60 + frames), (0, 3.0, 0))
    rigflow.save(make_standard_clip(flipped, 30), tmp_path / "take.bvh")
    library = read_library([tmp_path / "take.bvh"], ignore_progress)
    assert len(library.runs) == 2
    assert 103 < library.frames.sum() + frames < 120
    assert max(so3.angle(run.motion.rotations[1:], run.motion.rotations[:-1]).max() for run in library.runs) < 0.5


def test_augmentation_preserves_ankle_heights():
    varied = vary_skeleton(vary_pose(WINDOWS, np.random.default_rng(0)), np.random.default_rng(1))
    # Sum both ankles, because mirroring swaps them.
    heights = [motion.world()[1][:, :, body.FEET[:2], 1].sum(-1) for motion in (WINDOWS, varied)]
    assert torch.allclose(*heights, atol=1e-4)
    assert so3.angle(varied.rotations, WINDOWS.rotations)[..., body.CLAVICLES].mean() > 0.05


@pytest.mark.parametrize("rotation", [0, torch.pi / 2], ids=["Y up", "Z up"])
def test_quadruped_lifter_trains_on_custom_clips(tmp_path, monkeypatch, rotation):
    rotations, root = make_trot()
    upright, names = so3.exp(torch.tensor([float(rotation), 0, 0])), tuple(f"my {name}" for name in QUADRUPED.joints)
    rotations[:, 0] = upright @ rotations[:, 0]
    rigflow.save(
        make_skeleton_clip(names, QUADRUPED.parents, 3 * QUADRUPED.offsets, rotations, root, 30), tmp_path / "a.bvh"
    )
    with pytest.raises(rigflow.RigFlowError, match=r"no bones\.json; write one that names the bones of Hips"):
        read_quadruped_dataset([tmp_path / "a.bvh"], ignore_progress)
    write_bone_map(tmp_path / "bones.json", dict(zip(QUADRUPED.joints, names, strict=True)))
    dataset, ground_truth = read_quadruped_dataset([tmp_path / "a.bvh"], ignore_progress), make_trot_points()
    assert torch.allclose(
        compute_quadruped_points(dataset) - compute_quadruped_points(dataset)[:, :1],
        ground_truth - ground_truth[:, :1],
        atol=1e-3,
    )

    monkeypatch.setattr(loop, "_WARM_UP_STEPS", 3)
    objective, output = replace(OBJECTIVES["quadruped"], batch=128), tmp_path / "mine.safetensors"
    before, after = (
        loop.train(replace(objective, steps=steps), dataset, dataset, output, CPU)["mm"] for steps in (1, 40)
    )
    assert after < 0.9 * before
    keypoints = project_keypoints(ground_truth, QUADRUPED, range(26), np.random.default_rng(0))[0]
    assert np.isfinite(
        rigflow.lift(convert_to_layout(keypoints, "animal3d"), species="quadruped", weights=output).rotations
    ).all()
