"""Voice: transcripts that are corrected late, and replies that the caller talks over."""

import asyncio
import time
from collections.abc import AsyncGenerator
from dataclasses import replace
from typing import Any, Generic, Unpack

from stateline.agent.agent import Agent
from stateline.agent.inputs import RunOptions, check_options, send
from stateline.log.commit import Entry
from stateline.log.head import Doc, Head
from stateline.log.transaction import Transaction
from stateline.log.update import Update
from stateline.runtime.client import Caller
from stateline.runtime.model_step import may_be_reply_of
from stateline.runtime.turn import Progress, Turn
from stateline.sessions.session import Guarded
from stateline.sessions.sessions import check_owner
from stateline.sessions.state import M, State
from stateline.state.errors import StateValidationError
from stateline.state.limits import check_id
from stateline.state.messages import Message, RemoveMessage, as_message
from stateline.state.values import Json, clean_text
from stateline.threads import offload
from stateline.turns import waits as approvals
from stateline.turns.admission import Input


class VoiceSession(Generic[M]):
    """A call on one session, which is created as a `voice` session when it first hears something."""

    def __init__(self, agent: Agent[M], session_id: str, *, branch: str = "main") -> None:
        self.agent, self.session = agent, agent.session(session_id, branch)
        self.session_id, self.branch = session_id, branch

    async def hear(
        self,
        text: str | None,
        *,
        message_id: str | None = None,
        output: Any = None,
        **options: Unpack[RunOptions],
    ) -> Turn[M]:
        """A turn for what the caller said. By default it interrupts the turn that is running."""
        return await self.agent.run(
            _said(text, message_id), output=output, **self._options(options, message_id)
        )

    def stream(
        self,
        text: str | None,
        *,
        message_id: str | None = None,
        output: Any = None,
        **options: Unpack[RunOptions],
    ) -> AsyncGenerator[Progress | Turn[M], None]:
        """`hear` as a stream, whose `TextDelta`s can go straight to speech synthesis."""
        return self.agent.stream(_said(text, message_id), output=output, **self._options(options, message_id))

    async def correct(
        self,
        message_id: str,
        text: str,
        *,
        respond: bool = True,
        output: Any = None,
        **options: Unpack[RunOptions],
    ) -> Turn[M] | None:
        """Replace a misheard message, deny the approvals that it raised, and answer the right words."""
        check_options(options)
        ledger, owner = self.session._ledger, check_owner(options.get("owner"))
        branch = (await offload(ledger.row, self.session_id, self.branch, owner)).branch
        misheard = await self._user_message(check_id(message_id, "message_id"))
        head = (await self._head()).of(branch)
        corrected = as_message(replace(misheard, content=text))
        if corrected == misheard:
            return None
        if respond and "turn" in head.doc:
            await self._interrupt(head)

        update = Update.of(options.get("memory"), [corrected], None, options.get("config"))
        input = Input()

        def fix(tx: Transaction) -> None:
            nonlocal input
            if not tx.find([message_id])[message_id]:
                raise _unknown(message_id, "user")
            for turn in {entry.turn for entry in _since(tx.head, message_id) if entry.turn}:
                approvals.deny_pending(tx, turn, "the words that led to it were misheard")
            if respond:
                tx.trial(update)
                input = _rehear(tx, corrected)
            else:
                tx.update(update)

        await Guarded(ledger, branch)._write(fix, "voice")
        return await send(self.agent, input, text, output, self._options(options)) if respond else None

    async def interrupted(self, message_id: str, heard: str) -> State[M]:
        """Keep only the part of a reply that was played. The history keeps all of it."""
        head = await self._head()
        check_id(message_id, "message_id")
        written = await self.session._read(lambda head: head.log.last_edits([message_id], head.version))
        streaming = not written and may_be_reply_of(message_id, head.doc.get("turn", {}).get("id"))
        if streaming:
            await self._interrupt(head)

        def cut(tx: Transaction) -> None:
            if found := tx.find([message_id])[message_id]:
                tx.put([_cut(found[1], heard)])
            elif not written and not streaming:
                raise _unknown(message_id, "assistant")

        return await self.session._write(cut, "voice")

    def _options(self, options: RunOptions, message_id: str | None = None) -> RunOptions:
        # As the key, an id that comes again is a repeat or an error, and never replaces what was said.
        own: RunOptions = {"on_busy": "interrupt", "session_type": "voice", "key": message_id}
        return own | options | {"session_id": self.session_id, "branch": self.branch}

    async def _head(self) -> Head:
        return await self.session._read(lambda head: head)

    async def _user_message(self, id: str) -> Message:
        # Words that interrupt a turn wait in the queue until it has stopped.
        deadline = time.monotonic() + self.agent.lease_seconds
        while _is_queued(await self._head(), id) and time.monotonic() < deadline:
            await asyncio.sleep(0.02)
        found = (await self.session._read(lambda head: head.locate([id]))).get(id)
        if not found or found[1].role != "user":
            raise _unknown(id, "user")
        return found[1]

    async def _interrupt(self, head: Head) -> None:
        caller = Caller(self.agent, self.agent._job(self.session_id, self.branch))
        await caller.cancel(head.doc["turn"]["id"], "interrupt")


def _said(text: str | None, id: str | None) -> object:
    return text if id is None or text is None else {"role": "user", "content": text, "id": id}


def _is_queued(head: Head, id: str) -> bool:
    queued = (Update.from_json(input["update"]) for input in head.doc["queue"].values())
    return any(message.id == id for update in queued for message in update.messages)


def _since(head: Head, id: str) -> list[Entry]:
    """The commits from the one that first held this message."""
    version = head.log.first_edit(id, head.version)
    return head.log.entries(version - 1, head.version) if version else []


def _rehear(tx: Transaction, corrected: Message) -> Input:
    """Remove the stale replies, and give the input that takes the flow back to the node that heard it.

    The removals are no part of the input, which would be refused if a barge-in removed a reply first.
    """
    head = tx.head
    since = _since(head, corrected.id)
    about: dict[str, Any] = {}
    senders = [entry.author for entry in since for _, path, _ in entry.changes if path[0] == "goto"]
    if senders and senders[-1].startswith("tool:"):  # It chose that way for the wrong words.
        tx.doc.pop("goto", None)
    if then := _when_heard(head, since):
        finished = _finished(then["flow"].get("finished", []), since)
        about["rehear"] = {"node": then["node"], "flow": then["flow"] | {"finished": finished}}
    # Answers to the wrong words go, unless the talk has already built on them.
    later = head.messages_since(head.locate([corrected.id])[corrected.id][0] + 1)
    if any(message.role == "user" for message in later):
        note = Message("user", f"[Correction: what I said earlier was: {corrected.text}]")
        return Input(Update(messages=[corrected, note]), "voice", about)
    tx.put([RemoveMessage(m.id) for m in later if m.role == "assistant" and not m.tool_calls])
    return Input(Update(messages=[corrected]), "voice", about)


def _when_heard(head: Head, since: list[Entry]) -> Doc | None:
    """The document as the flow first went on with a message. That may be in a later turn than its own."""
    then = head.at(since[0].version).doc
    if "node" in then and then.get("turn", {}).get("route") == "flow":  # It steered a running turn.
        return then
    return next((head.at(entry.version).doc for entry in since if "heard" in entry.note), None)


def _finished(earlier: list[Json], since: list[Entry]) -> list[Json]:
    """The tool nodes' calls that may have had an effect, in order, one for each idempotency key."""
    started = {
        path[1]
        for entry in since
        for _, path, value in entry.changes
        if path[0] == "calls" and "running" in (value, isinstance(value, dict) and value.get("state"))
    }
    calls = [
        {"node": node, "call": key, "key": entry.note.get("repeats", key)}
        for entry in since
        for node, key in entry.note.get("called", {}).items()
        if key in started
    ]
    return list({call["key"]: call for call in (*earlier, *calls)}.values())


def _cut(message: Message, heard: str) -> Message | RemoveMessage:
    if message.role != "assistant":
        raise _unknown(message.id, "assistant")
    if not isinstance(heard, str):
        raise StateValidationError.at("heard", f"must be text, not {type(heard).__name__}")
    played, whole = ("".join(text.split()) for text in (clean_text(heard), message.text))
    if played == whole or (message.interrupted and played.startswith(whole)):
        return message  # All of it was played, or an earlier report cut it shorter.
    if not whole.startswith(played):
        raise StateValidationError.at("heard", "must be the beginning of the message's text")
    if not played and not message.tool_calls:
        return RemoveMessage(message.id)
    return replace(message, content=clean_text(heard) if played else None, interrupted=True)


def _unknown(id: str, role: str) -> StateValidationError:
    return StateValidationError.at("message_id", f"no {role} message has the id {id!r}")
