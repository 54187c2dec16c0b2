"""The choice between the people in the file that was last lifted or fitted."""

import bpy

from ..operators.capture import PEOPLE

_MAX_LISTED = 12


def draw_people(layout: bpy.types.UILayout) -> None:
    if len(PEOPLE.descriptions) < 2:
        return
    layout.label(text=f"People in {PEOPLE.path.name}", translate=False)
    grid = layout.grid_flow(row_major=True, columns=2, even_columns=True)
    for number, description in enumerate(PEOPLE.descriptions[:_MAX_LISTED], 1):
        column = grid.column(align=True)
        if preview := PEOPLE.previews.get(str(number)):
            column.template_icon(icon_value=preview.icon_id, scale=5)
        text = f"Person {number}" if preview else f"{number}: {description}"
        column.operator("rigflow.choose_person", text=text, translate=False).person = number
    layout.operator("rigflow.choose_person", text="Everyone", icon="COMMUNITY").person = 0
