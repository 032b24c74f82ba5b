"""Tells other processes which branches have moved, by LISTEN and NOTIFY.

A NOTIFY holds a lock on the whole cluster until its commit is on disk, so inside an append it would keep
writers from sharing a sync. One thread sends them afterwards, in batches. Polling covers any that is lost.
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

_TICK_SECONDS = 0.01  # At most one notification goes out, and one wait ends, in each.
_IDLE_SECONDS = 5  # Then hang up: Postgres queues notifications for a listener that does not read them.
_RETRY_SECONDS = 1
_BATCH = 350  # A payload holds 8,000 bytes.
_REMEMBERED = 10_000


class Notifier:
    def __init__(self, params: dict[str, Any], channel: str) -> None:
        self._params, self._channel = params, channel
        self.reset()

    def reset(self) -> None:
        self._name = secrets.token_hex(8)
        self._changed = threading.Condition()
        self._unsent: set[int] = set()
        self._heard: set[int] = set()
        self._wanted = False
        self._used = 0.0
        self._thread: threading.Thread | None = None

    def notify(self, branches: Iterable[int]) -> None:
        with self._changed:
            if len(self._unsent) < _BATCH:
                self._unsent.update(branches)
            self._start()

    def wait(self, branches: Collection[int], seconds: float) -> None:
        """Sleep that long, or until another store rings for one of the branches."""
        with self._changed:
            self._wanted = True
            self._start()
            self._changed.wait_for(lambda: not self._heard.isdisjoint(branches), seconds)
            self._heard.difference_update(branches)

    def close(self) -> None:
        self._thread = None  # It notices within a tick.

    def _start(self) -> None:
        self._used = time.monotonic()
        if not self._thread:
            self._thread = thread = threading.Thread(target=self._run, name="stateline-notify", daemon=True)
            thread.start()

    def _needed(self) -> bool:
        with self._changed:
            mine = self._thread is threading.current_thread()
            if mine and time.monotonic() > self._used + _IDLE_SECONDS:
                self._thread, self._wanted = None, False
                return False
            return mine

    def _run(self) -> None:
        time.sleep(_TICK_SECONDS)  # A command that writes once and closes needs no second connection.
        while self._needed():
            try:
                self._serve(Connection.open(self._params, time.monotonic() + _IDLE_SECONDS))
            except (psycopg.Error, OSError) as error:
                logger.debug("Notifications are interrupted, and polling goes on: %s", error)
                time.sleep(_RETRY_SECONDS)

    def _serve(self, db: Connection) -> None:
        listening = False
        try:
            while self._needed():
                db.deadline = time.monotonic() + _IDLE_SECONDS
                if self._wanted and db.direct and not listening:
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
            moved, self._unsent = list(self._unsent)[:_BATCH], set()
        if moved:
            db.execute("SELECT pg_notify($1, $2)", (self._channel, " ".join(map(str, [self._name, *moved]))))

    def _receive(self, db: Connection) -> None:
        notes = [note.payload.split(" ") for note in db.notifies(timeout=0)]
        moved = {
            int(word) for name, *words in notes if name != self._name for word in words if word.isdecimal()
        }
        if moved:
            with self._changed:
                self._heard = moved if len(self._heard) > _REMEMBERED else self._heard | moved
                self._changed.notify_all()
