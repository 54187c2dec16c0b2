"""Retargeting beside the baseline of copying world rotations, measured on the skinned mesh.

    python -m tests.benchmarks.retargeting DATA [--split train] [--pictures DIRECTORY]

DATA is the unpacked mocap. Lengths are on a body of ordinary size. Contacts and touches are found in the source by
thresholds on its joints, and depth by winding numbers, so neither depends on the solver's contacts or capsules.
"""

import argparse
import time
from dataclasses import replace
from itertools import chain
from pathlib import Path

import numpy as np
import torch

from rigflow.formats.clips import load
from rigflow.geometry import so3
from rigflow.jobs.retarget import retarget_motion
from rigflow.mapping.surface import HEAD, TRUNK
from rigflow.motion import body
from rigflow.retargeting.files import prepare_target
from rigflow.retargeting.roots import find_root_bones
from rigflow.retargeting.transfer import transfer_rotations
from tests.support.paths import MATERIAL

TARGETS = {
    "female": "samples/characters/mesh2motion_female.glb",
    "male": "samples/characters/rocketbox_male.fbx",
    "zombie": "samples/characters/mesh2motion_zombie.glb",
    "knight": "samples/characters/kaykit_knight.glb",
    "heeled": "inputs/field/heeled_rig.bvh",
    "four spines": "samples/rigs/four_spines.bvh",
}
CLIPS = {
    "train": """rocketbox/m_walk_neutral_01 rocketbox/m_claphands_01 rocketbox/m_crouch_in
        rocketbox/m_idle_scratch_head_01 cmu24/13_29 accadmale/Male2_C16_RunTurnRight135
        rocketbox/m_sit_chair_idle_yawn""",
    "test": """rocketbox/f_walk_neutral_02 rocketbox/m_claphands_02 cmu120/02_06 rocketbox/f_claphands_02 cmu120/02_01
        cmu120/49_02 cmu24/05_04 cmu24/86_01 o3de/WalkStopTurn1 rocketbox/m_run_slow_01
        rocketbox/f_sit_chair_idle_touch_face rocketbox/m_sit_stand_up_chair_left""",
}
MAX_SECONDS, MESH_FPS, MAX_DEPTH = 8, 4, 0.02
HANDS = [arm[2] for arm in body.ARMS]


def copy_rotations(clip, source, target):
    """The baseline, given the same calibration of rest poses: the root is scaled by the legs' length."""
    source_motion = source.make_motion(clip)
    motion = target.make_motion(replace(transfer_rotations(source, source_motion, target), fps=clip.fps))
    shift = (source_motion.pose.world[1] - motion.pose.world[1])[:, [leg[0] for leg in body.LEGS]].mean(1)
    return motion.to_clip(replace(motion.pose, root=motion.pose.root + shift), find_root_bones(target).pelvis)


class Skin:
    """Points on a character's mesh, with their normals and areas, posed by linear blend skinning."""

    def __init__(self, character, count=9000):
        self.character, mesh, binding = character, character.mesh, character.binding
        corners, generator = torch.tensor(mesh.vertices[mesh.triangles]), torch.Generator().manual_seed(1)
        areas = torch.linalg.cross(*corners.diff(dim=1).unbind(1)).norm(dim=1) / 2
        self.area = float(areas.sum()) * binding.calibration.metres**2 / count
        self.triangles = torch.tensor(mesh.triangles).long()[areas.multinomial(count, True, generator=generator)]
        self.coordinates = torch.nn.functional.normalize(-torch.rand(count, 3, 1, generator=generator).log(), 1, 1)
        parts = [
            next((binding.bones.index(b) for b in binding.rig.ancestors(bone) if b in binding.bones), 0)
            for bone in range(len(binding.rig.children))
        ]
        self.weights = torch.zeros(len(mesh.vertices), len(parts))
        self.weights.scatter_add_(1, torch.tensor(mesh.bones).long(), torch.tensor(mesh.weights))
        self.parts = torch.tensor(parts)[(self.weights[self.triangles] * self.coordinates).sum(1).argmax(1)]

    def pose_vertices(self, frame):
        (rotations, heads), (rest, rest_heads) = (t[0] for t in frame.world()), self.character.reference_world
        deltas, calibration = rotations @ rest.mT, self.character.binding.calibration
        matrices = torch.cat([deltas, (heads - so3.rotate(deltas, rest_heads))[..., None]], 2)
        blended = (self.weights @ matrices.flatten(1)).view(-1, 3, 4)
        vertices = (blended[..., :3] * torch.tensor(self.character.mesh.vertices)[:, None]).sum(2) + blended[..., 3]
        return calibration.metres * vertices @ calibration.upright.T

    def select(self, *joints):
        return torch.isin(self.parts, torch.tensor(joints))

    def measure_frame(self, frame):
        """Return the soles' heights, the gap between the hands, and the deepest limb's depth."""
        corners = self.pose_vertices(frame)[self.triangles]
        points = (corners * self.coordinates).sum(1)
        normals = torch.nn.functional.normalize(torch.linalg.cross(*corners.diff(dim=1).unbind(1)))
        heights = [points[self.select(*joints), 1].min() for joints in zip(body.FEET[:2], body.TOES, strict=True)]
        points = points - points.mean(0)
        gap = torch.cdist(*(points[self.select(hand)] for hand in HANDS)).min()
        pairs = [
            (self.select(*body.ARMS[0][1:], *body.ARMS[1][1:]), self.select(*TRUNK, HEAD - 3, HEAD, *body.LOWER_BODY)),
            *((self.select(*leg[1:]), self.select(*other)) for leg, other in (body.LEGS, body.LEGS[::-1])),
        ]
        depth = 0
        for limb, obstacle in pairs:
            queries, surface, outward = points[limb][:: int(limb.sum()) // 150 + 1], points[obstacle], normals[obstacle]
            distances, heights_above = torch.cdist(queries, surface), (surface * outward).sum(1) - queries @ outward.T
            winding = self.area / (4 * torch.pi) * (heights_above / distances.clamp(min=0.02) ** 3).sum(1)
            nearest = heights_above.gather(1, distances.argmin(1)[:, None])[:, 0].abs()
            depths = nearest * (winding > 0.6)
            if depths.max() > depth:
                depth, i = float(depths.max()), int(depths.argmax())
                self.deepest = [
                    self.parts[limb][:: int(limb.sum()) // 150 + 1][i],
                    self.parts[obstacle][distances[i].argmin()],
                ]
        return [*heights, gap, depth]


def find_source_events(clip, source):
    """Return the planted mask (frames, FEET), the feet's speeds, and the frames on which the hands touch."""
    rotations, positions = source.make_motion(clip).pose.world
    feet, step = positions[:, body.FEET], max(round(clip.fps / 30), 1)
    speeds = torch.gradient(feet, dim=0)[0].norm(dim=-1) * clip.fps
    planted = (speeds < 0.15) & (feet[..., 1] < feet[..., 1].quantile(0.1, 0) + 0.03)
    planted &= planted.roll(step, 0) & planted.roll(-step, 0)
    palms = positions[:, HANDS] + 0.08 * so3.rotate(rotations[:, HANDS], body.LIMB_AXES[HANDS])
    return planted, (palms[:, 0] - palms[:, 1]).norm(dim=1) < 0.09


def measure_result(clip, source, result, target, skin):
    (planted, touching), pose = find_source_events(clip, source), target.make_motion(result).pose
    positions, source_positions = pose.world[1], source.make_motion(clip).pose.world[1]
    slides = [(p[:, body.FEET, ::2].diff(dim=0).norm(dim=-1) * clip.fps) for p in (positions, source_positions)]
    directions = [so3.unit(p[:, body.LIMBS].diff(dim=2)) for p in (positions, source_positions)]
    grounded = planted[:, :2] | planted[:, 2:]
    measures = {
        "slide": 100 * (slides[0] - slides[1])[planted[1:] & planted[:-1]],
        "angle": (directions[0] * directions[1]).sum(-1).clamp(-1, 1).acos().rad2deg().flatten(),
        "acceleration": positions.diff(2, 0).norm(dim=-1) * clip.fps**2,
    }
    if skin is None:
        heights = target.soles.compute_positions(*pose.world)[..., 1].unflatten(1, (3, 2)).amin(1)
        return measures | {"sole": 100 * heights[grounded].abs()}
    indices = torch.arange(len(clip))
    is_sampled = indices % round(clip.fps / MESH_FPS) == 0
    frames = indices[is_sampled | (touching & (indices % max(round(clip.fps / 15), 1) == 0))]
    rows = torch.tensor([skin.measure_frame(result[int(frame)]) for frame in frames])
    return measures | {
        "sole": 100 * rows[:, :2][grounded[frames]].abs(),
        "gap": 100 * rows[touching[frames], 2],
        "deep": (rows[is_sampled[frames], 3] > MAX_DEPTH).float(),
    }


def format_row(name, results, baselines):
    def format_pair(key, reduce):
        pooled = [torch.cat([each.get(key, torch.zeros(0)) for each in rows]) for rows in (results, baselines)]
        return "{:.2f} ({:.2f})".format(*map(reduce, pooled)) if len(pooled[0]) else ""

    ours, theirs = (
        torch.cat([each["acceleration"] for each in rows]).quantile(0.99, 0) for rows in (results, baselines)
    )
    cells = [
        format_pair("slide", torch.mean),
        format_pair("sole", lambda values: values.quantile(0.95)),
        format_pair("gap", lambda values: values.quantile(0.95)),
        format_pair("deep", lambda values: 100 * values.mean()),
        format_pair("angle", torch.mean),
        f"{(ours / theirs).max():.2f} {body.NAMES[(ours / theirs).argmax()]}",
    ]
    return "| " + " | ".join([name, *cells]) + " |"


def draw_frames(rows, path):
    """`rows` holds lists of (skin, frame), which are drawn from the front and from the side."""
    from matplotlib.collections import PolyCollection
    from matplotlib.figure import Figure

    figure = Figure((3 * len(rows[0]), 3 * len(rows)), layout="constrained")
    for axes, (skin, frame) in zip(figure.subplots(len(rows), len(rows[0])).flat, chain(*rows), strict=True):
        pose, vertices = skin.character.make_motion(frame).pose, skin.pose_vertices(frame)
        vertices = vertices - pose.root * torch.tensor([1, 0, 1])
        yaw, size = torch.atan2(*pose.rotations[0, 0, ::2, 0].flip(0)), float(vertices[:, 1].max())
        for angle, shift in ((0.2, -0.3), (1.4, 0.3)):
            corners = (vertices @ so3.exp(torch.tensor([0, yaw + angle, 0])).T)[
                skin.character.mesh.triangles.astype(int)
            ]
            corners = corners[corners[..., 2].mean(1).argsort()]
            light = torch.nn.functional.normalize(torch.linalg.cross(*corners.diff(dim=1).unbind(1))) @ so3.unit(
                torch.tensor([0.4, 0.5, 1])
            )
            colours = (0.25 + 0.7 * light.clamp(0, 1))[:, None] * torch.tensor([0.8, 0.9, 1])
            polygons = corners[..., :2] + torch.tensor([shift * size, 0])
            axes.add_collection(PolyCollection(polygons.numpy(), facecolors=colours.numpy(), antialiased=False))
        axes.axhline(0, color="red", linewidth=0.6)
        axes.set(xlim=(-0.65 * size, 0.65 * size), ylim=(-0.1 * size, 1.1 * size), aspect=1, xticks=[], yticks=[])
    figure.savefig(path, dpi=75)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--split", choices=CLIPS, default="test")
    parser.add_argument("--targets", nargs="+", choices=TARGETS, default=list(TARGETS))
    parser.add_argument("--each", action="store_true", help="print a row for each clip too")
    parser.add_argument("--pictures", type=Path, help="draw the first three clips: a walk, a clap and a crouch")
    arguments = parser.parse_args()
    torch.set_num_threads(1)
    clips = [load(arguments.data / arguments.split / f"{name}.bvh") for name in CLIPS[arguments.split].split()]
    clips = [clip[1 : round(MAX_SECONDS * clip.fps)] for clip in clips]
    sources, pictures, seconds = [prepare_target(clip) for clip in clips], [[], [], []], []
    print("| Target | Added slide, cm/s | Sole, cm | Hands' gap, cm | Deep frames, % | Limbs, degrees | Acceleration |")
    for name in arguments.targets:
        target = prepare_target(load(MATERIAL / TARGETS[name]))
        skin, results, baselines = target.mesh and Skin(target), [], []
        retarget_motion(clips[0][:9], target)  # loads the prior
        for index, (clip, source) in enumerate(zip(clips, sources, strict=True)):
            start = time.process_time()
            result = retarget_motion(clip, target)
            seconds.append((len(clip) / clip.fps, time.process_time() - start))
            pair = result, copy_rotations(clip, source, target)
            for rows, result in zip((results, baselines), pair, strict=True):
                rows.append(measure_result(clip, source, result, target, skin))
            if arguments.each:
                print(format_row(f"  {clip.path.stem}", results[-1:], baselines[-1:]))
            if skin and index < len(pictures):
                positions = source.make_motion(clip).pose.world[1]
                scores = [
                    -positions[:, body.TOES].diff(dim=1).norm(dim=-1),
                    positions[:, HANDS].diff(dim=1).norm(dim=-1),
                ]
                frame = int([*scores, positions[:, 0, 1]][index].argmin())
                pictures[index].append([(skin, result[frame]) for result in pair[::-1]])
        print(format_row(name, results, baselines), flush=True)
    print(f"{np.divide(*np.sum(seconds, 0)):.0f} times real time on one core")
    if arguments.pictures:
        rows = [[pair[column] for pair in pairs] for pairs in pictures for column in range(2)]
        draw_frames(rows, arguments.pictures / "retargeting.png")


if __name__ == "__main__":
    main()
