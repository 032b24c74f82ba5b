"""The base class of MCP servers, which turns a server's tools into ordinary tools."""

import weakref
from collections.abc import Collection, Mapping
from dataclasses import replace
from datetime import timedelta
from typing import Any, Self

from mcp import types

from stateline.mcp import background, connection, options, requests, schemas
from stateline.mcp.connection import Endpoint
from stateline.mcp.questions import Asker
from stateline.mcp.remote_tool import RemoteTool
from stateline.state.errors import SchemaError
from stateline.state.limits import seconds
from stateline.tools.tool import Approval, Tool, tool

Names = Collection[str]
Seconds = float | timedelta | None
TIMEOUT = 300
"""Calls time out by default, because a call to a host that has vanished would never end."""


class Server:
    """A `StdioServer` or an `HTTPServer`. It connects on first use, and again after a fault or `close`."""

    def __init__(self, endpoint: Endpoint) -> None:
        if not (limit := seconds(endpoint.connect_timeout, "connect_timeout")):
            raise SchemaError("`connect_timeout` must be more than 0.")
        self.name, self._endpoint = endpoint.name, replace(endpoint, connect_timeout=limit)
        weakref.finalize(self, connection.close_soon, self._endpoint).atexit = False

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.name!r}>"

    async def tools(
        self,
        *,
        prefix: str = "",
        include: Names | None = None,
        exclude: Names = (),
        approval: Approval | Names | Mapping[str, Approval] = False,
        approval_ttl: Seconds | Mapping[str, Seconds] = None,
        idempotent: bool | Names | Mapping[str, bool] | None = None,
        timeout: Seconds | Mapping[str, Seconds] = TIMEOUT,
        allow_execution_requests: bool | Names | Mapping[str, bool] = False,
        trust_hints: bool = False,
        images: bool = False,
        from_user: bool = True,
        answer_timeout: float | timedelta = 3600,
    ) -> list[Tool]:
        """Return the tools that the server has now. At module level, use `run_sync(server.tools())`.

        The options that `@tool` has too take one value for all tools, a list of names, or a dict by name.
        Names are the server's own, without the prefix.

        Args:
            prefix: Text to put before each name that the model and the session's config see.
            include: The names of the tools to take. By default, all.
            exclude: The names of the tools to leave out.
            approval: Which calls wait for approval, as for `tool`.
            approval_ttl: How long a call may wait for approval, as for `tool`.
            idempotent: Which tools may run again after a crash, as for `tool`.
            timeout: How long a call may run, as for `tool`. By default, five minutes.
            allow_execution_requests: Which tools a `ToolExecutor` may run.
            trust_hints: A tool that the server calls read-only or idempotent may run again after a crash.
            images: Show the model the images in a result, and not just a note of them.
            from_user: The server's questions are put to the user. Otherwise only the app can answer them.
            answer_timeout: Seconds after which such a question is closed as unanswered.
        """
        options.check_prefix(prefix)
        for option, flag in {"trust_hints": trust_hints, "images": images, "from_user": from_user}.items():
            if not isinstance(flag, bool):
                raise SchemaError(f"`{option}` must be True or False, not {flag!r:.80}.")
        if not (patience := seconds(answer_timeout, "answer_timeout")):
            raise SchemaError("`answer_timeout` must be more than 0.")
        asker = Asker(self.name, from_user, patience)
        listed = await background.run(requests.list_tools(self._endpoint))
        known = [each.name for each in listed]
        included = set(known if include is None else options.names(include, "include", known))
        included -= set(options.names(exclude, "exclude", known))
        given = {
            "approval": approval,
            "approval_ttl": approval_ttl,
            "idempotent": idempotent,
            "timeout": dict.fromkeys(known) if timeout is None else timeout,
            "allow_execution_requests": allow_execution_requests,
        }
        settings = {option: options.per_tool(value, option, known) for option, value in given.items()}
        tools: list[Tool] = []
        origins: dict[str, str] = {}
        for each in (each for each in listed if each.name in included):
            name = options.safe_name(prefix + each.name)
            if name in origins:
                raise SchemaError(
                    f"MCP server {self.name!r}: {origins[name]!r} and {each.name!r} would both be named "
                    f"{name!r}. Leave one out with `exclude`, and take it with another `prefix`."
                )
            origins[name] = each.name
            own: dict[str, Any] = {"timeout": TIMEOUT, "idempotent": trust_hints and _hinted_idempotent(each)}
            own |= {option: values[each.name] for option, values in settings.items() if each.name in values}
            description = each.description or each.title or ""
            declare = tool(name, description, schemas.parameters(each.input_schema), **own)
            remote = RemoteTool(self, self._endpoint, each.name, name, images, own["idempotent"], asker)
            try:
                tools.append(replace(declare(remote.function()), relay=remote.relay))
            except SchemaError as error:
                advice = f"To go without it, pass exclude={[each.name]}."
                raise SchemaError(f"MCP server {self.name!r}: {error} {advice}") from None
        return tools

    async def close(self) -> None:
        """Stop the process or end the session. A later call connects again."""
        await background.run(connection.close(self._endpoint))

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()


def _hinted_idempotent(listed: types.Tool) -> bool:
    hints = listed.annotations
    return bool(hints and (hints.read_only_hint or hints.idempotent_hint))
