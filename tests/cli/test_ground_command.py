import numpy as np

import rigflow
from rigflow.demo.walk import make_walk
from rigflow.motion.standard_skeleton import make_standard_clip
from tests.support.ground import pin_motion, raise_motion


def test_ground_processes_directory_and_offers_other_interpretation(run, tmp_path):
    walk, source = make_walk(3), tmp_path / "takes"
    source.mkdir()
    for name, motion in (("sunk", raise_motion(walk, -1.0)), ("pinned", pin_motion(walk))):
        rigflow.save(make_standard_clip(motion, 30), source / f"{name}.bvh")
    code, _, messages = run("ground", source, "-o", tmp_path / "out")
    assert code == 0
    assert "For a treadmill, set path to keep" in messages
    for name in ("sunk", "pinned"):
        assert (
            np.abs(rigflow.load(tmp_path / "out" / f"{name}.bvh").translations[:, 0] - 100 * walk.root.numpy()).max()
            < 8
        )

    kept = tmp_path / "kept.bvh"
    run("ground", source / "pinned.bvh", "-o", kept, "--path", "keep")
    assert np.ptp(rigflow.load(kept).translations[:, 0, 2]) == 0
