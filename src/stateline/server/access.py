"""Authorisation. The operator may do anything, and an end user only what the policy allows."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import urlsplit

from starlette.exceptions import HTTPException

from stateline.server.paths import MemoryPaths
from stateline.server.view import OPERATOR_VIEW, UserView, View
from stateline.state.values import Json, dotted
from stateline.turns.records import Asking, Call
from stateline.turns.work import OpenWait

CALLER = "stateline.caller"
"""The key under which a request's scope holds its `Caller`."""


@dataclass(frozen=True)
class Policy:
    """What end users may do. Each field comes from an option of `create_app`."""

    view: UserView = field(default_factory=lambda: UserView(MemoryPaths()))
    writable: MemoryPaths = field(default_factory=MemoryPaths)
    approvable: Collection[str] = ()
    switchable: Collection[str] = ()
    triggers: Collection[str] = ()
    models: Collection[str] = ()
    cdp_hosts: Collection[str] = ()


@dataclass(frozen=True)
class Caller:
    policy: Policy
    owner: str | None = None
    """The end user's id, or None if the caller is the operator."""
    operator_view: View = OPERATOR_VIEW

    @property
    def is_operator(self) -> bool:
        return self.owner is None

    @property
    def view(self) -> View:
        return self.operator_view if self.is_operator else self.policy.view

    def require(self, allowed: object, action: str) -> None:
        if not (self.is_operator or allowed):
            raise HTTPException(403, f"An end user may not {action}.")

    def require_operator(self, action: str) -> None:
        self.require(False, action)

    def require_unset(self, body: object, *names: str) -> None:
        for name in names:
            self.require(getattr(body, name) in (None, [], {}), f"set `{name}`")

    def owner_for(self, named: str | None) -> str | None:
        self.require(named in (None, self.owner), "name another owner")
        return self.owner or named

    def author(self, named: str | None = None) -> str:
        self.require(named in (None, "user"), "name an author")
        return named if named is not None else "api" if self.is_operator else "user"

    def key(self, named: str | None) -> str | None:
        """Prefix an end user's idempotency key, so that it cannot collide with a webhook's."""
        return named if named is None or self.is_operator else f"user:{named}"

    def check_memory(self, patch: Json) -> None:
        if path := next(self.policy.writable.outside(patch or {}), None):
            self.require_operator(f"write {dotted(('memory', *path)):.200}")

    def check_config(self, patch: Mapping[str, Any] | None) -> None:
        for key, value in (patch or {}).items():
            self.require(key == "model", f"set config.{key:.200}")
            self.require(isinstance(value, str) and value in self.policy.models, "name that model")

    def check_input(self, input: Json) -> None:
        """Allow end users only plain user messages. A message with an id could replace a stored one."""
        for item in input if isinstance(input, list) else [input]:
            if isinstance(item, dict) and "role" in item:
                plain = item["role"] == "user" and item.keys() <= {"role", "content"}
                self.require(plain, 'send a message other than {"role": "user", "content": …}')

    def check_switch(self, tools: Iterable[str]) -> None:
        for tool in tools:
            self.require(tool in self.policy.switchable, f"switch the tool {tool!r:.100}")

    def may_see(self, path: str) -> bool:
        return self.is_operator or self.policy.view.visible.covers_dotted(path)

    def may_approve(self, tool: str | None) -> bool:
        return self.is_operator or tool in self.policy.approvable

    def may_answer(self, call: Call | None) -> bool:
        """`approvable` does not count here, since the tool's question may be for staff or for a webhook."""
        return self.is_operator or (isinstance(call, Asking) and (call.from_user or call.from_client))

    def may_decide(self, wait: OpenWait) -> bool:
        return (
            self.may_answer(wait.call) if isinstance(wait.call, Asking) else self.may_approve(wait.tool_path)
        )

    def check_cdp(self, url: str | None) -> None:
        self.require(not url or _has_allowed_host(url, self.policy.cdp_hosts), "name that CDP host")


def _has_allowed_host(url: str, hosts: Collection[str]) -> bool:
    try:
        parts = urlsplit(url)
        host = f"[{parts.hostname}]" if ":" in (parts.hostname or "") else parts.hostname
        address = host if parts.port is None else f"{host}:{parts.port}"
    except ValueError:
        return False
    # URL parsers disagree on user names, backslashes and whitespace, so allow only a bare host and port.
    plain = url.lower().startswith(f"{parts.scheme}://{address}") and parts.netloc.lower() == address
    return plain and parts.scheme in ("ws", "wss", "http", "https") and (host in hosts or address in hosts)
