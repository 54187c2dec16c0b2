import sys

import pytest

from rigflow.cli.app import main


@pytest.fixture
def run(monkeypatch, capfd):
    """Return a function that runs the program in this process, and returns its exit code, stdout and stderr."""

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["rigflow", *map(str, arguments)])
        with pytest.raises(SystemExit) as exit_info:
            main()
        return exit_info.value.code, *capfd.readouterr()

    return run
