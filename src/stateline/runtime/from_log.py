"""Reading a turn back from the log, for a caller that did not run all of it."""

from collections.abc import Sequence
from typing import Any

from stateline.log.commit import Entry
from stateline.log.head import Head
from stateline.log.migrations import Versions
from stateline.log.reader import lost
from stateline.prompts.output import Output, OutputError
from stateline.runtime.turn import Progress, TextDelta, ToolStarted, Turn, assemble, progress_of
from stateline.sessions.state import snapshot
from stateline.state.changes import apply
from stateline.state.errors import ModelError, Problem, StateValidationError
from stateline.turns.admission import Ticket
from stateline.turns.records import Call, Running
from stateline.turns.work import Work, readable_arguments


def read(
    head: Head, ticket: Ticket, versions: Versions, output: Output | None
) -> Turn[Any] | tuple[Ticket, Head]:
    """Return the ticket's turn if it has ended, and otherwise the ticket and head to wait on."""
    if Work(head.doc).is_open(ticket.turn):
        return ticket, head
    entries: list[Entry] = []
    for entry in head.log.scan(ticket.since, head.version):
        if entry.note.get("joined", [None])[0] == ticket.turn:  # Another turn took this input over.
            return Ticket(entry.turn or "", entry.note["joined"][1] - 1), head
        if entry.turn == ticket.turn:
            entries.append(entry)
            if entry.note.get("ended", "failed") != "failed":
                break
        elif entry.turn and entries:
            break
    if not entries:
        raise lost(head.log.branch.session)
    return as_turn(ticket.turn, entries, head.at(entries[-1].version), versions, output)


def as_turn(
    id: str, entries: Sequence[Entry], head: Head, versions: Versions, output: Output | None
) -> Turn[Any]:
    """Return the turn that these commits ended, or raise the error that it ended with."""
    note = entries[-1].note
    if "refused" in note:
        raise StateValidationError(*(Problem(*problem) for problem in note["refused"]))
    if note.get("ended") == "failed":
        raise ModelError(f"The turn failed: {note['error']}")
    turn = assemble(id, entries, snapshot(head, versions))
    if output and turn.status == "done" and turn.response:
        try:
            turn.output = output.parse(turn.response)
        except OutputError as error:  # The turn was run by another caller or worker, which lacked this type.
            raise ModelError(f"The turn is done, but its answer does not fit `output`. {error}") from error
    return turn


def retell(before: Head, after: Head, turn: str) -> list[Progress]:
    """A turn's stream between two heads, as far as the commits tell it. Each text comes in one piece."""
    doc, events = before.doc, list[Progress]()
    for entry in after.log.entries(before.version, after.version):
        started, doc = _running(Work(doc)), apply(doc, entry.changes)
        if entry.turn != turn:
            continue
        if entry.author == "model":
            events += (TextDelta(m.id, m.text) for m in entry.added if m.role == "assistant" and m.text)
        events += progress_of(entry, started)
        for key, call in _running(Work(doc)).items():
            if key not in started:
                events.append(ToolStarted(key, call.tool, readable_arguments(call.arguments)))
    return events


def _running(work: Work) -> dict[str, Call]:
    return {key: call for key, call in work.calls.items() if isinstance(call, Running)}
