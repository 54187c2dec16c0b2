"""Apply a job to every animation of a file, or of a directory."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from typer import Exit

import rigflow
from rigflow.cli.animation_sets import is_animation_set, write_animation_set
from rigflow.cli.batch import process_files
from rigflow.cli.console import print_message
from rigflow.cli.journal import FileResult
from rigflow.errors import RigFlowError, prefix_errors
from rigflow.progress import Progress, scale_progress

if TYPE_CHECKING:
    from rigflow.motion.clip import Clip

Transform = Callable[["Clip", Progress], "Clip"]
Describe = Callable[[Path, list[tuple["Clip", "Clip"]]], FileResult]


def process_takes(
    source: Path,
    output: Path,
    transform: Transform,
    verb: str,
    settings: object,
    output_format: str | None = None,
    animation: str | None = None,
    body_model: Path | None = None,
    inputs: Sequence[Path | None] = (),
    describe: Describe = lambda *_: FileResult(),
    write_metadata: Callable[[Path, dict[str, Any]], None] = lambda *_: None,
    **options: Any,
) -> None:
    """Write the result for a file, or for each file of a directory, or a directory's results as one file.

    `transform` and `describe` may run in another process. `options` are those of `process_files`.

    Args:
        describe: Gets each input with its clips and their results.
        write_metadata: Gets each output, once it is written, with the `metadata` that `describe` returned for it.
    """

    def load_clips(path: Path) -> list["Clip"]:
        return rigflow.load_clips(path, body_model, animation)

    def process_clips(path: Path, clips: list["Clip"], progress: Progress) -> tuple[dict["Clip", "Clip"], FileResult]:
        from rigflow.mapping.take import cache_takes

        with cache_takes():
            results = _transform_clips(path, clips, transform, progress)
            return results, describe(path, list(results.items()))

    def process_file(path: Path, destination: Path, progress: Progress) -> FileResult:
        from rigflow.formats.clips import check_destination

        clips = load_clips(path)
        with prefix_errors(destination):
            check_destination(clips, destination)
        results, description = process_clips(path, clips, progress)
        outputs = list(results.values())
        del clips, results  # frees the input's arrays, which lowers the peak memory of a long take
        rigflow.save_clips(outputs, destination)
        write_metadata(destination, description.metadata)
        return description

    paths = [path for path in (*inputs, body_model) if path]
    if is_animation_set(source, output):
        files, is_complete = write_animation_set(
            source, output, load_clips, process_clips, paths, options.get("device")
        )
        write_metadata(output, {name: value for file in files.values() for name, value in file.metadata.items()})
        if on_summary := options.get("on_summary"):
            rows = [{"file": path.relative_to(source).as_posix(), "takes": file.takes} for path, file in files.items()]
            on_summary({"files": rows})
        raise Exit(not is_complete)
    options |= {"inputs": paths, "output_suffix": parse_format(output_format)}
    process_files(source, output, process_file, verb, [settings, body_model, animation], **options)


def parse_format(output_format: str | None) -> str | None:
    return f".{output_format.lower().lstrip('.')}" if output_format else None


def _transform_clips(
    source: Path, clips: list["Clip"], transform: Transform, progress: Progress
) -> dict["Clip", "Clip"]:
    """Return each clip's result. A clip that `transform` refuses is reported, unless it refuses them all."""
    results, errors = {}, []
    for index, clip in enumerate(clips):
        try:
            results[clip] = transform(clip, scale_progress(progress, index / len(clips), (index + 1) / len(clips)))
        except RigFlowError as error:
            errors.append((clip, error))
    if not results:
        raise RigFlowError(f"{source}: {errors[0][1]}")
    for clip, cause in errors:
        print_message(f"rigflow: {source}: the animation {clip.name!r} was not processed: {cause}.")
    return results
