import os

import pytest

from tests.support.paths import MATERIAL, PROJECT, unpack_mocap

pytest_plugins = ["tests.support.strict_skips"]
# The tests build a pose model here (support/pose_model.py), and so never download the publisher's.
os.environ.setdefault("RIGFLOW_VIDEO_MODEL", str(PROJECT / ".venv-pose-model"))

try:
    from hypothesis import settings
except ImportError:  # the add-on's tests also run beside a bare bpy
    pass
else:
    settings.register_profile("quick", max_examples=60, deadline=None, derandomize=True, database=None)
    settings.load_profile("quick")


@pytest.fixture(scope="session")
def material():
    if not (MATERIAL / "mocap").is_dir():
        pytest.skip("real captures are not in ../shared")
    return MATERIAL


@pytest.fixture(scope="session")
def real_clips(material, tmp_path_factory):
    return sorted((unpack_mocap(tmp_path_factory.mktemp("mocap"), "eval") / "eval").glob("*.bvh"))
