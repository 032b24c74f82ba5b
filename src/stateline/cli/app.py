"""The list of commands. To add one, write its function in the module for its job and register it here."""

from typing import Annotated

import typer

from stateline.cli import (
    browse,
    chat,
    check,
    deliveries,
    demo,
    edit,
    find,
    history,
    privacy,
    replay,
    serve,
    shared,
    timers,
    transfer,
    turns,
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
        from importlib import metadata  # This import would slow every command's start.

        typer.echo(f"stateline {metadata.version('stateline')}")
        raise typer.Exit
    if ctx.invoked_subcommand is None:
        typer.echo(ctx.get_help())
    else:  # Options given before the command become the defaults of the command's own options.
        names = [name] if name and ctx.invoked_subcommand == "check" else name  # `check` takes a list.
        given = {key: value for key, value in (("store", store), ("name", names)) if value is not None}
        ctx.default_map = {ctx.invoked_subcommand: given}


app.command("demo")(demo.demo)
app.command("chat")(chat.chat)
app.command("serve")(serve.serve)
app.command("inspect")(serve.inspect)
app.command("sessions")(browse.list_sessions)
app.command("search")(find.search)
app.command("usage")(find.usage)
app.command("approvals")(browse.approvals)
app.command("timers")(timers.timers)
app.command("deliveries")(deliveries.deliveries)
app.command("show")(browse.show)
app.command("log")(browse.log)
app.command("diff")(history.diff)
app.command("blame")(history.blame)
app.command("fork")(edit.fork)
app.command("rewind")(edit.rewind)
app.command("resume")(turns.resume)
app.command("cancel")(turns.cancel)
app.command("replay")(replay.replay)
app.command("import")(transfer.import_file)
app.command("export")(transfer.export)
app.command("delete")(edit.delete)
app.command("forget")(shared.forget)
app.command("redact")(privacy.redact)
app.command("prune")(edit.prune)
app.command("index")(find.index)
app.command("check")(check.check)
app.command("keygen")(privacy.keygen)
app.command("rekey")(privacy.rekey)
app.command("worker")(worker.worker)
