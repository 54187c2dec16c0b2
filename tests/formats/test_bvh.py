import re
from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import example, given
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation

import rigflow
from rigflow import RigFlowError
from rigflow.geometry import so3

PLAIN = """HIERARCHY
ROOT Hips
{
  OFFSET 1 2 3
  CHANNELS 6 Xposition Yposition Zposition Zrotation Xrotation Yrotation
  JOINT Arm
  {
    OFFSET 10.0 0 0
    CHANNELS 3 Xrotation Yrotation Zrotation
    JOINT Hand
    {
      OFFSET 5 0 0
      CHANNELS 0
      End Site
      {
        OFFSET 1 0 0
      }
    }
  }
}
MOTION
Frames: 2
Frame Time: 0.04
0 100 0 0 0 0 0 0 0
0 100 7 90 0 0 0 90 0
"""
POSITIONS = [[[0, 100, 0], [10, 100, 0], [15, 100, 0]], [[0, 100, 7], [0, 110, 7], [0, 110, 2]]]


@pytest.fixture(scope="module")
def read_bvh(tmp_path_factory):
    path = tmp_path_factory.mktemp("bvh") / "take.bvh"

    def read_bvh(text):
        path.write_bytes(text if isinstance(text, bytes) else text.encode())
        return rigflow.load(path)

    return read_bvh


def write_bvh(clip):
    rigflow.save(clip, clip.path.with_name("out.bvh"))
    return clip.path.with_name("out.bvh")


DIALECTS = {
    "plain": PLAIN,
    "byte-order mark": "\ufeff" + PLAIN,
    "CRLF": PLAIN.replace("\n", "\r\n"),
    "CR": PLAIN.replace("\n", "\r"),
    "brace on the joint's line": re.sub(r"\n\s*\{", " {", PLAIN),
    "lower case": PLAIN.lower(),
    "upper case": PLAIN.upper(),
    "tabs and blank lines": PLAIN.replace(" ", "\t").replace("\n", " \n\n"),
    "exponents": PLAIN.replace("100", "1.0E+02").replace("10.0", "1e1").replace("0.04", "4e-2"),
    "too few frames stated": PLAIN.replace("Frames: 2", "Frames: 1"),
    "too many frames stated": PLAIN.replace("Frames: 2", "Frames:9000000000"),
    "no CHANNELS line": PLAIN.replace("CHANNELS 0", ""),
    "no last line break": PLAIN.rstrip(),
    "odd names": PLAIN.replace("Arm", "rig:Left Arm.001").replace("Hand", "MOTION capture"),
    "two of one name": PLAIN.replace("Hand", "Arm"),
    "UTF-16": PLAIN.encode("utf-16"),
    "UTF-16 without a byte-order mark": PLAIN.encode("utf-16-be"),
    "decimal commas": PLAIN.replace("100", "100.0").replace(".", ","),
    "braces in names": PLAIN.replace("Arm", "Arm{0}").replace("Hand", "{}"),
    "braces in names and on their line": re.sub(r"\n\s*\{", " {", PLAIN.replace("Arm", "Arm{0}")),
    "a legacy encoding": PLAIN.replace("Arm", "左腕").encode("shift_jis"),
}


@pytest.mark.parametrize("dialect", DIALECTS)
def test_every_dialect_parses_equally_and_round_trips(read_bvh, dialect):
    clip = read_bvh(DIALECTS[dialect])
    reloaded = rigflow.load(write_bvh(clip))
    for loaded in (clip, reloaded):
        assert np.allclose(loaded.world()[1], POSITIONS, atol=1e-4)
        assert loaded.fps == pytest.approx(25)
    assert reloaded.skeleton.names == clip.skeleton.names
    assert len(set(clip.skeleton.labels)) == 3


def test_legacy_encoded_names_keep_their_bytes(read_bvh):
    assert "左腕".encode("shift_jis") in write_bvh(read_bvh(DIALECTS["a legacy encoding"])).read_bytes()


def test_decimal_commas_are_written_as_points(read_bvh):
    assert "," not in write_bvh(read_bvh(DIALECTS["decimal commas"])).read_text()


def test_missing_rows_are_reported(read_bvh, caplog):
    read_bvh(PLAIN.replace("Frames: 2", "Frames: 60"))
    assert "2 of the 60 frames" in caplog.text


def test_write_preserves_hierarchy_and_unchanged_values(read_bvh):
    clip = read_bvh(PLAIN.replace("7 90", "7 450"))
    rotations = clip.rotations.copy()
    rotations[:, 1] = so3.to_wxyz(so3.exp(torch.tensor([0, 0, 0.5])))
    text = write_bvh(replace(clip, rotations=rotations)).read_text()
    assert text.startswith(PLAIN[: PLAIN.index("0.04")])
    assert np.allclose(np.loadtxt(text.splitlines()[-1:]), [0, 100, 7, 450, 0, 0, 0, 0, np.degrees(0.5)], atol=1e-4)


CHANNELS = [f"{axis}{kind}" for kind in ("position", "rotation") for axis in "XYZ"]


@given(
    st.lists(st.lists(st.sampled_from(CHANNELS), unique=True), min_size=1, max_size=5).filter(any), st.integers(0, 99)
)
@example([["Xrotation", "Yrotation"], ["Xposition"]], 0)
def test_channels_round_trip_in_any_order(read_bvh, layouts, seed):
    joints = [
        f"{'JOINT' if i else 'ROOT'} j{i} {{ OFFSET 1 2 3 CHANNELS {len(channels)} {' '.join(channels)}"
        for i, channels in enumerate(layouts)
    ]
    table = np.random.default_rng(seed).uniform(-170, 170, (3, sum(map(len, layouts)))).round(3)
    rows = [" ".join(map(str, row)) for row in table]
    clip = read_bvh(
        "\n".join(["HIERARCHY", *joints, "}" * len(joints), "MOTION", "Frames: 3", "Frame Time: 0.1", *rows])
    )

    values = iter(table[2])
    for bone, channels in enumerate(layouts):
        rotation, translation = Rotation.identity(), [1, 2, 3]
        for channel, value in zip(channels, values, strict=False):
            if "position" in channel:
                translation["XYZ".index(channel[0])] = value
            else:
                rotation = rotation * Rotation.from_euler(channel[0], value, degrees=True)
        assert np.allclose(clip.local(bone)[2], rotation.as_matrix(), atol=1e-5)
        assert np.allclose(clip.translations[2, bone], translation)
    # With every quaternion negated, each bone counts as changed and is re-encoded.
    reloaded = rigflow.load(write_bvh(replace(clip, rotations=-clip.rotations)))
    assert np.allclose(reloaded.world()[1], clip.world()[1], atol=0.02)


@pytest.mark.parametrize("spelling", ["nan", "NaN", "-nan(ind)", "1.#QNAN0", "-1.#IND", "inf"])
def test_non_finite_values_become_gaps(read_bvh, spelling):
    clip = read_bvh(PLAIN.replace("0 90 0\n", f"0 {spelling} 0\n"))
    assert np.isnan(clip.rotations).any(-1).tolist() == [[False] * 3, [False, True, False]]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "no HIERARCHY"),
        (PLAIN.encode("utf-16")[:-1], "truncated or is not text"),
        (PLAIN[:150], "line 9 .* is not valid BVH|truncated"),
        (PLAIN[: PLAIN.index("MOTION")], "no MOTION"),
        (PLAIN[: PLAIN.index("0 100")], "holds no frames"),
        (PLAIN[:-6], "line 25 has 7 values for 9 channels"),
        (PLAIN.replace("7 90", "1,007.5 90"), "line 25 holds '1,007.5'"),
        (PLAIN.replace("10.0", "1,010.0"), "line 8 .*1,010.0"),
        (PLAIN.replace("10.0", "1e99"), "line 8 .*1e99"),
        (PLAIN.replace("0.04", "0"), "frame time is '0'"),
        (PLAIN.replace("CHANNELS 3", "CHANNELS 4"), "line 9 "),
        pytest.param("HIERARCHY\n" + "ROOT a {\n}\n" * 5000, "more than 2048 bones", id="many bones"),
        pytest.param("HIERARCHY\n" + "ROOT a {\n" * 5000, "nested more than 512 deep", id="deep bones"),
        pytest.param(PLAIN + "0\n" * 2_000_001, "more than 2,000,000 frames", id="many frames"),
    ],
)
def test_invalid_file_error_has_name_cause_and_remedy(read_bvh, text, cause):
    with pytest.raises(RigFlowError, match=rf"take\.bvh: .*({cause})") as error:
        read_bvh(text)
    assert ";" in str(error.value)
    assert "\n" not in str(error.value)


@given(st.integers(0, len(PLAIN)), st.integers(0, 12), st.text("{}\n 0.-eEnd", max_size=4))
def test_mutated_file_is_parsed_or_rejected(read_bvh, index, removed, inserted):
    try:
        clip = read_bvh(PLAIN[:index] + inserted + PLAIN[index + removed :])
    except RigFlowError as error:
        assert "take.bvh" in str(error)
    else:
        assert clip.rotations.shape == (len(clip), len(clip.skeleton.names), 4)


def test_save_rejects_overwriting_source(read_bvh):
    clip = read_bvh(PLAIN)
    with pytest.raises(RigFlowError, match="would overwrite the input"):
        rigflow.save(clip[1:], clip.path.parent / "." / clip.path.name)
    assert clip.path.read_text() == PLAIN
