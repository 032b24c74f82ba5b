"""A session's mask, from its log alone. Its document lists the places of its secrets, under `secrets`."""

import contextlib
from collections.abc import Iterable
from dataclasses import replace
from typing import NamedTuple

from stateline.log.cache import Cache
from stateline.log.commit import SECRETS, Commit, Entry
from stateline.log.head import Head
from stateline.log.reader import PAGE, Log
from stateline.log.scopes import is_sub_session, kind_of, unstored
from stateline.state.changes import Change
from stateline.state.errors import DamageError
from stateline.state.mask import Mask
from stateline.state.messages import Message
from stateline.state.scopes import KINDS
from stateline.state.values import Json
from stateline.stores import Query, Row, Store
from stateline.stores.base import name_of

_QUOTING_NOTES = ("answer", "app", "asked", "decision", "dropped", "guardrails", "refused", "request")


class _Known(NamedTuple):
    """A branch's own mask as of one version. It is kept with the branch's cached head."""

    version: int
    mask: Mask

    @property
    def weight(self) -> int:
        return sum(100 + len(text) for text in self.mask.texts)


def mask_of(store: Store, cache: Cache, row: Row) -> Mask:
    """The mask for all versions of a branch. This blocks, and reads the whole log if it has any secret."""
    mask, branch = _own(store, cache, row).copy(), row.branch
    others: list[Row | None] = []
    # An agent and its sub-agents pass words to each other.
    if is_sub_session(branch) or any(place[0] == "below" for place in mask.places):
        others += store.rows(Query(branch.namespace, branch.session))
    if any(place[0] == "memory" for place in mask.places) and not kind_of(branch):
        scopes = (unstored(store, branch.namespace, kind, branch.owner).log.branch for kind in KINDS)
        others += (store.row(*name_of(scope)) for scope in scopes)
    for other in filter(None, others):
        mask.absorb(_own(store, cache, other))
    return mask


def _own(store: Store, cache: Cache, row: Row) -> Mask:
    log = Log.of(store, row.branch)
    if not (declared := log.last_noted(SECRETS, row.version)):
        return Mask()
    scratch = head.scratch if (head := cache.get(row.branch.id)) else {}
    known: _Known | None = scratch.get(_Known)
    if not known or known.version < declared:  # A new declaration holds for the earlier values too.
        known = _Known(0, Mask(set(map(tuple, log.entry(declared).note[SECRETS]))))
    mask = known.mask.copy()
    for after in range(known.version, row.version, PAGE):
        learn_commits(mask, _readable(log, after, min(after + PAGE, row.version)))
    scratch[_Known] = _Known(max(row.version, known.version), mask)
    return mask


def _readable(log: Log, after: int, upto: int) -> list[Entry]:
    """Leave out damaged commits, since the versions before one can still be shown."""
    with contextlib.suppress(DamageError):
        return log.entries(after, upto)
    middle = (after + upto) // 2
    return _readable(log, after, middle) + _readable(log, middle, upto) if middle > after else []


def learn_commits(mask: Mask, entries: Iterable[Entry]) -> None:
    for entry in entries:
        for _, path, value in entry.all_changes:
            if path[0] == "memory":
                mask.learn(value, *path)
        for _, message in entry.edits:
            if isinstance(message, Message):
                mask.learn_calls(message)
        if decision := entry.note.get("decision"):
            for part in ("arguments", "answer"):
                mask.learn(decision.get(part), part, mask.tool_of(decision["call"]))
        if request := entry.note.get("request"):
            mask.learn(request["arguments"], "arguments", entry.author.removeprefix("tool:"))


def learn_head(mask: Mask, head: Head) -> None:
    """Learn what a head has at hand. This reads nothing."""
    mask.places.update(map(tuple, head.doc.get("secrets", ())))
    if mask.places:
        for each in (head, *(head.scopes or {}).values()):
            mask.learn(each.doc.get("memory"), "memory")
        for message in head.transcript.since(0):
            mask.learn_calls(message)
        for call in head.doc["calls"].values():
            mask.learn(next(iter(call.get("answer") or ()), None), "answer", call["tool"])


def masked_change(mask: Mask, change: Change) -> Change:
    op, path, value = change
    return Change(
        op, tuple(mask.text(key) if isinstance(key, str) else key for key in path), mask.value(value, *path)
    )


def masked_commit(mask: Mask, commit: Commit) -> Commit:
    note: dict[str, Json] = {k: mask.value(v) if k in _QUOTING_NOTES else v for k, v in commit.note.items()}
    if "error" in note:
        note["error"] = mask.error(note["error"])
    for name, parts in (("decision", ("arguments", "answer")), ("request", ("arguments",))):
        if given := commit.note.get(name):
            tool = mask.tool_of(given["call"]) if name == "decision" else commit.author.removeprefix("tool:")
            note[name] = note[name] | {
                part: mask.value(given[part], part, tool) for part in parts if part in given
            }
    changes = [masked_change(mask, change) for change in commit.changes]
    messages = [mask.message(each) if isinstance(each, Message) else each for each in commit.messages]
    return replace(commit, changes=changes, messages=messages, note=note)
