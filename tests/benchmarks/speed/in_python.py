"""Time jobs as Python calls. It runs on any release, so it uses only public names."""

from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import rigflow
from tests.benchmarks.speed import ARM, HAND_OFFSET, IMAGE_SIZE, RESAMPLED_FPS, get_repeat_count
from tests.benchmarks.speed.processes import serve_tasks
from tests.support.timing import time_call


def make_call(job, path, frame_count):
    """Return the job as a call without arguments, with its input already loaded if it takes a clip."""
    if job == "sample":
        return partial(rigflow.sample, frame_count)
    if job in ("fit", "lift"):
        return partial(rigflow.fit, path) if job == "fit" else partial(rigflow.lift, path, size=IMAGE_SIZE)
    clip, offset = rigflow.load(path), [100 * metres for metres in HAND_OFFSET]
    character = rigflow.load(path.parents[1] / "character.bvh")
    hand = clip[:1].world()[1][0, clip.skeleton.index("LeftHand")].numpy()
    return {
        "clean": lambda: rigflow.clean(clip),
        "lock": lambda: rigflow.lock_feet(clip),
        "ground": lambda: rigflow.align_to_ground(clip),
        "retarget": lambda: rigflow.retarget_motion(clip, character),
        "loop": lambda: rigflow.make_loop(clip),
        "join": lambda: rigflow.join_clips([clip, clip]),
        "resample": lambda: rigflow.resample_clip(clip, RESAMPLED_FPS),
        "edit": lambda: rigflow.edit_motion(clip, offsets={frame_count // 2 + 10: {"LeftHand": offset}}),
        "reduce": lambda: _save_reduced(clip),
        "fill": lambda: rigflow.fill(clip, bones=ARM),
        "fix": lambda: rigflow.fix_poses(clip),
        "pose": lambda: rigflow.pose(clip, targets={"LeftHand": hand + offset}),
    }[job]


def _save_reduced(clip):
    """Keys are chosen as the file is written."""
    with TemporaryDirectory() as directory:
        rigflow.save(rigflow.reduce_keys(clip), Path(directory, "reduced.glb"))


def time_task(case, path, frame_count):
    return {"seconds": time_call(make_call(case.job, path, frame_count), get_repeat_count(frame_count))[0]}


if __name__ == "__main__":
    serve_tasks(time_task)
