"""rigflow serve."""

import atexit
import json
import os
import re
import signal
import socket
from dataclasses import asdict
from pathlib import Path
from threading import Thread
from typing import Annotated, BinaryIO

from typer import Option, get_app_dir

from rigflow.cli.console import print_message
from rigflow.cli.options import Device
from rigflow.errors import RigFlowError
from rigflow.files import write_atomically
from rigflow.server.uploads import remove_active_uploads, remove_stale_uploads

_LAUNCHED_HELP = "For the add-on: take the keys from standard input, stop when it ends, and write the address here."
_LISTEN_HELP = (
    "Serve other machines on this address and port, where 0.0.0.0 is all of its own, and print a pairing code."
)
_KEYS_HELP = (
    "With --listen, the file that keeps the keys, so that a restart needs no new pairing. Delete it to revoke them."
)
_WEIGHTS_HELP = "A file made by rigflow train, for every job to use. Repeat it for each kind of model."
_LOOPBACK = "127.0.0.1:*"


def serve(
    listen: Annotated[str | None, Option(metavar="HOST:PORT", help=_LISTEN_HELP)] = None,
    keys: Annotated[Path | None, Option(help=_KEYS_HELP)] = None,
    launched: Annotated[Path | None, Option(help=_LAUNCHED_HELP)] = None,
    weights: Annotated[list[Path] | None, Option(help=_WEIGHTS_HELP)] = None,
    device: Device = None,
) -> None:
    """Run the backend, on this machine's loopback unless told otherwise, and print what a client needs to reach it."""
    from rigflow.server.socket import serve
    from rigflow_protocol.client import Ticket, new_keys, public_key

    remove_stale_uploads()
    atexit.register(remove_active_uploads)
    signal.signal(signal.SIGTERM, lambda number, frame: _exit_now(128 + number))
    if launched:
        # On Windows a pending read on descriptor 0 stalls the loading of libraries, so read from a copy.
        stdin_pipe = os.fdopen(os.dup(0), "rb")
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
        launch_keys = json.loads(stdin_pipe.readline())
        Thread(target=_exit_on_eof, args=(stdin_pipe,), daemon=True).start()

        def write_address(address: str) -> None:
            with write_atomically(launched) as partial:
                partial.write_text(address)

        return serve(
            _LOOPBACK, launch_keys["server_secret"], launch_keys["client_key"], write_address, device, weights or ()
        )

    if listen and not re.fullmatch(r"[\w.-]+:\d{1,5}", listen):
        raise RigFlowError(f"--listen is {listen!r}; give an IPv4 address and a port, such as 0.0.0.0:7411")
    new_secrets = new_keys()[1], new_keys()[1]
    server_secret, client_secret = (
        _load_or_create_keys(keys or Path(get_app_dir("rigflow"), "keys"), new_secrets) if listen else new_secrets
    )

    def print_ticket(address: str) -> None:
        ticket = Ticket(
            address.replace("//0.0.0.0", f"//{socket.gethostname()}"), public_key(server_secret), client_secret
        )
        if listen:
            print_message(
                "Paste this into Remote Backend in the add-on's preferences. Whoever has it can use this backend."
            )
        print(ticket.code() if listen else json.dumps(asdict(ticket)), flush=True)

    return serve(listen or _LOOPBACK, server_secret, public_key(client_secret), print_ticket, device, weights or ())


def _load_or_create_keys(path: Path, new_secrets: tuple[str, str]) -> tuple[str, str]:
    if not path.exists():
        with write_atomically(path) as partial:
            partial.touch(0o600)
            partial.write_text("\n".join(new_secrets) + "\n")
    if not (match := re.fullmatch(r"([!-~]{40})\s+([!-~]{40})\s*", path.read_text(errors="replace"))):
        raise RigFlowError(f"{path} holds no keys of rigflow serve; name another file with --keys")
    return match[1], match[2]


def _exit_on_eof(stdin_pipe: BinaryIO) -> None:
    stdin_pipe.read()
    _exit_now(0)  # no client remains to receive a result


def _exit_now(code: int) -> None:
    """Exit without waiting for a running job."""
    remove_active_uploads()
    os._exit(code)
