"""Write tests/stored/VERSION.tar.xz: every kind of file that users store, as the installed release writes it.

Run it from this checkout, in a Python 3.11 environment with the release and bpy 4.2, the oldest Blender:

    RELEASE/bin/python -m tests.stored.make_archive

All content is procedural. The keys protect nothing. An archive is made once, and is never regenerated.
"""

import json
import os
import subprocess
import sys
import tarfile
import tempfile
from contextlib import suppress
from importlib.metadata import version
from pathlib import Path
from unittest.mock import patch
from zlib import crc32

import numpy as np
import torch
from safetensors.torch import save_file

import rigflow
from rigflow.cli.app import app
from rigflow.cli.journal import Journal
from rigflow.demo.walk import make_walk
from rigflow.models import weights
from rigflow.motion.canonical import PARTS
from rigflow.motion.standard_skeleton import make_standard_clip
from rigflow_protocol.bone_map import write_bone_map
from tests.stored.outputs import KINDS, compute_outputs
from tests.support.backend import run_server
from tests.support.paths import PROGRAM
from tests.support.stored import JOURNAL_MTIME, read_file_properties, read_properties, relocate_paths
from tests.support.takes import make_noisy_walk
from tests.support.views import write_points

PERIOD = 101  # each tensor repeats this many values, so that 16 MB of weights compress to tens of kilobytes


def write_weights(directory):
    motion, generator = make_noisy_walk(2)[:16], torch.Generator().manual_seed(0)
    inputs = {name: getattr(motion, name)[None].contiguous() for name in ("rotations", "root", "offsets", "present")}
    inputs["missing"] = torch.rand(1, 16, PARTS, generator=generator) < 0.05
    inputs["keypoints"] = torch.rand(2, 40, 3, generator=generator)
    save_file(inputs, directory / "inputs.safetensors")
    for kind, model_class in KINDS.items():
        model = model_class()
        for name, tensor in model.state_dict().items():
            values = np.resize(np.random.default_rng(crc32(name.encode())).normal(size=PERIOD), tensor.shape)
            if tensor.ndim > 1 and name != "spread":
                values *= 0.4 / tensor.shape[-1] ** 0.5
            else:  # a bias, the gain of a normalisation, or a standard deviation
                values = 0.1 * values + name.endswith(("weight", "spread"))
            tensor.copy_(torch.from_numpy(values))
        weights.save(model, path := directory / f"{kind}.safetensors", {"step": "1"})
        outputs = {name: value.contiguous() for name, value in compute_outputs(kind, path, inputs).items()}
        save_file(outputs, directory / f"{kind}.outputs.safetensors")


def write_journal(directory):
    (takes := directory / "takes").mkdir()
    rigflow.save(make_standard_clip(make_noisy_walk(2)[:12], 30), takes / "walk.bvh")
    os.utime(takes / "walk.bvh", (JOURNAL_MTIME, JOURNAL_MTIME))
    with relocate_paths(directory), patch("rigflow.cli.batch.Journal", wraps=Journal) as journal, suppress(SystemExit):
        app(["clean", str(takes), "-o", str(directory / "cleaned")])
    (directory / "journal_settings.json").write_text(json.dumps(journal.call_args.args[2]))


def write_keys(directory):
    with run_server("--listen", "127.0.0.1:0", "--keys", directory / "keys") as (_, code):
        (directory / "pairing_code").write_text(code)


def write_blender_files(directory, temporary):
    os.environ["BLENDER_USER_RESOURCES"], os.environ["RIGFLOW_BACKEND"] = str(temporary), str(PROGRAM)
    subprocess.run([PROGRAM, "addon", "-o", temporary / "rigflow.zip"], check=True)
    rigflow.save(make_standard_clip(make_noisy_walk(2), 30), temporary / "walk.bvh")
    rigflow.save(make_standard_clip(make_walk(1), 30), temporary / "grounded.bvh")
    write_points(make_walk(0.5), temporary)
    import bpy

    bpy.ops.wm.read_homefile(use_empty=True)
    zip_path = str(temporary / "rigflow.zip")
    bpy.ops.extensions.package_install_files(filepath=zip_path, repo="user_default", enable_on_install=True)
    bpy.ops.rigflow.lift(filepath=str(temporary / "openpose"))
    lifted = bpy.context.active_object
    lifted.name, uncertainty = "lifted", lifted.rigflow.uncertainty
    uncertainty.show, uncertainty.step, uncertainty.scale = True, 0.5, 1.25

    bpy.ops.import_anim.bvh(filepath=str(temporary / "grounded.bvh"), update_scene_fps=True, global_scale=0.01)
    bpy.ops.rigflow.align_to_ground()

    bpy.ops.import_anim.bvh(filepath=str(temporary / "walk.bvh"), global_scale=0.01)
    settings = bpy.context.active_object.rigflow
    bpy.ops.rigflow.clean_motion()
    bpy.ops.rigflow.add_strength(strength=0.5)
    bpy.ops.rigflow.add_contact(joint="LeftHand", length=20)
    bpy.ops.rigflow.pin(joint="LeftFoot", position=True, rotation=True)
    bpy.ops.rigflow.toggle_ghost()
    # Every property gets a value other than its default, so that losing it shows.
    settings.contacts[0].rows[1].planted, settings.contacts[0].active = False, 1
    settings.joints["LeftToeBase"].bone, settings.joints["Neck"].doubt = "", "Head"
    settings.finding, settings.show_handles, settings.override_rate, settings.rate = 0, True, True, 25
    bpy.ops.rigflow.choose_action(action="walk")
    scene = bpy.context.scene.rigflow
    for name, value in read_properties(scene).items():
        if isinstance(value, bool):
            setattr(scene, name, not value)
        elif isinstance(value, int | float):
            setattr(scene, name, value + 3 if isinstance(value, int) else value / 2)
    bpy.ops.wm.save_as_mainfile(filepath=str(directory / "scene.blend"), compress=False)
    (directory / "scene.json").write_text(json.dumps(read_file_properties(bpy.data), indent=1))

    preferences = bpy.context.preferences.addons["bl_ext.user_default.rigflow"].preferences
    preferences.program, preferences.remote = "tools/rigflow é", (directory / "pairing_code").read_text().strip()
    bpy.ops.wm.save_userpref()
    (temporary / "config/userpref.blend").replace(directory / "userpref.blend")
    bpy.ops.preferences.addon_disable(module="bl_ext.user_default.rigflow")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as content, tempfile.TemporaryDirectory() as profile:
        root = Path(content)
        write_weights(root)
        write_bone_map(root / "bone_map.json", {"LeftHand": "手首.L", "LeftToeBase": ""})
        write_journal(root)
        write_keys(root)
        write_blender_files(root, Path(profile))
        with tarfile.open(Path(__file__).with_name(f"{version('rigflow')}.tar.xz"), "x:xz") as archive:
            for path in sorted(root.iterdir()):
                archive.add(path, path.name)
    sys.stdout.flush()
    os._exit(0)  # bpy 4.2 can hang at exit
