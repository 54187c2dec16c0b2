"""Every job on a GPU: on a real one wherever there is one, and on a fake one everywhere."""

import numpy as np
import pytest
import torch

import rigflow
from rigflow.demo.takes import measure_error_mm
from rigflow.demo.walk import make_walk
from rigflow.denoising.rate_estimation import estimate_rate
from rigflow.geometry import so3
from rigflow.mapping.take import prepare_take
from rigflow.models.cuda_graphs import capture_graph
from rigflow.models.devices import select_device
from rigflow.models.motion_prior import MotionPrior, MotionSizes
from rigflow.models.weights import SHIPPED
from rigflow.motion.skeleton_template import HUMAN
from rigflow.motion.standard_skeleton import make_standard_clip
from rigflow.solve import dflow, plausibility, pose_solver
from rigflow.training import loop
from rigflow.training.library import Library, Run
from rigflow.training.motion_objective import MotionData, compute_motion_losses, draw_motion_batch
from rigflow.training.objectives import OBJECTIVES
from tests.support.fake_gpu import DEVICE, FakeGPU
from tests.support.takes import add_pop, make_noisy_walk
from tests.support.views import compute_human_points, convert_to_layout, project_keypoints

NOISY, CLEAN = make_standard_clip(make_noisy_walk(3), 30), make_standard_clip(make_walk(3), 30)
TWISTED = make_standard_clip(add_pop(make_walk(3), "LeftLeg", slice(30, 50), (-1.9, 0, 0)), 30)
POINTS = compute_human_points(make_walk(2))
KEYPOINTS = convert_to_layout(
    project_keypoints(POINTS, HUMAN, range(26), np.random.default_rng(0), 0.004)[0], "body-25"
)
JOBS = {
    "clean": lambda device: rigflow.clean(NOISY, device=device),
    "clean a contortion": lambda device: rigflow.clean(TWISTED, strength=1.5, device=device),
    "lock": lambda device: rigflow.lock_feet(CLEAN, device=device),
    "fill a gap": lambda device: rigflow.fill(CLEAN, frames=(30, 45), variation=1, device=device),
    "fill a limb": lambda device: rigflow.fill(CLEAN, bones=["LeftForeArm"], device=device),
    "pose": lambda device: rigflow.pose(CLEAN[:1], targets={"LeftHand": (30, 140, 20)}, device=device),
    "edit": lambda device: rigflow.edit_motion(CLEAN, offsets={45: {"LeftHand": (0, 25, 0)}}, device=device),
    "fix": lambda device: rigflow.fix_poses(TWISTED[29:32], pinned=["LeftFoot"], device=device)[0],
    "fit": lambda device: rigflow.fit(POINTS[:, HUMAN.index(*HUMAN.core)], device=device),
    "lift": lambda device: rigflow.lift(KEYPOINTS, device=device),
    "lift an image": lambda device: rigflow.lift(KEYPOINTS[:1], device=device),
    "sample": lambda device: rigflow.sample(8, device=device),
}


@pytest.mark.skipif(select_device().type == "cpu", reason="there is no GPU")
@pytest.mark.parametrize("job", JOBS)
def test_the_gpu_agrees_with_the_cpu(job):
    allowed = 1.5 if job == "clean" else 10  # the others pass bfloat16's rounding through longer solves
    assert measure_error_mm(JOBS[job](None), JOBS[job]("cpu")) < allowed


@pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no CUDA device")
def test_a_replayed_step_is_recorded_once_and_gives_what_the_step_does():
    calls = []

    def step(rotvecs):
        calls.append(len(rotvecs))
        return (so3.exp(rotvecs),)

    replay, inputs = capture_graph(step), [torch.randn(count, 3, device="cuda") for count in (5, 5, 7, 5)]
    for (result,), rotvecs in zip([*map(replay, inputs)], inputs, strict=True):
        assert torch.allclose(result, so3.exp(rotvecs))
    assert calls == [5, 5, 7, 7]


@pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no CUDA device")
def test_a_step_that_cannot_be_captured_runs_eagerly(monkeypatch, caplog):
    monkeypatch.setattr("rigflow.models.cuda_graphs._FAILED_DEVICES", set())
    step, values = capture_graph(lambda x: (x * float(x.sum()),)), torch.ones(3, device="cuda")
    assert [step(scale * values)[0].tolist() for scale in (1, 2)] == [[3] * 3, [12] * 3]
    assert caplog.text.count("CUDA graph capture failed") == 1
    assert torch.randn(3, device="cuda").isfinite().all()
    assert measure_error_mm(JOBS["clean"]("cuda"), JOBS["clean"]("cpu")) < 1.5


@pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no CUDA device")
def test_the_posing_graph_survives_freed_cublas_workspaces():
    expected = JOBS["pose"]("cuda")
    torch._C._cuda_clearCublasWorkspaces()
    torch.cuda.empty_cache()
    canaries = [torch.ones(2**23, device="cuda") for _ in range(8)]
    assert measure_error_mm(JOBS["pose"]("cuda"), expected) < 1e-3
    assert all((canary == 1).all() for canary in canaries)


@pytest.fixture
def gpu(monkeypatch):
    if torch.backends.mps.is_available():
        pytest.skip("a real one has this name")
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: True)
    monkeypatch.setattr("rigflow.models.devices.get_fast_dtype", lambda device: torch.float32)
    return FakeGPU()


def test_the_fake_gpu_notices_what_a_real_one_would(gpu):
    with gpu:
        values = torch.ones(3, device=DEVICE)
        assert float((2 * values)[[0, 1]].sum() + values.new_tensor(1)) == 5
        assert gpu.traffic == ["__getitem__", "new_tensor", "__float__"]
        for mistake in (lambda: values + torch.ones(3), values.double, values.numpy):
            with pytest.raises(AssertionError):
                mistake()


@pytest.mark.parametrize("job", JOBS)
def test_on_a_fake_gpu_a_job_gives_the_same_and_its_loops_never_touch_the_host(gpu, monkeypatch, job):
    in_loops = []

    def record_traffic(loop):
        def run(*arguments):
            before, result = len(gpu.traffic), loop(*arguments)
            in_loops.extend(gpu.traffic[before:])
            return result

        return run

    with gpu:
        JOBS[job]("mps")  # which puts the weights and the constants there
        get_sampler = pose_solver._get_sampler
        monkeypatch.setattr(pose_solver, "_get_sampler", lambda prior: record_traffic(get_sampler(prior)))
        for module in (dflow, plausibility):
            monkeypatch.setattr(module, "optimise", record_traffic(module.optimise))
        gpu.traffic.clear()
        result = JOBS[job]("mps")
    assert gpu.traffic
    assert in_loops == []
    assert measure_error_mm(result, JOBS[job]("cpu")) < 0.05


def test_a_training_step_never_touches_the_host(gpu, monkeypatch):
    # CUDA solves the splines on the device, which `test_pentadiagonal` covers. This device has no float64 for them.
    monkeypatch.setattr("rigflow.geometry.series.smooth", lambda values, *coefficients: values)
    batch = draw_motion_batch(MotionData(Library([Run(make_walk(6), 30, ())])), 128, np.random.default_rng(0))
    with gpu:
        model, batch = MotionPrior(MotionSizes(8, 1, 8, 1, 8, 1, 8)).to(DEVICE), [tensor.to(DEVICE) for tensor in batch]
        compute_motion_losses(model, *batch)  # which puts the constants there
        gpu.traffic.clear()
        loss = compute_motion_losses(model, *batch)["loss"]
        assert gpu.traffic == []
        assert loss.isfinite()


@pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no CUDA device")
def test_a_replayed_training_gradient_agrees_with_the_cpu():
    batch = draw_motion_batch(MotionData(Library([Run(make_walk(6), 30, ())])), 2048, np.random.default_rng(0))
    gradients = []
    for device in ("cpu", "cuda"):
        model = loop._create_model(OBJECTIVES["motion"], None, 0, SHIPPED / "motion.safetensors").to(device)
        compute_gradient = loop._make_gradient_function(OBJECTIVES["motion"], model)
        gradients += compute_gradient(*(tensor.to(device) for tensor in batch))
    assert torch.cosine_similarity(gradients[0], gradients[1].cpu(), 0) > 0.9


def test_the_rate_is_found_on_a_fake_gpu(gpu):
    take = prepare_take(NOISY)
    with gpu:
        assert estimate_rate(take, "mps") == estimate_rate(take, "cpu")
