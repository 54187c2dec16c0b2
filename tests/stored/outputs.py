"""What each kind of model computes from fixed inputs. A release records it, and every later one must reproduce it."""

from unittest.mock import patch

import torch

from rigflow.geometry import so3
from rigflow.models import weights
from rigflow.models.gap_encoding import POINTS, encode_gaps
from rigflow.motion.canonical import Motion
from rigflow.motion.hand_motion import SLOTS, unpack_fingers

KINDS = {name: model_class for model_class, name in weights.KINDS.items()}


def compute_outputs(kind, path, inputs):
    """Load the weights at `path`, and return outputs that together depend on every layer."""
    model = weights.load(KINDS[kind], torch.device("cpu"), path)
    motion = Motion(*(inputs[name] for name in ("rotations", "root", "offsets", "present")))
    poses = motion.rotations[0, :2, 1:]
    with patch("rigflow.models.devices.get_fast_dtype", lambda device: torch.float32):
        match kind:
            case "motion":
                estimate = model.estimate(motion, inputs["missing"])
                return {
                    "rotations": estimate.mean.rotations,
                    "root": estimate.mean.root,
                    "contact": estimate.contact,
                    "velocity": compute_velocity(model.flow(estimate)),
                }
            case "pose":
                return compute_pose_outputs(model, poses)
            case "hand":
                fingers = unpack_fingers(motion)
                estimate = model.denoiser(so3.log(fingers), inputs["missing"][..., SLOTS], motion.present[:, SLOTS])
                return compute_pose_outputs(model, fingers[0, :2]) | estimate._asdict()
            case "inbetween":
                frames = torch.arange(16)[None]
                gaps = encode_gaps(motion, frames / 30, (frames < 3) | (frames > 12))
                residuals, logits = model(gaps, motion.positions[:, :, POINTS], torch.full((1,), 0.4))
                return {"states": gaps.to_states(residuals), "contact": logits}
            case "flat":
                return {"velocity": model.velocity(so3.log(poses), torch.full((2,), 0.4))}
            case "rate":
                return {"rate": torch.stack(model(motion, inputs["missing"]))}
            case "lifter" | "quadruped":
                keypoints = inputs["keypoints"][:, : len(model.template.points)]
                estimate = model.estimate(keypoints[..., :2], keypoints[..., 2])
                return {
                    "centre": estimate.mean,
                    "velocity": compute_velocity(model.flow(estimate)),
                    "mean_pose": model.gaussian.usual,
                    "precisions": model.gaussian.compute_precisions()[:, 5],
                }


def compute_pose_outputs(model, poses):
    return {
        "velocity": compute_velocity(model.flow(2)),
        "close_velocity": compute_velocity(model.make_posing_flow(2)),
        "critic": model.compute_outlier_logits(poses),
    }


def compute_velocity(flow):
    """The velocity away from the centre, divided by the source's standard deviation."""
    noise = torch.arange(flow.std.numel()).sin().view(flow.std.shape)
    return flow.velocity(flow.make_source(noise), torch.full(noise.shape[:1], 0.4)) / flow.std
