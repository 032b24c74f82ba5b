"""Reads a branch's log as a script: its turns, with their replies and results, and outside writes."""

import bisect
from collections import defaultdict
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from stateline.log.commit import Entry
from stateline.log.head import Head
from stateline.log.migrations import Versions
from stateline.log.reader import Log
from stateline.log.update import MAIN, Update, initial_memory
from stateline.state.messages import Message
from stateline.state.results import Result
from stateline.state.values import MISSING, Json, new_id, same
from stateline.stores import Branch
from stateline.testing.replaying.outcomes import CallTracker, TrackedCall, progress
from stateline.testing.replaying.report import TurnOutcome
from stateline.testing.replaying.writes import SETTINGS, RecordedWrite
from stateline.turns.admission import Input
from stateline.turns.records import Asking, Purpose, Running
from stateline.turns.results import Question, ToolOutput
from stateline.turns.waits import Decision
from stateline.turns.work import Work

_PURPOSE = ("trigger", "timer", "rehear", "output", "wants_text", "client_tools", "blocked")
_CUT_SHORT = ("cancelled", "failed", "ignored")
_SHAPES_MEMORY = ("memory", "shared", "schema")


class RecordedReply(NamedTuple):
    message: Message | None
    was_screened: bool = False
    """A guardrail acted on it, so it is not what the model said."""
    blocked: str | None = None
    """If a guardrail blocked it, what the user was told."""


class RecordedRun(NamedTuple):
    """One run of a tool, or of its `answered` function."""

    output: ToolOutput
    change: RecordedWrite
    was_screened: bool


@dataclass
class RecordedCall:
    made: TrackedCall
    turn: int
    runs: dict[int, RecordedRun] = field(default_factory=dict)
    """By the number of questions that the call had asked before."""


@dataclass
class RecordedTurn:
    input: Input
    time: float
    change: RecordedWrite
    """What its first commit did besides adding the input's messages."""
    decision: Decision | None
    is_imported: bool
    number: int
    replies: list[RecordedReply] = field(default_factory=list)
    reply_ids: list[str] = field(default_factory=list)
    """Of all its assistant messages, which include those that no model wrote."""
    edges: dict[str | None, list[str | None]] = field(default_factory=lambda: defaultdict(list))
    """Where the flow went each time that it left a node."""
    arguments: dict[str | None, list[str]] = field(default_factory=lambda: defaultdict(list))
    """Those of each tool node's calls."""
    writes: list[RecordedWrite] = field(default_factory=list)
    progress: int = 0
    outcome: TurnOutcome = field(default_factory=lambda: TurnOutcome([], None, "", "running"))


class Recording(NamedTuple):
    branch: Branch
    memory: Json
    """As the session was created."""
    session_type: str
    script: list[RecordedTurn | RecordedWrite]
    calls: dict[str, RecordedCall]


class RecordingReader:
    """Makes a `Recording`, reading every memory with today's schema and migrations. Its methods block."""

    def __init__(self, log: Log, versions: Versions, initial: object) -> None:
        self._versions, self._tracker = versions, CallTracker()
        self._head, self._first = Head.load(log, 1), log.entry(1)
        self._is_imported = self._first.author == "import"
        # An import has no memory, so the replay starts as a new session of the agent would.
        self._memory = (
            versions.schema.check(initial_memory(versions.schema, initial))
            if self._is_imported
            else versions.memory(self._head)
        )
        self._script: list[RecordedTurn | RecordedWrite] = []
        self._calls: dict[str, RecordedCall] = {}
        self._turns: list[RecordedTurn] = []
        self._is_open = False
        self._accepted: dict[str | None, tuple[Entry, int]] = {}
        """The commit that queued each turn's input, and the progress of the turn that was running then."""
        self._last_step: Entry | None = None

    def read(self, version: int) -> Recording:
        log, memory, doc = self._head.log, self._memory, self._head.doc
        settings = {key: doc[key] for key in SETTINGS if key in doc}
        self._script.append(RecordedWrite(1, settings=settings, added=self._first.added))
        for entry in log.scan(1, version):
            self._read(entry)
        if self._is_open:
            self._turns[-1].writes.append(
                RecordedWrite(version, ends="cancelled", progress=self._turns[-1].progress)
            )
        return Recording(log.branch, memory, doc["type"], self._script, self._calls)

    def _read(self, entry: Entry) -> None:
        turn = self._turns[-1] if self._turns and self._turns[-1].input.id == entry.turn else None
        if turn and not self._is_open:
            self._resume(turn)
        if entry.note.get("saw") and "shared" in self._head.doc:
            self._add(RecordedWrite(entry.version, self._shared_news(entry.note["saw"])))
        before, self._head = Work(self._head.doc), self._head.after([entry])
        write = self._write(entry, before)
        if "queued" in entry.note:
            self._accepted[entry.note["queued"]] = entry, self._turns[-1].progress if self._is_open else -1
        elif not turn and self._begins_turn(entry):
            turn = self._begin(entry, write)
        elif not turn or _is_from_outside(entry):
            self._add(self._outside(entry, write, turn))
        else:
            self._step(turn, entry, before, write)
        if "queued" in entry.note and write.closed:  # A message that is no answer closes the question.
            self._add(write)
        self._tracker.read(entry)
        if turn:
            self._note_outcome(turn, entry)

    def _shared_news(self, saw: dict[str, int]) -> tuple[Json, Json]:
        """Return the memory before and after what others wrote to the shared fields since the last commit."""
        doc, before = self._head.doc, self._memory
        shared = {
            kind: seen | {"version": saw.get(kind, seen["version"])} for kind, seen in doc["shared"].items()
        }
        self._memory = self._versions.memory(replace(self._head, doc=doc | {"shared": shared}, checked=None))
        return before, self._memory

    def _write(self, entry: Entry, before: Work) -> RecordedWrite:
        old, doc = self._memory, self._head.doc
        if any(path[0] in _SHAPES_MEMORY for _, path, _ in entry.changes):
            self._memory = self._versions.memory(self._head)
        results = {message.id: Result.of(message) for message in entry.added if message.role == "tool"}
        closed = {
            key: results.get(key) for key in before.calls if key not in doc["calls"] and key in self._calls
        }
        values = {key: doc.get(key, MISSING) for key in SETTINGS}
        return RecordedWrite(
            entry.version,
            None if old is self._memory else (old, self._memory),
            {key: value for key, value in values.items() if not same(value, before.doc.get(key, MISSING))},
            closed,
            [message for message in entry.added if message.id not in closed],
            [message for slot, message in entry.edits if slot < entry.first_slot],
        )

    def _add(self, write: RecordedWrite) -> None:
        if not self._is_open:
            self._script.append(write)
            return
        write.progress += self._turns[-1].progress
        _insert(self._turns[-1], write)

    def _begins_turn(self, entry: Entry) -> bool:
        """A turn that only serves the tool executor, or whose input was refused, counts as outside writes."""
        if begun := Work(self._head.doc).turn:
            return begun.id == entry.turn and not begun.calls_only
        return (
            self._is_imported and bool(entry.turn) and entry.author == "user" and "refused" not in entry.note
        )

    def _begin(self, entry: Entry, write: RecordedWrite) -> RecordedTurn:
        accepted, then = self._accepted.pop(entry.turn, (entry, -1))
        record = self._head.doc.get("turn", {})
        purpose = Purpose.from_json({key: record[key] for key in _PURPOSE if key in record})
        update, was_screened = Update(messages=write.added), "guardrails" in accepted.note
        input = Input(entry.turn or "", update, entry.author, purpose, is_screened=was_screened)
        decision = _decision(accepted.note["decision"]) if "decision" in accepted.note else None
        if decision and then >= 0:  # The turn before this one saw the call as decided.
            last = self._turns[-1]
            then = then if accepted.version > last.change.version else 0
            _insert(last, RecordedWrite(accepted.version, decided=(decision, input.id), progress=then))
        change = replace(write, added=())
        turn = RecordedTurn(input, entry.time, change, decision, not record, len(self._turns) + 1)
        self._script.append(turn)
        self._turns.append(turn)
        self._tracker.begin()
        self._is_open, self._last_step = True, None
        return turn

    def _resume(self, turn: RecordedTurn) -> None:
        """A turn that failed and was tried again is one turn, so what was written in between is within it."""
        for write in turn.writes:
            write.ends = None
        self._is_open, index = True, next(n for n, item in enumerate(self._script) if item is turn) + 1
        between, self._script[index:] = self._script[index:], []
        for item in between:
            assert isinstance(item, RecordedWrite)
            self._add(item)

    def _outside(self, entry: Entry, write: RecordedWrite, turn: RecordedTurn | None) -> RecordedWrite:
        note, last = entry.note, self._last_step
        if "rewound" in note:
            write.kept = [message.id for message in self._head.messages()]
        if turn and note.get("ended") in _CUT_SHORT:
            write.ends = note["ended"]
        if turn and "decision" in note:
            write.early_answer = _decision(note["decision"])
        if turn and "joined" in note:
            steer = RecordedWrite(
                entry.version, steer=Input(new_id(), Update(messages=write.added), entry.author)
            )
            if last and last.author == "model" and progress(last) == len(last.added) and not _has_calls(last):
                # That reply would have ended the turn, had this input not been waiting already.
                steer.progress, steer.is_late = -progress(last), True
            self._add(steer)
            write.added = ()
        return write

    def _step(self, turn: RecordedTurn, entry: Entry, before: Work, write: RecordedWrite) -> None:
        """Read a commit that the turn's own worker made."""
        for waiting in turn.writes:
            if waiting.progress == turn.progress and not waiting.steer:
                waiting.is_late = waiting.is_late or _came_during(waiting, entry)
        self._calls |= {made.key: RecordedCall(made, turn.number) for made in self._tracker.made(entry)}
        turn.reply_ids += [message.id for message in entry.added if message.role == "assistant"]
        self._note_reply(turn, entry)
        self._note_runs(entry, before, write)
        if (
            entry.author == "flow"
            and before.position
            and before.position.phase == "leave"
            and progress(entry)
        ):
            turn.edges[before.node].append(Work(self._head.doc).node)
        for node in entry.note.get("called", ()):
            turn.arguments[node].append(entry.added[0].tool_calls[0].arguments)
        turn.progress, self._last_step = turn.progress + progress(entry), entry

    def _note_reply(self, turn: RecordedTurn, entry: Entry) -> None:
        message = next((message for message in entry.added if message.role == "assistant"), None)
        verdicts = entry.note.get("guardrails", ())
        if entry.note.get("ended") == "blocked" and verdicts and verdicts[-1]["kind"] == "output":
            turn.replies.append(RecordedReply(None, True, message.text if message else ""))
        elif entry.author == "model":
            last = turn.replies[-1].message if turn.is_imported and turn.replies else None
            # An import may have several replies in a row. Join them, since the first would end the turn.
            if message and last and not last.tool_calls:
                text = "\n\n".join(filter(None, [last.text, message.text]))
                turn.replies[-1] = RecordedReply(replace(message, content=text))
            else:
                turn.replies.append(RecordedReply(message, bool(verdicts)))

    def _note_runs(self, entry: Entry, before: Work, write: RecordedWrite) -> None:
        """Keep each result and question. The commit's change belongs to the call whose tool was running."""
        after, outputs = Work(self._head.doc), dict[str, ToolOutput]()
        for message in entry.added:
            if message.role == "tool" and (made := self._tracker.answered_by(message)) and not made.result:
                outputs[made.key] = ToolOutput(replace(Result.of(message), edited_arguments=None))
                write.added = [each for each in write.added if each is not message]
        if (key := entry.note.get("asked", {}).get("call")) in after.calls:
            asked = Asking.from_json(after.calls[key].to_json())
            about = asked.question, asked.schema, asked.own_schema, asked.from_user
            outputs[key] = ToolOutput(
                Result("ok", ""), question=Question(*about, None, asked.relayed, asked.below)
            )
        for key, output in outputs.items():
            call, change = before.calls.get(key), RecordedWrite(entry.version)
            if isinstance(call, Running) and after.turn and before.turn:
                ends_turn = after.turn.response != before.turn.response
                output = output._replace(ends_turn=ends_turn, blocked=after.turn.blocked)
                change = replace(write, closed={})
            self._calls[key].runs[call.questions if call else 0] = RecordedRun(
                output, change, "guardrails" in entry.note
            )

    def _note_outcome(self, turn: RecordedTurn, entry: Entry) -> None:
        status = entry.note.get("ended", "running")
        memory = None if turn.is_imported else self._memory
        turn.outcome = self._tracker.outcome(Work(self._head.doc), memory, status)
        # An imported turn may stop before the model has answered.
        last = entry.added[-1] if turn.is_imported and entry.added else None
        is_unanswered = last and status == "done" and last.role in ("user", "tool")
        if is_unanswered or status == "token_limit":
            self._add(RecordedWrite(entry.version, ends=status))
        self._is_open = status == "running"


def _insert(turn: RecordedTurn, write: RecordedWrite) -> None:
    bisect.insort(turn.writes, write, key=lambda each: (each.progress, each.version))


def _is_from_outside(entry: Entry) -> bool:
    """Whether a commit that has a turn's id is not one of its steps, which the replay takes by itself."""
    note = entry.note
    is_takeover = "resumed" in note and "asked" not in note
    is_input = "joined" in note or "decision" in note
    return is_takeover or is_input or note.get("ended") in _CUT_SHORT or entry.author == "import"


def _came_during(write: RecordedWrite, step: Entry) -> bool:
    """Whether a write came after this step had begun. It matters only where the step could see the write."""
    if write.closed or write.ends:
        return False
    if step.author == "model":
        role = write.settings.get("role", None)
        speaker = step.added[0].name if step.added else None
        return "goto" in write.settings or role not in (None, MISSING if speaker == MAIN else speaker)
    return step.author.startswith("tool:")


def _has_calls(entry: Entry) -> bool:
    return any(message.tool_calls for message in entry.added)


def _decision(note: dict[str, Json]) -> Decision:
    answer = [note["answer"]] if "answer" in note else None
    return Decision(
        note["call"], note["approved"], note["by"], note.get("arguments"), note.get("reason"), answer
    )
