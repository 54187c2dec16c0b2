"""The messages for an extra that is not installed, or that has no build for the running Python."""

import sys
import tomllib
from types import SimpleNamespace

import pytest
from packaging.requirements import Requirement

import rigflow
from rigflow import extras
from rigflow.demo.walk import make_walk
from rigflow.motion.standard_skeleton import make_standard_clip
from tests.support.paths import PROJECT


@pytest.mark.parametrize("extra", extras.MODULES)
def test_python_versions_match_requirement_markers(extra):
    project = tomllib.loads((PROJECT / "pyproject.toml").read_text())["project"]
    requirement, *_ = map(Requirement, project["optional-dependencies"][extra])
    versions = ("3.11", "3.12", "3.13", "3.14", "3.15")
    selected = [v for v in versions if not requirement.marker or requirement.marker.evaluate({"python_version": v})]
    assert (requirement.name, tuple(selected)) == (extras.MODULES[extra], extras.PYTHON_VERSIONS.get(extra, versions))


@pytest.mark.parametrize("minor_version", [11, 15])
@pytest.mark.parametrize(
    ("extra", "command", "versions"),
    [
        ("c3d", "fit take.c3d -o out.bvh", "3.11, 3.12, 3.13 or 3.14"),
        ("ray", "clean takes -o out --ray local", "3.11, 3.12, 3.13 or 3.14"),
        ("hdf5", "lift take.h5 -o out.bvh", "3.11, 3.12, 3.13 or 3.14"),
        ("video", "lift take.mp4 -o out.bvh", None),
    ],
)
def test_missing_extra_error_names_remedy(run, monkeypatch, tmp_path, minor_version, extra, command, versions):
    monkeypatch.chdir(tmp_path)
    rigflow.save(make_standard_clip(make_walk(1), 30), tmp_path / "takes/take.bvh")
    for name in ("take.c3d", "take.mp4", "take.h5"):
        (tmp_path / name).write_bytes(b"content")
    monkeypatch.setitem(sys.modules, extras.MODULES[extra], None)
    monkeypatch.setattr(extras, "sys", SimpleNamespace(version_info=(3, minor_version)))
    exit_code, _, error = run(*command.split())
    assert (exit_code, error.count("\n")) == (1, 1)
    assert f"install RigFlow with its {extra} extra" in error
    has_no_build = bool(versions) and minor_version == 15
    assert ("no usable build for Python 3.15" in error) == (f"on Python {versions}" in error) == has_no_build
