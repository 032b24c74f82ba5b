"""The commands that read: `sessions`, `approvals`, `show` and `log`."""

import sys
from collections.abc import Callable, Coroutine, Iterator, Sequence
from itertools import islice, takewhile
from typing import Annotated, Any, TypeVar

import typer
from rich.cells import cell_len, set_cell_size

from stateline.blocking import iter_sync, run_sync
from stateline.cli import find, hints, output, render, shared
from stateline.cli.options import (
    AsJson,
    At,
    Branch,
    Full,
    Name,
    Owner,
    StoreOrDemo,
    as_typed,
    as_version,
    no_sessions,
    open_sessions,
    other_namespaces,
)
from stateline.cli.output import Part
from stateline.cli.secrets import Reveal, masker
from stateline.cli.shared import MaybeId, OfApp, OfOwner
from stateline.log.commit import Commit
from stateline.log.head import Head
from stateline.log.masks import masked_commit
from stateline.log.reader import Log
from stateline.log.scopes import is_sub_session
from stateline.log.update import MAIN
from stateline.sessions import history, subsessions
from stateline.sessions.check import parents_first
from stateline.sessions.listing import Page, SessionSummary
from stateline.sessions.masked import masked_pending, masked_state
from stateline.sessions.session import Session
from stateline.sessions.sessions import Sessions
from stateline.sessions.state import State
from stateline.state.messages import Message
from stateline.stores import Query

T = TypeVar("T")

_SCREENFUL = 50
_BOOKKEEPING = {
    "resumed": "takes over the unfinished turn",
    "queued": "queues input for a later turn",
    "cancelled": "asks the turn to stop",
}

Child = Annotated[
    str | None,
    typer.Option(metavar="NAME", help="One of its sub-sessions, by name or by call id.", callback=as_typed),
]


def list_sessions(
    owner: Owner = None,
    status: Annotated[str | None, typer.Option(metavar="WORD", help="Only idle, running or waiting.")] = None,
    where: find.Where = None,
    limit: Annotated[
        int | None, typer.Option(min=1, max=2**31, metavar="N", help="How many: 50 on a terminal, else all.")
    ] = None,
    store: StoreOrDemo = None,
    name: Name = None,
    as_json: AsJson = False,
    failed: Annotated[bool, typer.Option("--failed", help="Only those whose last turn failed.")] = False,
) -> None:
    """List sessions, latest activity first."""
    with open_sessions(store, name) as sessions:
        wanted = find.filters(where or []) | ({"failed": True} if failed else {})
        if wanted and not find.prepare(sessions, owner):
            wanted = {}
        summaries = _all_pages(sessions.list, owner=owner, status=status, **wanted)
        if as_json:
            output.json_array(summary.to_json() for summary in islice(summaries, limit))
        elif shown := list(islice(summaries, limit or (_SCREENFUL if sys.stdout.isatty() else None))):
            _print_table(shown)
            if next(summaries, None):
                output.note(f"These are the latest {len(shown)}. For more, raise --limit.")
        elif owner or status or wanted:
            output.say(f"No such sessions in the namespace {sessions.name!r}.")
        else:
            output.say(no_sessions(sessions))


def approvals(
    owner: Owner = None,
    store: StoreOrDemo = None,
    name: Name = None,
    as_json: AsJson = False,
    reveal: Reveal = False,
) -> None:
    """List the tool calls that await an approval or an answer."""
    with open_sessions(store, name) as sessions:
        calls = [
            masker(masked_pending, sessions.open(call.session_id, call.branch).ref, reveal)(call)
            for call in _all_pages(sessions.approvals, owner=owner)
        ]
        others = "" if calls or as_json else other_namespaces(sessions)
    if as_json:
        output.json_array(call.to_json() for call in calls)
        return
    for call in calls:
        expires = f" · expires {render.when(call.expires)}" if call.expires else ""
        output.say((call.session_id, "cyan"), (f"  branch {call.branch} · call {call.id}{expires}", "dim"))
        for line in render.pending(call):
            output.row(["  "], *line)
    if calls:
        first = calls[0]
        words = "chat", "AGENT", "--session", first.session_id
        decide = hints.command(*words, branch=first.branch, store=store, name=name)
        output.note(f"To decide or answer, with your agent as AGENT: {decide}")
    else:
        output.say(
            f"Nothing awaits approval or an answer in the namespace {sessions.name!r}. {others}".rstrip()
        )


def show(
    id: MaybeId = None,
    at: At = None,
    last: Annotated[int | None, typer.Option(min=0, metavar="N", help="Only the newest N messages.")] = None,
    full: Full = False,
    branch: Branch = "main",
    store: StoreOrDemo = None,
    name: Name = None,
    as_json: AsJson = False,
    owner: OfOwner = None,
    app: OfApp = False,
    child: Child = None,
    reveal: Reveal = False,
) -> None:
    """Show a session's memory, messages and branches, or shared memory."""
    _require_one(id, owner, app, branch, child)
    with open_sessions(store, name) as sessions:
        if id is None:
            shared.show(shared.stored(sessions, owner), at, as_json, reveal)
            return
        session = _open(sessions, id, branch, child)
        state = run_sync(session.get(at=at, last=last))
        branches = [] if child else run_sync(session.branches())
        row = run_sync(session.ref.row())
        below = run_sync(subsessions.descendants(sessions.ledger, row.branch))
        children = subsessions.summaries(below)
        failure = history.failure(Head.load(Log.of(sessions.store, row.branch), state.version))
        error = failure and masker(masked_commit, session.ref, reveal)(failure.commit()).note.get("error")
        state = masker(masked_state, session.ref, reveal)(state)
        if as_json:
            more = ({"children": children} if below else {}) | ({"failed": error} if failure else {})
            output.json_line(state.to_json() | {"branches": branches} | more)
            return
        _print_state(state, full, "sub-session" if child else "branch")
        if children:
            output.heading("Sub-sessions")
            _print_children(children, None, "")
            output.note("To read one, pass its name as --child.")
        if len(branches) > 1:
            _print_branches(sessions, id, branch)
        if failure:
            output.heading("The last turn failed")
            output.row([], error or "")
        if (failure or row.lapsed) and at is None and not child:
            finish = hints.command("resume", "AGENT", id, branch=branch, store=store, name=name)
            problem = "" if failure else "No process is running its turn. "
            output.note(f"{problem}To finish it, with your agent as AGENT: {finish}")


def log(
    id: MaybeId = None,
    after: Annotated[
        int, typer.Option(metavar="V", parser=as_version, help="Only commits after this version.")
    ] = 0,
    full: Full = False,
    branch: Branch = "main",
    store: StoreOrDemo = None,
    name: Name = None,
    as_json: AsJson = False,
    owner: OfOwner = None,
    app: OfApp = False,
    child: Child = None,
    reveal: Reveal = False,
) -> None:
    """List the commits of a session or of shared memory: who changed what, and when."""
    _require_one(id, owner, app, branch, child)
    with open_sessions(store, name) as sessions:
        source = shared.stored(sessions, owner) if id is None else _open(sessions, id, branch, child)
        # The commits that are made meanwhile are left out, since the mask may not know their secrets.
        row = source.ref.load_row()
        stored = takewhile(
            lambda commit: commit.version <= row.version, iter_sync(source.history(after=after))
        )
        commits = map(masker(masked_commit, source.ref, reveal), stored)
        if as_json:
            output.json_array(commit.to_json() for commit in commits)
            return
        branch_log = Log.of(sessions.store, row.branch)
        for commit in commits:
            _print_commit(commit, branch_log, full)


def _require_one(id: str | None, owner: str | None, app: bool, branch: str, child: str | None) -> None:
    shared.require_one(id, owner, app, branch)
    if child is not None and id is None:
        raise typer.BadParameter("shared memory has no sub-sessions", param_hint="--child")


def _open(sessions: Sessions, id: str, branch: str, child: str | None) -> Session[Any]:
    session = sessions.open(id, branch)
    return session if child is None else Session.of(run_sync(subsessions.named(sessions.ledger, id, child)))


def _all_pages(fetch: Callable[..., Coroutine[Any, Any, Page[T]]], **filters: Any) -> Iterator[T]:
    yield from (page := run_sync(fetch(limit=500, **filters)))
    while page.next:
        yield from (page := run_sync(fetch(limit=500, after=page.next, **filters)))


def _print_table(summaries: Sequence[SessionSummary]) -> None:
    # The columns are aligned here because Rich's table would cut or wrap an id that the user needs to copy.
    owned = any(summary.owner for summary in summaries)
    rows = [("SESSION", "VERSION", "STATUS", "UPDATED", "OWNER" * owned)]
    rows += [(s.id, str(s.version), s.status, render.when(s.updated), s.owner or "") for s in summaries]
    width = max(cell_len(row[0]) for row in rows)
    for index, (id, version, status, updated, owner) in enumerate(rows):
        rest = f"  {version:>7}  {status:7}  {updated:19}  {owner}".rstrip()
        output.say((set_cell_size(id, width), "cyan" if index else "bold"), (rest, "" if index else "bold"))


def _print_state(state: State[Any], full: bool, kind: str) -> None:
    facts = {kind: state.branch, "version": state.version, "owner": state.owner}
    facts |= {"node": state.node, "goto": state.goto, "role": None if state.role == MAIN else state.role}
    about = [f"{word} {fact}" for word, fact in facts.items() if fact]
    output.say((state.session_id, "bold cyan"), "  ", (" · ".join([*about, state.status]), "dim"))
    for title, values in (("Memory", state.memory), ("Config", state.config), ("Metadata", state.metadata)):
        if values or title == "Memory":
            output.heading(title)
            render.tree(values if isinstance(values, dict) else {"memory": values})
    output.heading(f"Messages ({len(state.messages):,})")
    for message in state.messages:
        spoken = message.role in ("user", "assistant")
        for index, line in enumerate(render.lines(message, full=full or spoken)):
            output.row(render.label("" if index else message.role), *line)
    for kind, title in (("approval", "Awaiting approval"), ("answer", "Awaiting an answer")):
        if calls := [call for call in state.pending if call.kind == kind]:
            output.heading(title)
        for call in calls:
            first, *rest = render.pending(call)
            output.say(*first, (f"  {call.id}", "dim"))
            for line in rest:
                output.row(["  "], *line)
    if state.timers:
        output.heading("Timers")
        for timer in state.timers:
            output.row([], *render.timer(timer, full=full))


def _print_children(children: Sequence[dict[str, Any]], parent: str | None, margin: str) -> None:
    for child in (child for child in children if child["parent"] == parent):
        output.say(
            margin, (child["name"], "cyan"), (f"  version {child['version']} · {child['status']}", "dim")
        )
        _print_children(children, child["name"], margin + "  ")


def _print_branches(sessions: Sessions, id: str, current: str) -> None:
    rows = parents_first(sessions.store.rows(Query(sessions.name, id)))
    family = [row for row in rows if not is_sub_session(row.branch)]
    names: dict[int | None, str] = {row.branch.id: row.branch.name for row in family}
    width = max(map(cell_len, names.values()), default=0)
    output.heading("Branches")
    for row in family:
        name, parent = row.branch.name, names.get(row.branch.parent)
        origin = f" · from {parent} at version {row.branch.base}" if parent else ""
        about = f"  version {row.version} · {row.status}{origin}"
        output.say("* " if name == current else "  ", (set_cell_size(name, width), "cyan"), (about, "dim"))


def _print_commit(commit: Commit, log: Log, full: bool) -> None:
    ended = f"  turn {commit.note['ended']}" if "ended" in commit.note else ""
    ended += f"  session {commit.session_id}" if commit.session_id else ""
    author = render.label(commit.author, 24)
    output.say((f"v{commit.version:<4} ", "bold"), *author, (render.when(commit.time) + ended, "dim"))
    for line in list(_commit_lines(commit, full)) or _bookkeeping(commit, log):
        output.row([" " * 6], *line)


def _bookkeeping(commit: Commit, log: Log) -> list[list[Part]]:
    """Describe a commit that changed nothing visible."""
    entry = log.entry(commit.version)
    texts = [text for key, text in _BOOKKEEPING.items() if key in commit.note]
    texts += ["begins the turn"] if history.begins_turn(entry) else []
    texts += [f"starts {render.one_line(tool)}" for tool in history.started_tools(log, entry)]
    return [[(text, "dim")] for text in texts]


def _commit_lines(commit: Commit, full: bool) -> Iterator[list[Part]]:
    yield from map(render.verdict, commit.note.get("guardrails", ()))
    for message in commit.messages:
        if isinstance(message, Message):
            yield from render.lines(message, full=full)
        else:
            yield [
                (f"message {message.id} {'not stored' if 'guardrails' in commit.note else 'removed'}", "dim")
            ]
    if commit.version > 1 and any(change.path[0] == "memory" for change in commit.changes):
        for kind, version in commit.note.get("saw", {}).items():
            if version > 1:  # These changes did not start from the values that the lines above leave.
                yield [(f"the {kind}'s memory had moved on to version {version}", "dim")]
    yield from render.changes(commit, full=full)
    for key, note in commit.note.items():
        if key == "usage_below":
            call = commit.note["asked"]["call"] if "asked" in commit.note else commit.messages[0].id
            name = f"{commit.author.removeprefix('tool:')}:{call}"
            yield [(f"sub-session {name}" + " waits" * ("asked" in commit.note), "dim")]
        elif key == "asked" and "usage_below" not in commit.note:
            text = note["question"]
            yield [("asked: " if text else "awaits an answer", "dim"), text if full else render.brief(text)]
        elif key == "decision" and "answer" in note and not full:
            yield [(f"answered by {note['by']}: ", "dim"), render.value(note["answer"], full=False)]
        elif key == "usage" and full and commit.usage:
            counts = (f"{name} {count:,}" for name, count in vars(commit.usage).items() if count)
            yield [(f"usage: {', '.join(counts)}", "dim")]
        elif key == "redacted":
            yield [("redacted a text from the history", "dim")]
        elif key in ("error", "dropped", "decision") or (
            full and key not in ("ended", "timer", "saw", "scope", "session", "guardrails")
        ):
            yield [(f"{key}: {note if isinstance(note, str) else render.value(note)}", "dim")]
