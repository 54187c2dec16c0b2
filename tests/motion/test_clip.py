from dataclasses import replace

import numpy as np
import pytest

import rigflow
from rigflow.motion.standard_skeleton import make_standard_clip
from tests.support.takes import make_noisy_walk

CLIP = make_standard_clip(make_noisy_walk(2), 30)


@pytest.mark.parametrize(("step", "fps"), [(None, 30), (2, 15), (-1, 30), (-3, 10)])
def test_slice_step_keeps_duration_in_saved_file(tmp_path, step, fps):
    rigflow.save(CLIP[::step], tmp_path / "take.bvh")
    saved = rigflow.load(tmp_path / "take.bvh")
    assert (saved.fps, len(saved) / saved.fps) == pytest.approx((fps, 2))


@pytest.mark.parametrize("index", [5, -1, np.int64(5)])
def test_integer_index_gives_one_frame(index):
    assert np.array_equal(CLIP[index].rotations, CLIP.rotations[index][None])
    assert len(rigflow.pose(CLIP[index], targets={"LeftHand": (30, 140, 20)})) == 1


def test_index_past_last_frame_raises_index_error():
    assert sum(len(frame) for frame in CLIP) == len(CLIP)


@pytest.mark.parametrize("convert", [np.float64, np.ndarray.tolist])
def test_other_number_types_are_converted(convert):
    old = CLIP.skeleton
    skeleton = rigflow.Skeleton(old.names, old.parents, convert(old.rest_rotations), convert(old.rest_translations))
    converted = rigflow.Clip(skeleton, convert(CLIP.rotations), convert(CLIP.translations), 30)
    assert np.array_equal(rigflow.clean(converted).rotations, rigflow.clean(CLIP).rotations)


@pytest.mark.parametrize(
    ("name", "index"), [("rotations", np.s_[..., :3]), ("translations", np.s_[1:]), ("rotations", 0)]
)
def test_wrong_shape_is_rejected(name, index):
    with pytest.raises(rigflow.RigFlowError, match=f"{name} has shape"):
        replace(CLIP, **{name: getattr(CLIP, name)[index]})
