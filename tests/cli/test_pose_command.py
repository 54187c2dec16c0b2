import numpy as np
import pytest
from typer.testing import CliRunner

import rigflow
from rigflow.cli.app import app
from rigflow.motion.standard_skeleton import make_standard_clip
from tests.support.stances import make_stance


@pytest.fixture
def run_pose(tmp_path):
    rigflow.save(make_standard_clip(make_stance("standing"), 30).repeat_frames(3), tmp_path / "take.bvh")
    command = ["pose", str(tmp_path / "take.bvh"), "-o", str(tmp_path / "posed.bvh")]
    return lambda *options: CliRunner().invoke(app, [*command, *options])


def test_pose_command_meets_target_on_one_frame(run_pose, tmp_path):
    assert run_pose("--frame", "1", "--target", "RightHand=-30,140,20", "--look-at", "-30,140,20").exit_code == 0
    clip = rigflow.load(tmp_path / "posed.bvh")
    hands = clip.world()[1][:, clip.skeleton.index("RightHand")]
    assert np.allclose(hands[1], (-30, 140, 20), atol=0.1) and hands[0, 1] == hands[2, 1] < 110


@pytest.mark.parametrize(
    ("options", "cause"),
    [((), "nothing to pose"), (("--target", "1,2,3"), "a name and numbers"), (("--look-at", "1;2"), "between commas")],
)
def test_pose_command_rejects_malformed_targets(run_pose, tmp_path, options, cause):
    assert cause in str(run_pose(*options).exception) and not (tmp_path / "posed.bvh").exists()
