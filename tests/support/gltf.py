"""glTF fixtures and their structural comparison, written without RigFlow's reader or writer."""

import json
import struct
from base64 import b64decode
from urllib.parse import unquote

import numpy as np

DTYPES = {5121: "u1", 5122: "<i2", 5123: "<u2", 5125: "<u4", 5126: "<f4"}
WIDTHS = {"SCALAR": 1, "VEC2": 2, "VEC3": 3, "VEC4": 4, "MAT4": 16}
XYZW = [1, 2, 3, 0]


class Builder:
    """A skinned character below a node "Rig", beside a prop "Lamp". Bone i is node i."""

    def __init__(self, clip, unit=0.01, has_skin=True, rig_scale=(1, 1, 1)):
        self.data, skeleton, count = bytearray(), clip.skeleton, len(clip.skeleton.names)
        self.unit, self.lamp = unit, count + 1
        nodes = [
            {"name": name, "translation": (unit * translation).tolist(), "rotation": rotation[XYZW].tolist()}
            for name, translation, rotation in zip(
                skeleton.names, skeleton.rest_translations, skeleton.rest_rotations, strict=True
            )
        ]
        for bone, parent in enumerate(skeleton.parents[1:], 1):
            nodes[parent].setdefault("children", []).append(bone)
        nodes += [{"name": "Rig", "children": [0], "scale": list(rig_scale), "extras": {"lod": 2}}, {"name": "Lamp"}]
        self.content = {
            "asset": {"version": "2.0", "copyright": "é", "extras": {"build": 7}},
            "scene": 0,
            "scenes": [{"nodes": [count, self.lamp]}],
            "nodes": nodes,
            "extras": {"studio": [1, 2]},
        }
        if has_skin:
            self._add_skin(clip)

    def add_accessor(self, values, kind, component=5126, bounds=False):
        values = np.asarray(values).reshape(-1, WIDTHS[kind]).astype(DTYPES[component])
        views, accessors = self.content.setdefault("bufferViews", []), self.content.setdefault("accessors", [])
        views.append({"buffer": 0, "byteOffset": len(self.data), "byteLength": values.nbytes})
        self.data += values.tobytes() + bytes(-values.nbytes % 4)
        accessors.append({"bufferView": len(views) - 1, "componentType": component, "count": len(values), "type": kind})
        accessors[-1] |= {"min": values.min(0).tolist(), "max": values.max(0).tolist()} if bounds else {}
        return len(accessors) - 1

    def add_animation(self, name, clip, interpolation="LINEAR", frames=slice(None), times=None):
        """Key every bone's rotation, the root's translation, a scale that only rounding varies, and the prop."""
        animation = {"name": name, "channels": [], "samplers": [], "extras": {"loop": True}}
        self.content.setdefault("animations", []).append(animation)
        times = np.arange(len(clip)) / clip.fps if times is None else times

        def add_channel(node, path, key_times, values, interpolation):
            if interpolation == "CUBICSPLINE":
                slopes = np.gradient(values, key_times, axis=0)
                values = np.stack([slopes, values, slopes], 1)
            animation["channels"].append(
                {"sampler": len(animation["samplers"]), "target": {"node": node, "path": path}}
            )
            accessors = (
                self.add_accessor(key_times, "SCALAR", bounds=True),
                self.add_accessor(values, f"VEC{values.shape[-1]}"),
            )
            animation["samplers"].append(
                {"input": accessors[0], "output": accessors[1], "interpolation": interpolation}
            )

        for bone in range(len(clip.skeleton.names)):
            rotations = clip.rotations[:, bone][frames][:, XYZW]
            rotations[1:] *= np.sign((rotations[1:] * rotations[:-1]).sum(1, keepdims=True)).cumprod(0)
            add_channel(bone, "rotation", times[frames], rotations, interpolation)
        add_channel(0, "translation", times[frames], self.unit * clip.translations[frames, 0], interpolation)
        add_channel(1, "scale", times, 1 + 2e-7 * np.random.default_rng(0).integers(-2, 3, (len(times), 3)), "LINEAR")
        add_channel(
            self.lamp,
            "translation",
            np.array([0, 0.3, 1]) * times[-1],
            np.array([[0, 0, 0], [1, 2, 0], [3.0, 0, 0]]),
            "CUBICSPLINE",
        )
        return self

    def write(self, path, buffer_name=None):
        content = self.content | {
            "buffers": [{"byteLength": len(self.data)} | ({"uri": buffer_name} if buffer_name else {})]
        }
        text = json.dumps(content).encode()
        if buffer_name:
            (path.parent / unquote(buffer_name)).write_bytes(self.data)
            path.write_bytes(text)
            return path
        text += b" " * (-len(text) % 4)
        chunks = (
            struct.pack("<I4s", len(text), b"JSON") + text + struct.pack("<I4s", len(self.data), b"BIN\0") + self.data
        )
        path.write_bytes(struct.pack("<4sII", b"glTF", 2, 12 + len(chunks)) + chunks)
        return path

    def _add_skin(self, clip):
        """Add one triangle at each joint."""
        skeleton = clip.skeleton
        rest = clip.with_motion(skeleton.rest_rotations[None], skeleton.rest_translations[None] * self.unit, 1)
        rotations, positions = (tensor[0].numpy() for tensor in rest.world())
        binds = np.tile(np.eye(4), (len(positions), 1, 1))
        binds[:, :3, :3], binds[:, :3, 3] = rotations, positions
        inverse_binds = np.linalg.inv(binds)
        inverse_binds[:, 3] = [0, 0, 0, 1]
        self.vertices = (positions[:, None] + 0.02 * np.eye(3)).reshape(-1, 3)
        attributes = {
            "POSITION": self.add_accessor(self.vertices, "VEC3", bounds=True),
            "JOINTS_0": self.add_accessor(np.arange(len(positions)).repeat(3)[:, None] * [1, 0, 0, 0], "VEC4", 5123),
            "WEIGHTS_0": self.add_accessor(np.tile([1, 0, 0, 0], len(self.vertices)), "VEC4"),
        }
        self.content["meshes"] = [{"primitives": [{"attributes": attributes}]}]
        self.content["skins"] = [
            {
                "joints": list(range(len(positions))),
                "inverseBindMatrices": self.add_accessor(inverse_binds.swapaxes(1, 2), "MAT4"),
            }
        ]
        self.content["scenes"][0]["nodes"].append(len(self.content["nodes"]))
        self.content["nodes"].append({"name": "Body", "mesh": 0, "skin": 0})


def read_structure(path):
    """Return the JSON without its animations' curves and its storage, and those curves.

    Accessors of meshes and skins are replaced by their bytes. A curve is its interpolation, times and values, under
    the key (animation's index, node's name, path).
    """
    data = path.read_bytes()
    if data.startswith(b"glTF"):
        size = struct.unpack_from("<I", data, 12)[0]
        content, binary = json.loads(data[20 : 20 + size]), data[28 + size :]
    else:
        uri = (content := json.loads(data))["buffers"][0]["uri"]
        binary = (
            b64decode(uri.partition(",")[2]) if uri.startswith("data:") else (path.parent / unquote(uri)).read_bytes()
        )
    accessors, views, _ = (content.pop(name) for name in ("accessors", "bufferViews", "buffers"))

    def read_accessor(index):
        accessor = accessors[index]
        view, dtype, width = (
            views[accessor["bufferView"]],
            np.dtype(DTYPES[accessor["componentType"]]),
            WIDTHS[accessor["type"]],
        )
        offset, stride = (
            view.get("byteOffset", 0) + accessor.get("byteOffset", 0),
            view.get("byteStride", width * dtype.itemsize),
        )
        return np.ndarray((accessor["count"], width), dtype, binary, offset, (stride, dtype.itemsize))

    for primitive in (primitive for mesh in content.get("meshes", ()) for primitive in mesh["primitives"]):
        primitive["attributes"] = {
            name: read_accessor(index).tobytes() for name, index in primitive["attributes"].items()
        }
    for skin in (skin for skin in content.get("skins", ()) if "inverseBindMatrices" in skin):
        skin["inverseBindMatrices"] = read_accessor(skin["inverseBindMatrices"]).tobytes()
    curves = {}
    for index, animation in enumerate(content.get("animations", ())):
        samplers = animation.pop("samplers")
        for channel in animation.pop("channels"):
            sampler, target = samplers[channel["sampler"]], channel["target"]
            curve = (
                sampler.get("interpolation", "LINEAR"),
                read_accessor(sampler["input"])[:, 0],
                read_accessor(sampler["output"]),
            )
            curves[index, content["nodes"][target["node"]].get("name"), target["path"]] = curve
    return content, curves


def list_changed_curves(before, after):
    """Assert that two files differ in nothing but their curves' values, and return the keys of those that do."""
    (old_content, old_curves), (new_content, new_curves) = read_structure(before), read_structure(after)
    assert new_content == old_content
    assert list(new_curves) == list(old_curves)
    for key, (interpolation, times, _) in old_curves.items():
        assert new_curves[key][0] == interpolation and np.array_equal(new_curves[key][1], times), key
    return {key for key, curve in old_curves.items() if curve[2].tobytes() != new_curves[key][2].tobytes()}
