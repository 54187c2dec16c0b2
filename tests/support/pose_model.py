"""A pose model for the tests, which never contact its publisher: python -m tests.support.pose_model.

MediaPipe 0.10.21 was the last release whose wheel contains the two networks. The Tasks API needs them in one archive,
each with metadata on the range of its input.
"""

import os
import subprocess
import sys
import tempfile
from pathlib import Path
from zipfile import ZipFile

import flatbuffers
from mediapipe.tasks.metadata import metadata_schema_py_generated as metadata_schema
from mediapipe.tasks.metadata import schema_py_generated as model_schema

from rigflow.files import write_atomically
from rigflow.formats.pose_model import MODEL_VARIABLE

_WHEEL = ("mediapipe==0.10.21", "--python-version=3.11", "--platform=manylinux_2_28_x86_64", "--only-binary=:all:")
_NETWORKS = {  # the path in the wheel, and the mean and std of the input
    "pose_detector.tflite": ("pose_detection/pose_detection.tflite", 127.5, 127.5),
    "pose_landmarks_detector.tflite": ("pose_landmark/pose_landmark_full.tflite", 0.0, 255.0),
}


def prepare_pose_model():
    """Write the model into the directory that conftest.py names, unless it is there already."""
    if (path := Path(os.environ[MODEL_VARIABLE]) / "pose_landmarker_full.task").exists():
        return
    with tempfile.TemporaryDirectory() as directory, write_atomically(path) as temporary_path:
        subprocess.run(
            [sys.executable, "-m", "pip", "download", "-q", "--no-deps", "-d", directory, *_WHEEL], check=True
        )
        with ZipFile(next(Path(directory).glob("*.whl"))) as wheel, ZipFile(temporary_path, "w") as archive:
            for name, (source, mean, std) in _NETWORKS.items():
                archive.writestr(name, _add_normalisation(wheel.read(f"mediapipe/modules/{source}"), mean, std))


def _add_normalisation(content, mean, std):
    model = model_schema.ModelT.InitFromObj(model_schema.Model.GetRootAsModel(content, 0))
    options = _create(metadata_schema.NormalizationOptionsT, mean=[mean], std=[std])
    options_type = metadata_schema.ProcessUnitOptions.NormalizationOptions
    unit = _create(metadata_schema.ProcessUnitT, optionsType=options_type, options=options)
    subgraph = _create(
        metadata_schema.SubGraphMetadataT,
        inputTensorMetadata=[_create(metadata_schema.TensorMetadataT, processUnits=[unit])],
        outputTensorMetadata=[metadata_schema.TensorMetadataT() for _ in model.subgraphs[0].outputs],
    )
    metadata = _serialise(_create(metadata_schema.ModelMetadataT, subgraphMetadata=[subgraph]), b"M001")
    model.metadata = [_create(model_schema.MetadataT, name="TFLITE_METADATA", buffer=len(model.buffers))]
    model.buffers.append(_create(model_schema.BufferT, data=metadata))
    return _serialise(model, b"TFL3")


def _create(table_type, **fields):
    vars(table := table_type()).update(fields)
    return table


def _serialise(table, identifier):
    builder = flatbuffers.Builder()
    builder.Finish(table.Pack(builder), identifier)
    return bytes(builder.Output())


if __name__ == "__main__":
    prepare_pose_model()
