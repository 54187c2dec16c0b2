"""rigflow demo."""

from pathlib import Path
from typing import Annotated

from typer import Option

import rigflow
from rigflow.cli.console import show_progress
from rigflow.cli.options import Device, Seed
from rigflow.errors import RigFlowError
from rigflow.files import write_atomically


def demo(
    output: Annotated[Path, Option("--output", "-o", help="The output directory.")] = Path("rigflow-demo"),
    seed: Seed = 0,
    device: Device = None,
) -> None:
    """Corrupt a procedural walk, clean it, and write both clips and a before/after image."""
    from rigflow.demo.plot import plot_motions
    from rigflow.demo.takes import make_corrupted_walk, measure_error_mm
    from rigflow.mapping.take import prepare_take

    image_path, clip_paths = output / "before_after.png", (output / "noisy.bvh", output / "clean.bvh")
    for path in clip_paths:
        if path.exists() and not image_path.exists():  # an earlier demo wrote the image first
            raise RigFlowError(f"the output would overwrite {path}, which is not the demo's; choose another directory")
    ground_truth, noisy = make_corrupted_walk(seed=seed)
    with show_progress() as progress:
        cleaned = rigflow.clean(noisy, device=device, progress=progress)
    titles = {
        f"{label}: {measure_error_mm(clip, ground_truth):.1f} mm from the true walk": clip
        for label, clip in (("Before", noisy), ("After", cleaned))
    }
    with write_atomically(image_path) as temporary_path:
        plot_motions({title: prepare_take(clip).motion for title, clip in titles.items()}, temporary_path)
    for clip, path in zip((noisy, cleaned), clip_paths, strict=True):
        rigflow.save(clip, path)
    print(*titles, f"Wrote noisy.bvh, clean.bvh and before_after.png to {output}", sep="\n")
