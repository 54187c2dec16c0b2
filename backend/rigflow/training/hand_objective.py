"""The hand prior's training batches, and the losses of its temporal network."""

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits, pad

from rigflow.geometry import so3
from rigflow.models.hand_prior import HandPrior
from rigflow.motion import hand
from rigflow.motion.hand_limits import NORMAL_RANGE, measure_excess
from rigflow.motion.hand_motion import SLOTS, pack_fingers, unpack_fingers
from rigflow.training.contortion import draw_contortions
from rigflow.training.corruption.corrupt import corrupt_motion
from rigflow.training.corruption.fingers import FINGER_FAULT_WEIGHTS
from rigflow.training.hand_library import HandLibrary
from rigflow.training.hand_synthesis import draw_finger_movements, draw_hand_poses, draw_keyed_window
from rigflow.training.random_tensors import to_float_tensor

_JOINTS = hand.COUNT - 1
_WINDOW_LENGTHS, _KEY_COUNT = (16, 24, 48, 64, 96, 128, 192, 256), 12
_MIN_FAULT_RADIANS, _MIN_CONTORTION_EXCESS = 0.003, 0.35


def draw_hand_prior_poses(library: HandLibrary, count: int, rng: np.random.Generator, std: float = 0.02) -> Tensor:
    """Return (count, 15, 3, 3), half captured and half procedural, with `std` radians of noise."""
    rotvecs = torch.cat([library.draw_poses(count // 2, rng), draw_hand_poses(count - count // 2, rng)])
    rotvecs = rotvecs + to_float_tensor(rng.normal(0, std, rotvecs.shape))
    return hand.from_anatomical(so3.exp(pad(rotvecs, (0, 0, 1, 0))))[:, 1:]


def draw_hand_batch(library: HandLibrary, frame_count: int, rng: np.random.Generator) -> tuple[Tensor, ...]:
    """Return the flows' poses, the critic's poses and labels, and the arguments of `compute_denoiser_losses`."""
    poses = draw_hand_prior_poses(library, frame_count // 3, rng)
    perturbed = poses @ so3.exp(to_float_tensor(rng.normal(0, 0.1, poses.shape[:-1])))
    contorted = perturbed @ draw_contortions(len(poses), _JOINTS, rng, probability=0.1)
    excess = measure_excess(torch.cat([contorted[:, :1], contorted], 1), NORMAL_RANGE)[:, 1:]
    is_outlier = (so3.angle(perturbed, contorted) > 0.1) & (excess > _MIN_CONTORTION_EXCESS)
    return poses, contorted, is_outlier, *_draw_corrupted_windows(library, frame_count, rng)


def _draw_corrupted_windows(library: HandLibrary, frame_count: int, rng: np.random.Generator) -> tuple[Tensor, ...]:
    length = min(int(rng.choice(_WINDOW_LENGTHS)), frame_count)
    count = frame_count // length
    keys = draw_hand_poses(count * _KEY_COUNT, rng).split(_KEY_COUNT)
    clean = torch.stack([_draw_window(library, window_keys, length, rng) for window_keys in keys])
    # Some rigs lack the last joints, or whole fingers.
    present = (rng.random((count, 5, 1)) > rng.choice([0, 0.5], (count, 1, 1), p=[0.88, 0.12])) & (
        np.arange(3) < rng.choice([1, 2, 3], (count, 1, 1), p=[0.02, 0.08, 0.9])
    )
    is_present = torch.from_numpy(present).flatten(1)
    clean = clean * is_present[:, None, :, None]
    # The body's faults treat its five chains differently, so any finger is stored in any chain.
    order = torch.arange(_JOINTS).view(-1, 3)[rng.permutation(5)].flatten()
    motion = pack_fingers(so3.exp(clean[:, :, order]), is_present[:, order])
    corrupted = corrupt_motion(motion, rng, weights=FINGER_FAULT_WEIGHTS, constant_exclusion=0.1)
    observed, missing, outlier = (
        values[:, :, order.argsort()]
        for values in (
            so3.log(unpack_fingers(corrupted.motion)),
            corrupted.missing[..., SLOTS],
            corrupted.outlier[..., SLOTS],
        )
    )
    return clean, observed, missing, outlier, is_present


def _draw_window(library: HandLibrary, keys: Tensor, frame_count: int, rng: np.random.Generator) -> Tensor:
    """Return captured or procedural motion, in the slightly different axes and rest pose of another rig."""
    if (kind := rng.random()) < 0.6:
        window = library.draw_window(frame_count, rng)
        window = window.lerp(window.mean(0), rng.choice([0, rng.uniform(-0.6, 0.4)]))
    else:
        keys = keys if rng.random() < 0.7 else library.draw_poses(len(keys), rng)
        window = draw_keyed_window(keys, frame_count, rng)
    if kind < 0.1 or kind > 0.85:
        window = window + draw_finger_movements(frame_count, rng)
    axes, offsets = to_float_tensor(rng.normal(0, rng.uniform(0, 0.2), (2, _JOINTS, 3)))
    return torch.einsum("jik,tjk->tji", so3.exp(axes), window) + 0.7 * offsets


def compute_denoiser_losses(
    model: HandPrior, clean: Tensor, observed: Tensor, missing: Tensor, outlier: Tensor, present: Tensor
) -> dict[str, Tensor]:
    estimate = model.denoiser(observed, missing, present)
    error, input_error = ((values - clean) * present[:, None, :, None] for values in (estimate.mean, observed))
    joint_error = so3.length(error).mean(1) + so3.length(error.diff(dim=1)).mean(1)
    is_fault = so3.length(input_error) > _MIN_FAULT_RADIANS
    losses = {
        # The logarithms weight a degree more on a nearly clean hand or joint.
        "motion": (joint_error.mean(1) + 0.01).log().mean() + 0.3 * (joint_error + 0.01).log().mean(),
        "smoother": 0.2 * (so3.length(estimate.smoothed - clean).mean((1, 2)) + 0.01).log().mean(),
        "outlier": binary_cross_entropy_with_logits(estimate.outlier_logit, (outlier & is_fault).float()),
        "fault": binary_cross_entropy_with_logits(estimate.fault_logit, is_fault.float()),
    }
    return {"loss": torch.stack(list(losses.values())).sum(), "degrees": so3.length(error).mean().rad2deg(), **losses}
