"""ASCII FBX fixtures, written without RigFlow's writer, and the structural comparison of two FBX files."""

import numpy as np
from scipy.spatial.transform import Rotation

from rigflow.formats.fbx.scene import Scene

TICKS = 46_186_158_000
ORDERS = ("xyz", "xzy", "yzx", "yxz", "zxy", "zyx")  # extrinsic, by RotationOrder
LINEAR_FLAGS = 0x104


def write_ascii_fbx(path, takes, seed=0, layer_degrees=None):
    """Write `takes`, a mapping from names to clips, on bones with random pre- and post-rotations, pivots and orders.

    With `layer_degrees`, each take has an additive layer that rotates every bone, and a base that compensates for it.
    """
    rng, skeleton = np.random.default_rng(seed), next(iter(takes.values())).skeleton
    objects, connections, count = [], [], len(skeleton.names)

    def add_object(kind, name, subtype, body, target=None, target_property=""):
        key = 1000 + len(objects)
        objects.append(f'\t{kind}: {key}, "{name}", "{subtype}" {{\n{body}\t}}\n')
        if target is not None:
            connect(key, target, target_property)
        return key

    def connect(source, target, name):
        connections.append(
            f'\t;comment\n\tC: "OP",{source},{target}, "{name}"\n' if name else f'\tC: "OO",{source},{target}\n'
        )

    def add_curves(layer, model, name, values, fps):
        node = add_object("AnimationCurveNode", f"AnimCurveNode::{name[4]}", "", "", layer)
        connect(node, model, name)
        for axis, column in zip("XYZ", values.T, strict=True):
            arrays = {
                "KeyTime": (np.arange(len(column)) * TICKS / fps).round().astype(int),
                "KeyValueFloat": column.astype(np.float32),
                "KeyAttrFlags": [LINEAR_FLAGS],
                "KeyAttrDataFloat": [0, 0, 218434821, 0],
                "KeyAttrRefCount": [len(column)],
            }
            body = "".join(
                f"\t\t{key}: *{len(array)} {{\n\t\t\ta: {','.join(map(str, array))}\n\t\t}}\n"
                for key, array in arrays.items()
            )
            add_object("AnimationCurve", "AnimCurve::", "", body, node, f"d|{axis}")

    pre, post = (Rotation.from_rotvec(rng.normal(0, 0.5, (count, 3))) for _ in range(2))
    orders, pivots, offsets = (
        rng.integers(6, size=count),
        rng.normal(0, 3, (count + 1, 3)),
        rng.normal(0, 3, (count, 3)),
    )
    pivots[-1] = 0
    shifts = pivots[list(skeleton.parents)] - pivots[:-1] - offsets  # puts each pivot at its joint
    layer = Rotation.from_euler("x", layer_degrees or 0, degrees=True)

    def to_degrees(bone, quaternions, below=layer):
        local = pre[bone].inv() * Rotation.from_quat(quaternions, scalar_first=True) * post[bone] * below.inv()
        angles = np.unwrap(np.atleast_2d(local.as_euler(ORDERS[orders[bone]])), axis=0)
        return np.degrees(angles)[:, [ORDERS[orders[bone]].index(axis) for axis in "xyz"]]

    models = []
    for bone, (name, parent) in enumerate(zip(skeleton.names, skeleton.parents, strict=True)):
        properties = {
            "RotationActive": [1],
            "RotationOrder": [orders[bone]],
            "PreRotation": pre[bone].as_euler("xyz", degrees=True),
            "PostRotation": post[bone].as_euler("xyz", degrees=True),
            "RotationPivot": pivots[bone],
            "ScalingPivot": pivots[bone],
            "RotationOffset": offsets[bone],
            "Lcl Translation": skeleton.rest_translations[bone] + shifts[bone],
            "Lcl Rotation": to_degrees(bone, skeleton.rest_rotations[bone], Rotation.identity())[0],
        }
        models.append(
            add_object(
                "Model",
                f"Model::{name}",
                "LimbNode",
                format_properties(properties),
                models[parent] if parent >= 0 else 0,
            )
        )
    ball = add_object("Model", "Model::Ball", "Null", "", 0)
    for name, clip in takes.items():
        stack = add_object("AnimationStack", f"AnimStack::{name}", "", "")
        base = add_object("AnimationLayer", "AnimLayer::BaseLayer", "", "", stack)
        additive = layer_degrees and add_object("AnimationLayer", "AnimLayer::Lean", "", "", stack)
        add_curves(base, models[0], "Lcl Translation", clip.translations[:, 0] + shifts[0], clip.fps)
        add_curves(base, ball, "Lcl Translation", np.arange(len(clip))[:, None] * np.ones(3), clip.fps)
        for bone, model in enumerate(models):
            add_curves(base, model, "Lcl Rotation", to_degrees(bone, clip.rotations[:, bone]), clip.fps)
            if additive:
                add_curves(additive, model, "Lcl Rotation", np.array([[layer_degrees, 0, 0]] * 2), clip.fps)
    header = "; FBX 7.4.0 project file\nFBXHeaderExtension:  {\n\tFBXVersion: 7400\n}\n"
    settings = format_properties({"UpAxis": [1], "UnitScaleFactor": [1], "TimeMode": [11]})
    sections = {"GlobalSettings": settings, "Objects": "".join(objects), "Connections": "".join(connections)}
    path.write_text(header + "".join(f"{name}:  {{\n{body}}}\n" for name, body in sections.items()))
    return path


def format_properties(properties):
    rows = "".join(
        f'\t\t\tP: "{name}", "", "", "",{",".join(map(str, values))}\n' for name, values in properties.items()
    )
    return f"\t\tProperties70:  {{\n{rows}\t\t}}\n"


def list_changed_curves(before, after):
    """Assert that two files differ in nothing but the values and slopes of keys, and return the owners of those.

    An owner is the names of a layer, a model and its property.
    """
    scene, changed = Scene(before.read_bytes()), set()

    def compare(old, new, parent):
        assert (old.name, old.children is None) == (new.name, new.children is None)
        if not all(np.array_equal(*pair) for pair in zip(old.values, new.values, strict=True)):
            assert old.name in ("KeyValueFloat", "KeyAttrDataFloat", "KeyAttrFlags", "KeyAttrRefCount")
            node = next(scene.list_targets(parent.values[0]))[0]
            (layer, _), (model, name) = (next(scene.list_targets(node, kind)) for kind in ("AnimationLayer", "Model"))
            changed.add((scene.get_name(layer), scene.get_name(model), name))
        for pair in zip(old.children or (), new.children or (), strict=True):
            compare(*pair, old)

    compare(scene.root, Scene(after.read_bytes()).root, None)
    return changed
