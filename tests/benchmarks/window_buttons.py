"""Finds the sidebar's buttons on the screen. Blender does not report positions, so the button is drawn in red."""

from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from types import SimpleNamespace

import bpy
import numpy as np

MIN_RED_INCREASE = 25  # of 255, relative to green


@dataclass
class Marker:
    """Selects the `index`-th element that has an operator, property, text or panel name that matches `pattern`."""

    pattern: str = ""
    index: int = 0
    match_count: int = 0  # in the current redraw
    open_panels: dict = field(default_factory=dict)  # for each panel of the last redraw, whether it was expanded

    def select_element(self, arguments):
        is_match = any(isinstance(value, str) and fnmatchcase(value, self.pattern) for value in arguments if value)
        self.match_count += is_match
        return is_match and self.match_count == self.index + 1


MARKER = Marker()


class MarkingLayout:
    """A UILayout that draws the element that MARKER selects with `alert` set."""

    def __init__(self, layout):
        vars(self)["layout"] = layout

    def __setattr__(self, name, value):
        setattr(self.layout, name, value)

    def __getattr__(self, name):
        if not callable(function := getattr(self.layout, name)):
            return function

        def draw_element(*positional, **keywords):
            alert = self.layout.alert
            self.layout.alert = MARKER.select_element((*positional, keywords.get("text"))) or alert
            result = function(*positional, **keywords)
            self.layout.alert = alert
            return MarkingLayout(result) if isinstance(result, bpy.types.UILayout) else result

        return draw_element


def instrument_panel(cls):
    name, original_draw = cls.bl_idname.removeprefix("RIGFLOW_PT_"), cls.draw

    def draw_header_preset(self, context):
        if name == "main":
            MARKER.match_count, MARKER.open_panels = 0, {}
        MARKER.open_panels[name] = False
        if MARKER.select_element([cls.bl_idname]):
            self.layout.alert = True
            self.layout.label(text="###")

    def draw(self, context):
        MARKER.open_panels[name] = True
        original_draw(SimpleNamespace(layout=MarkingLayout(self.layout)), context)

    cls.draw, cls.draw_header_preset = draw, draw_header_preset


def instrument_list(cls):
    original_draw_item = cls.draw_item

    def draw_item(self, context, layout, data, item, icon, active, active_name):
        original_draw_item(self, context, MarkingLayout(layout), data, item, icon, active, active_name)

    cls.draw_item = draw_item


def instrument_interface(classes):
    """Register the panels and lists among `classes` again, with layouts that can mark an element."""
    panels = [cls for cls in classes if issubclass(cls, bpy.types.Panel)]
    for cls in reversed(panels):
        bpy.utils.unregister_class(cls)
    for cls in panels:
        instrument_panel(cls)
        bpy.utils.register_class(cls)
    for cls in classes:
        if issubclass(cls, bpy.types.UIList):
            instrument_list(cls)


def read_redness(framebuffer, region):
    """Return red minus green in `region`, from an XWD file, with rows from the bottom as in Blender."""
    data = framebuffer.read_bytes()
    header = np.frombuffer(data, ">u4", 25).tolist()
    pixels = np.frombuffer(data, np.uint8, header[5] * header[12], header[0] + 12 * header[19])
    pixels = pixels.reshape(header[5], -1, 4)[::-1][region.y : region.y + region.height, region.x :][:, : region.width]
    return pixels[..., 2].astype(int) - pixels[..., 1]


def find_marked_position(before, after):
    """Return the median (x, y) of the pixels that became red, or None."""
    rows, columns = np.nonzero(after - before > MIN_RED_INCREASE)
    return (int(np.median(columns)), int(np.median(rows))) if len(rows) else None
