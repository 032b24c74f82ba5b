"""Tells other processes which branches have moved, by LISTEN and NOTIFY.

A NOTIFY holds a cluster-wide lock until its commit is on disk, so inside an append it would keep writers from
sharing a sync. One thread sends the notifications afterwards, in batches. Polling makes up for lost ones.
"""

import logging
import secrets
import threading
import time
from collections.abc import Collection, Iterable
from typing import Any

import psycopg

from stateline.stores.postgres.connection import Connection

logger = logging.getLogger("stateline")

_TICK_SECONDS = 0.01  # The thread sends and receives once per tick.
_IDLE_SECONDS = 5  # An idle thread disconnects, or Postgres would queue notifications for it.
_RETRY_SECONDS = 1
_BATCH_SIZE = 350  # This many branch ids fit in a payload's 8,000 bytes.
_MAX_RECEIVED = 10_000


class Notifier:
    def __init__(self, params: dict[str, Any], channel: str) -> None:
        self._params, self._channel = params, channel
        self.reset()

    def reset(self) -> None:
        self._sender_id = secrets.token_hex(8)
        self._changed = threading.Condition()
        self._unsent: set[int] = set()
        self._received: set[int] = set()
        self._should_listen = False
        self._last_used = 0.0
        self._thread: threading.Thread | None = None

    def notify(self, branches: Iterable[int]) -> None:
        with self._changed:
            if len(self._unsent) < _BATCH_SIZE:
                self._unsent.update(branches)
            self._start()

    def wait(self, branches: Collection[int], seconds: float) -> None:
        """Sleep for `seconds`, or until another store reports a change to one of the branches."""
        with self._changed:
            self._should_listen = True
            self._start()
            self._changed.wait_for(lambda: not self._received.isdisjoint(branches), seconds)
            self._received.difference_update(branches)

    def close(self) -> None:
        self._thread = None  # The thread sees this and exits within a tick.

    def _start(self) -> None:
        self._last_used = time.monotonic()
        if not self._thread:
            self._thread = thread = threading.Thread(target=self._run, name="stateline-notify", daemon=True)
            thread.start()

    def _keep_running(self) -> bool:
        with self._changed:
            current = self._thread is threading.current_thread()
            if current and time.monotonic() > self._last_used + _IDLE_SECONDS:
                self._thread, self._should_listen = None, False
                return False
            return current

    def _run(self) -> None:
        time.sleep(_TICK_SECONDS)  # Wait first, so that a short command exits without this connection.
        while self._keep_running():
            try:
                self._serve(Connection.open(self._params, time.monotonic() + _IDLE_SECONDS))
            except (psycopg.Error, OSError) as error:
                logger.debug("Notifications are interrupted, and polling goes on: %s", error)
                time.sleep(_RETRY_SECONDS)

    def _serve(self, db: Connection) -> None:
        listening = False
        try:
            while self._keep_running():
                db.deadline = time.monotonic() + _IDLE_SECONDS
                if self._should_listen and db.direct and not listening:
                    db.execute(f"LISTEN {self._channel}")
                    listening = True
                self._send(db)
                time.sleep(_TICK_SECONDS)
                if listening:
                    self._receive(db)
        finally:
            db.close()

    def _send(self, db: Connection) -> None:
        with self._changed:
            moved, self._unsent = list(self._unsent)[:_BATCH_SIZE], set()
        if moved:
            payload = " ".join(map(str, [self._sender_id, *moved]))
            db.execute("SELECT pg_notify($1, $2)", (self._channel, payload))

    def _receive(self, db: Connection) -> None:
        payloads = [note.payload.split(" ") for note in db.notifies(timeout=0)]
        others = [ids for sender, *ids in payloads if sender != self._sender_id]
        moved = {int(id) for ids in others for id in ids if id.isdecimal()}
        if moved:
            with self._changed:
                self._received = moved if len(self._received) > _MAX_RECEIVED else self._received | moved
                self._changed.notify_all()
