"""The client end of the socket. No call blocks for longer than its timeout."""

import re
import secrets
import time
from base64 import urlsafe_b64decode, urlsafe_b64encode
from collections import deque
from dataclasses import dataclass
from itertools import count
from typing import Any

import zmq
from zmq.utils import z85

from rigflow_protocol.messages import ENDINGS, MAX_PART_BYTES, Message, ProtocolError, decode, encode

_CODE_PATTERN = re.compile(r"rigflow://([\w.-]+:\d{1,5})/([\w-]{86})", re.ASCII)
_CHECK_SECONDS = 1.0  # between the pings that check that the backend still has the open requests
_KEEPALIVE_SECONDS = 10
_LOST_JOB_TEXT = "the backend was disconnected or restarted, and has lost the job; check the connection and try again"


@dataclass(frozen=True)
class Ticket:
    """The address and credentials of one backend. Keys are CURVE keys in Z85."""

    address: str
    server_key: str
    client_secret: str

    def code(self) -> str:
        """Return the pairing code, one string to paste. Its address may be edited, as for a tunnel."""
        keys = urlsafe_b64encode(z85.decode(self.server_key) + z85.decode(self.client_secret)).decode().rstrip("=")
        return f"{self.address.replace('tcp://', 'rigflow://')}/{keys}"

    @staticmethod
    def from_code(code: str) -> "Ticket":
        if not (match := _CODE_PATTERN.fullmatch("".join(code.split()).strip("\"'"))):
            raise ProtocolError("that is not a whole pairing code; paste the line that rigflow serve --listen prints")
        keys = urlsafe_b64decode(match[2] + "==")
        return Ticket(f"tcp://{match[1]}", z85.encode(keys[:32]).decode(), z85.encode(keys[32:]).decode())


def public_key(secret: str) -> str:
    return zmq.curve_public(secret.encode()).decode()


def new_keys() -> tuple[str, str]:
    """Return a new public key and its secret key."""
    public, secret = zmq.curve_keypair()
    return public.decode(), secret.decode()


class Client:
    """Reconnects after a dropped connection. Each open request then either continues or ends with an error."""

    def __init__(self, ticket: Ticket) -> None:
        self._ids = count(1)
        self._open_requests: dict[int, bool] = {}  # for each open request, whether the caller has cancelled it
        self._lost_replies: deque[Message] = deque()
        self._next_check_time = 0.0
        self._context = zmq.Context()
        self._socket = self._context.socket(zmq.DEALER)
        self._socket.linger = self._socket.sndhwm = 0
        self._socket.maxmsgsize = MAX_PART_BYTES
        self._socket.routing_id = secrets.token_hex(16).encode()  # identifies this client across connections
        self._socket.tcp_keepalive = 1  # detects a connection that drops without a reset
        self._socket.tcp_keepalive_idle = self._socket.tcp_keepalive_intvl = _KEEPALIVE_SECONDS
        self._socket.curve_serverkey = ticket.server_key.encode()
        self._socket.curve_secretkey = ticket.client_secret.encode()
        self._socket.curve_publickey = public_key(ticket.client_secret).encode()
        self._socket.connect(ticket.address)

    def send(self, kind: str, fields: dict[str, Any] | None = None) -> int:
        """Send a request and return its id. Arrays are not copied: do not modify them until the request ends."""
        request = next(self._ids)
        self._send_message(Message(kind, request, fields or {}))
        if not self._open_requests:
            self._next_check_time = time.monotonic() + _CHECK_SECONDS
        self._open_requests[request] = False
        return request

    def cancel(self, request: int) -> None:
        self._send_message(Message("cancel", request))
        if request in self._open_requests:
            self._open_requests[request] = True

    def receive(self, seconds: float = 0) -> Message | None:
        deadline = time.monotonic() + seconds
        while not self._lost_replies:
            if self._open_requests and time.monotonic() >= self._next_check_time:
                self._next_check_time = time.monotonic() + _CHECK_SECONDS
                self._send_message(Message("ping", -next(self._ids)))  # a negative id hides the reply from the caller
            timeout = min(max(deadline - time.monotonic(), 0), _CHECK_SECONDS)
            if self._socket.poll(round(1000 * timeout)):
                message = decode([frame.buffer for frame in self._socket.recv_multipart(copy=False)])
                if message.id >= 0:
                    return self._record_reply(message)
                self._fail_lost_requests(message)
            elif time.monotonic() >= deadline:
                return None
        return self._lost_replies.popleft()

    def close(self) -> None:
        self._context.destroy()

    def _send_message(self, message: Message) -> None:
        self._socket.send_multipart(encode(message), zmq.NOBLOCK, copy=False)

    def _record_reply(self, reply: Message) -> Message:
        if reply.kind not in ENDINGS:
            return reply
        cancelled_by_caller = self._open_requests.pop(reply.id, True)
        if reply.kind == "cancelled" and not cancelled_by_caller:  # the backend detected a dropped connection
            return Message("error", reply.id, {"text": _LOST_JOB_TEXT})
        return reply

    def _fail_lost_requests(self, ping_reply: Message) -> None:
        """Messages arrive in order, so an earlier request that the reply does not list was lost, or its result was."""
        backend_ids = ping_reply.fields.get("open", self._open_requests)  # a backend before 0.3.0 lists none
        for request in [
            request for request in self._open_requests if request < -ping_reply.id and request not in backend_ids
        ]:
            del self._open_requests[request]
            self._lost_replies.append(Message("error", request, {"text": _LOST_JOB_TEXT}))
