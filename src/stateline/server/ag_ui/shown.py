"""The memories that a client may have been shown, oldest first.

An owner's fields change between the session's commits too, so their log is replayed beside the session's.
The app's fields are left out, since no client may edit them.
"""

from collections.abc import Iterator

from stateline.log.commit import Doc
from stateline.log.head import Head
from stateline.log.migrations import Versions
from stateline.log.sharing import shared_defaults
from stateline.server.ag_ui.edits import SeenState
from stateline.state.changes import apply
from stateline.state.scopes import PerOwner
from stateline.state.values import Json

_OWNER_HISTORY = 256
"""How many of the owner's versions from before a thread began are compared with its state."""


def memories(head: Head, versions: Versions, since: int, owner_since: int) -> Iterator[SeenState]:
    """The client has received version `since` of the session, and `owner_since` of its owner's memory.

    Either is 0 if that is not known.
    """
    start = head.at(since or 1)
    doc, owner = start.doc, _OwnersValues(head, versions)
    # A tab that was opened before a migration holds the memory in its unmigrated form.
    own = doc["memory"] if versions.behind(doc) else versions.memory(start)
    if "shared" in doc and not versions.behind(doc):
        own = {name: value for name, value in own.items() if name not in shared_defaults(doc)}
    if since > 1:
        owner.begin(max(owner_since, _seen(doc)))
    elif owner_since:
        owner.begin(owner_since)
    else:  # A new thread's state may be the page's own defaults, or may come from an older thread.
        yield SeenState(owner.values() | own)
        owner.begin(max(_seen(doc) - _OWNER_HISTORY, 0))
    yield SeenState(owner.values() | own)
    for _ in owner.advance(_seen(doc)):
        yield SeenState(owner.values() | own)
    for entry in head.log.scan(start.version, head.version):
        doc = apply(doc, entry.changes)
        for author in owner.advance(_seen(doc)):
            yield SeenState(owner.values() | own, author == "user")
        if doc["schema"] == versions.stamp or versions.behind(doc):
            own = doc["memory"]
            yield SeenState(owner.values() | own, entry.author == "user")
    for author in owner.advance(owner.newest):
        yield SeenState(owner.values() | own, author == "user")


def _seen(doc: Doc) -> int:
    return int(doc.get("shared", {}).get(PerOwner.kind, {}).get("version", 0))


class _OwnersValues:
    """A position in the log of the session's owner. It has no values if the session shares none."""

    def __init__(self, head: Head, versions: Versions) -> None:
        self._versions, self._last = versions, (head.scopes or {}).get(PerOwner.kind)
        self._head = Head(self._last.log) if self._last else None
        self.newest = self._last.version if self._last else 0

    def values(self) -> Json:
        return self._versions.memory(self._head) if self._head else {}

    def begin(self, version: int) -> None:
        if self._last and (version := min(version, self.newest)):
            self._head = self._last.at(version)

    def advance(self, version: int) -> Iterator[str]:
        """Move on to that version, and yield the author of each commit on the way."""
        if self._head:
            for entry in self._head.log.scan(self._head.version, min(version, self.newest)):
                self._head = self._head.after([entry])
                yield entry.author
