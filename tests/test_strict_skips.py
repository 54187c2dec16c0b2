import os
import subprocess
import sys

import pytest

from tests.support.paths import PROJECT

MODULES = {
    "module": "pytest.importorskip('absent_library')",
    "call": "def test_case(): pytest.importorskip('absent_library')",
    "marker": "@pytest.mark.skip('Chromium is absent')\ndef test_case(): pass",
    "expected": "def test_case(): pytest.skip('there is no GPU')",
}


@pytest.mark.parametrize(("kind", "strict"), [*((kind, "1") for kind in MODULES), ("call", "")])
def test_unexpected_skip_fails_only_strict_run(tmp_path, kind, strict):
    (tmp_path / "test_sample.py").write_text(f"import pytest\n{MODULES[kind]}\ndef test_other(): assert True\n")
    environment = os.environ | {"RIGFLOW_TEST_STRICT": strict, "PYTHONPATH": str(PROJECT)}
    command = [sys.executable, "-m", "pytest", "-p", "tests.support.strict_skips"]
    process = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
    fails = bool(strict) and kind != "expected"
    assert (bool(process.returncode), "Unexpected skip" in process.stdout) == (fails, fails)
