"""Ground-truth points, their projection through a camera, and error metrics."""

import json

import numpy as np
import roma
import torch

from rigflow.formats.layouts import LAYOUTS
from rigflow.geometry import kinematics, so3
from rigflow.motion import body, hand
from rigflow.motion.points import Points
from rigflow.motion.quadruped import QUADRUPED
from rigflow.motion.skeleton_template import HUMAN
from rigflow.training.quadruped_dataset import compute_head_scales
from tests.support.hands import make_hand_motion

H36M = HUMAN.index(*LAYOUTS[0].points)
SIZE, FOCAL = (1280, 720), 1000
NAMES_WITH_HANDS = [*HUMAN.core, *(side + name for side in body.SIDES for name in hand.HAND.names)]
_X, _Y, _ = torch.eye(3)


def compute_human_points(motion):
    """Return the human template's points. As in Human3.6M, the pelvis is midway between the hips."""
    points = HUMAN.compute_points(motion.world())
    points[..., 0, :] = points[..., HUMAN.index("LeftHip", "RightHip"), :].mean(-2)
    return points


def compute_hand_points(motion, poses):
    """Return the points (frames, 42, 3) of both hands of `motion`, in `poses` (frames, 2, joints, 3, 3)."""
    points = hand.HAND.compute_points(kinematics.forward(poses, hand.OFFSETS, hand.PARENTS))
    points[:, 1] *= body.FLIP
    rotations, positions = (part[:, [arm[2] for arm in body.ARMS]] for part in motion.world())
    return (points @ rotations.mT + positions[:, :, None]).flatten(1, 2)


def compute_quadruped_points(dataset):
    """Return a QuadrupedDataset's landmarks without augmentation, shape (frames, points, 3)."""
    world = kinematics.forward(dataset.rotations, dataset.offsets, QUADRUPED.parents)
    return QUADRUPED.compute_points(world, QUADRUPED.point_offsets * compute_head_scales(dataset.offsets))


def project_keypoints(points, template, visible_points, rng, noise=0.01, missing=0.05, fps=30, follow=False):
    """Return keypoints, and the ground truth in the axes of a nearly level camera that frames the whole take.

    With `follow`, the camera moves with the body instead. `noise` is a fraction of the body's size.
    """
    rotation = so3.exp(float(rng.uniform(-0.1, 0.45)) * _X) @ so3.exp(float(rng.uniform(0, 6.3)) * _Y)
    look_at = points.mean(1, keepdim=True) if follow else points.mean((0, 1))
    camera_points = (points - look_at) @ rotation.mT
    camera_points[..., 2] -= float(rng.uniform(1.8, 3.5)) * template.size + camera_points[..., 2].max()
    noisy = (
        camera_points[..., :2]
        + noise * template.size * torch.from_numpy(rng.normal(size=camera_points[..., :2].shape)).float()
    )
    pixels = FOCAL * noisy / -camera_points[..., 2:] * torch.tensor([1, -1]) + torch.tensor(SIZE) / 2
    confidence = torch.zeros(points.shape[:2])
    confidence[:, visible_points] = torch.from_numpy(rng.random((len(points), len(visible_points))) >= missing).float()
    return Points(template, pixels * confidence[..., None], confidence, fps, SIZE), camera_points


def measure_aligned_error_mm(points, ground_truth):
    """Return P-MPJPE for each frame and point: the distance after Procrustes alignment of that frame."""
    rotation, translation, scale = roma.rigid_points_registration(points, ground_truth, compute_scaling=True)
    return 1000 * (scale[:, None, None] * points @ rotation.mT + translation[:, None] - ground_truth).norm(dim=-1)


def convert_to_layout(keypoints, layout):
    """Return (frames, columns, 3) in the order of a detector's `layout`. Points that the template lacks are zero."""
    names = next(candidate.points for candidate in LAYOUTS if candidate.name == layout)
    values = torch.cat([keypoints.positions, keypoints.confidence[..., None]], 2).numpy()
    template_names = keypoints.template.names
    return np.stack(
        [values[:, template_names.index(name)] if name in template_names else 0 * values[:, 0] for name in names], 1
    )


def write_openpose(directory, *people):
    """Each of `people` is (frames, points, 3). Of 67 points, the last 42 are the hands'."""
    directory.mkdir()
    for frame, bodies in enumerate(zip(*people, strict=True)):
        parts = [np.split(body, [25, 46] if len(body) == 67 else []) for body in bodies if body.any()]
        keys = [f"{name}_keypoints_2d" for name in ("pose", "hand_left", "hand_right")]
        listed = [{key: part.ravel().tolist() for key, part in zip(keys, body, strict=False)} for body in parts]
        (directory / f"take_{frame:012}_keypoints.json").write_text(json.dumps({"version": 1.3, "people": listed}))
    return directory


def write_trc(path, positions, names, fps=30, unit="m"):
    rows = [
        ["PathFileType", 4, "(X/Y/Z)", path.name],
        ["DataRate", "CameraRate", "NumFrames", "NumMarkers", "Units"],
        [fps, fps, len(positions), len(names), unit],
        ["Frame#", "Time", *(cell for name in names for cell in (name, "", ""))],
        ["", "", *(f"{axis}{i + 1}" for i in range(len(names)) for axis in "XYZ")],
        *([i + 1, i / fps, *("" if x != x else x for x in row.flatten().tolist())] for i, row in enumerate(positions)),
    ]
    path.write_text("".join("\t".join(map(str, row)) + "\n" for row in rows))
    return path


def make_trot(frames=60):
    """Return the quadruped's rotations and root path for a trot at about 0.8 m/s."""
    phase, rotations = (
        torch.arange(frames) * 2 * torch.pi / 20,
        torch.eye(3).repeat(frames, len(QUADRUPED.joints), 1, 1),
    )
    for leg_root, phase_offset in (("LeftArm", 0), ("RightArm", 1), ("LeftUpLeg", 1), ("RightUpLeg", 0)):
        joint, leg_phase = QUADRUPED.joints.index(leg_root), (phase + phase_offset * torch.pi)[:, None]
        rotations[:, joint] = so3.exp(0.3 * leg_phase.sin() * _X)
        rotations[:, joint + 1 + ("Arm" in leg_root)] = so3.exp(0.6 * (-leg_phase.cos()).relu() * _X)
    return rotations, torch.arange(frames)[:, None] / 30 * torch.tensor([0, 0, 0.8])


def make_trot_points():
    rotations, path = make_trot()
    return QUADRUPED.compute_points(kinematics.forward(rotations, QUADRUPED.offsets, QUADRUPED.parents)) + path[:, None]


def write_points(motion, directory):
    """Write openpose/, cameras/, walk.trc, hands.trc and dog.npy into `directory`, for the add-on's tests."""
    points, rng = compute_human_points(motion), np.random.default_rng(0)
    write_openpose(
        directory / "openpose", convert_to_layout(project_keypoints(points, HUMAN, range(26), rng, 0.004)[0], "body-25")
    )
    write_cameras(directory / "cameras", points[:20])
    write_trc(directory / "walk.trc", points[:, HUMAN.index(*HUMAN.core)], HUMAN.core)
    hands = compute_hand_points(motion[:10], make_hand_motion(10)[:, None].expand(-1, 2, -1, -1, -1))
    write_trc(directory / "hands.trc", torch.cat([points[:10, HUMAN.index(*HUMAN.core)], hands], 1), NAMES_WITH_HANDS)
    np.save(
        directory / "dog.npy",
        convert_to_layout(project_keypoints(make_trot_points(), QUADRUPED, range(26), rng, 0.004)[0], "animal3d"),
    )


def get_core_points(clip, template=HUMAN):
    """Return the positions in metres of the clip's joints that are the parents of the template's core points."""
    bones = [template.joints[template.parent_joints[point]] for point in template.index(*template.core)]
    return clip.world()[1][:, [clip.skeleton.index(bone) for bone in bones]] / 100


def write_cameras(directory, *people):
    """Write three calibrated views of `people`, each (frames, points, 3). One has an outlier, and one a swap."""
    tables, k1 = [], -0.2
    directory.mkdir(exist_ok=True)
    for index, yaw in enumerate((0.3, 1.9, 4.0)):
        rotation = so3.exp(torch.tensor([3.0, 0, 0])) @ so3.exp(torch.tensor([0, yaw, 0]))
        translation, views = torch.tensor([0.2, 0.9, 4.5]), []
        for points in people:
            local = points @ rotation.T + translation
            ideal = local[..., :2] / local[..., 2:]
            pixels = 1000 * ideal * (1 + k1 * ideal.square().sum(-1, keepdim=True)) + torch.tensor([960, 540])
            pixels[5:6, HUMAN.index("LeftWrist")] += 200 * (index == 0)
            pixels, hands = pixels.tensor_split([len(HUMAN.points)], 1)
            pixels[9:10] = pixels[9:10, HUMAN.mirror] if index == 2 else pixels[9:10]
            keypoints = convert_to_layout(Points(HUMAN, pixels, torch.ones(pixels.shape[:2])), "body-25")
            views.append(np.concatenate([keypoints, np.dstack([hands, np.ones(hands.shape[:2])])], 1))
        write_openpose(directory / f"cam{index + 1}", *np.roll(views, index, 0))
        tables.append(
            f"[camera{index}]\nmatrix = [[1000, 0, 960], [0, 1000, 540], [0, 0, 1]]\ndistortions = [{k1}, 0, 0, 0]\n"
            f"rotation = {so3.log(rotation).tolist()}\ntranslation = {translation.tolist()}\n"
        )
    (directory / "calibration.toml").write_text("\n".join([*tables, "[metadata]\nerror = 0"]))
    return directory
