"""The socket thread. It responds to ping and cancel immediately, while the workers compute."""

import hmac
import secrets
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import zmq
from zmq.utils import z85

from rigflow.errors import RigFlowError
from rigflow.server.worker import Workers
from rigflow_protocol.messages import MAX_PART_BYTES, Message, ProtocolError, decode, encode

_REPLIES = "inproc://replies"
_LAUNCH_ID = secrets.token_hex(8)  # tells a client that a backend was restarted, and has lost its job
_POLL_TIMEOUT_MS = 250  # on Windows, Ctrl-C waits for the poll to return


def serve(
    endpoint: str,
    server_secret: str,
    client_key: str,
    on_listening: Callable[[str], None],
    device: str | None = None,
    weights: Sequence[Path] = (),
) -> None:
    """Serve clients that hold `client_key` on `endpoint` (HOST:PORT) forever. `on_listening` receives the address."""
    context = zmq.Context()
    context.linger = 0
    authenticator, replies, router = context.socket(zmq.REP), context.socket(zmq.PULL), context.socket(zmq.ROUTER)
    authenticator.bind("inproc://zeromq.zap.01")  # before the router binds, or its first peers would go unchecked
    replies.rcvhwm = 0  # this thread also writes to the queue, so a limit could deadlock it
    replies.bind(_REPLIES)
    router.maxmsgsize = MAX_PART_BYTES
    router.sndhwm = 0  # at its limit a ROUTER drops messages, and a terminal message must arrive
    router.curve_secretkey = server_secret.encode()
    router.curve_server = True
    router.router_mandatory = True  # so that a reply to a disconnected client raises an error
    router.router_handover = True  # a client that reconnects replaces its half-open connection, and keeps its jobs
    router.tcp_keepalive, router.tcp_keepalive_idle = 1, 60
    try:
        router.bind(f"tcp://{endpoint}")
    except zmq.ZMQError as error:
        raise RigFlowError(
            f"the backend cannot listen on {endpoint} ({error.strerror}); give another address or port"
        ) from error

    outbox = context.socket(zmq.PUSH)  # used only under the workers' lock from here on
    outbox.sndhwm = 0
    outbox.connect(_REPLIES)
    workers = Workers(
        lambda peer, message: outbox.send_multipart([peer, *encode(message)], copy=False), device, weights
    )
    on_listening(router.getsockopt_string(zmq.LAST_ENDPOINT))

    def send(parts: list[Any]) -> None:
        try:
            router.send_multipart(parts, copy=False)
        except zmq.ZMQError as error:
            if error.errno != zmq.EHOSTUNREACH:
                raise
            workers.cancel(parts[0].bytes)

    poller = zmq.Poller()
    for socket in (authenticator, replies, router):
        poller.register(socket, zmq.POLLIN)
    try:
        while True:
            ready = dict(poller.poll(_POLL_TIMEOUT_MS))
            if authenticator in ready:
                version, sequence, *_, key = authenticator.recv_multipart()
                status = b"200" if hmac.compare_digest(key, z85.decode(client_key)) else b"400"
                authenticator.send_multipart([version, sequence, status, b"", b"", b""])
            if replies in ready:
                send(replies.recv_multipart(copy=False))
            if router in ready:
                peer, *parts = router.recv_multipart(copy=False)
                if response := _route_request(workers, peer.bytes, [part.buffer for part in parts]):
                    send([peer, *encode(response)])
                del parts  # an idle backend does not hold the last take
    finally:
        workers.cancel()  # or Ctrl-C would wait for the job


def _route_request(workers: Workers, peer: bytes, parts: list[memoryview]) -> Message | None:
    try:
        request = decode(parts)
        if request.kind == "ping":
            workers.respond_to_ping(peer, request.id, {"launch": _LAUNCH_ID})
        elif request.kind == "cancel":
            workers.cancel(peer, request.id)
        else:
            workers.submit(peer, request)
    except ProtocolError as error:
        return Message("error", error.request, {"text": str(error)})
    return None
