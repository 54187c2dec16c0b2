import os
import subprocess
import sys
import tempfile
from pathlib import Path

from rigflow.server.uploads import make_upload_directory, remove_active_uploads
from tests.support.backend import run_server

HOLD_UPLOAD = """
from rigflow.server.uploads import make_upload_directory
with make_upload_directory() as directory:
    (directory / "take.trc").write_text("points")
    print(directory, flush=True)
    input()
"""


def test_serve_removes_uploads_of_killed_backend_only(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    command, pipes = [sys.executable, "-c", HOLD_UPLOAD], {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(command, **pipes) as backend:
        stale = Path(os.fsdecode(backend.stdout.readline().strip()))
        backend.kill()
    assert (stale / "take.trc").exists()
    with make_upload_directory() as active, run_server():
        assert not stale.parent.exists()
        assert active.exists()
        remove_active_uploads()
        assert not active.exists()
