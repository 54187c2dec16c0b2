"""Long takes, and GPUs with too little memory."""

import pytest
import torch

import rigflow
from rigflow.demo.takes import measure_error_mm
from rigflow.demo.walk import make_walk
from rigflow.denoising import selection
from rigflow.models import weights
from rigflow.models.motion_prior import MotionPrior
from rigflow.motion.standard_skeleton import make_standard_clip
from tests.support.takes import add_jitter

GROUND_TRUTH = make_standard_clip(make_walk(30), 30)
NOISY = make_standard_clip(add_jitter(make_walk(30)), 30)


@pytest.fixture(scope="module")
def reference():
    return rigflow.clean(NOISY, device="cpu")


def test_sections_join_without_seam(reference, monkeypatch):
    monkeypatch.setattr(selection, "_SECTION_FRAMES", 400)
    sectioned = rigflow.clean(NOISY, device="cpu")
    assert measure_error_mm(sectioned, GROUND_TRUTH) < 1.05 * measure_error_mm(reference, GROUND_TRUTH)
    max_acceleration_errors = [
        (clip.world()[1] - GROUND_TRUTH.world()[1]).diff(n=2, dim=0).norm(dim=-1).mean(1).max()
        for clip in (sectioned, reference)
    ]
    assert max_acceleration_errors[0] < 1.2 * max_acceleration_errors[1]


def test_window_result_is_independent_of_batch(reference, monkeypatch):
    monkeypatch.setattr("rigflow.jobs.clean.BATCH", 1)
    assert (
        measure_error_mm(rigflow.clean(NOISY, device="cpu"), reference) < 0.3
    )  # bfloat16 rounding varies with batch size


@pytest.mark.parametrize("failures", [1, 3], ids=["smaller batches", "the CPU"])
def test_out_of_memory_splits_batch_then_falls_back_to_cpu(reference, monkeypatch, caplog, failures):
    estimate, batch_sizes = MotionPrior.estimate_symmetrically, []

    def estimate_or_raise(prior, observed, *masks):
        batch_sizes.append(len(observed.root))
        if len(batch_sizes) <= failures:
            raise torch.OutOfMemoryError("CUDA out of memory")
        return estimate(prior, observed, *masks)

    monkeypatch.setattr(MotionPrior, "estimate_symmetrically", estimate_or_raise)
    monkeypatch.setattr(torch, "get_num_threads", lambda: 1)  # a GPU gets one batch at a time
    assert measure_error_mm(rigflow.clean(NOISY, device="cpu"), reference) < 1
    assert batch_sizes[:4] == ([3, 2, 1, 2] if failures == 1 else [3, 2, 1, 3])
    assert ("the CPU takes over" in caplog.text) == (failures == 3)


@pytest.mark.parametrize(
    ("error", "message"),
    [
        (torch.OutOfMemoryError("CUDA out of memory"), "is out of memory"),
        (RuntimeError("CUDA error: no kernel image is available for execution on the device"), "no kernel image"),
        (NotImplementedError("The operator 'aten::cross' is not currently implemented for the MPS device"), "MPS"),
    ],
)
def test_device_error_while_loading_weights_falls_back_to_cpu(reference, monkeypatch, caplog, error, message):
    errors, original_to = [error], MotionPrior.to

    def fail_once(prior, device):
        if errors:
            raise errors.pop()
        return original_to(prior, device)

    weights._load.cache_clear()
    monkeypatch.setattr(MotionPrior, "to", fail_once)
    assert measure_error_mm(rigflow.clean(NOISY), reference) < 0.01
    assert message in caplog.text


@pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no CUDA device")
def test_real_gpu_out_of_memory_falls_back_to_cpu(reference):
    torch.cuda.empty_cache()
    torch.cuda.set_per_process_memory_fraction(1e-6)
    try:
        assert measure_error_mm(rigflow.clean(NOISY, device="cuda"), reference) < 1
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)
