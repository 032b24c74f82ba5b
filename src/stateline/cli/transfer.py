"""The commands that move sessions in and out: `import` and `export`."""

import sys
from collections.abc import Iterable
from pathlib import Path
from typing import Annotated, Literal, get_args

import typer

from stateline.blocking import iter_sync, run_sync
from stateline.cli import log_file, options, output, render
from stateline.cli.conversations import conversations
from stateline.cli.json_file import JsonFile
from stateline.cli.options import AsJson, Name, Store, as_typed, open_sessions
from stateline.sessions import archive, backup
from stateline.sessions.archive import Conversation
from stateline.sessions.backup import Backup
from stateline.state.errors import DamageError, StatelineError, StoreError
from stateline.state.scopes import described, scope_of, titled
from stateline.state.text import decode

_NOT_TEXT = {
    b"\x1f\x8b": "compressed. Unpack it with gunzip first",
    b"PK\x03\x04": "a zip archive. Unpack it first",
    b"SQLite format 3\0": "a database. Import what `export --format log` prints for it",
}


def import_file(
    file: Annotated[str, typer.Argument(metavar="FILE", help="JSON or JSON Lines, or - for stdin.")],
    encoding: Annotated[
        str | None, typer.Option(metavar="NAME", help="The file's encoding, if it is not detected.")
    ] = None,
    store: Store = None,
    name: Name = None,
    as_json: AsJson = False,
) -> None:
    """Store conversations in OpenAI's chat format as sessions, or restore an exported log."""
    source = _read(file, encoding)
    is_log = log_file.recognises(source)
    found: Iterable[Conversation | Backup] = log_file.backups(source) if is_log else conversations(source)
    with output.progress(found, "Checking") as checking:
        # Shared memory goes first, so that no session is used without it.
        checked = sorted(checking, key=lambda item: not scope_of(item.id)[0])
    ids: dict[str, list[str]] = {outcome: [] for outcome in get_args(archive.Outcome)}
    with (
        open_sessions(store, name, create=True) as sessions,
        output.progress(checked, "Importing") as importing,
    ):
        for item in importing:
            storing = (
                backup.restore(sessions, item) if isinstance(item, Backup) else archive.add(sessions, item)
            )
            try:
                ids[run_sync(storing)].append(item.id)
            except StoreError as error:
                if done := len(ids["imported"]):
                    raise StoreError(
                        f"{error} Stored so far: {done:,}. Import again for the rest."
                    ) from error
                raise
    for id in ids["conflict"]:
        output.error(f"{titled(id)} exists with other content, and was left as it is.")
    own = {outcome: [id for id in each if not scope_of(id)[0]] for outcome, each in ids.items()}
    shared = {outcome: [described(id) for id in each if scope_of(id)[0]] for outcome, each in ids.items()}
    summary = _summary(own, "session" if is_log else "conversation")
    if any(shared.values()):
        output.result(as_json, own | {"shared": shared}, f"{summary} {_shared_summary(shared)}")
    else:
        output.result(as_json, own, summary)
    if ids["conflict"]:
        raise typer.Exit(1)


def export(
    id: Annotated[
        str | None, typer.Argument(metavar="[ID]", help="One session; else all.", callback=as_typed)
    ] = None,
    format: Annotated[
        Literal["openai", "log"], typer.Option(help="openai: the messages. log: everything, as a backup.")
    ] = "openai",
    branch: Annotated[
        str | None, typer.Option(metavar="NAME", help="The branch, if not main.", callback=as_typed)
    ] = None,
    store: Store = None,
    name: Name = None,
    as_json: Annotated[
        bool, typer.Option("--json", help="Changes nothing: an export is always JSON.")
    ] = False,
) -> None:
    """Print sessions as JSON Lines, which import reads back."""
    if format == "log" and branch is not None:
        raise typer.BadParameter("a log holds every branch", param_hint="--branch")
    branch = "main" if branch is None else branch
    damaged: list[DamageError] = []
    with open_sessions(store, name) as sessions:
        if id is None and options.is_empty(sessions):  # Warn, or an empty backup would look complete.
            output.note(options.no_sessions(sessions))
        elif id is None and name is None and (others := options.other_namespaces(sessions)):
            output.note(f"Exporting only the namespace {sessions.name!r}. {others}")
        lines: Iterable[object]
        if format == "log":
            lines = log_file.lines(
                backup.back_up_all(sessions, damaged.append)
                if id is None
                else backup.back_up_with_shared(sessions, id)
            )
        elif id is None:
            lines = iter_sync(archive.export_all(sessions, branch, damaged.append))
        else:
            lines = [run_sync(archive.export(sessions.open(id, branch)))]
        for line in lines:
            output.json_line(line)
    for error in damaged:
        output.error(f"{titled(error.session)} was left out. {error}")
    if damaged:
        raise typer.Exit(1)


def _read(file: str, encoding: str | None) -> JsonFile:
    source, data = ("stdin", sys.stdin.buffer.read()) if file == "-" else (file, Path(file).read_bytes())
    for start, problem in _NOT_TEXT.items():
        if data.startswith(start):
            raise StatelineError(f"{source} is {problem}.")
    text, guessed = decode(data, source, encoding)
    if guessed:
        output.note(f"{source} is not UTF-8, so it is read as cp1252. For another encoding, use --encoding.")
    return JsonFile(text, source)


def _shared_summary(names: dict[str, list[str]]) -> str:
    words = {"imported": "imported", "unchanged": "already there", "conflict": "in conflict"}
    return (
        "Shared memories: "
        + "; ".join(f"{len(each):,} {words[key]}" for key, each in names.items() if each)
        + "."
    )


def _summary(ids: dict[str, list[str]], noun: str) -> str:
    imported = ids["imported"]
    text = f"Imported {render.count(len(imported), noun)}"
    text += f" as {imported[0]}" if len(imported) == 1 else ""
    for outcome, words in (("unchanged", "already there"), ("conflict", "in conflict")):
        text += f"; {len(ids[outcome]):,} {words}" if ids[outcome] else ""
    return text + "."
