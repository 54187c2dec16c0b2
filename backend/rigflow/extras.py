"""The optional libraries, and the error for one that is not installed."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager

from rigflow.errors import RigFlowError

MODULES = {"video": "mediapipe", "c3d": "ezc3d", "hdf5": "h5py", "smplx": "smplx", "ray": "ray"}
# The Python versions that have a build, for each extra whose requirement has a marker in pyproject.toml.
PYTHON_VERSIONS = {
    "c3d": ("3.11", "3.12", "3.13", "3.14"),
    "hdf5": ("3.11", "3.12", "3.13", "3.14"),
    "ray": ("3.11", "3.12", "3.13", "3.14"),
}


def make_missing_extra_error(extra: str, feature: str) -> RigFlowError:
    """Return the error for a missing `extra`. `feature` is the message's plural subject, such as "C3D files"."""
    python_version = f"{sys.version_info[0]}.{sys.version_info[1]}"
    cause, remedy = f"{feature} need {MODULES[extra]}", f"install RigFlow with its {extra} extra"
    if python_version not in (versions := PYTHON_VERSIONS.get(extra, (python_version,))):
        cause += f", which has no usable build for Python {python_version}"
        remedy += f" on Python {', '.join(versions[:-1])} or {versions[-1]}"
    return RigFlowError(f"{cause}; {remedy}")


@contextmanager
def require_extra(extra: str, feature: str) -> Iterator[None]:
    """Wrap the import of a library that `extra` installs."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise make_missing_extra_error(extra, feature) from error
    except ImportError as error:
        raise RigFlowError(f"{feature} need {MODULES[extra]}, which fails to load ({error}); reinstall it") from error
