"""The commands `search`, `usage` and `index`, and the option `--where`."""

import contextlib
from datetime import UTC, datetime
from typing import Annotated, Any, cast

import typer
from pydantic_core import from_json
from rich.cells import cell_len, set_cell_size

from stateline.blocking import run_sync
from stateline.cli import output, render
from stateline.cli.options import (
    AsJson,
    Full,
    Name,
    Owner,
    Store,
    StoreOrDemo,
    as_typed,
    is_empty,
    no_sessions,
    open_sessions,
)
from stateline.finding import words
from stateline.finding.indexing import OnProgress, index_of, throttled
from stateline.finding.search import Hit
from stateline.finding.usage import By, PricedUsage
from stateline.sessions.sessions import Sessions
from stateline.state.errors import StatelineError

Where = Annotated[
    list[str] | None,
    typer.Option(
        metavar="PATH=VALUE",
        help="Only those with this value in their memory, or at metadata.PATH. It can be repeated.",
    ),
]

_PROGRESS_SECONDS = 2
_CONTEXT = 40


def search(
    text: Annotated[list[str], typer.Argument(metavar="WORDS...", help="The words to look for.")],
    owner: Owner = None,
    limit: Annotated[int, typer.Option(min=1, max=2**31, metavar="N", help="How many messages.")] = 10,
    full: Full = False,
    store: StoreOrDemo = None,
    name: Name = None,
    as_json: AsJson = False,
) -> None:
    """Find messages by their words, best match first."""
    query = as_typed(" ".join(text)) or ""
    with open_sessions(store, name) as sessions:
        hits = run_sync(sessions.search(query, owner=owner, limit=limit)) if prepare(sessions, owner) else []
        if as_json:
            output.json_array(hit.to_json() for hit in hits)
        elif not hits:
            output.say(no_sessions(sessions) if is_empty(sessions) else "No message has any of those words.")
        else:
            for hit in hits:
                _print_hit(hit, words.of_query(query), full)


def usage(
    by: Annotated[
        str, typer.Option(metavar="WORD", help="Add up by model, owner, session or day.")
    ] = "model",
    owner: Owner = None,
    session: Annotated[
        str | None, typer.Option(metavar="ID", help="Only this session's.", callback=as_typed)
    ] = None,
    since: Annotated[
        str | None,
        typer.Option(metavar="TIME", help="Only from this ISO date or time on, in UTC by default."),
    ] = None,
    store: StoreOrDemo = None,
    name: Name = None,
    as_json: AsJson = False,
) -> None:
    """Add up the tokens that models used, and what they cost."""
    start = None if since is None else _time(since)
    with open_sessions(store, name) as sessions:
        groups = run_sync(sessions.usage(owner=owner, session_id=session, since=start, by=cast(By, by)))
        if as_json:
            output.json_array({"key": key} | vars(spent) for key, spent in groups.items())
        elif groups:
            _print_usage(by, groups)
        else:
            output.say(no_sessions(sessions) if is_empty(sessions) else "No usage is recorded for that.")


def index(
    rebuild: Annotated[bool, typer.Option("--rebuild", help="Build it anew from the logs.")] = False,
    drop: Annotated[bool, typer.Option("--drop", help="Remove it, until the next search.")] = False,
    store: Store = None,
    name: Name = None,
    as_json: AsJson = False,
) -> None:
    """Bring the search index up to date, or rebuild or drop it."""
    if rebuild and drop:
        raise typer.BadParameter("give --rebuild or --drop, not both")
    with open_sessions(store, name) as sessions:
        if not index_of(sessions.ledger):
            output.result(as_json, {"indexed": 0}, "This store keeps no index, so its searches scan.")
            return
        if rebuild or drop:
            run_sync(sessions.index.drop())
        if drop:
            output.result(as_json, {"dropped": True}, "Dropped the index. The next search builds it again.")
        elif is_empty(sessions):
            output.result(as_json, {"indexed": 0}, no_sessions(sessions))
        else:
            count = run_sync(sessions.index.update(progress=_progress()))
            done = f"Indexed {render.count(count, 'branch')}. " if count else ""
            output.result(as_json, {"indexed": count}, f"{done}The index is up to date.")


def prepare(sessions: Sessions, owner: str | None) -> bool:
    """Update the index, showing progress. Return False for an empty namespace, whose name may be a typo."""
    if is_empty(sessions):
        return False
    run_sync(sessions.index.update(owner=owner, progress=_progress()))
    return True


def filters(conditions: list[str]) -> dict[str, Any]:
    """The `memory` and `metadata` for a listing. A path that is given twice must be a list of both values."""
    given: dict[tuple[str, ...], list[Any]] = {}
    for condition in conditions:
        path, is_pair, text = (as_typed(condition) or "").partition("=")
        keys = path.split(".")
        if not (is_pair and all(keys)):
            raise StatelineError(
                f"--where takes PATH=VALUE, such as order.status=late, not {condition!r:.100}."
            )
        value: Any = text
        with contextlib.suppress(ValueError):
            value = from_json(text, allow_inf_nan=False)
        root = [] if keys[0] in ("memory", "metadata") and keys[1:] else ["memory"]
        given.setdefault((*root, *keys), []).append(value)
    wanted: dict[str, Any] = {}
    for full_path, values in given.items():
        if any(full_path[:end] in given for end in range(len(full_path))):
            raise StatelineError(f"--where names both {'.'.join(full_path)} and a path that it lies within.")
        parent = wanted
        for key in full_path[:-1]:
            parent = parent.setdefault(key, {})
        parent[full_path[-1]] = values if values[1:] else values[0]
    return wanted


def _progress() -> OnProgress:
    return throttled(
        lambda done, total: output.note(f"Indexed {done:,} of {total:,} branches…"), _PROGRESS_SECONDS
    )


def _time(text: str) -> datetime:
    try:
        time = datetime.fromisoformat(text)
    except ValueError:
        raise StatelineError(
            f"--since takes a time such as 2026-05-01 or 2026-05-01T09:30, not {text!r:.100}."
        ) from None
    return time if time.tzinfo else time.replace(tzinfo=UTC)


def _print_hit(hit: Hit, sought: list[str], full: bool) -> None:
    branch = "" if hit.branch == "main" else f"branch {hit.branch} · "
    output.say(
        (hit.session_id, "cyan"), (f"  {branch}version {hit.version} · {render.when(hit.time)}", "dim")
    )
    calls = [f"→ {call.name} {call.arguments}" for call in hit.message.tool_calls]
    text = "\n".join(filter(None, [render.content(hit.message), *calls]))
    if not full and render.brief(text) != " ".join(text.split()):  # Show the part that matched.
        start = max(words.position(text, sought) - _CONTEXT, 0)
        text = "…" * bool(start) + text[start:]
    output.row(["  ", *render.label(hit.message.role)], text if full else render.brief(text))


def _print_usage(by: str, groups: dict[str | None, PricedUsage]) -> None:
    total = sum(groups.values(), PricedUsage())
    named = [("(none)" if key is None else key, spent) for key, spent in groups.items()]
    rows = [[by.upper(), "REQUESTS", "INPUT", "CACHED", "OUTPUT", "COST"]]
    for key, spent in named + [("Total", total)] * (len(named) > 1):
        counts = spent.requests, spent.input_tokens, spent.cached_tokens, spent.output_tokens
        cost = (
            "unknown" if spent.cost is None else f"{'over ' * bool(spent.unpriced_tokens)}${spent.cost:,.4f}"
        )
        rows.append([key, *(f"{count:,}" for count in counts), cost])
    first, *widths = (max(map(cell_len, column)) for column in zip(*rows, strict=True))
    for number, (key, *cells) in enumerate(rows):
        rest = "".join(f"  {cell:>{width}}" for cell, width in zip(cells, widths, strict=True))
        output.say(
            (set_cell_size(key, first), "cyan" if number else "bold"), (rest, "" if number else "bold")
        )
    if total.unpriced_tokens:
        output.note(f"No price is known for {render.count(total.unpriced_tokens, 'token')}.")
