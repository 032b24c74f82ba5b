"""The agent as a node of another graph.

A parent passes its state, not an update: all the messages it has, and its copy of the memory. So only what
it has changed is written. The last message handed back is stamped with the version that the parent saw.
"""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from langchain_core.messages import BaseMessage

from stateline.langgraph.interrupts import ask
from stateline.langgraph.messages import Edit, listed, same_message, to_langchain
from stateline.langgraph.reads import Values, values
from stateline.langgraph.turns import Result, Run, Verdict
from stateline.langgraph.writes import KEYS, Write, is_patch, whole_memory
from stateline.log.commit import Entry
from stateline.log.head import Head
from stateline.log.update import Update, digest, initial_memory
from stateline.runtime.turn import Turn
from stateline.sessions.history import entries
from stateline.state.errors import ConflictError, StateValidationError
from stateline.state.merge import patched
from stateline.state.messages import Message
from stateline.state.schema import MEMORY
from stateline.state.values import Json, same
from stateline.turns.admission import Ticket
from stateline.turns.records import reply_of
from stateline.turns.work import Work

logger = logging.getLogger("stateline")

_STAMP = "stateline"
_LOOK_BACK = 16


class NodeRun:
    """A parent runs a node again after an interrupt or an error, so each step here is safe to repeat."""

    def __init__(self, run: Run, task: str, state: Any) -> None:
        self._run, self._key = run, f"langgraph:{digest(task)}"
        if isinstance(state, str | list | BaseMessage):
            raise StateValidationError.at(
                "values", f"must be a dict of {', '.join(KEYS)}, not {type(state).__name__}"
            )
        given = {k: state.get(k) if isinstance(state, Mapping) else getattr(state, k, None) for k in KEYS}
        if state and not run.agent.flows and all(value is None for value in given.values()):
            raise StateValidationError.at(
                "messages", "is not in the node's input, so there is nothing to answer"
            )
        self._memory, self._goto, self._messages = given["memory"], given["goto"], listed(given["messages"])
        self._edits = Update.of(messages=self._messages).messages

    async def call(self) -> Result:
        run = self._run
        head = await run.thread.head()
        first = await run.thread.offload(head.log.keyed, self._key, head.version) if head else None
        if not first:
            write = await run.thread.offload(self._changes, head)
            first = await run.thread.offload(self._earlier_try, head, write) if head else None
        turn = await (self._follow(first) if first else run.start(write, head, self._key))
        sent = {message.id for _, message in first.edits} if first else set()
        made = {message.id for message in turn.messages} - sent
        asked: set[str] = set()
        # A call's id starts with its message's. Calls that earlier input left waiting are not this node's.
        while call := next((c for c in turn.pending if reply_of(c.id) in made and c.id not in asked), None):
            asked.add(call.id)
            turn = await self._decide(call.id, await ask(run.thread, self._key, call), turn)
            made |= {message.id for message in turn.messages}
        if any(call.id in asked for call in turn.pending):  # Closed with no turn, so its result came later.
            turn = replace(turn, state=await run.session.get())
        return Result(await run.session.ref.read(lambda head: self._output(head, turn, made | asked)))

    async def _decide(self, call: str, answer: bool | Verdict, asking: Turn[Any]) -> Turn[Any]:
        """If the call was decided elsewhere, cancelled or expired meanwhile, that outcome stands."""
        try:
            return await self._run.decide(call, answer)
        except ConflictError as error:
            head = await self._run.session.ref.head()
            if call in Work(head.doc).waiting:
                raise
            logger.warning("Session %r: the parent's answer came too late. %s", self._run.session.id, error)
        async for entry in entries(
            self._run.session.ref.ledger, head.log, asking.state.version, head.version
        ):
            if entry.note.get("decision", {}).get("call") == call:
                return await self._follow(entry)
        return asking

    async def _follow(self, first: Entry) -> Turn[Any]:
        return await self._run.client().submit(lambda *_: Ticket.of(first))

    def _changes(self, head: Head | None) -> Write:
        schema, seen = self._run.versions.schema, head and head.at(self._seen(head))
        base = self._run.versions.memory(seen) if seen else initial_memory(schema, self._run.agent.initial)
        if self._memory is None or is_patch(self._memory):
            memory = patched(base, self._memory or {}, MEMORY, schema.shape, reduce=False)
        else:
            memory = whole_memory(self._memory, schema)
        goto = None if seen and self._goto == seen.doc.get("goto") else self._goto or None
        messages = self._news(head, seen) if head and seen else self._edits
        # A node that failed handed nothing back, so the parent still holds what was written then.
        sent = self._digests(memory)
        again = {path for path, mark in _unanswered(head).items() if sent.get(path) == mark}
        memory = memory | {name: value for name, value in base.items() if f"memory.{name}" in again}
        update = replace(Update.of(goto=None if "goto" in again else goto), messages=messages)
        write = Write(update, key=f"{self._key}:state", note={"_sent": sent})
        # With no stamp to compare against, even a memory that changes nothing must be known again later.
        unchanged = same(base, memory) and (self._memory is None or (head and self._seen(head)))
        return write if unchanged else replace(write, whole=memory, base=base)

    def _digests(self, memory: Json) -> dict[str, str]:
        """Of the `goto`, and of each field of the memory that the parent gave."""
        given = (self._memory or {}) if self._memory is None or is_patch(self._memory) else memory
        fields = {f"memory.{name}": Update.of({name: value}).digest() for name, value in given.items()}
        return {"goto": digest(self._goto), **fields}

    def _earlier_try(self, head: Head, write: Write) -> Entry | None:
        """The commit that took this same input in, if its turn failed or waits.

        A parent may run the node again under another task's id, as after its own `update_state`.
        """
        news = write.update.messages or write.update.goto or not same(write.base, write.whole)
        if news or not self._edits or not (Work(head.doc).failed or Work(head.doc).waiting):
            return None
        version = head.log.first_edit(self._edits[-1].id, head.version)
        entry = head.log.entry(version) if version else None
        return entry if entry and entry.turn and entry.author == "user" else None

    def _seen(self, head: Head) -> int | None:
        return max((_stamp(message, head) for message in self._messages), default=0) or None

    def _news(self, head: Head, seen: Head) -> list[Edit]:
        """The messages that the parent added or edited. Its stale copies undo no edit and no removal."""
        now, then = ({message.id: message for message in at.messages()} for at in (head, seen))
        removed = head.log.last_edits([m.id for m in self._edits if m.id not in now], head.version)
        retold = _retold(self._edits, list(now.values()))
        return [
            message
            for index, message in enumerate(self._edits)
            if message.id not in removed
            and (message.id in now or index >= retold)
            and not same_message(then.get(message.id), message)
        ]

    def _output(self, head: Head, turn: Turn[Any], made: set[str]) -> Values:
        """The parent's own messages, as the session now has them, and then the new ones."""
        stored = {message.id: message for message in turn.state.messages}
        messages: dict[str, BaseMessage] = {}
        for given, edit in zip(self._messages, self._edits, strict=True):
            changed = edit.id in stored and not same_message(stored[edit.id], edit)
            own = isinstance(given, BaseMessage) and not changed
            messages[edit.id] = given if own else to_langchain(stored.get(edit.id, edit))
        messages |= {id: to_langchain(m) for id, m in stored.items() if id in made and id not in messages}
        result = list(messages.values())
        if result:
            marks = result[-1].response_metadata
            stamp = {**marks.get(_STAMP, {}), str(head.log.branch.id): turn.state.version}
            result[-1] = result[-1].model_copy(update={"response_metadata": marks | {_STAMP: stamp}})
        return values(replace(turn.state, messages=[])) | {"messages": result}


def _unanswered(head: Head | None) -> dict[str, str]:
    """The digests of the parent's last state, unless a turn has handed an answer back since."""
    for entry in head.log.scan_back(head.version, _LOOK_BACK) if head else ():
        if "_sent" in entry.note:
            return dict(entry.note["_sent"])
        if entry.note.get("ended", "failed") not in ("failed", "waiting"):
            break
    return {}


def _stamp(message: object, head: Head) -> int:
    """The version of this branch that was handed back with the message, or 0."""
    version = getattr(message, "response_metadata", {}).get(_STAMP, {}).get(str(head.log.branch.id))
    return version if isinstance(version, int) and 0 < version <= head.version else 0


def _retold(given: Sequence[Edit], stored: Sequence[Message]) -> int:
    """How many messages retell the conversation up to a reply, for clients that keep text but no ids."""
    count, theirs = 0, [(index, m) for index, m in enumerate(given) if isinstance(m, Message) and _spoken(m)]
    for (index, message), ours in zip(theirs, filter(_spoken, stored), strict=False):
        if (message.role, message.text) != (ours.role, ours.text):
            break
        if message.role == "assistant":
            count = index + 1
    return count


def _spoken(message: Message) -> bool:
    return message.role in ("user", "assistant") and bool(message.text) and not message.tool_calls
