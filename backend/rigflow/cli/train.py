"""rigflow train."""

import logging
from dataclasses import replace
from enum import StrEnum
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from rigflow.cli.console import CLIP_SUFFIXES, list_files, print_message, show_progress
from rigflow.cli.options import Device, Seed
from rigflow.errors import RigFlowError
from rigflow.files import check_overwrite
from rigflow.progress import ignore_progress

_HOLD_OUT_EVERY = 20


class Kind(StrEnum):
    POSE = "pose"
    CRITIC = "critic"
    FLAT = "flat"
    MOTION = "motion"
    INBETWEEN = "inbetween"
    HAND = "hand"
    RATE = "rate"
    LIFTER = "lifter"
    TEMPORAL = "temporal"
    QUADRUPED = "quadruped"


def train(
    kind: Annotated[Kind, Argument(help="A prior, the frame-rate model, or the lifter for people or for animals.")],
    data: Annotated[Path, Argument(help="A directory of clean BVH, glTF, FBX or AMASS clips, searched recursively.")],
    output: Annotated[Path, Option("--output", "-o", help="The .safetensors file to write.")],
    validate: Annotated[
        Path | None, Option(help="A directory to validate on. By default, one clip in 20 is held out.")
    ] = None,
    tracked: Annotated[
        list[Path] | None,
        Option(
            help="For the motion prior, a tracker's takes in DIR/tracked, and ground truth in DIR/true. Repeatable."
        ),
    ] = None,
    keyed: Annotated[
        Path | None, Option(help="A directory of clips that were keyed by hand, whose abrupt moves are no faults.")
    ] = None,
    start_from: Annotated[
        Path | None, Option(metavar="shipped|FILE", help="Fine-tune the shipped weights, or continue from a file.")
    ] = None,
    steps: Annotated[
        int | None, Option(min=1, help="Optimiser steps in all. By default, a full run or a short fine-tuning.")
    ] = None,
    batch: Annotated[int | None, Option(min=32, help="Frames in a step.")] = None,
    rate: Annotated[float | None, Option(min=0, help="The peak learning rate.")] = None,
    workers: Annotated[
        int | None, Option(min=0, help="Processes that draw batches. By default, the spare cores.")
    ] = None,
    seed: Seed = 0,
    device: Device = None,
) -> None:
    """Train a model on a directory of clips. Run it again to resume from the checkpoint. It scales with torchrun."""
    from rigflow.formats.clips import load_clips
    from rigflow.models.devices import select_device
    from rigflow.models.weights import get_shipped_path
    from rigflow.training import loop
    from rigflow.training.batches import count_default_workers
    from rigflow.training.hand_library import read_hand_library
    from rigflow.training.library import read_library
    from rigflow.training.motion_objective import MotionData
    from rigflow.training.objectives import OBJECTIVES, make_fine_tuning
    from rigflow.training.quadruped_dataset import read_quadruped_dataset
    from rigflow.training.ranks import join_process_group
    from rigflow.training.tracked import read_tracked

    if output.suffix != ".safetensors":
        raise RigFlowError(f"weights are safetensors; name the output {output.with_suffix('.safetensors')}")
    torch_device, objective, paths = select_device(device), OBJECTIVES[kind], list_files(data, CLIP_SUFFIXES)
    if kind is Kind.CRITIC and not start_from:
        raise RigFlowError("the critic is one part of a pose prior; give --start-from shipped, or that prior's weights")
    if kind is Kind.TEMPORAL and not start_from:
        raise RigFlowError("the temporal network is part of a lifter; give --start-from shipped, or a lifter's weights")
    if start_from == Path("shipped"):
        objective, start_from = make_fine_tuning(objective), get_shipped_path(objective.model)
    check_overwrite(start_from, output)
    objective = replace(
        objective,
        steps=steps or objective.steps,
        batch=batch or objective.batch,
        learning_rate=rate or objective.learning_rate,
    )
    keyed_paths = set(list_files(keyed, CLIP_SUFFIXES)) if keyed else set()
    paths = sorted({path.resolve(): path for path in (*paths, *keyed_paths)}.values())
    is_single_file = len(paths) == 1 and not validate  # then its animations are split instead
    if validate:
        held_out = list_files(validate, CLIP_SUFFIXES)
        resolved = {path.resolve() for path in held_out}
        paths = [path for path in paths if path.resolve() not in resolved] or paths
    elif is_single_file:
        if len(load_clips(paths[0])) < 2:
            raise RigFlowError("one clip is too few to both train and validate on; add clips, or give --validate")
        held_out = paths
    else:
        paths, held_out = _split_held_out(paths)
    with join_process_group(torch_device) as (rank, torch_device), show_progress() as progress:
        if rank.index:
            logging.getLogger("rigflow").setLevel(logging.ERROR)
            progress = ignore_progress
        trackers = tuple(map(read_tracked, tracked or ()))

        def read_dataset(clip_paths: list[Path], is_held_out: bool) -> object:
            def select(clips: list) -> list:
                return _split_held_out(clips)[is_held_out] if is_single_file else clips

            if kind is Kind.QUADRUPED:
                return read_quadruped_dataset(clip_paths, progress, select)
            if kind is Kind.HAND:
                return read_hand_library(clip_paths, progress, select)
            library = read_library(clip_paths, progress, keyed_paths, select)
            return MotionData(library, () if is_held_out else trackers) if kind is Kind.MOTION else library

        training, validation = read_dataset(paths, is_held_out=False), read_dataset(held_out, is_held_out=True)
        worker_count = count_default_workers(torch_device, rank) if workers is None else workers
        loop.train(
            objective, training, validation, output, torch_device, seed, progress, start_from, rank, worker_count
        )
    if not rank.index:
        print_message(f"Wrote {output}")


def _split_held_out(items: list) -> tuple[list, list]:
    """Return the files or animations to train on, and those to validate on."""
    return [item for index, item in enumerate(items) if index % _HOLD_OUT_EVERY], items[::_HOLD_OUT_EVERY]
