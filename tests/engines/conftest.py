import json
import shutil
import subprocess
from pathlib import Path

import pytest


@pytest.fixture(scope="session")
def play_files(tmp_path_factory):
    """Return a function that gives each .glb file's validation errors, and its animations as three.js plays them."""
    if not (npm := shutil.which("npm")):
        pytest.skip("Node.js is not installed")
    directory = tmp_path_factory.mktemp("engines")
    for name in ("package.json", "play.js"):
        shutil.copy(Path(__file__).with_name(name), directory)
    subprocess.run([npm, "install", "--ignore-scripts", "--no-audit"], cwd=directory, check=True, capture_output=True)
    return lambda *paths: json.loads(subprocess.check_output(["node", directory / "play.js", *paths]))
