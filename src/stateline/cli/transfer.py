"""The commands that move sessions in and out: `import` and `export`."""

import contextlib
import sys
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Annotated, Literal, get_args

import typer

from stateline.blocking import iter_sync, run_sync
from stateline.cli import conversations, options, output, render
from stateline.cli.options import AsJson, Name, Store, as_typed, open_sessions
from stateline.sessions import archive, backup, json_file, log_file
from stateline.sessions.archive import Conversation
from stateline.sessions.backup import Backup
from stateline.sessions.json_file import JsonFile
from stateline.state.errors import DamageError, StoreError
from stateline.state.scopes import described, scope_of, titled


def import_file(
    file: Annotated[str, typer.Argument(metavar="FILE", help="JSON or JSON Lines, or - for stdin.")],
    encoding: Annotated[
        str | None, typer.Option(metavar="NAME", help="The file's encoding, if it is not detected.")
    ] = None,
    store: Store = None,
    name: Name = None,
    as_json: AsJson = False,
) -> None:
    """Store conversations as sessions, or restore an exported log."""
    counts = Counter[str]()
    ids: dict[str, list[str]] = {outcome: [] for outcome in get_args(archive.Outcome)}
    with _read(file, encoding) as source:
        is_log = log_file.recognises(source)
        checked = _checked(source, is_log)
        with (
            open_sessions(store, name, create=True) as sessions,
            output.progress(checked, "Importing", lambda: source.position / source.size) as importing,
        ):
            for item in importing:
                storing = (
                    backup.restore(sessions, item)
                    if isinstance(item, Backup)
                    else archive.add(sessions, item)
                )
                try:
                    outcome = run_sync(storing)
                except StoreError as error:
                    if done := counts["imported"]:
                        raise StoreError(
                            f"{error} Stored so far: {done:,}. Import again for the rest."
                        ) from error
                    raise
                is_shared = bool(scope_of(item.id)[0])
                counts[outcome] += not is_shared
                # Keep only the ids that are printed, since a file can have millions.
                if as_json or is_shared or outcome == "conflict" or counts[outcome] == 1:
                    ids[outcome].append(item.id)
    for id in ids["conflict"]:
        output.error(f"{titled(id)} exists with other content, and was left as it is.")
    own = {outcome: [id for id in each if not scope_of(id)[0]] for outcome, each in ids.items()}
    shared = {outcome: [described(id) for id in each if scope_of(id)[0]] for outcome, each in ids.items()}
    summary = _summary(counts, own["imported"], "session" if is_log else "conversation")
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


@contextlib.contextmanager
def _read(file: str, encoding: str | None) -> Iterator[JsonFile]:
    with (
        contextlib.nullcontext(sys.stdin.buffer) if file == "-" else open(file, "rb") as stream,
        json_file.reading(stream, "stdin" if file == "-" else file, encoding) as source,
    ):
        if source.encoding == "cp1252" and not encoding:
            advice = "For another encoding, use --encoding."
            output.note(f"{source.source} is not UTF-8, so it is read as cp1252. {advice}")
        yield source


def _checked(source: JsonFile, is_log: bool) -> Iterator[Conversation | Backup]:
    """Check the whole file now, keeping none of it, and return a second reading of it."""
    ids = (item.id for item in (log_file.backups(source) if is_log else conversations.checked(source)))
    with output.progress(ids, "Checking", lambda: source.position / source.size) as checking:
        shared = sum(bool(scope_of(id)[0]) for id in checking)
    source.outcome = "The file has changed since it was checked, and what came before this is stored."
    return _shared_first(source, shared > 0) if is_log else conversations.conversations(source)


def _shared_first(source: JsonFile, has_shared: bool) -> Iterator[Backup]:
    """Shared memory goes first, so that no session is used without it."""
    if has_shared:
        yield from (item for item in log_file.backups(source) if scope_of(item.id)[0])
    yield from (item for item in log_file.backups(source) if not scope_of(item.id)[0])


def _shared_summary(names: dict[str, list[str]]) -> str:
    words = {"imported": "imported", "unchanged": "already there", "conflict": "in conflict"}
    return (
        "Shared memories: "
        + "; ".join(f"{len(each):,} {words[key]}" for key, each in names.items() if each)
        + "."
    )


def _summary(counts: Counter[str], imported: list[str], noun: str) -> str:
    text = f"Imported {render.count(counts['imported'], noun)}"
    text += f" as {imported[0]}" if counts["imported"] == 1 else ""
    for outcome, words in (("unchanged", "already there"), ("conflict", "in conflict")):
        text += f"; {counts[outcome]:,} {words}" if counts[outcome] else ""
    return text + "."
