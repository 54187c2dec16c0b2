"""The independent judge in ../shared, for the benchmarks."""

import sys
import warnings
from importlib import import_module

from tests.support.paths import MATERIAL


def import_judge(name):
    sys.dont_write_bytecode = True  # its directory is not the project's
    sys.path.insert(0, str(MATERIAL / "judge"))
    warnings.filterwarnings("ignore", "Gimbal lock")
    return import_module(name)
