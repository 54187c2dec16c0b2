"""Identities in keypoints: crossings, losses, strangers and cuts."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rigflow.demo.walk import make_walk
from rigflow.formats.detections import Detections
from rigflow.formats.people import find_people
from rigflow.motion.skeleton_template import HUMAN
from tests.support.views import compute_human_points, convert_to_layout, project_keypoints

_WALK = compute_human_points(make_walk(2))
BODY = convert_to_layout(
    project_keypoints(_WALK, HUMAN, range(26), np.random.default_rng(0), missing=0, follow=True)[0], "coco"
)
SIZE = np.ptp(BODY[0, 5:, 1])
FRAMES = np.arange(len(BODY))


def make_track(offsets, is_visible=True):
    """Return the rows and frames of a body that is `offsets` body sizes to the right."""
    values = BODY + np.multiply.outer(np.broadcast_to(offsets, len(BODY)) * SIZE, [1, 0, 0])[:, None]
    frames = FRAMES[np.broadcast_to(is_visible, len(BODY))]
    return values[frames], frames


def find_owners(*tracks, colours=None, **options):
    """Return for each person that is found the indices of the `tracks` that it has rows of."""
    owners = np.concatenate([np.full(len(frames), index) for index, (_, frames) in enumerate(tracks)])
    order = np.random.default_rng(0).permutation(len(owners))
    values, frames = (np.concatenate(parts)[order] for parts in zip(*tracks, strict=True))
    detections = Detections(
        values, frames, len(BODY), colours=colours and np.array(colours, float)[owners[order], None]
    )
    return sorted(sorted({*owners[order][person.rows].tolist()}) for person in find_people(detections, **options))


@settings(max_examples=15)
@given(speed=st.floats(0.015, 0.06), hidden=st.integers(0, 6))
def test_identical_people_keep_identities_through_crossing(speed, hidden):
    offsets = speed * (FRAMES - 30.3)
    assert find_owners(make_track(offsets), make_track(-offsets, np.abs(FRAMES - 30) >= hidden)) == [[0], [1]]


def test_detector_that_changes_person_during_loss_gives_two_people():
    is_lost = (FRAMES >= 25) & (FRAMES < 35)
    assert find_owners(make_track(0, ~is_lost), make_track(2, is_lost)) == [[0], [1]]


@pytest.mark.parametrize(("second_colour", "expected"), [((0.8, 0.2, 0.2), [[0, 1]]), ((0.2, 0.6, 0.2), [[0], [1]])])
def test_colour_tells_return_from_stranger(second_colour, expected):
    tracks = make_track(0, FRAMES < 20), make_track(0.3, FRAMES > 40)
    assert find_owners(*tracks, colours=[(0.8, 0.2, 0.2), second_colour]) == expected


def test_cut_in_footage_of_one_person_is_one_person():
    assert find_owners(make_track(0, FRAMES < 30), make_track(3, FRAMES >= 30)) == [[0, 1]]


def test_brief_false_detection_is_not_listed():
    assert find_owners(make_track(0), make_track(2, FRAMES == 9)) == [[0]]


def test_independent_images_are_not_tracked():
    assert find_owners(make_track(0, FRAMES % 2 == 0), make_track(3, FRAMES % 2 == 1), is_still=True) == [[0, 1]]
