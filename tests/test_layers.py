"""The import rules: each layer uses only those before it, and only the libraries that it may."""

import ast
import subprocess
import sys

import pytest

from tests.support.paths import PROJECT

BACKEND_LAYERS = [
    "geometry",
    "motion",
    "mapping",
    "armature",
    "formats",
    "flows",
    "models",
    "solve",
    "denoising",
    "grounding",
    "retargeting",
    "reconstruction",
    "editing",
    "posing",
    "jobs",
    "training",
    "demo",
    "server",
    "cli",
]
BACKEND_BASICS = {"errors", "extras", "files", "progress", "parallel"}


def list_imports(directory):
    """Every absolute import in a directory, with its file, those inside functions too."""
    for path in sorted((PROJECT / directory).rglob("*.py")):
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            if isinstance(node, ast.Import):
                yield from ((path, alias.name.split(".")) for alias in node.names)
            elif isinstance(node, ast.ImportFrom) and not node.level:
                yield from ((path, [*node.module.split("."), alias.name]) for alias in node.names)


def list_libraries(directory):
    return {module[0] for _, module in list_imports(directory)} - sys.stdlib_module_names


def test_the_protocol_needs_numpy_and_pyzmq_alone():
    assert list_libraries("shared") == {"numpy", "zmq", "rigflow_protocol"}


def test_the_add_on_needs_only_what_blender_and_the_zip_bring():
    assert list_libraries("blender_addon") == {
        "blf",
        "bpy",
        "bpy_extras",
        "gpu",
        "gpu_extras",
        "mathutils",
        "numpy",
        "rigflow_protocol",
    }


def test_the_backend_never_imports_blender():
    assert not list_libraries("backend") & {"bpy", "mathutils", "rigflow_blender"}


def test_nothing_unpickles():
    used = {module[0] for directory in ("backend", "shared", "blender_addon") for _, module in list_imports(directory)}
    assert not used & {"pickle", "shelve", "marshal"}


def test_every_backend_package_is_a_layer():
    directories = {path.parent.name for path in (PROJECT / "backend/rigflow").glob("*/__init__.py")}
    assert directories == set(BACKEND_LAYERS)


@pytest.mark.parametrize("layer", BACKEND_LAYERS[:-1])
def test_a_backend_layer_uses_only_those_before_it(layer):
    allowed = BACKEND_BASICS | set(BACKEND_LAYERS[: BACKEND_LAYERS.index(layer) + 1])
    violations = [
        (path.name, module)
        for path, module in list_imports(f"backend/rigflow/{layer}")
        if module[0] == "rigflow" and not allowed & set(module[1:2])
    ]
    assert not violations


@pytest.mark.parametrize(
    ("module", "slow"),
    [
        ("cli.app", {"torch", "scipy"}),
        ("jobs.sample", {"scipy"}),
        ("jobs.clean", {"scipy.ndimage"}),
        ("server.requests", {"torch._dynamo", "scipy.signal", "matplotlib"}),
    ],
)
def test_it_starts_without_the_libraries_that_are_slow_to_import(module, slow):
    script = f"import sys, rigflow.{module}; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout.split()
    assert not slow & {*loaded}
