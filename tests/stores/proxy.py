"""A loopback TCP proxy that breaks connections to Postgres at chosen moments."""

import contextlib
import socket
import threading

from tests.support.postgres import with_params


class Proxy:
    """`url` leads through it to the same schema as `location`."""

    def __init__(self, server, location):
        with server.connect() as db:
            self._host, self._port = db.info.host, db.info.port
        self._listener = socket.create_server(("127.0.0.1", 0))
        self._sockets, self._muted = [], set()
        self.url = with_params(
            location, host="127.0.0.1", port=self._listener.getsockname()[1], sslmode="disable"
        )
        self.silent = False
        """While true, nothing passes."""
        self.fault = lambda request: None
        """Says what to lose of a request: its "reply", or the "client" while the request is `held` back."""
        self.held, self.faults = [], 0
        threading.Thread(target=self._accept, daemon=True).start()

    def once(self, marker, fault):
        faults = [fault]
        self.fault = lambda request: faults.pop() if faults and marker in request else None

    def drop(self):
        _hang_up(*self._sockets)

    def mute(self):
        """Drop the open connections as a firewall does, with no word to either side."""
        self._muted.update(self._sockets)

    def close(self):
        _hang_up(self._listener, *self._sockets)
        for one in (self._listener, *self._sockets):
            one.close()

    def _accept(self):
        with contextlib.suppress(OSError):
            while True:
                client = self._listener.accept()[0]
                if self._host.startswith("/"):
                    server = socket.socket(socket.AF_UNIX)
                    server.connect(f"{self._host}/.s.PGSQL.{self._port}")
                else:
                    server = socket.create_connection((self._host, self._port))
                self._sockets += client, server
                doomed = threading.Event()
                for pump in (self._requests, self._replies):
                    threading.Thread(target=pump, args=(client, server, doomed), daemon=True).start()

    def _chunks(self, source):
        while data := source.recv(2**16):
            if not self.silent and source not in self._muted:
                yield data

    def _requests(self, client, server, doomed):
        with contextlib.suppress(OSError):
            for data in self._chunks(client):
                if fault := self.fault(data):
                    self.faults += 1
                    doomed.set()
                if fault == "client":
                    self.held.append((server, data))
                    _hang_up(client)
                    return
                server.sendall(data)
        _hang_up(client, server)

    def _replies(self, client, server, doomed):
        with contextlib.suppress(OSError):
            for data in self._chunks(server):
                if not doomed.is_set():
                    client.sendall(data)
                elif data.endswith(b"Z\0\0\0\5I"):  # Ready for the next query, so this one has committed.
                    break
        doomed.clear()
        _hang_up(client, server)

    def deliver(self):
        """Pass on the request that was held back."""
        server, data = self.held.pop()
        server.sendall(data)


def _hang_up(*sockets):
    for one in sockets:
        with contextlib.suppress(OSError):
            one.shutdown(socket.SHUT_RDWR)
