"""Batch processing: one job on a file, or on every take in a directory."""

import os
import time
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import closing, contextmanager
from functools import partial
from pathlib import Path
from typing import Any

from typer import Exit

from rigflow.cli.cluster import map_on_ray
from rigflow.cli.console import CLIP_SUFFIXES, print_message, show_progress
from rigflow.cli.destinations import check_inputs, check_ownership, claim_outputs, is_directory_name, map_directory
from rigflow.cli.journal import FileResult, Journal, Outcome
from rigflow.cli.listing import scan_directory
from rigflow.cli.manifest import SUMMARY, Entry, Manifest, compute_digest
from rigflow.cli.scheduling import map_files
from rigflow.cli.workers import Task, serve_if_worker
from rigflow.errors import RigFlowError
from rigflow.files import check_file_kind, check_writable, remove_leftovers
from rigflow.progress import Progress, ignore_progress

FileJob = Callable[[Path, Path, Progress], object]  # it may return a FileResult


def process_files(
    source: Path,
    output: Path,
    job: FileJob,
    verb: str,
    settings: object,
    cluster: str | None = None,
    *,
    inputs: Sequence[Path | None] = (),
    suffixes: tuple[str, ...] = CLIP_SUFFIXES,
    output_suffix: str | None = None,
    device: str | None = None,
    on_summary: Callable[[dict[str, Any]], None] | None = None,
) -> None:
    """Run `job` on each file, and report failures without stopping. Results made with the same `settings` are kept.

    Args:
        inputs: Further files that `job` reads. They are never overwritten, and a change to one redoes every result.
        suffixes: Those of the files to list in a directory.
        output_suffix: Replaces the input's suffix where `output` is a directory.
        device: The device that `job` uses. With "cpu", no GPU of the `cluster` is reserved. A GPU gets no workers.
        on_summary: Called with a directory's summary.
    """
    serve_if_worker(task := Task(partial(_run_job, job), Outcome.to_fields, Outcome.from_fields))
    other_inputs = [path for path in inputs if path]
    is_directory, output = is_directory_name(output), Path(output)
    if not source.is_dir():
        destination = (output / source.name).with_suffix(output_suffix or source.suffix) if is_directory else output
        check_inputs([source, *other_inputs], [destination])
        raise Exit(not _process_file(source, destination, job, is_named_by_user=not is_directory))

    listing = scan_directory(source, suffixes, skip_results=True)
    destinations = map_directory(source, listing.paths, output, output_suffix)
    check_inputs(other_inputs, [*destinations.values(), output / SUMMARY])
    check_ownership(output, destinations.values())
    check_file_kind(output / SUMMARY, '"counts"', "a summary of RigFlow's")
    with _lock_directory(output):
        journal = Journal(source, output, [verb, settings], other_inputs)
        for status, messages in (("skipped", listing.skipped), ("failed", listing.failed)):
            for path, message in messages.items():
                if not (status == "skipped" and os.path.realpath(path) == os.path.realpath(output)):
                    journal.add_row(path, status, error=message)
                    print_message(f"rigflow: {message}.")
        _process_directory(journal, destinations, partial(_run_jobs, task, cluster=cluster, device=device))
        names = journal.manifest.entries.keys() - set(map(journal.manifest.get_name, destinations.values()))
        summary = journal.write_summary(orphans := sorted(name for name in names if (output / name).exists()))
        if on_summary:
            on_summary(summary)
    if orphans:
        print_message(f"Earlier results with no input in {source}: {len(orphans)}, such as {output / orphans[0]}")
    counts = summary["counts"]
    kept_note = f", and kept {counts['kept']} from an earlier run" if counts["kept"] else ""
    print_message(f"{verb} {counts['done']} of {len(destinations) - counts['kept']} files into {output}{kept_note}")
    raise Exit(bool(counts["failed"]))


def describe_error(error: Exception, path: Path) -> str:
    """Return one line for an error that a job raised on the file `path`."""
    if isinstance(error, RigFlowError | OSError):
        return str(error)
    if isinstance(error, MemoryError):
        return f"{path}: there is too little memory for it; split it"
    cause = f"{type(error).__name__}: {str(error).partition(chr(10))[0]}"
    return f"{path}: RigFlow failed on it ({cause}); please report this, with the file"


def _process_file(source: Path, destination: Path, job: FileJob, is_named_by_user: bool) -> bool:
    """Return whether `job` succeeded. A file that the user did not name is replaced only if RigFlow wrote it."""
    manifest = None if is_named_by_user else Manifest(destination.parent)
    if manifest and destination.exists():
        check_ownership(destination.parent, [destination])
        claim_outputs(manifest, [destination])
    with show_progress() as progress:
        error = _run_job(job, source, destination, progress).error
    if manifest and not error:
        manifest.add_entries([Entry(destination.name, compute_digest(destination))])
    print_message(f"rigflow: {error}." if error else f"Wrote {destination}")
    return not error


def _process_directory(
    journal: Journal,
    destinations: dict[Path, Path],
    run_jobs: Callable[[dict[Path, Path], Progress], Generator[tuple[Path, Outcome], None, None]],
) -> None:
    for directory in {destination.parent for destination in destinations.values()}:
        remove_leftovers(directory)
    pending = {path: destination for path, destination in destinations.items() if not journal.has(path, destination)}
    journal.retain_only(kept := [path for path in destinations if path not in pending])
    for path in kept:
        journal.add_row(path, "kept", takes=(entry := journal.manifest.get_entry(destinations[path])) and entry.takes)
    fingerprints = {path: journal.compute_fingerprint(path) for path in pending}
    claim_outputs(journal.manifest, list(pending.values()))
    with show_progress() as progress, closing(run_jobs(pending, progress)) as outcomes:
        for done, (path, outcome) in enumerate(outcomes, 1):
            progress(done / len(pending), path.name)
            error, is_stale = outcome.error, pending[path].is_file()
            if not error:
                journal.record_result(path, pending[path], fingerprints[path], outcome.result)
                if is_stale := fingerprints[path] != journal.compute_fingerprint(path):
                    error = f"{path} changed during the run, so {pending[path]} is out of date; run the command again"
            details = {"error": error, "out_of_date": is_stale, "takes": outcome.result.takes}
            journal.add_row(path, "failed" if outcome.error else "done", outcome.seconds, **details)
            if error:
                print_message(f"rigflow: {error}.")


@contextmanager
def _lock_directory(output: Path) -> Iterator[None]:
    """Hold a lock that the operating system releases if the process is killed."""
    from filelock import FileLock, Timeout

    try:
        lock = FileLock(output / ".rigflow-lock").acquire(timeout=0)
    except Timeout:
        raise RigFlowError(f"another run is writing into {output}; wait for it, or choose another directory") from None
    except OSError as error:
        raise OSError(f"{output} cannot be written ({error.strerror}); write elsewhere") from error
    with lock:
        yield


def _run_jobs(
    task: Task[Outcome], destinations: dict[Path, Path], progress: Progress, cluster: str | None, device: str | None
) -> Generator[tuple[Path, Outcome], None, None]:
    if cluster and destinations:
        yield from map_on_ray(
            cluster, lambda path, output: task.run(path, output, ignore_progress), destinations, device
        )
    else:
        yield from map_files(task, destinations, progress, device)


def _run_job(job: FileJob, path: Path, destination: Path, progress: Progress) -> Outcome:
    start, previous_mtime = time.monotonic(), None
    try:
        check_writable(destination)
        previous_mtime = _get_mtime(destination)
        result = job(path, destination, progress)
    except Exception as error:  # one file among thousands must not abort the batch
        is_stale = previous_mtime is not None and previous_mtime == _get_mtime(destination)
        note = f". {destination} is unchanged, and out of date" if is_stale else ""
        return Outcome(describe_error(error, path) + note, time.monotonic() - start)
    return Outcome("", time.monotonic() - start, result if isinstance(result, FileResult) else FileResult())


def _get_mtime(path: Path) -> int | None:
    return path.stat().st_mtime_ns if path.exists() else None
