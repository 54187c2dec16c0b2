"""Loading and saving clips, in the format that the file's suffix selects."""

import logging
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from rigflow.errors import RigFlowError, prefix_errors
from rigflow.files import check_overwrite, write_atomically
from rigflow.formats import amass, bvh, conversion, positions
from rigflow.formats.assets.asset import Asset, report_malformed
from rigflow.formats.assets.reading import Source, read_clips, read_mesh
from rigflow.formats.assets.writing import create_asset, encode_clips
from rigflow.formats.fbx.asset import FbxAsset
from rigflow.formats.gltf.asset import GltfAsset
from rigflow.formats.gltf.container import list_referenced_files, read_document
from rigflow.motion.clip import Clip
from rigflow.motion.mesh import SkinnedMesh

log = logging.getLogger(__name__)

_ASSET_KINDS: dict[str, type[Asset]] = dict.fromkeys((".glb", ".gltf", ".vrm", ".vrma"), GltfAsset) | {".fbx": FbxAsset}
_WRITERS = {".bvh": bvh.write, ".npz": amass.write, ".trc": positions.write_trc, ".csv": positions.write_csv}


def load(path: str | Path, body_model: str | Path | None = None, animation: str | None = None) -> Clip:
    """Read a take from a BVH, glTF, VRM or FBX file, or SMPL motion from an .npz file, in its own units and axes.

    Args:
        body_model: An SMPL-H or SMPL-X model's file or directory, which gives such motion the performer's joints.
        animation: The name of one of the file's animations; by default its first. A character with none gives one
            frame of its rest pose.
    """
    return next(_read_clips(Path(path), body_model, animation))


def load_clips(path: str | Path, body_model: str | Path | None = None, animation: str | None = None) -> list[Clip]:
    """Read a clip for each character in each of the file's animations, or in those called `animation`."""
    return list(_read_clips(Path(path), body_model, animation))


def save(clip: Clip, path: str | Path) -> None:
    """Write a file atomically, and never over the one that `clip` was read from.

    In the format that it came from, everything but the changed curves is kept. In another, it is a skeleton and its
    motion. A .trc or .csv file gets the joints' positions.
    """
    save_clips([clip], path)


def save_clips(clips: Sequence[Clip], path: str | Path) -> None:
    """Write `clips` as the named animations of one glTF or FBX file, as `save` writes one."""
    path = Path(path)
    with prefix_errors(path):
        check_destination(clips, path)
        source, suffix = clips[0].source, path.suffix.lower()
        asset = source.character.asset if isinstance(source, Source) else None
        if not (kind := _ASSET_KINDS.get(suffix)):
            with write_atomically(path) as temporary_path:
                _WRITERS[suffix](
                    conversion.convert_to_bvh(clips[0]) if asset and suffix == ".bvh" else clips[0], temporary_path
                )
        else:
            if not isinstance(host := asset, kind):
                if suffix in (".vrm", ".vrma"):
                    raise RigFlowError("a VRM file needs an avatar's data; retarget onto one, or name the output .glb")
                clips = conversion.convert_to_asset(clips, kind.unit_metres)
                host = create_asset(kind, clips[0])
            with report_malformed(kind.format_name):
                files = encode_clips(clips, host, path)
            for file_path, content in files.items():
                with write_atomically(file_path) as temporary_path:
                    temporary_path.write_bytes(content)
    if isinstance(source, Source) and not (kind and isinstance(asset, kind)):
        for note in conversion.describe_losses(source.character):
            log.warning("%s: %s.", path, note)


def check_destination(clips: Sequence[Clip], path: Path) -> None:
    """Raise RigFlowError if `path` cannot hold `clips`, or is a file that they were read from."""
    if (suffix := path.suffix.lower()) not in (suffixes := [*_WRITERS, *_ASSET_KINDS]):
        raise RigFlowError(f"its suffix is not one that RigFlow writes; name it {', '.join(suffixes)}")
    if not clips or (len(clips) > 1 and suffix not in _ASSET_KINDS):
        names = ", ".join(repr(clip.name) for clip in clips[:5]) + ", ..." * (len(clips) > 5)
        raise RigFlowError(
            f"a {suffix} file holds one take, not {len(clips)} ({names}); "
            "choose one with --animation, or write glTF or FBX"
        )
    if suffix not in _ASSET_KINDS and clips[0].key_tolerances:
        raise RigFlowError(f"a {suffix} file holds every frame, and no reduced keys; write glTF or FBX")
    for source in {clip.path for clip in clips if clip.path}:
        for input_path in (source, *list_dependencies(source)):
            check_overwrite(input_path, path)


def check_animation_set(path: Path) -> None:
    if path.suffix.lower() not in _ASSET_KINDS:
        raise RigFlowError(f"a {path.suffix} file holds one take; give a directory, or a glTF or FBX file")


def load_mesh(clip: Clip) -> SkinnedMesh | None:
    """Return the skinned mesh of the character that `clip` was read from, if it has one."""
    if not (isinstance(source := clip.source, Source) and source.character.skeleton.names == clip.skeleton.names):
        return None
    with prefix_errors(clip.path or Path()), report_malformed(source.character.asset.format_name):
        return read_mesh(source.character)


def list_dependencies(path: Path) -> list[Path]:
    """Return the buffers and images that a .gltf file references. One that cannot be read has none."""
    try:
        with report_malformed("glTF"):
            return list_referenced_files(path) if path.suffix.lower() == ".gltf" else []
    except (RigFlowError, OSError):
        return []


def _read_clips(path: Path, body_model: str | Path | None, animation: str | None) -> Iterator[Clip]:
    with prefix_errors(path):
        if not path.is_file():
            raise RigFlowError("there is no such file; check the path")
        if kind := _ASSET_KINDS.get(suffix := path.suffix.lower()):
            with report_malformed(kind.format_name):
                asset = FbxAsset(path.read_bytes()) if kind is FbxAsset else GltfAsset(read_document(path))
                yield from (replace(clip, path=path.absolute()) for clip in read_clips(asset, animation))
        elif suffix in (".bvh", ".npz"):
            yield replace(bvh.read(path) if suffix == ".bvh" else amass.read(path, body_model), path=path.absolute())
        else:
            raise RigFlowError(f"this is not a take; give a file named .bvh, {', '.join(_ASSET_KINDS)} or SMPL's .npz")
