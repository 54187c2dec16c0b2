"""The requests that make a take from points. The client sends the file, so the backend opens no path of its own."""

import hashlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated, Any, TypeVar

import numpy as np
import torch

from rigflow.errors import RigFlowError
from rigflow.formats.keypoints import convert_to_points, read_people
from rigflow.formats.people import Person
from rigflow.formats.thumbnails import make_thumbnail
from rigflow.jobs.fit import FitOptions, fit_subject, read_points
from rigflow.jobs.lift import LiftOptions, lift_person
from rigflow.jobs.sources import name_source
from rigflow.models.context import Context
from rigflow.reconstruction.result import Reconstruction, apply_to_rig, build_clip
from rigflow.server.fields import Fields, parse_fields
from rigflow.server.retargeting import find_origin, perform_on_rig
from rigflow.server.rigs import Rig
from rigflow.server.uploads import make_upload_directory
from rigflow_protocol.messages import ProtocolError

_Result = TypeVar("_Result")
_MAX_THUMBNAILS = 12
_NO_PATHS = dict.fromkeys(("body_model", "calibration", "video_model"))
_last_reading: dict[object, Any] = {}  # so that another person of the same video needs no second detection


@dataclass(frozen=True)
class _FileRequest:
    files: Sequence[str]
    lengths: Annotated[np.ndarray, None]
    content: Annotated[np.ndarray, None]
    directories: Sequence[str] = ()  # for each file, that of its camera or ""
    source_fps: float | None = None
    online: bool = False
    one_pose: bool = False


def handle_lift(fields: Fields, context: Context) -> Fields:
    rig, request = _parse_rig(fields, context), parse_fields(_FileRequest, fields)
    options = parse_fields(LiftOptions, fields, {}, fps=request.source_fps, online=request.online, **_NO_PATHS)

    def read_source(source: Path) -> tuple[list[Person], np.ndarray | None]:
        template = context.load_model(options.lifter_kind).template
        with name_source(source):
            people = read_people(source, options.reading, context.scale_progress(0, 0.5).progress)
            thumbnails = (
                make_thumbnail(p, convert_to_points(p, template, options.layout)) for p in people[:_MAX_THUMBNAILS]
            )
            return people, np.stack(list(thumbnails)) if len(people) > 1 else None

    people, thumbnails = _read_files(request, replace(options, person=None, relative=False), read_source)
    lifting = context.scale_progress(0.5 if people[0].detections.load_image else 0, 0.9)
    reconstruction, uncertainty = lift_person(request.files[0], people, options, lifting)
    if request.one_pose:
        reconstruction, uncertainty = reconstruction.select_first_pose(), uncertainty[:1]
    details = {"joints": list(reconstruction.fit.template.joints), "uncertainty": uncertainty.numpy()}
    details |= {"note": reconstruction.note, "people": [person.description for person in people]}
    details |= {} if thumbnails is None else {"thumbnails": thumbnails}
    return _encode_reconstruction(reconstruction, rig, context.scale_progress(0.9, 1)) | details


def handle_fit(fields: Fields, context: Context) -> Fields:
    rig, request = _parse_rig(fields, context), parse_fields(_FileRequest, fields)
    options = parse_fields(FitOptions, fields, {}, fps=request.source_fps, online=request.online, **_NO_PATHS)
    reading = context.scale_progress(0, 0.1)
    subjects = _read_files(request, replace(options, person=None), lambda source: read_points(source, options, reading))
    reconstruction = fit_subject(request.files[0], subjects, options, context.scale_progress(0.1, 0.9))
    details = {"note": reconstruction.note, "people": [description for description, _ in subjects]}
    return _encode_reconstruction(reconstruction, rig, context.scale_progress(0.9, 1)) | details


def _parse_rig(fields: Fields, context: Context) -> Rig | None:
    """Call this before the reconstruction, so that an unusable rig is rejected at once."""
    if "names" not in fields:
        return None
    rig = Rig(fields, context)
    rig.require_pose()
    rig.take.binding.require_unambiguous()
    return rig


def _encode_reconstruction(reconstruction: Reconstruction, rig: Rig | None, context: Context) -> Fields:
    timing = {"source_fps": reconstruction.fps, "count": len(reconstruction.fit.root)}
    if rig is None:
        clip = build_clip(reconstruction, None, None, context)
        skeleton = {"bones": list(clip.skeleton.names), "parents": np.array(clip.skeleton.parents, np.int32)}
        translations = {"offsets": clip.skeleton.rest_translations / 100, "root": clip.translations[:, 0] / 100}
        return timing | skeleton | translations | {"rotations": clip.rotations}

    frame, binding, origin = rig.take.gap_filled_clip, rig.take.binding, torch.zeros(3)
    if not reconstruction.is_metric:  # it starts at the rig's position, on the floor through the object's origin
        hips = frame.world()[1][0, binding.bones[0]] @ binding.calibration.upright.T * binding.calibration.metres
        origin = torch.where(torch.tensor([True, False, True]), hips, find_origin(rig))
    result = perform_on_rig(rig, lambda target: apply_to_rig(reconstruction, target, context, origin))
    return timing | rig.encode_result(result, separate=not reconstruction.is_animated)


def _read_files(request: _FileRequest, options: object, read: Callable[[Path], _Result]) -> _Result:
    """Return `read` of the request's files, or the last result if the files and `options` are the same."""
    digest = hashlib.sha256(np.ascontiguousarray(request.content).data).digest()
    key = (digest, tuple(request.files), tuple(request.directories), request.lengths.tobytes(), options)
    if key not in _last_reading:
        _last_reading.clear()
        with _write_files(request) as source:
            _last_reading[key] = read(source)
    return _last_reading[key]


@contextmanager
def _write_files(request: _FileRequest) -> Iterator[Path]:
    """Yield the request's file, or a directory of its files. Errors use the client's name for it."""
    names, lengths, content = request.files, request.lengths.astype(int), request.content
    parents = request.directories or [""] * len(names)
    are_plain = len(parents) == len(names) and all(
        Path(name).name == name and name.strip(".") and "\0" not in name and len(name.encode(errors="replace")) < 256
        for name in (*names, *filter(None, parents))
    )
    if not (are_plain and len(names) == len(lengths) > 0 and (lengths >= 0).all() and lengths.sum() == content.nbytes):
        raise ProtocolError("files must hold plain names, and lengths their bytes in content; see docs/protocol.md")
    with make_upload_directory() as directory:
        parts = np.split(content.view(np.uint8), lengths.cumsum()[:-1])
        if {*parents} & {name for name, parent in zip(names, parents, strict=True) if not parent}:
            raise ProtocolError("a name is in both files and directories; see docs/protocol.md")
        for parent, name, part in zip(parents, names, parts, strict=True):
            (directory / parent).mkdir(exist_ok=True)
            (directory / parent / name).write_bytes(part.data)
        source = directory / parents[0] / names[0] if len(names) == 1 else directory
        try:
            yield source
        except RigFlowError as error:
            raise RigFlowError(str(error).replace(str(source), names[0], 1)) from None
