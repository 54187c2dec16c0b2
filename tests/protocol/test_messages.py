import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays

from rigflow_protocol import messages
from rigflow_protocol.bone_map import read_bone_map, write_bone_map
from rigflow_protocol.messages import Message, ProtocolError, decode, encode

json_values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.text(),
    lambda inner: st.lists(inner) | st.dictionaries(st.text(), inner),
    max_leaves=6,
)
numeric_arrays = arrays(st.sampled_from(["<f4", "<f8", "<i4", "?"]), array_shapes(min_dims=0, min_side=0, max_side=3))


@given(st.dictionaries(st.text(), json_values | numeric_arrays | numeric_arrays.map(np.transpose), max_size=4))
def test_message_round_trips(fields):
    message = decode([bytes(part) for part in encode(Message("clean", 7, fields))])
    assert (message.kind, message.id) == ("clean", 7)
    np.testing.assert_equal(message.fields, fields)


@given(
    st.sampled_from(["version", "kind", "id", "fields", "arrays"]),
    json_values | st.lists(st.lists(json_values, min_size=3, max_size=3), max_size=1),
)
def test_arbitrary_header_is_decoded_or_rejected(key, value):
    header, data = encode(Message("clean", 1, {"a": np.zeros(2)}))
    try:
        message = decode([json.dumps(json.loads(header) | {key: value}).encode(), bytes(data)])
    except ProtocolError as error:
        assert ";" in str(error)
    else:
        assert message.fields["a"].tolist() == [0, 0]


def test_encode_rejects_object_and_oversized_arrays(monkeypatch):
    with pytest.raises(ProtocolError, match="holds object"):
        encode(Message("clean", 1, {"a": np.array([print])}))
    monkeypatch.setattr(messages, "MAX_PART_BYTES", 100)
    with pytest.raises(ProtocolError, match="split it"):
        encode(Message("clean", 1, {"a": np.zeros(100)}))


def test_bone_map_format_1_loads_and_round_trips(tmp_path):
    path = tmp_path / "map.json"
    path.write_text('{"rigflow_bone_map": 1, "bones": {"Hips": "センター", "Neck": ""}}', encoding="utf-8-sig")
    assert read_bone_map(path) == {"Hips": "センター", "Neck": ""}
    write_bone_map(path, unusual_map := {"Hips": 'a "b" \\ \udc8d'})
    assert read_bone_map(path) == unusual_map


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("{", "not valid JSON"),
        ("[]", "not a bone map"),
        ('{"rigflow_bone_map": 2}', "newer"),
        ('{"rigflow_bone_map": 1, "bones": {"Hips": 1}}', "must give"),
    ],
)
def test_invalid_bone_map_is_rejected(tmp_path, text, cause):
    (tmp_path / "map.json").write_text(text)
    with pytest.raises(ProtocolError, match=cause):
        read_bone_map(tmp_path / "map.json")
