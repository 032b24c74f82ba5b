"""Voice: transcripts that are corrected late, and replies that the caller talks over."""

import asyncio
import contextlib
from collections.abc import AsyncGenerator, Sequence
from dataclasses import replace
from typing import Any, Generic, TypeVar, Unpack

from stateline.agent.agent import Agent
from stateline.agent.entry import client, send, spec_of
from stateline.agent.inputs import RunOptions, check_options
from stateline.agent.speech import cut_to, reply_asking, speech_of, unknown
from stateline.log import writer
from stateline.log.commit import Entry
from stateline.log.head import Head
from stateline.log.ledger import Ref
from stateline.log.transaction import Transaction
from stateline.log.update import Update
from stateline.runtime.guardrails import Blocked
from stateline.runtime.turn import Progress, Turn
from stateline.sessions import subsessions
from stateline.sessions.history import started_calls
from stateline.sessions.listing import check_owner
from stateline.sessions.session import Messages
from stateline.sessions.state import M, State, snapshot
from stateline.state.errors import StateValidationError, StoreError
from stateline.state.limits import check_id
from stateline.state.messages import Message, RemoveMessage, as_message
from stateline.state.values import new_id
from stateline.threads import shared_lock
from stateline.turns import calls, waits
from stateline.turns.admission import Input
from stateline.turns.records import MadeCall, Purpose, Restart
from stateline.turns.work import Transition, Work

T = TypeVar("T")


class VoiceSession(Generic[M]):
    """A voice call on one session, whose transcripts may be corrected and whose replies may be cut short.

    Args:
        agent: The agent that answers.
        session_id: The session. If it is new, it is created with the type `"voice"` at the first `hear`.
        branch: The branch of the session.
    """

    def __init__(self, agent: Agent[M], session_id: str, *, branch: str = "main") -> None:
        self.agent, self.session = agent, agent.session(session_id, branch)
        self.session_id, self.branch = session_id, branch

    async def hear(
        self,
        text: str | Messages | None,
        *,
        message_id: str | None = None,
        output: Any = None,
        **options: Unpack[RunOptions],
    ) -> Turn[M]:
        """Run a turn for what the caller said. By default this interrupts the turn that is running.

        Args:
            text: The transcript. With `None` the agent speaks first.
            message_id: An id for the message, by which `correct` can name it. It is also the idempotency key.
            output: As for `Agent.run`.
            options: As for `Agent.run`.
        """
        return await self.agent.run(
            _said(text, message_id), output=output, **self._options(options, message_id)
        )

    def stream(
        self,
        text: str | Messages | None,
        *,
        message_id: str | None = None,
        output: Any = None,
        **options: Unpack[RunOptions],
    ) -> AsyncGenerator[Progress | Turn[M], None]:
        """Like `hear`, as a stream whose `TextDelta` events can go straight to speech synthesis."""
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
        """Replace a misheard message, deny the approvals that it led to, and answer the right words.

        Return `None` if the text is unchanged, or if `respond` is false.

        Args:
            message_id: The id of the user's message.
            text: What the caller really said.
            respond: With `False`, store the correction and run no turn.
            output: As for `Agent.run`.
            options: As for `Agent.run`.
        """
        check_options(options)
        # The same correction may come twice at once. The second must find that nothing is left to change.
        async with shared_lock("correct", self.agent, self.session_id, self.branch, repr((message_id, text))):
            return await self._correct(message_id, text, respond, output, options)

    async def _correct(
        self, message_id: str, text: str, respond: bool, output: Any, options: RunOptions
    ) -> Turn[M] | None:
        ref = replace(self.session.ref, owner=check_owner(options.get("owner")))
        ref = Ref.to(ref.ledger, (await ref.row()).branch)
        misheard = await self._user_message(ref, check_id(message_id, "message_id"))
        corrected, deps = as_message(replace(misheard, content=text)), options.get("deps")
        screen = spec_of(self.agent).screen(await ref.head(), self.agent.deps if deps is None else deps)
        try:
            corrected = await screen.message(corrected)
        except Blocked as blocked:  # The misheard message stays as it is.
            refusal = screen.refusal(new_id(), "voice", blocked)
            own: RunOptions = options | {"memory": None, "config": None}
            return await send(self.agent, refusal, text, output, self._options(own)) if respond else None
        if corrected == misheard:
            return None
        if respond:
            await self._interrupt(Work((await ref.head()).doc).turn_id)
        update = Update.of(options.get("memory"), [corrected], None, options.get("config"))

        def fix(tx: Transaction) -> Input | None:
            tx.author = "voice"
            if screen.verdicts:
                tx.note["guardrails"] = screen.verdicts
            if not tx.find([message_id])[message_id]:
                raise unknown(message_id, "user")
            for turn in {entry.turn for entry in _since(tx.head, message_id) if entry.turn}:
                waits.withdraw(Transition(tx), turn, "the words that led to it were misheard")
            if not respond:
                tx.update(update)
                return None
            tx.check(update)
            return replace(_answer_again(tx, corrected), is_screened=True)

        input = (await self._write(ref, fix)).result
        return await send(self.agent, input, text, output, self._options(options)) if input else None

    async def interrupted(self, message_id: str, heard: str) -> State[M]:
        """Cut a reply down to the part that the caller heard. Earlier versions keep the whole reply.

        Args:
            message_id: The id of the reply, or of the turn that made it.
            heard: The text that was played before the caller interrupted.
        """
        ref, id = self.session.ref, check_id(message_id, "message_id")
        if not isinstance(heard, str):
            raise StateValidationError.at("heard", f"must be text, not {type(heard).__name__}")
        running = Work((await ref.head()).doc).turn_id
        speech = await ref.read(lambda head: speech_of(head, id, running))
        if running and speech.turn == running and not speech.is_within_reply(heard):
            await self._interrupt(running)
            speech = await ref.read(lambda head: speech_of(head, id, running))
        played = speech.played(heard)

        def cut(tx: Transaction) -> None:
            tx.author = "voice"
            tx.put([cut_to(found[1], played[id]) for id, found in tx.find(list(played)).items() if found])
            _withdraw_unheard_question(Transition(tx), played)

        return snapshot((await self._write(ref, cut)).head, ref.ledger.versions)

    async def _write(self, ref: Ref, intent: writer.Intent[T]) -> writer.Written[T]:
        """Commit an edit. A call that it closed may have left its sub-session with open work."""
        written = await writer.write(ref, intent)
        if "format" in written.head.doc and any("denied" in entry.note for entry in written.entries):
            with contextlib.suppress(StoreError):  # The edit itself is stored.
                await subsessions.close_abandoned(ref.ledger, ref.session)
        return written

    def _options(self, options: RunOptions, message_id: str | None = None) -> RunOptions:
        # The id is also the key, so one that comes again is a repeat or an error, and replaces no message.
        own: RunOptions = {"on_busy": "interrupt", "session_type": "voice", "key": message_id}
        return own | options | {"session_id": self.session_id, "branch": self.branch}

    async def _user_message(self, ref: Ref, id: str) -> Message:
        # Words that interrupt a turn wait in the queue until that turn has stopped.
        head = await ref.head()
        with ref.ledger.subscriptions.follow(head) as commits, contextlib.suppress(TimeoutError):
            async with asyncio.timeout(self.agent.lease_seconds):
                while _is_queued(head, id):
                    head = await commits.after(head.version)
        found = (await ref.read(lambda head: head.locate([id]))).get(id)
        if not found or found[1].role != "user":
            raise unknown(id, "user")
        return found[1]

    async def _interrupt(self, turn: str | None) -> None:
        if turn:
            await client(self.agent, self.session_id, self.branch).cancel(turn, "interrupt")


def _said(text: str | Messages | None, id: str | None) -> object:
    return text if id is None or text is None else {"role": "user", "content": text, "id": id}


def _withdraw_unheard_question(t: Transition, played: dict[str, str]) -> None:
    """Otherwise a "yes" to what the caller did hear would be taken as the answer to this question."""
    asked = waits.put_to_user(t)
    reply = asked and reply_asking(t.tx.head, asked[1].question)
    if asked and reply and reply.id in played and cut_to(reply, played[reply.id]) != reply:
        calls.abandon(t, t.waits[asked[0]].key, "the user spoke before hearing all of it")


def _is_queued(head: Head, id: str) -> bool:
    queued = (Update.from_json(input.update) for input in Work(head.doc).queue.values())
    return any(message.id == id for update in queued for message in update.messages)


def _since(head: Head, id: str) -> list[Entry]:
    """The commits from the one that first held this message."""
    version = head.log.first_edit(id, head.version)
    return head.log.entries(version - 1, head.version) if version else []


def _answer_again(tx: Transaction, corrected: Message) -> Input:
    """Remove the stale replies, and give the input that takes the flow back to the node that heard it.

    The removals are not part of the input, which would be refused if a barge-in removed a reply first.
    """
    head = tx.head
    since = _since(head, corrected.id)
    senders = [entry.author for entry in since for _, path, _ in entry.changes if path[0] == "goto"]
    if senders and senders[-1].startswith("tool:"):  # A tool set this `goto` for the misheard words.
        tx.doc.pop("goto", None)
    purpose, role = Purpose(restart=_restart(head, since)), Work(head.at(since[0].version).doc).role
    role_then = None if role == Work(head.doc).role else role
    # Remove the answers to the misheard words, unless the conversation has already built on them.
    later = head.messages_since(head.locate([corrected.id])[corrected.id][0] + 1)
    if any(message.role == "user" for message in later):
        note = Message("user", f"[Correction: what I said earlier was: {corrected.text}]")
        return Input(new_id(), Update(messages=[corrected, note], role=role_then), "voice", purpose)
    tx.put([RemoveMessage(m.id) for m in later if m.role == "assistant" and not m.tool_calls])
    return Input(new_id(), Update(messages=[corrected], role=role_then), "voice", purpose)


def _restart(head: Head, since: list[Entry]) -> Restart | None:
    """Where the flow stood when it took in a message, which may have been in a later turn."""
    then = Work(head.at(since[0].version).doc)
    steered_the_flow = then.node and then.turn and then.turn.route == "flow"
    if not steered_the_flow:
        then = next((Work(head.at(entry.version).doc) for entry in since if "heard" in entry.note), Work({}))
    if not (then.node and then.position):
        return None
    made = _made_calls(then.position.already_made or (), since)
    return Restart(node=then.node, position=replace(then.position, already_made=made))


def _made_calls(earlier: Sequence[MadeCall], since: list[Entry]) -> list[MadeCall]:
    """The tool nodes' calls that may have had an effect, in order, one for each idempotency key."""
    started = started_calls(since)
    made = [
        MadeCall(node=node, call=key, key=entry.note.get("repeats", key))
        for entry in since
        for node, key in entry.note.get("called", {}).items()
        if key in started
    ]
    return list({call["key"]: call for call in (*earlier, *made)}.values())
