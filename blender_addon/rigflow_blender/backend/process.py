"""The backend process: launch, requests and shutdown. It uses no threads, and blocks for milliseconds at most."""

import json
import os
import shutil
import subprocess
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Literal

import bpy

from rigflow_protocol.client import Client, Ticket, new_keys
from rigflow_protocol.messages import Message, ProtocolError

from ..steps import JobError, Steps
from . import installer

_POLL_SECONDS = 0.004
_START_TIMEOUT_SECONDS = 60  # until it listens; loading the models follows, and can be cancelled
_RESPONSE_TIMEOUT_SECONDS = 30  # without any message. The transfer time of a pending request is added to it
_MIN_BYTES_PER_SECOND = 1e6
_PING_INTERVAL_SECONDS = {"starting": 0.1, "ready": 1.0}

_REMEDY = "press Repair in the add-on's preferences, or check the backend's path there"


def find_command(configured_program: str) -> list[str]:
    """Return the first of: `configured_program`, RIGFLOW_BACKEND, the add-on's installation, rigflow on the PATH."""
    name = configured_program or os.environ.get("RIGFLOW_BACKEND")
    if not name and (state := installer.get_state()) != "absent":
        if state == "outdated":
            raise JobError("the backend was installed for another release or another Blender; press Update Backend")
        return [*installer.get_python_command(installer.get_log_path().with_name("env")), "-m", "rigflow"]
    # For a bare name Windows also searches the working directory, which may be that of an untrusted .blend file.
    if (program := shutil.which(name or "rigflow")) and (
        Path(program).is_absolute() or (name and Path(name).name != name)
    ):
        return [program]
    if name:
        raise JobError(f"the backend program {name!r} was not found; correct or clear it in the add-on's preferences")
    raise JobError("there is no backend yet; press Install Backend in the RigFlow panel")


def _list_weights_options(paths: Sequence[str]) -> list[str]:
    for path in paths:
        # A path that starts with // is relative to the open .blend file, which is untrusted.
        if path.startswith("//") or not (Path(path).is_absolute() and Path(path).is_file()):
            raise JobError(
                f"{path!r} is not the absolute path of a weights file; correct it in the add-on's preferences"
            )
    return [f"--weights={path}" for path in paths]


class Backend:
    def __init__(self) -> None:
        self.state: Literal["stopped", "starting", "ready", "failed"] = "stopped"
        self.detail = ""  # the device when ready, the error message when failed
        self.process: subprocess.Popen[bytes] | None = None
        self._client: Client | None = None
        self._directory: tempfile.TemporaryDirectory[str] | None = None

    @property
    def is_running(self) -> bool:
        return self.state in ("starting", "ready")

    def start(self, configured_program: str, pairing_code: str = "", weights: Sequence[str] = ()) -> None:
        """Launch the process, or reconnect if `pairing_code` is given. Does not block: `poll` completes the start."""
        if self.process and self.process.poll() is None:
            return
        self.stop()
        if pairing_code:
            self._connect(pairing_code)
        else:
            self._launch(find_command(configured_program), _list_weights_options(weights))
        self.state, self._last_activity, self._next_ping, self._launch_id = "starting", time.monotonic(), 0.0, None

    def _connect(self, pairing_code: str) -> None:
        try:
            ticket = Ticket.from_code(pairing_code)
        except ProtocolError as error:
            raise self._fail(str(error)) from error
        if not (bpy.app.online_access or ticket.address.startswith(("tcp://127.0.0.1:", "tcp://localhost:"))):
            raise self._fail("a remote backend needs Allow Online Access; turn it on under System in the preferences")
        self._client, self._host = Client(ticket), ticket.address.removeprefix("tcp://")

    def _launch(self, command: list[str], options: list[str]) -> None:
        self._directory = tempfile.TemporaryDirectory(prefix="rigflow-", ignore_cleanup_errors=True)
        self._address_path, self._log_path = Path(self._directory.name, "address"), Path(self._directory.name, "log")
        (self._server_key, server_secret), (client_key, self._client_secret) = new_keys(), new_keys()
        read_end, self._stdin_pipe = os.pipe()  # the backend exits when this closes, as it does if Blender crashes
        os.write(
            self._stdin_pipe, json.dumps({"server_secret": server_secret, "client_key": client_key}).encode() + b"\n"
        )
        try:
            with self._log_path.open("wb") as log:
                self.process = subprocess.Popen(
                    [*command, "serve", "--launched", str(self._address_path), *options],
                    stdin=read_end,
                    stdout=log,
                    stderr=log,
                    env=installer.make_isolated_environ(),
                    creationflags=installer.NO_WINDOW,
                )
        except OSError as error:
            os.close(self._stdin_pipe)
            raise self._fail(f"{command[0]} could not be run ({error.strerror}); {_REMEDY}") from error
        finally:
            os.close(read_end)

    def stop(self) -> None:
        if self._client:
            self._client.close()
        if self.process:
            os.close(self._stdin_pipe)
            self.process.kill()  # it has no state to save
            self.process.wait()
        if self._directory:
            self._directory.cleanup()
        self.state, self.detail, self.process, self._client, self._directory = "stopped", "", None, None, None

    def poll(self) -> None:
        """Update `state`."""
        if self.process and self.process.poll() is not None:
            lines = self._log_path.read_text(errors="replace").strip().splitlines()
            cause = lines[-1].removeprefix("rigflow: ").rstrip(".") if lines else f"exit code {self.process.returncode}"
            self._fail(f"the backend stopped ({cause}); try again, or else {_REMEDY}")
        elif self.state == "starting":
            if not self._client and self._address_path.exists():
                self._host, self._last_activity = "loopback", time.monotonic()
                self._client = Client(Ticket(self._address_path.read_text(), self._server_key, self._client_secret))
            if self._client:
                while self._receive(self._client, 0, 0):
                    pass
            elif time.monotonic() > self._last_activity + _START_TIMEOUT_SECONDS:
                self._fail(f"the backend did not start within a minute; {_REMEDY}")

    def _receive(self, client: Client, timeout: float, pending_bytes: int) -> Message | None:
        """Return the next message, or None. Ping the backend, and fail if it is unresponsive or was restarted."""
        if time.monotonic() > self._next_ping:
            self._next_ping = time.monotonic() + _PING_INTERVAL_SECONDS[self.state]
            client.send("ping")
        try:
            message = client.receive(timeout)
        except ProtocolError as error:
            self._fail(str(error))
            return None
        if message is None:
            if (
                time.monotonic() - self._last_activity
                > _RESPONSE_TIMEOUT_SECONDS + pending_bytes / _MIN_BYTES_PER_SECOND
            ):
                self._fail(f"the backend on {self._host} does not respond; check that it runs, and any pairing code")
            return None
        self._last_activity = time.monotonic()
        if launch_id := message.fields.get("launch"):
            if self._launch_id not in (None, launch_id):
                self._fail("the backend was restarted, and has lost the job; try again")
                return None
            self._launch_id = launch_id
            if device := message.fields["device"]:
                self.state, self.detail = "ready", device
        return message

    def _fail(self, reason: str) -> JobError:
        self.stop()
        self.state, self.detail = "failed", reason
        return JobError(reason)

    def request(self, kind: str, fields: dict[str, Any]) -> Steps[dict[str, Any]]:
        """Send one request, and return the fields of its result. `start` must have been called."""
        self.poll()
        while self.state == "starting":
            yield 0, "Starting the backend"
            time.sleep(_POLL_SECONDS)
            self.poll()
        client = self._get_ready_client()
        request_id, progress = client.send(kind, fields), (0.0, "Sending the take")
        pending_bytes = 2 * sum(getattr(value, "nbytes", 0) for value in fields.values())
        self._last_activity = time.monotonic()
        try:
            while True:
                message = self._receive(self._get_ready_client(), _POLL_SECONDS, pending_bytes)
                if message is None or message.id != request_id:  # discards late responses to cancelled requests
                    self.poll()
                elif message.kind == "progress":
                    progress = message.fields["done"], message.fields["stage"]
                elif message.kind == "result":
                    return message.fields
                else:
                    raise JobError(message.fields.get("text", "the backend cancelled the job; try again"))
                yield progress
        except GeneratorExit:
            if self._client is client:
                client.cancel(request_id)
            raise

    def _get_ready_client(self) -> Client:
        if self.state != "ready" or not self._client:
            raise JobError(self.detail or "the backend was stopped; try again")
        return self._client


BACKEND = Backend()
