"""Draw each panel, list and dialog. The layout checks that every property, operator and icon that they name exists."""

import re

import pytest

from tests.addon.fake_ui import (
    OperatorDriver,
    RecordingLayout,
    draw_panel,
    instantiate,
    list_registered_classes,
    make_context,
)
from tests.support.blender import bpy, import_bvh
from tests.support.paths import PROGRAM


@pytest.fixture
def rig(scene, takes):
    return import_bvh(takes / "noisy30.bvh", update_scene_fps=True)


@pytest.fixture
def no_backend(addon, monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.delenv("RIGFLOW_BACKEND", raising=False)
    monkeypatch.setattr(addon.install.INSTALLATION, "error", "")
    addon.preferences.program = ""
    yield
    addon.install.INSTALLATION.cancel()
    addon.preferences.program = str(PROGRAM)


def draw_all_panels():
    names = [cls.bl_idname.removeprefix("RIGFLOW_PT_") for cls in list_registered_classes(bpy.types.Panel)]
    return {name: layout for name in names if (layout := draw_panel(name))}


def draw_preferences(addon):
    context = make_context()
    page = instantiate(type(addon.preferences), layout=RecordingLayout(context), bl_rna=addon.preferences.bl_rna)
    page.remote = addon.preferences.remote
    page.draw(context)
    return page.layout


def find_buttons(layout, name):
    return [call for call in layout.list_calls("operator") if call.operator == f"rigflow.{name}"]


@pytest.mark.parametrize(
    "draw",
    [
        lambda layout: layout.prop(bpy.context.scene.rigflow, "absent"),
        lambda layout: layout.operator("rigflow.absent"),
        lambda layout: setattr(layout.operator("rigflow.flip"), "absent", 1),
        lambda layout: setattr(layout.operator("rigflow.flip"), "show", "ABSENT"),
        lambda layout: layout.label(icon="ABSENT"),
        lambda layout: layout.row(absent=True),
    ],
)
def test_recording_layout_rejects_unknown_names(scene, draw):
    with pytest.raises((AssertionError, KeyError), match=r"(?i)absent"):
        draw(RecordingLayout(make_context()))


def test_without_armature_only_main_and_capture_panels_draw(scene):
    layouts = draw_all_panels()
    assert layouts.keys() == {"main", "capture", "sources"}
    assert "No armature is active" in layouts["main"].get_text()
    assert layouts["capture"].list_operators() + layouts["sources"].list_operators() == ["lift", "match_picture", "fit"]


def test_stages_are_in_order_of_work_with_details_folded(addon, rig):
    layouts, panels = draw_all_panels(), list_panel_classes(addon)
    stages = [cls.bl_idname.removeprefix("RIGFLOW_PT_") for cls in panels if not hasattr(cls, "bl_parent_id")]
    assert stages == ["main", "capture", "clean", "review", "deliver"]
    assert all("DEFAULT_CLOSED" in cls.bl_options for cls in panels if hasattr(cls, "bl_parent_id"))
    assert not {"findings", "strengths"} & layouts.keys()
    assert "noisy30" in layouts["main"].get_text()
    assert layouts["clean"].list_operators() == ["clean_motion"]
    assert layouts["contacts"].list_operators() == ["lock_feet", "clean_again", "find_contacts", "add_contact"]


def test_main_panel_shows_restrictions_while_in_force(scene, rig):
    assert draw_panel("main").list_properties() == ["scope"]
    scene.rigflow.use_range = scene.rigflow.selected_only = True
    assert draw_panel("main").list_properties()[1:] == ["use_range", "frame_start", "frame_end", "selected_only"]


def test_panels_show_clean_result(rig):
    bpy.ops.rigflow.measure_quality()
    score = draw_panel("quality").list_calls("label")[1].text
    bpy.ops.rigflow.clean_motion()
    bpy.ops.rigflow.add_strength(limb="HEAD", frames=(10, 20))
    rig.rigflow.finding = 0
    layouts = draw_all_panels()
    assert "Backend ready on" in layouts["main"].get_text()
    assert "Captured at about 30 fps" in layouts["options"].get_text()
    assert re.fullmatch(r"40 pop, LeftArm \d+° LeftArm, frames 40-42", layouts["findings"].get_text())
    assert layouts["findings"].list_properties() == ["rejected"]
    assert layouts["strengths"].list_properties() == ["limb", "use_range", "strength", "first", "last"]
    assert layouts["deliver"].list_operators() == ["accept_result", "write_layer"]
    name, before, after = (call.text for call in layouts["quality"].list_calls("label")[3:6])
    assert (name, float(before)) == ("Score", pytest.approx(float(score), rel=0.2))
    assert float(after) < 0.5 * float(before)
    assert len(layouts["bones"].list_calls("prop_search")) == 22
    for show, name in (("ORIGINAL", "noisy30"), ("CLEANED", "noisy30.clean")):
        bpy.ops.rigflow.flip(show=show)
        buttons = find_buttons(draw_panel("review"), "flip")
        assert [button.properties.show for button in buttons if button.depress] == [show]
        assert draw_panel("main").get_text().endswith(name)


def test_findings_panel_shows_notes_until_next_clean(scene, takes):
    rig = import_bvh(takes / "true30.bvh", update_scene_fps=True)
    rig.pose.bones["Head"].keyframe_insert("rotation_euler", frame=120)
    bpy.ops.rigflow.clean_motion()
    layout, notes = draw_panel("findings"), rig.rigflow.notes.splitlines()
    assert "frames 91 to 120" in layout.get_text()
    assert len(layout.list_calls("box")) == len(notes)
    assert all(note.replace(" ", "") in layout.get_text().replace(" ", "") for note in notes)

    bpy.ops.rigflow.flip(show="ORIGINAL")
    rig.pose.bones["Head"].keyframe_delete("rotation_euler", frame=120)
    bpy.ops.rigflow.clean_motion()
    assert draw_panel("findings").get_text() == "No faults, apart from any noise"


def test_contact_list_shows_nearby_rows_with_revert_buttons(scene, rig):
    bpy.ops.rigflow.find_contacts()
    rows = rig.rigflow.contacts[0].rows
    bpy.ops.rigflow.add_contact(joint="LeftHand")
    layout = draw_panel("contacts")
    listed = [call.data for call in layout.list_calls("prop") if call.property == "planted"]
    assert len(listed) == sum(row.first <= 1 + scene.render.fps for row in rows) < len(rows)
    assert layout.get_text().startswith("L hand 1-10")
    assert [row.first for row in listed[1:]] == sorted(row.first for row in listed[1:])
    assert [button.properties.index for button in find_buttons(layout, "forget_contact")] == [len(rows) - 1]
    assert "everywhere" in layout.list_properties()


@pytest.mark.parametrize(
    ("use_range", "between_keys", "text"),
    [(False, False, "In-between"), (True, False, "Fill"), (True, True, "In-between")],
)
def test_fill_buttons_follow_settings(scene, rig, use_range, between_keys, text):
    scene.rigflow.use_range, scene.rigflow.between_keys, scene.rigflow.variation = use_range, between_keys, 3
    layout = draw_panel("repair")
    buttons = find_buttons(layout, "fill")
    assert (buttons[0].text, [button.properties.variation for button in buttons]) == (text, [0, 2, 4])
    assert ("between_keys" in layout.list_properties()) == use_range


def test_options_panel_shows_fields_of_enabled_options(scene, rig):
    before = draw_panel("options").list_properties()
    scene.rigflow.use_range = rig.rigflow.override_rate = True
    assert set(draw_panel("options").list_properties()) - set(before) == {"frame_start", "frame_end", "rate"}


def test_each_pin_button_toggles_one_constraint(rig):
    bpy.ops.rigflow.toggle_handles()
    bpy.ops.rigflow.pin(joint="LeftLeg")
    buttons = [button for button in find_buttons(draw_panel("posing"), "pin") if button.properties.joint == "LeftLeg"]
    states = [(button.depress, button.properties.position, button.properties.rotation) for button in buttons]
    assert states == [(True, False, False), (False, True, True)]


def test_ambiguous_joint_is_highlighted_until_confirmed(rig):
    bpy.ops.rigflow.detect_bones()
    rig.rigflow.joints["Neck"].doubt = "Head"
    layout = draw_panel("bones")
    assert [call.data.name for call in layout.list_calls("prop_search") if call.layout.values["alert"]] == ["Neck"]
    assert ("Or is it Head?" in layout.get_text(), layout.list_operators()[-1]) == (True, "confirm_bones")
    bpy.ops.rigflow.confirm_bones()
    assert "confirm_bones" not in draw_panel("bones").list_operators()
    assert rig.rigflow.corrections() == {"Neck": "Neck"}


def test_main_panel_shows_each_backend_state(addon, rig):
    backend = addon.process.BACKEND
    backend.stop()
    assert "Backend starts when needed" in draw_panel("main").get_text()
    bpy.ops.rigflow.toggle_backend()
    assert "Backend is starting" in draw_panel("main").get_text()
    assert bpy.app.timers.is_registered(addon.ui.panels._poll_backend)
    backend.process.kill()
    backend.process.wait()
    assert addon.ui.panels._poll_backend() is None
    assert "Backend failed The backend stopped" in draw_panel("main").get_text()


@pytest.mark.parametrize(
    ("state", "text"), [("absent", "Install Backend"), ("outdated", "Update Backend"), ("installed", "Repair")]
)
def test_installer_buttons_follow_installation_state(addon, scene, no_backend, monkeypatch, tmp_path, state, text):
    monkeypatch.setattr(addon.installer, "get_user_directory", lambda: tmp_path)
    if state != "absent":
        (tmp_path / "env").mkdir()
        (tmp_path / "env/made-from").write_text(
            addon.installer._get_fingerprint() if state == "installed" else "old", "utf-8"
        )
    layout = draw_preferences(addon)
    assert [button.text for button in find_buttons(layout, "install_backend")] == [text]
    weights = [f"{kind}_weights" for kind in ("motion", "pose", "lifter", "quadruped")]
    assert layout.list_properties() == ["program", "remote", *weights]
    is_installed = state == "installed"
    assert ("remove_backend" in layout.list_operators()) == is_installed
    assert draw_panel("main").list_operators() == ["toggle_backend" if is_installed else "install_backend"]
    assert bool(draw_panel("capture")) == is_installed


def test_install_dialog_then_progress_then_error(addon, scene, no_backend, window):
    driver = OperatorDriver("rigflow.install_backend")
    assert (driver.invoke(), driver.dialogs) == ({"RUNNING_MODAL"}, [driver.operator])
    driver.operator.layout = layout = RecordingLayout(driver.context)
    driver.operator.draw(driver.context)
    assert "300 MB" in layout.get_text()
    assert layout.list_properties() == ["video"]

    assert not bpy.app.online_access, "the installation must fail before it downloads anything"
    assert driver.operator.execute(driver.context) == {"FINISHED"}
    assert draw_panel("main").list_operators() == ["cancel_install"]
    bpy.app.timers.unregister(addon.install._advance_installation)  # fails unless it was registered
    assert addon.install._advance_installation() is None
    layout = draw_panel("main")
    assert "Blender is offline" in layout.get_text()
    assert layout.list_operators() == ["install_backend", "wm.path_open"]


def list_panel_classes(addon):
    modules = (addon.ui.panels, addon.ui.clean_panels, addon.ui.result_panels)
    return [value for module in modules for value in vars(module).values() if hasattr(value, "bl_idname")]
