import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

import rigflow
from rigflow.demo.walk import make_walk
from rigflow.formats.fbx import binary, text
from rigflow.formats.fbx.tree import Element, Tree
from tests.support.fbx import list_changed_curves, write_ascii_fbx
from tests.support.rigs import make_rig_clip
from tests.support.takes import add_jitter

TRUE = make_rig_clip(make_walk(1.5), rolled=True)
NOISY = make_rig_clip(add_jitter(make_walk(1.5)), rolled=True)


def measure_error(clip, expected=TRUE):
    return (clip.world()[1] - expected.world()[1]).norm(dim=-1).mean()


@pytest.mark.parametrize("layer_degrees", [None, 15])
def test_cleaning_keeps_pivots_orders_takes_layers_and_props(tmp_path, layer_degrees):
    source = write_ascii_fbx(tmp_path / "a.fbx", {"Walk": NOISY, "A step": TRUE[:9]}, layer_degrees=layer_degrees)
    walk, step = rigflow.load_clips(source)
    assert (walk.name, walk.fps, step.name) == ("Walk", 30, "A step") and measure_error(walk, NOISY) < 1e-3
    rigflow.save(cleaned := rigflow.clean(walk), tmp_path / "b.fbx")
    changed = list_changed_curves(source, tmp_path / "b.fbx")
    assert changed and all(layer == "BaseLayer" and model != "Ball" for layer, model, _ in changed)
    new_walk, new_step = rigflow.load_clips(tmp_path / "b.fbx")
    assert measure_error(new_walk, cleaned) < 1e-3 and measure_error(new_walk) < 0.6 * measure_error(walk)
    assert np.array_equal(new_step.rotations, step.rotations)


def test_frames_that_do_not_change_keep_their_numbers(tmp_path):
    clip = rigflow.load(write_ascii_fbx(tmp_path / "a.fbx", {"Walk": NOISY}))
    rigflow.save(rigflow.clean(clip, frames=(10, 20)), tmp_path / "b.fbx")
    is_equal = (rigflow.load(tmp_path / "b.fbx").rotations == clip.rotations).all((1, 2))
    assert np.flatnonzero(~is_equal).tolist() == list(range(10, 20))


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_encodings_and_line_endings_read_alike(tmp_path, encoding):
    source = write_ascii_fbx(tmp_path / "a.fbx", {"Walk": TRUE[:5]})
    (tmp_path / "b.FBX").write_text(source.read_text(), encoding, newline="\r\n")
    rigflow.save(rigflow.load(tmp_path / "b.FBX"), tmp_path / "c.fbx")
    assert (tmp_path / "c.fbx").read_text() == source.read_text()


def test_new_motion_replaces_the_takes(tmp_path):
    rig = rigflow.load(write_ascii_fbx(tmp_path / "a.fbx", {"A": TRUE[:5], "B": TRUE[:5]}, layer_degrees=15))
    rigflow.save(rig.with_motion(NOISY.rotations, NOISY.translations, 60, "New"), tmp_path / "b.fbx")
    (clip,) = rigflow.load_clips(tmp_path / "b.fbx")
    assert (clip.name, clip.fps) == ("New", 60) and measure_error(clip, NOISY) < 1e-3
    assert "Lean" not in (tmp_path / "b.fbx").read_text() and "Ball" in (tmp_path / "b.fbx").read_text()


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda content: content.replace("7400", "6100"), "FBX 2011 or later"),
        (lambda content: content[: content.index("Connections") - 3], "cut short"),
        (lambda content: content.replace("Objects:", "Objects"), "line 12 .* is not valid FBX"),
        (lambda content: "hello", "no FBX header"),
    ],
)
def test_a_refusal_names_its_cause(tmp_path, change, cause):
    path = write_ascii_fbx(tmp_path / "a.fbx", {"Walk": TRUE[:5]})
    path.write_text(change(path.read_text()))
    with pytest.raises(rigflow.RigFlowError, match=cause):
        rigflow.load(path)


VALUES = st.one_of(
    st.integers(-(2**31), 2**31 - 1),
    st.integers(-(2**63), 2**63 - 1).map(np.int64),
    st.floats(allow_nan=False),
    st.text(st.characters(codec="utf-8", exclude_characters="&"), max_size=8),
    arrays(np.int64, st.integers(1, 40)),
)
ELEMENTS = st.recursive(
    st.builds(lambda values: Element("P", *values), st.lists(VALUES, max_size=3)),
    lambda children: st.builds(
        lambda value, items: Element("Model", value, children=items), VALUES, st.lists(children, max_size=3)
    ),
    max_leaves=6,
)


def flatten(element):
    return (
        element.name,
        [np.asarray(value, object).tolist() for value in element.values],
        element.children and [*map(flatten, element.children)],
    )


@settings(max_examples=25)
@given(ELEMENTS, st.sampled_from([7400, 7500]))
def test_any_tree_survives_both_encodings(element, version):
    root = Element("", children=[Element("FBXHeaderExtension", children=[Element("FBXVersion", version)]), element])
    for module, decode in ((binary, bytes), (text, bytes.decode)):
        data = module.encode_tree(Tree(root, version, module is binary, bytes(16)))
        tree = module.parse_tree(decode(data))
        assert flatten(tree.root) == flatten(root) and module.encode_tree(tree) == data
