"""How operators inform the user: reports and redraws."""

import bpy


def format_sentence(message: object) -> str:
    return f"{str(message)[:1].upper()}{str(message)[1:]}."


def report_error(operator: bpy.types.Operator, message: object) -> set[str]:
    """Report `message` as a sentence, and return the result of a cancelled operator."""
    operator.report({"ERROR"}, format_sentence(message))
    return {"CANCELLED"}


def tag_redraw(region_type: str = "") -> None:
    """Redraw the editors that RigFlow draws in, or only `region_type`: a viewport is far slower than its sidebar."""
    for window in bpy.context.window_manager.windows:
        for area in window.screen.areas:
            for region in area.regions if area.type in ("VIEW_3D", "DOPESHEET_EDITOR", "PREFERENCES") else ():
                if region_type in ("", region.type):
                    region.tag_redraw()
