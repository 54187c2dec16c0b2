"""The add-on's import rules. They are checked on its source, so these tests need no bpy."""

import ast
from graphlib import TopologicalSorter
from importlib.util import resolve_name
from pathlib import Path

import pytest

PACKAGE = "rigflow_blender"
ROOT = Path(__file__).parents[1] / "blender_addon" / PACKAGE
# What each layer may import, besides itself. `backend` and `scene` are independent of each other.
LAYERS = {
    "steps": set(),
    "backend": {"steps"},
    "scene": {"steps"},
    "properties": {"steps", "backend", "scene"},
    "workflows": {"steps", "backend", "scene", "properties"},
    "operators": {"steps", "backend", "scene", "properties", "workflows"},
    "ui": {"steps", "backend", "scene", "properties", "operators"},
}
MODULES = {
    ".".join(path.relative_to(ROOT.parent).with_suffix("").parts): ast.parse(path.read_text(encoding="utf-8"))
    for path in ROOT.rglob("*.py")
}


def list_imports(module):
    """Return the absolute dotted name of everything that `module` imports, inside functions too."""
    names = []
    for node in ast.walk(MODULES[module]):
        if isinstance(node, ast.Import):
            names += [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            source = resolve_name("." * node.level + (node.module or ""), module.rpartition(".")[0])
            names += [f"{source}.{alias.name}" for alias in node.names]
    return names


def list_dependencies(module):
    """Return the add-on's modules that `module` imports, or imports names from."""
    return {prefix for name in list_imports(module) for prefix in (name, name.rpartition(".")[0]) if prefix in MODULES}


def get_layer(module):
    return module.split(".")[1]


def list_modules(*layers):
    return [module for module in MODULES if get_layer(module) in layers]


def collect_attributes(*layers):
    """Return each attribute expression in `layers`, such as "bpy.types.Operator"."""
    nodes = (node for module in list_modules(*layers) for node in ast.walk(MODULES[module]))
    return {ast.unparse(node) for node in nodes if isinstance(node, ast.Attribute)}


def test_every_module_is_in_a_layer():
    assert {get_layer(module) for module in MODULES} == {*LAYERS, "__init__"}


@pytest.mark.parametrize("layer", LAYERS)
def test_layer_imports_only_allowed_layers(layer):
    imports = [(module, dependency) for module in list_modules(layer) for dependency in list_dependencies(module)]
    assert [pair for pair in imports if get_layer(pair[1]) not in {layer, *LAYERS[layer]}] == []


def test_imports_have_no_cycles():
    graph = {module: list_dependencies(module) for module in MODULES}
    order = list(TopologicalSorter(graph).static_order())  # raises CycleError
    assert order.index(f"{PACKAGE}.steps") < order.index(f"{PACKAGE}.ui.panels")
    assert f"{PACKAGE}.scene.curves" in graph[f"{PACKAGE}.scene.timing"]


def test_only_backend_uses_sockets_and_processes():
    restricted = ("rigflow_protocol.client", "zmq", "socket", "subprocess")
    users = {get_layer(module) for module in MODULES for name in list_imports(module) if name.startswith(restricted)}
    assert users == {"backend"}


def test_backend_does_not_access_scene():
    bpy_modules = {name.split(".")[1] for name in collect_attributes("backend") if name.startswith("bpy.")}
    assert bpy_modules == {"app", "utils"}


@pytest.mark.parametrize(
    ("base_class", "expected_layer"),
    [
        ("Operator", "operators"),
        ("PropertyGroup", "properties"),
        ("Panel", "ui"),
        ("UIList", "ui"),
        ("GizmoGroup", "ui"),
    ],
)
def test_blender_classes_are_defined_in_their_layer(base_class, expected_layer):
    layers = {
        get_layer(module)
        for module, tree in MODULES.items()
        for node in ast.walk(tree)
        if isinstance(node, ast.ClassDef) and f"bpy.types.{base_class}" in map(ast.unparse, node.bases)
    }
    assert layers == {expected_layer}


def test_addon_does_not_call_its_own_operators():
    assert "bpy.ops.rigflow" not in collect_attributes(*LAYERS)
