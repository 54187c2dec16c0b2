"""Build wheels from the installed packages, for the extension's zip."""

from importlib.metadata import distribution, version
from importlib.util import find_spec
from pathlib import Path
from zipfile import ZIP_DEFLATED, ZipFile
from zlib import crc32

from rigflow.errors import RigFlowError


def get_package_directory(package: str) -> Path:
    """Return the directory of `package` without importing it, since the add-on needs bpy."""
    spec = find_spec(package)
    if not (spec and spec.origin):
        raise RigFlowError(f"this installation lacks {package}; install RigFlow again")
    return Path(spec.origin).parent


def build_protocol_wheel(directory: Path) -> Path:
    files = _read_package_files("rigflow_protocol")
    # Blender unpacks a wheel again only if its name is new, so the name includes a hash of the contents.
    release = f"{version('rigflow')}.{crc32(b''.join(files.values()))}"
    metadata = f"Metadata-Version: 2.1\nName: rigflow-protocol\nVersion: {release}\nLicense: MIT\n"
    return _write_wheel(directory, f"rigflow_protocol-{release}", "", files, {"METADATA": metadata})


def build_backend_wheel(directory: Path) -> Path:
    """Write the wheel. Its build number hashes the contents, so that the add-on can detect an outdated backend."""
    files, installed = _read_package_files("rigflow", "rigflow_protocol", "rigflow_blender"), distribution("rigflow")
    metadata = {name: installed.read_text(name) or "" for name in ("METADATA", "entry_points.txt")}
    licences = [path for path in installed.files or () if "licenses" in path.parts]
    metadata |= {"/".join(path.parts[1:]): path.read_text(encoding="utf-8") for path in licences}
    return _write_wheel(
        directory, f"rigflow-{installed.version}", f"-{crc32(b''.join(files.values()))}", files, metadata
    )


def _read_package_files(*packages: str) -> dict[str, bytes]:
    return {
        path.relative_to(directory.parent).as_posix(): path.read_bytes()
        for directory in map(get_package_directory, packages)
        for path in sorted(directory.rglob("*"))
        if path.is_file() and "__pycache__" not in path.parts and path.name[0] != "."
    }


def _write_wheel(directory: Path, release: str, build: str, files: dict[str, bytes], metadata: dict[str, str]) -> Path:
    info, path = f"{release}.dist-info", directory / f"{release}{build}-py3-none-any.whl"
    metadata = metadata | {
        "WHEEL": "Wheel-Version: 1.0\nGenerator: rigflow\nRoot-Is-Purelib: true\nTag: py3-none-any\n"
    }
    files = files | {f"{info}/{name}": text.encode() for name, text in metadata.items()}
    files[f"{info}/RECORD"] = "".join(f"{name},,\n" for name in [*files, f"{info}/RECORD"]).encode()
    with ZipFile(path, "w", ZIP_DEFLATED, compresslevel=1) as wheel:
        for name, content in files.items():
            wheel.writestr(name, content)
    return path
