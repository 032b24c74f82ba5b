"""Authentication: checks a request's Host, Origin and credentials, and identifies its caller."""

import hmac
import ipaddress
import re
from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import urlsplit

from starlette.exceptions import HTTPException
from starlette.requests import HTTPConnection

from stateline.server.access import Caller, Policy
from stateline.state.errors import SchemaError
from stateline.state.limits import check_id
from stateline.threads import call

_ORIGIN = re.compile(r"[a-z][a-z\d+.-]*://[^\s/?#@*]+")
_ONE_LABEL = re.compile(r"[a-z][\w-]*")


@dataclass(frozen=True)
class Authenticator:
    token: str | None = field(default=None, repr=False)
    authorize: Callable[[Any], Any] | None = None
    policy: Policy = field(default_factory=Policy)
    hosts: Collection[str] = ()
    origins: Collection[str] = ()

    def __post_init__(self) -> None:
        if self.token is not None and not (isinstance(self.token, str) and self.token.strip()):
            raise SchemaError("The token must be text, and not empty. For no token, pass None.")
        # Reject a malformed host or origin now, because it would never match a request.
        for host in self.hosts:
            if "*" in host or host != _address(f"//[{host}]" if host.count(":") > 1 else f"//{host}")[0]:
                raise SchemaError(f'`hosts` takes bare names, such as "agent.example", not {host!r:.100}.')
        for origin in self.origins:
            if not _ORIGIN.fullmatch(origin):
                raise SchemaError(
                    f'An origin is a scheme and a host, such as "https://app.example", not {origin!r:.100}.'
                )

    def check_address(self, request: HTTPConnection) -> None:
        """Guard a server that has no token against DNS rebinding and cross-site requests."""
        if self.token is None:
            self._check_host(request)
            self._check_origin(request)

    async def identify(self, request: HTTPConnection) -> Caller:
        if self._has_token(request) or (self.token is None and not self.authorize):
            return Caller(self.policy)
        owner = await call(self.authorize, request) if self.authorize else None
        if owner is None or owner is False or owner == "":
            needed = "valid credentials" if self.authorize else "the header `Authorization: Bearer TOKEN`"
            raise HTTPException(401, f"This needs {needed}.", {"WWW-Authenticate": "Bearer"})
        if not isinstance(owner, str):
            raise TypeError(
                f"`authorize` must return the owner as text, or None, not {type(owner).__name__}."
            )
        self._check_origin(request)  # Browsers attach an end user's cookies to cross-site requests too.
        return Caller(self.policy, check_id(owner, "owner"))

    def _has_token(self, request: HTTPConnection) -> bool:
        scheme, _, given = request.headers.get("authorization", "").partition(" ")
        if self.token is None or scheme.lower() != "bearer":
            return False
        return hmac.compare_digest(given.strip().encode("latin-1"), self.token.strip().encode())

    def _check_host(self, request: HTTPConnection) -> None:
        host, _ = _address("//" + request.headers.get("host", ""))
        # Allow an in-process test client's host, such as "testserver". A real server has an IP address here.
        in_process = _ONE_LABEL.fullmatch(host) and host == (request.scope.get("server") or [None])[0]
        if not (is_loopback(host) or in_process or host in self.hosts):
            raise HTTPException(
                403, f"The Host {host!r:.100} is foreign. Set a token, or list it in `hosts`."
            )

    def _check_origin(self, request: HTTPConnection) -> None:
        origin = request.headers.get("origin")
        if origin is None or origin in self.origins:
            return
        (name, port), (host, own_port) = _address(origin), _address("//" + request.headers.get("host", ""))
        if not (name and port == own_port and (name == host or (is_loopback(name) and is_loopback(host)))):
            raise HTTPException(
                403, f"The Origin {origin!r:.100} is foreign. To allow it, list it in `origins`."
            )


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def _address(url: str) -> tuple[str, int | None]:
    try:
        parts = urlsplit(url)
        return "" if "@" in parts.netloc else parts.hostname or "", parts.port
    except ValueError:
        return "", None
