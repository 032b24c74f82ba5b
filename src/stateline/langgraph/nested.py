"""Runs the agent as a node of another graph.

A parent passes its whole state and not an update: all its messages, and its copy of the memory. Only what
it has changed is written. To tell what that is, the last message returned carries the session's version.
"""

import logging
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Annotated, Any

from langchain_core.messages import BaseMessage
from langgraph.errors import GraphInterrupt
from langgraph.types import interrupt
from pydantic import TypeAdapter, WrapValidator

from stateline.agent.agent import Agent
from stateline.agent.entry import spec_of
from stateline.langgraph.messages import Edit, as_message_list, same_message, to_langchain
from stateline.langgraph.resuming import Approval, decision, is_for
from stateline.langgraph.thread import Thread, Values, interrupt_value, values
from stateline.langgraph.turns import Result, TurnRunner
from stateline.langgraph.writes import KEYS, StateWrite, commit, is_patch, whole_memory
from stateline.log.commit import Entry
from stateline.log.head import Head
from stateline.log.transaction import Transaction
from stateline.log.update import Update, digest, initial_memory
from stateline.runtime.decisions import checked_answer, checked_arguments, tool_of
from stateline.runtime.tool_steps import answer_type
from stateline.runtime.turn import Turn
from stateline.sessions.history import entries
from stateline.state.errors import ConflictError, StateValidationError
from stateline.state.limits import check_id
from stateline.state.merge import patched
from stateline.state.messages import Message
from stateline.state.schema import MEMORY
from stateline.state.values import Json, same
from stateline.turns.admission import Ticket
from stateline.turns.records import reply_of
from stateline.turns.waits import Decision
from stateline.turns.work import OpenWait, Pending, Work

logger = logging.getLogger("stateline")

_STAMP = "stateline"
_LOOK_BACK = 16


class NodeRun:
    """Each step here is idempotent, because a parent runs a node again after an interrupt or an error."""

    def __init__(self, run: TurnRunner, task: str, state: Any) -> None:
        self._run, self._key = run, f"langgraph:{digest(task)}"
        if isinstance(state, str | list | BaseMessage):
            text = f"must be a dict of {', '.join(KEYS)}, not {type(state).__name__}"
            raise StateValidationError.at("values", text)
        given = {k: state.get(k) if isinstance(state, Mapping) else getattr(state, k, None) for k in KEYS}
        if state and not run.agent.flows and all(value is None for value in given.values()):
            text = "is not in the node's input, so there is nothing to answer"
            raise StateValidationError.at("messages", text)
        self._memory, self._goto = given["memory"], given["goto"]
        self._messages = as_message_list(given["messages"])
        self._edits = Update.of(messages=self._messages).messages

    async def call(self) -> Result:
        run = self._run
        head = await run.thread.head()
        first = await run.thread.offload(head.log.keyed, self._key, head.version) if head else None
        if not first:
            write = await run.thread.offload(self._changes, head)
            first = await run.thread.offload(self._earlier_attempt, head, write) if head else None
        turn = await (self._follow(first) if first else run.start(write, head, self._key))
        sent = {message.id for _, message in first.edits} if first else set()
        made = {message.id for message in turn.messages} - sent
        asked: list[Pending] = []
        # Ask only about calls from this run's messages, and not those that earlier input left waiting.
        while found := await self._next_to_ask(turn, made, asked):
            call, wait = found
            asked.append(call)
            made.add(wait.key)
            decided = await _ask_parent(run.thread, self._key, call, wait)
            turn = await self._decide(call, decided, turn)
            made |= {message.id for message in turn.messages}
        if any(call in asked for call in turn.pending):  # The call was closed without a turn, so reread.
            # The stamp must lead back to this very memory, so take the shared values that the version saw.
            turn = replace(turn, state=await run.session.get(at=(await run.session.ref.row()).version))
        return Result(await run.session.ref.read(lambda head: self._output(head, turn, made)))

    async def _next_to_ask(
        self, turn: Turn[Any], made: set[str], asked: list[Pending]
    ) -> tuple[Pending, OpenWait] | None:
        if not (calls := [call for call in turn.pending if call not in asked]):
            return None
        waits = await self._run.session.ref.read(lambda head: Work(head.doc).waits, turn.state.version)
        return next(((c, waits[c.id]) for c in calls if reply_of(waits[c.id].key) in made), None)

    async def _decide(self, call: Pending, decided: Decision, asking: Turn[Any]) -> Turn[Any]:
        """If the call was decided elsewhere, cancelled or expired meanwhile, that outcome stands."""
        ref = self._run.session.ref
        try:
            return await self._run.decide(decided)
        except ConflictError as error:
            head = await ref.head()
            if call in Work(head.doc).pending(call.session_id, call.branch):
                raise
            logger.warning("Session %r: the parent's answer came too late. %s", ref.session, error)
        async for entry in entries(ref.ledger, head.log, asking.state.version, head.version):
            if entry.note.get("decision", {}).get("call") == call.id:
                return await self._follow(entry)
        return asking

    async def _follow(self, first: Entry) -> Turn[Any]:
        return await self._run.client().submit(lambda *_: Ticket.of(first))

    def _changes(self, head: Head | None) -> StateWrite:
        schema, seen = self._run.versions.schema, head and head.at(self._stamped_version(head))
        base = self._run.versions.memory(seen) if seen else initial_memory(schema, self._run.agent.initial)
        if self._memory is None or is_patch(self._memory):
            memory = patched(base, self._memory or {}, MEMORY, schema.shape, reduce=False)
        else:
            memory = whole_memory(self._memory, schema)
        goto = None if seen and self._goto == Work(seen.doc).goto else self._goto or None
        messages = self._new_messages(head, seen) if head and seen else self._edits
        # After a failed run the parent resends the values that were already written, so skip those.
        sent = self._digests(memory)
        again = {path for path, mark in _unanswered_digests(head).items() if sent.get(path) == mark}
        memory = memory | {name: value for name, value in base.items() if f"memory.{name}" in again}
        update = replace(Update.of(goto=None if "goto" in again else goto), messages=messages)
        write = StateWrite(update, key=f"{self._key}:state", note={"_sent": sent})
        # Without a stamp, commit even an unchanged memory, so that a retry can find its digests.
        unchanged = same(base, memory) and (self._memory is None or (head and self._stamped_version(head)))
        return write if unchanged else replace(write, whole=memory, base=base)

    def _digests(self, memory: Json) -> dict[str, str]:
        """Digest the `goto` and each memory field that the parent gave."""
        given = (self._memory or {}) if self._memory is None or is_patch(self._memory) else memory
        fields = {f"memory.{name}": Update.of({name: value}).digest() for name, value in given.items()}
        return {"goto": digest(self._goto), **fields}

    def _earlier_attempt(self, head: Head, write: StateWrite) -> Entry | None:
        """Find the commit that already accepted this input, if its turn failed or is waiting.

        A parent may run the node again under another task's id, as after its own `update_state`.
        """
        is_new = write.update.messages or write.update.goto or not same(write.base, write.whole)
        if is_new or not self._edits or not (Work(head.doc).failed or Work(head.doc).waiting):
            return None
        version = head.log.first_edit(self._edits[-1].id, head.version)
        entry = head.log.entry(version) if version else None
        return entry if entry and entry.turn and entry.author == "user" else None

    def _stamped_version(self, head: Head) -> int | None:
        return max((_stamp(message, head) for message in self._messages), default=0) or None

    def _new_messages(self, head: Head, seen: Head) -> list[Edit]:
        """Return the messages that the parent added or edited. Its stale copies undo no edit or removal."""
        now, then = ({message.id: message for message in at.messages()} for at in (head, seen))
        removed = head.log.last_edits([m.id for m in self._edits if m.id not in now], head.version)
        repeated = _count_repeated(self._edits, list(now.values()))
        return [
            message
            for index, message in enumerate(self._edits)
            if message.id not in removed
            and (message.id in now or index >= repeated)
            and not same_message(then.get(message.id), message)
        ]

    def _output(self, head: Head, turn: Turn[Any], made: set[str]) -> Values:
        """Build the node's output: the parent's messages as they are now stored, and then the new ones."""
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


def _unanswered_digests(head: Head | None) -> dict[str, str]:
    """Return the digests of the state that the parent last sent, unless a turn has answered it since."""
    for entry in head.log.scan_back(head.version, _LOOK_BACK) if head else ():
        if "_sent" in entry.note:
            return dict(entry.note["_sent"])
        if entry.note.get("ended", "failed") not in ("failed", "waiting"):
            break
    return {}


def _stamp(message: object, head: Head) -> int:
    """Return the version of this branch that the message was stamped with, or 0."""
    version = getattr(message, "response_metadata", {}).get(_STAMP, {}).get(str(head.log.branch.id))
    return version if isinstance(version, int) and 0 < version <= head.version else 0


def _count_repeated(given: Sequence[Edit], stored: Sequence[Message]) -> int:
    """Count the leading messages that repeat the stored text up to a reply. Some clients keep no ids."""
    count = 0
    theirs = [(index, m) for index, m in enumerate(given) if isinstance(m, Message) and _is_chat_text(m)]
    for (index, message), ours in zip(theirs, filter(_is_chat_text, stored), strict=False):
        if (message.role, message.text) != (ours.role, ours.text):
            break
        if message.role == "assistant":
            count = index + 1
    return count


def _is_chat_text(message: Message) -> bool:
    return message.role in ("user", "assistant") and bool(message.text) and not message.tool_calls


async def _ask_parent(thread: Thread, task: str, call: Pending, wait: OpenWait) -> Decision:
    """Interrupt the parent graph until it gives an answer that is meant for this call.

    When a node runs again, LangGraph hands the last `Command(resume=…)` to its next interrupt, whatever that
    asks. So skip any answer that predates the question or names another call, or it could approve this one.
    """
    key = f"langgraph:{digest(task, call.id)}:{'asked' if call.kind == 'approval' else 'questioned'}"
    shown = await thread.session.ref.read(lambda head: head.log.keyed(key, head.version))
    unchecked = TypeAdapter(Approval).json_schema() if call.kind == "approval" else call.answer_schema
    passed = 0

    def note_shown(tx: Transaction) -> None:
        if not tx.repeats(key, ""):
            tx.note["_passed"] = passed

    while True:
        early = not shown or passed < shown.note["_passed"]
        schema: Any = unchecked if early else _checked_type(thread.agent, call, wait)
        try:
            given = interrupt(interrupt_value(call), response_schema=schema)
        except GraphInterrupt:
            if not shown:
                await commit(thread, note_shown)
            raise
        if not early and is_for(call, given):
            return decision(call, given)
        passed += 1


def _checked_type(agent: Agent[Any], call: Pending, wait: OpenWait) -> Any:
    """Validate within the answer's type, because LangGraph stores and replays any answer that fits it."""
    tool = tool_of(spec_of(agent), wait)

    def check(given: Any, validate: Callable[[Any], Any]) -> Any:
        if is_for(call, given):
            made = decision(call, validate(given))
            check_id(made.by, "by")
            if made.answer:
                checked_answer(made.answer[0], answer_type(wait.call, tool))
            elif made.approved:
                checked_arguments(call.arguments if made.arguments is None else made.arguments, tool)
        return given

    accepted = Approval if call.kind == "approval" else Any
    return Annotated[accepted, WrapValidator(check)]
