"""RigFlow as users get it: installed outside the checkout, from a wheel and from a git URL."""

import os
import shutil
import subprocess
import sys
from zipfile import ZipFile

import pytest

from tests.support.paths import PROJECT


def run_pip(*arguments):
    subprocess.run([sys.executable, "-m", "pip", *arguments, "--no-deps", "--quiet"], check=True)


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_installed_package_runs_demo_and_builds_extension(tmp_path, source):
    if source == "wheel":
        run_pip("wheel", PROJECT, "--wheel-dir", tmp_path)
        package = next(tmp_path.glob("*.whl"))
    elif (PROJECT / ".git").exists() and shutil.which("git"):
        package = f"git+{PROJECT.as_uri()}"
    else:
        pytest.skip("it needs git, and a checkout")
    run_pip("install", package, "--target", tmp_path / "site")

    def run_python(*arguments):
        environment = os.environ | {"PYTHONPATH": str(tmp_path / "site")}
        return subprocess.run(
            [sys.executable, *arguments], cwd=tmp_path, env=environment, check=True, capture_output=True, text=True
        ).stdout

    assert run_python("-c", "import rigflow; print(rigflow.__file__)").startswith(str(tmp_path))
    assert "After:" in run_python("site/bin/rigflow", "demo")
    assert (tmp_path / "rigflow-demo/clean.bvh").exists()
    if source == "wheel":
        run_python("site/bin/rigflow", "addon")
        assert {"blender_manifest.toml", "LICENSE", "__init__.py"} < set(ZipFile(tmp_path / "rigflow.zip").namelist())
