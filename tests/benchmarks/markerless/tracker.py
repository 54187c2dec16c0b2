"""MediaPipe's landmarks, and joint rotations from them as webcam tools make them: bone by bone, frame by frame."""

from contextlib import closing
from dataclasses import replace

import torch

from rigflow.formats.pose_detector import PoseDetector, block_metrics
from rigflow.formats.pose_model import load_pose_model
from rigflow.geometry import kinematics, so3
from rigflow.motion import body
from rigflow.progress import ignore_progress

# MediaPipe's landmark indices. Each right landmark follows the left one.
_NOSE, _EAR, _SHOULDER, _ELBOW, _WRIST, _PINKY, _INDEX, _HIP, _KNEE, _ANKLE, _HEEL, _TOE = (
    *(0, 7, 11, 13, 15, 17, 19),
    *(23, 25, 27, 29, 31),
)
_LIMBS = [
    [landmark + side for landmark in limb]
    for limb in ((_SHOULDER, _ELBOW, _WRIST), (_HIP, _KNEE, _ANKLE))
    for side in (0, 1)
]
_X, _Y, _Z = torch.eye(3)


def detect_landmarks(images):
    """Return landmarks in the image (frames, 33, 2), and relative to the hips in the camera's axes (frames, 33, 3).

    A frame with no detection repeats the previous one. If one frame in ten or more has none, return None.
    """
    detections, detection_indices = [], []
    model = load_pose_model(None, True, ignore_progress)
    with block_metrics(), closing(PoseDetector(model)) as detector:
        results = [detector.detect_landmarks(image) for image in images]
    for result in results:
        if result.pose_landmarks:
            pairs = zip(result.pose_landmarks[0], result.pose_world_landmarks[0], strict=True)
            detections.append(
                [
                    (2 * image_points.x - 1, 1 - 2 * image_points.y, world_points.x, -world_points.y, -world_points.z)
                    for image_points, world_points in pairs
                ]
            )
        detection_indices.append(max(len(detections) - 1, 0))
    return (
        torch.tensor(detections)[detection_indices].split([2, 3], -1)
        if len(detections) > 0.9 * len(detection_indices)
        else None
    )


def solve_motion(image_points, world_points, camera, skeleton):
    """Return motion on `skeleton`, a Motion of which only the proportions are read."""
    rotations = kinematics.to_local(
        _compute_bone_rotations(world_points @ camera.rotation.T, skeleton.offsets), body.PARENTS
    )
    motion = replace(skeleton, rotations=rotations, root=torch.zeros(len(image_points), 3))

    # Solve for the root t that projects the limb joints p onto their landmarks u: focal (p + t).xy + u (p + t).z = 0.
    joints = motion.world()[1][:, body.LIMBS].flatten(1, 2) @ camera.rotation
    observed = image_points[:, _LIMBS].flatten(1, 2)
    rows = torch.cat([camera.focal * torch.eye(2).expand(*observed.shape[:2], 2, 2), observed[..., None]], -1)
    translation = torch.linalg.lstsq(rows.flatten(1, 2), -(rows @ joints[..., None]).flatten(1, 2)).solution[..., 0]
    return replace(motion, root=camera.positions + translation @ camera.rotation.T)


def _compute_bone_rotations(landmarks, offsets):
    def get_midpoint(left):
        return landmarks[:, left : left + 2].mean(1)

    def get_lateral_axis(left):
        return landmarks[:, left] - landmarks[:, left + 1]

    rest = kinematics.forward(torch.eye(3).expand(body.COUNT, 3, 3), offsets, body.PARENTS)[1]
    rest_up = sum(rest[arm[0]] - rest[leg[0]] for arm, leg in zip(body.ARMS, body.LEGS, strict=True))
    up = get_midpoint(_SHOULDER) - get_midpoint(_HIP)
    hips, chest = (_align_axes(_X, rest_up, get_lateral_axis(left), up) for left in (_HIP, _SHOULDER))
    head = _align_axes(_X, _Z - 0.15 * _Y, get_lateral_axis(_EAR), landmarks[:, _NOSE] - get_midpoint(_EAR))
    world = dict(
        zip(body.get_joint_indices("Hips", "Neck", "Head"), (hips, so3.slerp(chest, head, 0.5), head), strict=True)
    )
    world |= {joint: so3.slerp(hips, chest, (i + 1) / 3) for i, joint in enumerate(body.SPINE)}

    for (upper, lower, end), limb in zip(body.LIMBS, _LIMBS, strict=True):
        side, is_leg = (limb[0] + 1) % 2, limb[0] >= _HIP
        first, second = so3.unit(landmarks[:, limb].diff(dim=1)).unbind(1)
        parent, along = hips if is_leg else chest, so3.unit(offsets[lower])
        hinge = torch.linalg.cross(along, -_Z if is_leg else _Z)
        # A straight limb's hinge axis is undefined, so it falls back to the trunk's.
        axis = torch.linalg.cross(first, second) + 0.3 * so3.rotate(so3.swing(parent @ along, first), parent @ hinge)
        world[upper], world[lower] = (
            _align_axes(along, hinge, first, axis),
            _align_axes(offsets[end], hinge, second, axis),
        )
        if is_leg:
            sole = so3.unit(landmarks[:, _TOE + side] - landmarks[:, _HEEL + side])
            world[end] = _align_axes(_Z, _X, sole, torch.linalg.cross(sole, second) + 0.3 * so3.unit(axis))
        else:
            index, pinky = landmarks[:, _INDEX + side], landmarks[:, _PINKY + side]
            world[end] = _align_axes(along, _Z, index + pinky - 2 * landmarks[:, limb[2]], index - pinky)
    return torch.stack([world.get(joint, world.get(parent)) for joint, parent in enumerate(body.PARENTS)], 1)


def _align_axes(first, second, onto_first, onto_second):
    """Return the rotations that take `first` to `onto_first`, and `second` as near to `onto_second` as that allows."""
    return so3.from_rows(torch.stack([onto_first, onto_second], -2)).mT @ so3.from_rows(torch.stack([first, second]))
