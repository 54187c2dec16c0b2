"""rigflow sample."""

from pathlib import Path
from typing import Annotated

from typer import Option

import rigflow
from rigflow.cli.console import print_message, show_progress
from rigflow.cli.options import Device, Seed, Weights
from rigflow.files import check_overwrite


def sample(
    output: Annotated[Path, Option("--output", "-o", help="The BVH file to write, with one pose on each frame.")],
    count: Annotated[int, Option("--count", "-n", help="How many poses.")] = 16,
    seed: Seed = 0,
    weights: Weights = None,
    device: Device = None,
) -> None:
    """Draw poses from the pose prior."""
    for path in weights or ():
        check_overwrite(path, output)
    with show_progress() as progress:
        rigflow.save(rigflow.sample(count, seed=seed, weights=weights, device=device, progress=progress), output)
    print_message(f"Wrote {output}")
