"""SLEAP's and DeepLabCut's HDF5 files."""

import pickle

import numpy as np
import pytest
import torch

from rigflow.errors import RigFlowError
from tests.formats.test_keypoints import COCO, COCO_NAMES, read_points

pytestmark = pytest.mark.extra
GAPPED = np.where(COCO[..., 2:] > 0, COCO, np.nan)
PAIR = np.stack([GAPPED * [0.5, 0.5, 1], GAPPED], 1)
COLUMNS = [
    ("DLC", who, name, axis) for who in ("pup", "mother") for name in COCO_NAMES for axis in ("x", "y", "likelihood")
]


@pytest.fixture
def create_file(tmp_path):
    h5py = pytest.importorskip("h5py", reason="the hdf5 extra is not installed")
    return lambda: h5py.File(tmp_path / "take.h5", "w")


def write_sleap(file):
    file["tracks"], file["point_scores"] = PAIR[..., :2].transpose(1, 3, 2, 0), PAIR[..., 2].transpose(1, 2, 0)
    file["node_names"] = np.array(COCO_NAMES, "S")


def write_table(file, columns=COLUMNS):
    table = np.zeros(len(PAIR), [("index", "i8"), ("values_block_0", "f8", len(COLUMNS))])
    table["index"], table["values_block_0"] = np.arange(len(PAIR)), PAIR.reshape(len(PAIR), -1)
    (group := file.create_group("df_with_missing")).attrs["pandas_type"] = "frame_table"
    group.create_dataset("table", data=table).attrs["values_block_0_kind"] = np.bytes_(pickle.dumps(columns, 0))


def write_fixed(file):
    (group := file.create_group("keypoints")).attrs.update(pandas_type="frame", block0_items_nlevels=4)
    group["axis1"], group["block0_values"] = np.arange(len(PAIR)), PAIR.reshape(len(PAIR), -1)
    for level, names in enumerate(np.array(COLUMNS, "S").T):
        group[f"block0_items_level{level}"], group[f"block0_items_label{level}"] = np.unique(names, return_inverse=True)


@pytest.mark.parametrize("write", [write_sleap, write_table, write_fixed])
def test_each_individual_has_same_points_as_array(create_file, tmp_path, write):
    with create_file() as file:
        write(file)
    for person, expected in ((1, COCO), (2, COCO * [0.5, 0.5, 1])):
        assert torch.allclose(
            read_points(tmp_path / "take.h5", person=person).positions, read_points(expected).positions
        )


def test_column_names_are_never_unpickled(create_file, tmp_path):
    class FileCreator:
        def __reduce__(self):
            return open, (str(tmp_path / "marker"), "w")

    with create_file() as file:
        write_table(file, [FileCreator()])
    with pytest.raises(RigFlowError, match="not SLEAP's analysis file or DeepLabCut's table"):
        read_points(tmp_path / "take.h5")
    assert not (tmp_path / "marker").exists()
