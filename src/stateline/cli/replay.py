"""The `replay` command."""

from typing import Annotated, Literal

import typer

from stateline.blocking import run_sync
from stateline.cli import output
from stateline.cli.loader import AgentSpec, load_agent
from stateline.cli.options import AsJson, Branch, Full, Name, as_typed
from stateline.cli.secrets import Reveal


def replay(
    agent: AgentSpec,
    ids: Annotated[list[str], typer.Argument(metavar="ID...", help="The sessions to run again.")],
    live: Annotated[
        Literal["model", "tools", "none"], typer.Option(help="What really runs. The rest is as recorded.")
    ] = "model",
    store: Annotated[
        str | None,
        typer.Option(
            metavar="PATH", help="A database or an exported log, if not the agent's. It is only read."
        ),
    ] = None,
    name: Name = None,
    branch: Branch = "main",
    full: Full = False,
    as_json: AsJson = False,
    reveal: Reveal = False,
) -> None:
    """Run stored sessions again with your agent, and print what differs."""
    from stateline.testing import replaying  # This import would slow every command's start.

    loaded, ids = load_agent(agent, name=name), [as_typed(id) or id for id in ids]

    async def run() -> list[replaying.ReplayReport]:
        reports = []
        async with loaded:
            async for report in replaying.replay_each(loaded, ids, store, branch, live, masked=not reveal):
                reports.append(report)
                if not as_json:
                    output.say(report.text(full=full))
        return reports

    reports = run_sync(run())
    differing = sum(not report.same for report in reports)
    if as_json:
        output.json_array(report.to_json() for report in reports)
    elif len(reports) > 1:
        output.say(f"{len(reports) - differing:,} same, {differing:,} different.")
    if differing:
        raise typer.Exit(1)
