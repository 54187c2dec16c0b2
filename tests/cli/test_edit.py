import numpy as np
import pytest

import rigflow
from rigflow.cli.edit import edit
from rigflow.demo.walk import make_walk
from rigflow.motion.standard_skeleton import make_standard_clip


def test_edit_applies_offset_to_its_frames_only(run, tmp_path):
    rigflow.save(make_standard_clip(make_walk(2), 30), source := tmp_path / "walk.bvh")
    run("edit", source, "-o", output := tmp_path / "out.bvh", "--offset", "LeftHand@28:31=0,15,0", "--frames", "10:50")
    before, after = rigflow.load(source), rigflow.load(output)
    change = (after.world()[1] - before.world()[1]).numpy()
    assert np.abs(change[28:31, before.skeleton.index("LeftHand")] - (0, 15, 0)).max() < 0.1
    assert not change[np.r_[:10, 50:60]].any()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "nothing to edit"),
        ({"target": ["Head=1,2,3"]}, "JOINT@FRAME"),
        ({"target": ["Head@9:5=1,2,3"]}, "JOINT@FRAME"),
        ({"offset": ["Head@5=1,2"]}, "3 numbers"),
        ({"path": "0,0,0 x"}, "3 numbers"),
    ],
)
def test_edit_rejects_malformed_options(tmp_path, options, message):
    with pytest.raises(rigflow.RigFlowError, match=message):
        edit(tmp_path / "walk.bvh", tmp_path / "out.bvh", **options)
