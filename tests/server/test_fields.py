from contextlib import suppress
from dataclasses import dataclass, fields
from typing import Annotated

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from rigflow import Contact, RigFlowError
from rigflow.jobs.clean import CleanOptions
from rigflow.jobs.fill import FillOptions
from rigflow.jobs.lock import LockOptions
from rigflow.jobs.pose import PoseOptions
from rigflow.server.fields import parse_fields
from rigflow_protocol.contacts import pack
from rigflow_protocol.messages import ProtocolError


@dataclass
class Request:
    lengths: Annotated[np.ndarray, "bones", 2]


def test_fields_become_options_and_null_means_default():
    contacts = [Contact("LeftFoot", 1, 4)]
    request = {"strength": 2, "frames": [1, 5], "bones": ["Head"], "contacts": pack(contacts), "keep_steps": None}
    assert parse_fields(CleanOptions, request) == CleanOptions(2, (1, 5), ("Head",), contacts=contacts)
    assert parse_fields(FillOptions, {"keys": np.array([1.0, 7.0])}).keys == (1, 7)


def test_known_values_are_not_read_from_request():
    assert parse_fields(CleanOptions, {"method": "paper"}, method="rigflow").method == "rigflow"


@pytest.mark.parametrize(
    ("kind", "request_fields", "message"),
    [
        (CleanOptions, {"strength": True}, "strength must be a float"),
        (CleanOptions, {"frames": [1]}, "frames must hold 2 values, not 1"),
        (CleanOptions, {"frames": []}, "frames must hold 2 values, not 0"),
        (CleanOptions, {"bones": [1]}, "bones must hold only str"),
        (CleanOptions, {"bones": np.zeros(2)}, "bones must be a list"),
        (Request, {}, "lengths must be an array"),
        (Request, {"lengths": np.zeros((4, 2))}, r"shape \(3, 2\)"),
    ],
)
def test_invalid_field_is_named_in_error(kind, request_fields, message):
    with pytest.raises(ProtocolError, match=message):
        parse_fields(kind, request_fields, {"bones": 3})


SCALARS = st.none() | st.booleans() | st.integers() | st.floats(-9, 9) | st.text(max_size=3)
VALUES = SCALARS | st.lists(SCALARS, max_size=3) | st.lists(st.integers(0, 4), max_size=2).map(np.ones)


@given(st.sampled_from([CleanOptions, FillOptions, LockOptions, PoseOptions]), st.data())
def test_any_value_is_parsed_or_rejected_with_message(kind, data):
    request = data.draw(st.dictionaries(st.sampled_from([field.name for field in fields(kind)]), VALUES))
    with suppress(ProtocolError, RigFlowError):
        assert isinstance(parse_fields(kind, request), kind)
