"""Paths for the tests. This imports nothing from RigFlow, so that it works in an environment with only bpy."""

import os
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

PROJECT = Path(__file__).parents[2]
MATERIAL = PROJECT.parent / "shared"  # third-party captures and rigs, which are not in the project
PROGRAM = Path(os.environ.get("RIGFLOW_BACKEND") or Path(sysconfig.get_path("scripts"), "rigflow"))


def unpack_mocap(directory, *sets):
    subprocess.run([sys.executable, MATERIAL / "mocap/unpack.py", directory, *sets], check=True, capture_output=True)
    return directory


def unpack_keypoints(directory):
    shutil.unpack_archive(MATERIAL / "samples/keypoints/openpose.tar.xz", directory, filter="data")
    return directory
