"""A TCP relay on loopback whose connections a test can break. It needs only the standard library."""

import socket
from contextlib import suppress
from threading import Event, Thread


class Relay:
    def __init__(self, target_port):
        self._target_port, self._connections = target_port, []
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.port = self._listener.getsockname()[1]
        self.accepting = True  # when false, new connections are closed at once
        self.discard = {"requests": False, "replies": False}
        self.discarded = Event()
        Thread(target=self._accept_connections, daemon=True).start()

    def drop_connections(self, half_open=False):
        """With `half_open`, the backend's side stays open, so only the client notices."""
        for client, backend in list(self._connections):
            for connection in (client,) if half_open else (client, backend):
                with suppress(OSError):
                    connection.shutdown(socket.SHUT_RDWR)

    def close(self):
        self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()
        self.drop_connections()
        for client, backend in self._connections:
            client.close()
            backend.close()

    def _accept_connections(self):
        with suppress(OSError):
            while True:
                client, _ = self._listener.accept()
                if not self.accepting:
                    client.close()
                    continue
                backend = socket.create_connection(("127.0.0.1", self._target_port))
                self._connections.append((client, backend))
                self.discard = discard = {"requests": False, "replies": False}
                for arguments in ((client, backend, "requests"), (backend, client, "replies")):
                    Thread(target=self._forward_bytes, args=(*arguments, discard), daemon=True).start()

    def _forward_bytes(self, source, destination, direction, discard):
        with suppress(OSError):
            while data := source.recv(1 << 16):
                if discard[direction]:
                    self.discarded.set()
                else:
                    with suppress(OSError):  # keep reading from a half-open connection
                        destination.sendall(data)
