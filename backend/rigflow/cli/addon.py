"""rigflow addon."""

import json
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from importlib.metadata import version
from itertools import product
from pathlib import Path
from typing import Annotated
from zipfile import ZIP_DEFLATED, ZIP_STORED, ZipFile

from typer import Option

from rigflow.cli.console import find_own_program, print_message
from rigflow.cli.wheels import build_backend_wheel, build_protocol_wheel, get_package_directory
from rigflow.errors import RigFlowError
from rigflow.files import write_atomically

# Version 27 mixes abi3 and cp311 wheels, and a zip with both will not enable in Blender 5.1 and later.
_PYZMQ = "pyzmq==26.4.0"
_PIP = "pip>=24.1"
_PYTHONS = ("3.11", "3.13")  # of Blender 4.2 to 5.0, and of 5.1 on
_WHEEL_PLATFORMS = ("manylinux_2_28_x86_64", "win_amd64", "macosx_11_0_universal2")
_PLATFORMS = ("linux-x64", "windows-x64", "macos-arm64", "macos-x64")
_MANIFEST = "blender_manifest.toml"


def addon(output: Annotated[Path, Option("--output", "-o", help="The zip to write.")] = Path("rigflow.zip")) -> None:
    """Build the Blender extension, for Blender 4.2 to 5.3 on Linux, Windows and macOS. It downloads pyzmq and pip."""
    if output.suffix != ".zip":
        raise RigFlowError(f"the extension is a zip; name the output {output.with_suffix('.zip')}")
    source = get_package_directory("rigflow_blender")
    with (
        tempfile.TemporaryDirectory() as temporary,
        write_atomically(output) as partial,
        ZipFile(partial, "w", ZIP_DEFLATED) as archive,
    ):
        bundled = Path(temporary, "install")  # for Install Backend. Some Blenders have no pip, so the zip includes it
        downloads = [(Path(temporary), _PYZMQ, *target) for target in product(_PYTHONS, _WHEEL_PLATFORMS)]
        with ThreadPoolExecutor() as pool:
            list(
                pool.map(
                    lambda arguments: _download_wheel(*arguments), [*downloads, (bundled, _PIP, _PYTHONS[0], "any")]
                )
            )
        build_backend_wheel(bundled)
        for wheel in sorted(bundled.iterdir()):
            archive.write(wheel, f"install/{wheel.name}", ZIP_STORED)
        build_protocol_wheel(Path(temporary))
        wheels = sorted(Path(temporary).glob("*.whl"))
        for wheel in wheels:
            archive.write(wheel, f"wheels/{wheel.name}")
        for path in [*sorted(source.rglob("*.py")), source / "LICENSE"]:
            archive.write(path, path.relative_to(source).as_posix())
        generated = {
            "version": version("rigflow"),
            "platforms": _PLATFORMS,
            "wheels": [f"./wheels/{w.name}" for w in wheels],
        }
        header = "".join(f"{key} = {json.dumps(value)}\n" for key, value in generated.items())
        archive.writestr(_MANIFEST, header + (source / _MANIFEST).read_text())
    print_message(
        f"Wrote {output}. Drag it into Blender and press Install Backend, or set Backend in its preferences to:"
    )
    print(find_own_program())


def _download_wheel(directory: Path, package: str, python: str, platform: str) -> None:
    options = ["--no-deps", "--only-binary=:all:", "--python-version", python, "--platform", platform, package]
    pip = subprocess.run(
        [sys.executable, "-m", "pip", "download", "--dest", directory, *options], capture_output=True, text=True
    )
    if pip.returncode:
        raise RigFlowError(
            f"pip could not download {package} ({pip.stderr.strip().splitlines()[-1]}); check the connection"
        )
