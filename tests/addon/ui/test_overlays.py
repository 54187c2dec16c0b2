"""The gizmos and the overlays. Blender's module has no GPU context, so their geometry is recorded instead of drawn."""

from types import SimpleNamespace
from unittest.mock import Mock, create_autospec

import numpy as np
import pytest

from tests.addon.fake_ui import FakeStruct, Override, draw_panel, get_operator_rna, instantiate, make_context
from tests.support.blender import bpy, get_positions, import_bvh


@pytest.fixture
def rig(scene, takes):
    return import_bvh(takes / "true30.bvh", update_scene_fps=True, global_scale=0.01)


def record_drawing(monkeypatch, module, **context):
    """Return the list to which `module` appends the vertex attributes of each batch that it draws."""
    batches = []

    def make_batch(shader, primitive, attributes):
        return SimpleNamespace(draw=lambda shader: batches.append(attributes))

    gpu = SimpleNamespace(shader=create_autospec(module.gpu.shader), state=create_autospec(module.gpu.state))
    monkeypatch.setattr(module, "gpu", gpu)
    monkeypatch.setattr(module, "batch_for_shader", make_batch)
    monkeypatch.setattr(module, "bpy", Override(bpy, context=make_context(**context)))
    return batches


@pytest.mark.parametrize(("height", "has_labels"), [(200, True), (50, False)])
def test_timeline_draws_one_bar_per_visible_contact(addon, scene, rig, monkeypatch, height, has_labels):
    timeline, view = addon.ui.timeline, SimpleNamespace(region_to_view=lambda x, y: (x / 10, y))
    batches = record_drawing(monkeypatch, timeline, region=SimpleNamespace(width=500, height=height, view2d=view))
    monkeypatch.setattr(timeline, "blf", blf := create_autospec(timeline.blf))
    timeline.draw_contact_lanes()
    assert not batches

    bpy.ops.rigflow.find_contacts()
    visible = [row for row in rig.rigflow.contacts[0].rows if row.first < 50]
    assert 2 < len(visible) < len(rig.rigflow.contacts[0].rows)
    visible[0].last += 1
    visible[1].planted = False
    timeline.draw_contact_lanes()
    bars = np.reshape(batches[0]["pos"], (-1, 6, 2))
    assert np.allclose(np.c_[bars[..., 0].min(1), bars[..., 0].max(1)] / 10, [(row.first, row.last) for row in visible])
    assert len(set(bars[:, 0, 1])) == len({row.name for row in visible})
    assert len({tuple(color) for color in batches[0]["color"][:18]}) == 3  # edited, disabled and detected
    assert ("Left heel" in [call.args[1] for call in blf.draw.call_args_list]) == has_labels

    scene.rigflow.show_contacts = False
    timeline.draw_contact_lanes()
    assert len(batches) == 1


def test_uncertainty_draws_one_disc_per_joint(addon, scene, rig, takes, monkeypatch):
    overlay = SimpleNamespace(show_overlays=True)
    view = SimpleNamespace(view_matrix=np.eye(4))
    batches = record_drawing(
        monkeypatch, addon.ui.uncertainty, space_data=SimpleNamespace(overlay=overlay), region_data=view
    )
    bpy.ops.rigflow.lift(filepath=str(takes / "openpose"))
    assert draw_panel("capture").list_properties() == ["show"]
    scene.frame_set(40)
    addon.ui.uncertainty.draw_uncertainty()
    assert not batches

    rig.rigflow.uncertainty.show = True
    addon.ui.uncertainty.draw_uncertainty()
    spheres = rig.rigflow.uncertainty.spheres(40)
    assert len(batches) == 22
    for batch, (position, radius) in zip(batches, spheres, strict=True):
        offsets = np.array(batch["pos"]) - position
        assert np.linalg.norm(offsets, axis=1).max() == pytest.approx(radius * rig.rigflow.uncertainty.scale)
        assert not offsets[:, 2].any(), "the disc faces the viewer"

    overlay.show_overlays = False
    addon.ui.uncertainty.draw_uncertainty()
    assert len(batches) == 22


def make_gizmo(idname):
    gizmo = Mock(spec_set=[*bpy.types.Gizmo.bl_rna.properties.keys(), "target_set_operator", "icon", "draw_options"])
    gizmo.target_set_operator = Mock(side_effect=lambda operator: FakeStruct(get_operator_rna(operator)))
    return gizmo


def test_handles_follow_joints_and_pins(addon, rig):
    cls, context = addon.ui.gizmos.PoseHandles, make_context()
    assert not cls.poll(context)
    bpy.ops.rigflow.toggle_handles()
    assert cls.poll(context)
    group = instantiate(cls, gizmos=SimpleNamespace(new=make_gizmo))
    group.setup(context)
    group.draw_prepare(context)
    gizmos = group.gizmo_by_joint
    assert len(gizmos) == 11
    assert np.allclose([gizmo.matrix_basis.translation for gizmo in gizmos.values()], get_positions(rig, list(gizmos)))
    assert {joint for joint, gizmo in gizmos.items() if gizmo.color != gizmos["Head"].color} == {
        "LeftFoot",
        "RightFoot",
    }

    rig.rigflow.joints["Head"].bone = ""
    group.draw_prepare(context)
    assert [joint for joint, gizmo in gizmos.items() if gizmo.hide] == ["Head"]
