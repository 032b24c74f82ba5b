"""The list of commands. A new one is a function in the module for its job, and a line here."""

from typing import Annotated

import typer

from stateline.cli import (
    approvals,
    branches,
    browse,
    chat,
    check,
    demo,
    erase,
    history,
    inspect,
    serve,
    transfer,
    worker,
)
from stateline.cli.options import STORE_HELP, Name

app = typer.Typer(add_completion=False, rich_markup_mode=None, pretty_exceptions_enable=False)


@app.callback(invoke_without_command=True, context_settings={"help_option_names": ["--help", "-h"]})
def root(
    ctx: typer.Context,
    store: Annotated[
        str | None, typer.Option(envvar="STATELINE_STORE", metavar="PATH", show_envvar=False, help=STORE_HELP)
    ] = None,
    name: Name = None,
    version: Annotated[bool, typer.Option("--version", help="Print Stateline's version.")] = False,
) -> None:
    """Talk to agents, and look into their sessions. New here? Run: stateline demo"""
    if version:
        from importlib import metadata  # It would slow every command.

        typer.echo(f"stateline {metadata.version('stateline')}")
        raise typer.Exit
    if ctx.invoked_subcommand is None:
        typer.echo(ctx.get_help())
    else:  # Given before the command, these become the defaults of its own options.
        names = [name] if name and ctx.invoked_subcommand == "check" else name  # It takes several.
        given = {key: value for key, value in (("store", store), ("name", names)) if value is not None}
        ctx.default_map = {ctx.invoked_subcommand: given}


app.command("demo")(demo.demo)
app.command("chat")(chat.chat)
app.command("serve")(serve.serve)
app.command("inspect")(inspect.inspect)
app.command("sessions")(browse.list_sessions)
app.command("approvals")(approvals.approvals)
app.command("show")(browse.show)
app.command("log")(browse.log)
app.command("diff")(history.diff)
app.command("blame")(history.blame)
app.command("fork")(branches.fork)
app.command("rewind")(branches.rewind)
app.command("import")(transfer.import_file)
app.command("export")(transfer.export)
app.command("delete")(erase.delete)
app.command("prune")(erase.prune)
app.command("check")(check.check)
app.command("worker")(worker.worker)
