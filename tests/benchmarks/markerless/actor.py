"""A clothed, skinned body (anny, CC0) that performs canonical motion, and a camera that renders it."""

from dataclasses import dataclass, replace
from functools import cache

import anny
import moderngl
import numpy as np
import torch
from scipy.ndimage import gaussian_filter1d
from torch.nn.functional import one_hot

from rigflow.geometry import kinematics, so3
from rigflow.mapping.take import prepare_take
from rigflow.motion import body
from rigflow.motion.clip import Clip, Skeleton

PIXELS = 400
_LOWER = [*body.LEGS[0], *body.LEGS[1], *body.TOES]
_HIPS = [leg[0] for leg in body.LEGS]
_VERTEX = """#version 330
in vec3 position, colour; out vec3 view, tint; uniform float focal;
void main() { view = position; tint = colour; gl_Position = vec4(focal * position.xy, -position.z - 1.0, -position.z); }
"""
_FRAGMENT = """#version 330
in vec3 view, tint; out vec4 pixel; uniform vec3 light;
void main() { pixel = vec4(tint * (0.6 + 0.45 * dot(normalize(cross(dFdx(view), dFdy(view))), light)), 1.0); }
"""


@dataclass(frozen=True)
class Camera:
    """It looks along its own -Z, never rotates, and is dollied slowly to keep the actor in view."""

    rotation: torch.Tensor  # (3, 3), camera to world
    positions: torch.Tensor  # (frames, 3)
    focal: float  # in image half-widths


def make_camera(motion, fps, rng):
    yaw, pitch, distance = rng.uniform(0, 2 * np.pi), rng.uniform(-0.25, 0.03), rng.uniform(3, 5)
    rotation = so3.exp(torch.tensor([0, yaw, 0])) @ so3.exp(torch.tensor([pitch, 0, 0]))
    followed = torch.from_numpy(gaussian_filter1d(motion.root.numpy(), 0.4 * fps, axis=0, mode="nearest"))
    return Camera(rotation, followed + distance * rotation[:, 2], distance / 1.25)


class Actor:
    """A random adult body, with the motion's own leg offsets so that planted feet stay planted."""

    def __init__(self, motion, rng):
        model = _load_model()
        shape = {"gender": rng.random(), "age": rng.uniform(0.6, 0.8), "weight": rng.uniform(0.3, 0.7)}
        rest = model(phenotype_kwargs=shape)
        take = prepare_take(_make_rest_clip(model, rest["rest_bone_heads"][0].float().numpy()))
        calibration, (world_rotations, world_positions) = (
            take.binding.calibration,
            (part[0] for part in take.motion.world()),
        )
        vertices = rest["rest_vertices"][0].float() @ calibration.upright.T * calibration.metres

        bones = take.binding.bones
        ancestor_chains = (take.binding.rig.ancestors(bone) for bone in range(model.bone_count))
        bone_joints = torch.tensor(
            [next(bones.index(bone) for bone in chain if bone in bones) for chain in ancestor_chains]
        )
        self.weights = (
            one_hot(bone_joints[model.vertex_bone_indices], body.COUNT) * model.vertex_bone_weights[..., None].float()
        ).sum(1)
        local = torch.einsum("vji,jik->vjk", vertices[:, None] - world_positions, world_rotations)
        self.colours = _compute_vertex_colours(
            self.weights.argmax(1), vertices - world_positions[body.NAMES.index("Head")], rng
        )

        offsets = take.motion.offsets.clone()
        pelvis = (motion.offsets - offsets)[_HIPS].mean(0)
        offsets[_LOWER], offsets[body.SPINE[0]] = motion.offsets[_LOWER], offsets[body.SPINE[0]] + pelvis
        local[:, 0] += pelvis
        self.skinning_matrix = (
            torch.cat([local, torch.ones_like(local[..., :1])], 2) * self.weights[..., None]
        ).flatten(1)
        self.motion = replace(motion, offsets=offsets, present=take.motion.present)

    def compute_vertices(self, rotations):
        """Return the skin (poses, vertices, 3) for `rotations` (poses, joints, 3, 3), relative to the hips."""
        world_rotations, world_positions = kinematics.forward(rotations, self.motion.offsets, body.PARENTS)
        return self.skinning_matrix @ torch.cat([world_rotations.mT, world_positions[:, :, None]], 2).flatten(1, 2)

    def render(self, camera, rng):
        """Yield an RGB image for each frame."""
        context, program, framebuffer = _create_renderer()
        program["focal"], program["light"] = camera.focal, so3.unit(torch.tensor(rng.normal([0, 1, 2], 0.6))).tolist()
        points, colours = context.buffer(reserve=12 * len(self.skinning_matrix)), context.buffer(self.colours.numpy())
        faces = context.buffer(_load_model().faces.int().numpy())
        mesh = context.vertex_array(program, [(points, "3f", "position"), (colours, "3f", "colour")], faces)
        background = rng.uniform(0.55, 0.9) + rng.uniform(-0.08, 0.08, 3)
        for rotations, positions, eye in zip(*self.motion.world(), camera.positions, strict=True):
            joints = torch.cat([rotations.mT, (positions - eye)[:, None]], 1) @ camera.rotation
            points.write((self.skinning_matrix @ joints.flatten(0, 1)).numpy())
            framebuffer.clear(*background)
            mesh.render()
            yield np.frombuffer(framebuffer.read(), np.uint8).reshape(PIXELS, PIXELS, 3)[::-1].copy()


def _make_rest_clip(model, heads):
    parents = np.array(model.bone_parents)
    offsets = heads - np.where(parents[:, None] < 0, 0, heads[parents])
    identity = np.tile(np.float32([1, 0, 0, 0]), (len(heads), 1))
    skeleton = Skeleton(tuple(model.bone_labels), tuple(parents.tolist()), identity, offsets, (0.0, 0.0, 1.0))
    return Clip(skeleton, identity[None], offsets[None], 30)


def _compute_vertex_colours(joints, from_head, rng):
    colours = torch.tensor([0.93, 0.72, 0.6]).repeat(len(joints), 1) * rng.uniform(0.55, 1)
    sleeves = [joint for arm in body.ARMS for joint in arm[: rng.integers(1, 3)]]
    trousers = [0, *(joint for leg in body.LEGS for joint in leg[:2])]
    for worn_on, brightest in ((body.SPINE + body.CLAVICLES + sleeves, 0.9), (trousers, 0.45), (body.FEET, 0.3)):
        colours[torch.isin(joints, torch.tensor(worn_on))] = torch.tensor(rng.uniform(0.05, brightest, 3)).float()
    head = joints == body.NAMES.index("Head")
    nose = from_head[head][from_head[head, 2].argmax()]
    x, y, z = (from_head - nose).T
    hair = (y > 0.085) | ((z < -0.125) & (y > -0.03))
    eyes = ((x.abs() - 0.032).abs() < 0.015) & ((y - 0.038).abs() < 0.008) & (z > -0.06)
    colours[head & (hair | eyes)] = torch.tensor([0.2, 0.13, 0.08])
    colours[head & (x.abs() < 0.023) & ((y + 0.033).abs() < 0.007) & (z > -0.04)] = torch.tensor([0.55, 0.25, 0.25])
    return colours


@cache
def _load_model():
    return anny.Anny(rig="mixamo")


@cache
def _create_renderer():
    context = moderngl.create_standalone_context(backend="egl")
    context.gc_mode = "auto"
    context.enable(moderngl.DEPTH_TEST | moderngl.CULL_FACE)
    framebuffer = context.simple_framebuffer((PIXELS, PIXELS))
    framebuffer.use()
    return context, context.program(vertex_shader=_VERTEX, fragment_shader=_FRAGMENT), framebuffer
