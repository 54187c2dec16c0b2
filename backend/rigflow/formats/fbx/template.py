"""The empty scene that a new FBX file starts from."""

import numpy as np

from rigflow.formats.fbx.binary import encode_tree
from rigflow.formats.fbx.tree import Element, Tree

# The rate of each TimeMode. 0 is the default, and the custom mode has its rate in CustomFrameRate.
RATES = (
    30,
    120,
    100,
    60,
    50,
    48,
    30,
    30,
    30 / 1.001,
    30 / 1.001,
    25,
    24,
    1000,
    24 / 1.001,
    0,
    96,
    72,
    60 / 1.001,
    120 / 1.001,
)
_CUSTOM_MODE, _VERSION = 14, 7400
# Autodesk's reader requires a file id and a footer id that match the creation time.
_CREATION_TIME = "1970-01-01 10:00:00:000"
_FILE_ID, _FOOTER_ID = map(bytes.fromhex, ("28b32aebb624ccc2bfc8b02aa92bfcf1", "fabcab09d0c8d466b176fb831cf7267e"))


def encode_empty_scene(unit_metres: float, fps: float) -> bytes:
    """Return a binary file that is Y up."""
    settings = Element("GlobalSettings", children=[Element("Version", 1000)])
    for name, axis in (("UpAxis", 1), ("FrontAxis", 2), ("CoordAxis", 0)):
        settings.set_property(name, ("int", "Integer", ""), axis)
        settings.set_property(f"{name}Sign", ("int", "Integer", ""), 1)
    mode = next((mode for mode, rate in enumerate(RATES) if mode and abs(rate - fps) < 1e-3), _CUSTOM_MODE)
    settings.set_property("TimeMode", ("enum", "", ""), mode)
    for name, value in (
        ("UnitScaleFactor", 100 * unit_metres),
        ("OriginalUnitScaleFactor", 100 * unit_metres),
        ("CustomFrameRate", fps),
    ):
        settings.set_property(name, ("double", "Number", ""), float(value))
    header = [
        Element("FBXHeaderVersion", 1003),
        Element("FBXVersion", _VERSION),
        Element("EncryptionType", 0),
        Element("Creator", "RigFlow"),
    ]
    document = Element("Document", np.int64(1), "Scene", "Scene", children=[Element("RootNode", np.int64(0))])
    definitions = [
        Element("Version", 100),
        Element("Count", 1),
        Element("ObjectType", "GlobalSettings", children=[Element("Count", 1)]),
    ]
    sections = [
        Element("FBXHeaderExtension", children=header),
        Element("FileId", _FILE_ID),
        Element("CreationTime", _CREATION_TIME),
        Element("Creator", "RigFlow"),
        settings,
        Element("Documents", children=[Element("Count", 1), document]),
        Element("References", children=[]),
        Element("Definitions", children=definitions),
        Element("Objects", children=[]),
        Element("Connections", children=[]),
        Element("Takes", children=[Element("Current", "")]),
    ]
    return encode_tree(Tree(Element("", children=sections), _VERSION, True, _FOOTER_ID))
