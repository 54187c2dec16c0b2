"""Install Backend and the add-on's jobs on Windows builds of Python and bpy, under Wine.

    .venv/bin/python -m tests.windows.run_in_wine [WORK_DIRECTORY]

It needs `wine`, `micromamba` and GNU `ld` on the PATH, the network, and 5 GB. A WORK_DIRECTORY keeps the Wine prefix
for the next run. The host prepares the prefix, the zip and the takes; this module then runs again inside Wine.
"""

import importlib
import os
import shutil
import subprocess
import sys
import tempfile
import traceback
from functools import partial
from pathlib import Path

from tests.support.paths import PROGRAM, PROJECT

PYTHON, BLENDER = "3.11", "5.0"
USER = r"C:\Users\Zoë Müller-Łukasiewicz 山田"
MAX_PATH = 260
# Wine has no limit on path length. This audit hook, loaded from a .pth file, applies Windows' default one.
PATH_LIMIT_HOOK = rf"""
import sys

def enforce_max_path(event, arguments):
    if event in ("open", "os.mkdir", "os.remove", "os.rmdir", "os.rename", "os.scandir"):
        for path in map(str, arguments[:2]):
            if len(path) >= {MAX_PATH} and not path.startswith("\\\\?\\"):
                raise FileNotFoundError(2, "the path is longer than MAX_PATH", path)

sys.addaudithook(enforce_max_path)
"""
# The installed backend's Python runs this, with relative ASCII paths.
WRITE_MEDIA = """
import sys
sys.path.append(sys.argv[1])
from rigflow.demo.walk import make_walk
from tests.support.c3d import write_c3d
from tests.support.video import write_video
from tests.support.views import compute_human_points

write_c3d("walk.c3d", compute_human_points(make_walk(1)))
write_video(compute_human_points(make_walk(1)), "walk.mp4", "walk.png")
"""

run_command = partial(subprocess.run, check=True, stdin=subprocess.DEVNULL)


def run_on_host(work_directory):
    prefix = work_directory / "prefix"
    python_directory = prefix / "drive_c/python"
    environment = os.environ | {
        "WINEPREFIX": str(prefix),
        "WINEDEBUG": "-all",
        "WINEPATH": r"C:\python;C:\python\Library\bin",
        "WINEDLLOVERRIDES": "ucrtbase,msvcp140=n,b",  # Microsoft's runtimes, which conda-forge's Python includes
        "KMP_AFFINITY": "disabled",  # PyTorch's OpenMP otherwise calls a NUMA function that Wine 8.0 lacks
        "LC_ALL": "C.UTF-8",
    }
    if not (python_directory / "Lib/site-packages/bpy").exists():
        prefix.mkdir(parents=True, exist_ok=True)
        run_command(["wine", "winecfg", "-v", "win10"], env=environment)
        create = ["micromamba", "create", "--yes", "--quiet", "--platform", "win-64", "--channel", "conda-forge"]
        run_command([*create, "--prefix", python_directory, f"python={PYTHON}"])
        install = [sys.executable, "-m", "pip", "install", "--quiet", "--no-warn-conflicts", "--only-binary=:all:"]
        install += ["--platform=win_amd64", f"--python-version={PYTHON}", f"bpy=={BLENDER}.*"]
        run_command([*install, "--target", python_directory / "Lib/site-packages"])
    if not (random_library := prefix / "drive_c/windows/system32/bcryptprimitives.dll").exists():
        # Extension modules written in Rust import this part of Windows 10, which Wine 8.0 lacks.
        (exports := work_directory / "exports.def").write_text("EXPORTS\nProcessPrng = advapi32.SystemFunction036\n")
        run_command(["ld", "-m", "i386pep", "--shared", "--entry=0", "-o", random_library, exports])
    shutil.rmtree(inputs := prefix / "drive_c/inputs", ignore_errors=True)
    run_command([PROGRAM, "addon", "-o", inputs / "rigflow.zip"])
    run_command([sys.executable, "-m", "tests.support.takes", inputs], cwd=PROJECT)
    # Python under Wine needs pipes for its standard streams.
    command = ["wine", python_directory / "python.exe", "-u", "-B", "-X", "utf8", "-m", __spec__.name]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    with subprocess.Popen(command, cwd=PROJECT, env=environment, **pipes) as guest:
        for line in guest.stdout:
            print(line.decode(errors="replace").rstrip(), flush=True)
    return guest.returncode


def install_backend(installer):
    """Step through Install Backend, with the path limit in force in the new environment."""
    os.environ["RIGFLOW_VIDEO_MODEL"] = str(Path("pose-model").absolute())  # write_video builds it
    for _, stage in installer.install_backend(video=True):
        for packages in installer.get_user_directory().glob("new-*/Lib/site-packages"):
            if stage == "Making an environment" and not (packages / "max_path.pth").exists():
                (packages / "max_path.pth").write_text(f"import sys; exec({PATH_LIMIT_HOOK!r}, {{}})\n")
    assert installer.get_state() == "installed"
    packages = installer.get_user_directory() / "env/Lib/site-packages"
    assert (packages / "max_path.pth").exists()
    walk = os.walk(installer.to_extended_path(packages))
    max_length = max(len(directory) + len(name) - 3 for directory, _, names in walk for name in names)
    assert max_length > MAX_PATH, "USER is too short to test the path limit"
    print(
        *(line for line in installer.get_log_path().read_text("utf-8").splitlines() if line.startswith("ok ")), sep="\n"
    )
    print(f"PASS  Install Backend into {installer.get_user_directory()}; its longest path has {max_length} characters")


def measure_roughness(bpy, rig):
    import numpy as np

    positions = []
    for frame in range(1, 91):
        bpy.context.scene.frame_set(frame)
        positions.append([tuple(bone.head) for bone in rig.pose.bones])
    return np.linalg.norm(np.diff(positions, 3, axis=0), axis=-1).mean()


def run_in_guest():
    shutil.rmtree(rf"\\?\{USER}", ignore_errors=True)
    profile = Path(USER, "AppData/Roaming/Blender Foundation/Blender", BLENDER)
    temporary, inputs = Path(USER, "AppData/Local/Temp"), Path(USER, "Documents/Takes")
    for directory in (profile, temporary):
        directory.mkdir(parents=True)
    shutil.copytree(r"C:\inputs", inputs)
    os.environ.update(BLENDER_USER_RESOURCES=str(profile), TEMP=str(temporary), TMP=str(temporary))
    os.environ.pop("RIGFLOW_BACKEND", None)
    import bpy

    bpy.context.preferences.system.use_online_access = True
    zip_path = str(inputs / "rigflow.zip")
    bpy.ops.extensions.package_install_files(filepath=zip_path, repo="user_default", enable_on_install=True)
    installer = importlib.import_module("bl_ext.user_default.rigflow.backend.installer")
    try:
        install_backend(installer)
    except Exception:
        print(installer.get_log_path().read_text("utf-8", "replace")[-3000:])
        raise

    bpy.ops.import_anim.bvh(filepath=str(inputs / "noisy30.bvh"), update_scene_fps=True)
    before = measure_roughness(bpy, bpy.context.active_object)
    assert bpy.ops.rigflow.clean_motion() == {"FINISHED"}
    after = measure_roughness(bpy, bpy.context.active_object)
    assert after < 0.2 * before
    print(f"PASS  Clean Motion in bpy {bpy.app.version_string}: roughness went from {before:.2f} to {after:.2f}")

    run_command(
        [*installer.get_python_command(installer.get_user_directory() / "env"), "-B", "-c", WRITE_MEDIA, PROJECT],
        cwd=r"C:\inputs",
    )
    for operator, suffix in ((bpy.ops.rigflow.fit, ".c3d"), (bpy.ops.rigflow.lift, ".mp4")):
        bpy.ops.wm.read_homefile(use_empty=True)
        path = shutil.copy(rf"C:\inputs\walk{suffix}", inputs / f"歩く é{suffix}")
        assert operator(filepath=str(path)) == {"FINISHED"}
        assert len(bpy.context.active_object.data.bones) == 22
        print(f"PASS  {operator.idname_py()} of {path}")

    exec(PATH_LIMIT_HOOK, {})
    assert bpy.ops.rigflow.remove_backend() == {"FINISHED"}
    assert [path.name for path in installer.get_user_directory().iterdir()] == ["install.log"]
    print("PASS  Remove")


if __name__ == "__main__":
    if sys.platform == "win32":
        try:
            run_in_guest()
        except BaseException:
            traceback.print_exc()
            os._exit(1)
        os._exit(0)  # bpy can hang at exit while an add-on is registered
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as default_directory:
        sys.exit(run_on_host(Path(sys.argv[1] if sys.argv[1:] else default_directory).absolute()))
