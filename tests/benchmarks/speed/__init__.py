"""The cases of the speed benchmark, and the settings that its parts share."""

from dataclasses import dataclass

ARM = ["LeftArm", "LeftForeArm", "LeftHand"]
HAND_OFFSET = (0.1, 0.1, 0.1)  # metres by which the left hand's target is offset from its position
IMAGE_SIZE = (1280, 720)
RESAMPLED_FPS = 24
TWO_SECONDS, ONE_MINUTE, TEN_MINUTES = 60, 1800, 18_000
DIRECTORY_TAKE_COUNT = 200
INTERFACES = PYTHON, COMMAND_LINE, BLENDER = "python", "command-line", "blender"


@dataclass(frozen=True)
class Case:
    title: str
    job: str
    file: str
    interfaces: tuple[str, ...] = INTERFACES
    frame_counts: tuple[int, ...] = (TWO_SECONDS, TEN_MINUTES)
    slow_interfaces: tuple[str, ...] = (PYTHON,)  # through which an earlier release is timed on ten minutes too
    has_mesh: bool = False


def _make_rigify_case(title, file, *frame_counts, has_mesh=False):
    return Case(f"Clean, {title}", "clean", file, (BLENDER,), (TWO_SECONDS, *frame_counts), (), has_mesh)


CASES = {
    "clean": Case("Clean", "clean", "corrupted.bvh", slow_interfaces=INTERFACES),
    "directory": Case(f"Clean, {DIRECTORY_TAKE_COUNT} takes", "clean", "takes", (COMMAND_LINE,), (TWO_SECONDS,)),
    "rigify-fk": _make_rigify_case("Rigify in FK", "rigify-fk.blend", ONE_MINUTE),
    "rigify-ik": _make_rigify_case("Rigify in IK", "rigify-ik.blend", ONE_MINUTE, TEN_MINUTES),
    "rigify-human": _make_rigify_case("Rigify with fingers and face", "rigify-human.blend", ONE_MINUTE),
    "rigify-mesh": _make_rigify_case("Rigify in IK, heavy mesh", "rigify-ik.blend", has_mesh=True),
    "mesh": Case("Clean, heavy mesh", "clean", "corrupted.bvh", (BLENDER,), has_mesh=True),
    "fingers": Case("Clean, fingers", "clean", "fingers.bvh", slow_interfaces=()),
    "gltf": Case("Clean, glTF", "clean", "corrupted.glb", (COMMAND_LINE,)),
    "fbx": Case("Clean, FBX", "clean", "corrupted.fbx", (COMMAND_LINE,)),
    "fit": Case("Fit", "fit", "points.trc"),
    "lift": Case("Lift", "lift", "keypoints.npy"),
    "lock": Case("Lock Feet", "lock", "true.bvh"),
    "ground": Case("Ground", "ground", "true.bvh"),
    "retarget": Case("Retarget", "retarget", "true.bvh"),
    "loop": Case("Loop", "loop", "true.bvh"),
    "join": Case("Join", "join", "true.bvh"),
    "resample": Case("Resample", "resample", "true.bvh"),
    "edit": Case("Edit Motion", "edit", "true.bvh"),
    "reduce": Case("Reduce Keys", "reduce", "true.bvh", slow_interfaces=(BLENDER,)),
    "fill": Case("Fill", "fill", "true.bvh"),
    "fix": Case("Fix Poses", "fix", "contorted.bvh", (PYTHON, BLENDER)),
    "pose": Case("Pose", "pose", "true.bvh", (PYTHON, BLENDER)),
    "sample": Case("Sample", "sample", "true.bvh", (PYTHON, COMMAND_LINE)),
}


def get_repeat_count(frame_count):
    """A short input is timed again, since its first run also loads code and models."""
    return 3 if frame_count <= TWO_SECONDS else 1
