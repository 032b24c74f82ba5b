"""The base class of models that are called through a vendor's SDK.

The SDK handles authentication, most retries and streaming. A subclass builds bodies and parses replies.
"""

import asyncio
import json
import os
import random
from abc import ABC, abstractmethod
from collections.abc import AsyncGenerator, Iterable, Mapping
from contextlib import aclosing
from dataclasses import replace
from functools import cache
from importlib import import_module
from inspect import iscoroutinefunction
from types import ModuleType
from typing import TYPE_CHECKING, Any, ClassVar, Generic, NamedTuple, Protocol, TypeVar
from urllib.parse import urlsplit

from pydantic_core import to_json

from stateline.models import failures
from stateline.models.aliases import Aliases
from stateline.models.base import Reasoning, Reply, Request
from stateline.models.clients import client_for, close_client
from stateline.models.dialects import Dialect, DialectSearch, dialect_of
from stateline.models.failures import Advice, ReplyError, explain, setup_error
from stateline.models.providers import PROVIDERS
from stateline.models.retry_after import refuse_long_waits
from stateline.models.wire import Body, logger, with_fewer_attachments
from stateline.state.errors import MissingExtraError

if TYPE_CHECKING:
    from ssl import SSLContext

    from httpx2 import Timeout

C = TypeVar("C")

_SDK_OPTIONS = {"extra_headers": "headers", "extra_query": "params", "timeout": "timeout"}
_FIRST_WAIT = 0.5


class Vendor(NamedTuple):
    package: str
    client: str
    url: str
    url_variable: str
    key_variables: tuple[str, ...]
    options: Mapping[str, Any] = {}
    """The request options that the SDK's own methods pass, which a raw `post` must pass too."""


class ReplyParser(Protocol):
    """Builds one reply from the events of a stream."""

    def add(self, event: Any) -> Iterable[str | Reasoning]:
        """Add an event, or the whole response of a server that does not stream, and yield what it says."""

    def reply(self) -> Reply: ...


class Adapter(ABC, Generic[C]):
    _provider: ClassVar[str]
    _vendor: ClassVar[Vendor]
    _api: ClassVar[str]
    _path: ClassVar[str]
    _parser: ClassVar[type[ReplyParser]]

    def __init__(
        self,
        model: str,
        *,
        api_key: str | None = None,
        base_url: str | None = None,
        client: C | None = None,
        timeout: "float | Timeout | None" = None,
        max_retries: int | None = None,
    ) -> None:
        """The environment is read on first use, so making a model needs no key.

        Args:
            model: The provider's name for the model.
            api_key: The API key. By default it is read from the provider's environment variable.
            base_url: The API's URL. By default, that in the environment variable, or else the provider's own.
            client: An async client of the provider's SDK, to use in place of the environment. You close it.
            timeout: How many seconds of silence to wait for. By default, the SDK's.
            max_retries: How often to retry a failed request. By default, the SDK's.
        """
        self.model = model
        given = {"api_key": api_key, "base_url": base_url, "timeout": timeout, "max_retries": max_retries}
        self._options: dict[str, Any] = {key: value for key, value in given.items() if value is not None}
        self._client = None if client is None else self._adopt_client(client)
        self._learned: dict[str, Any] = {}
        """How the server's dialect has turned out to differ from the one that was expected."""

    @property
    def name(self) -> str:
        return f"{self._provider}:{self.model}"

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.model!r})"

    async def stream(self, request: Request) -> AsyncGenerator[str | Reasoning | Reply]:
        client = self._client or await client_for(self, self._connect)
        settings, options = self._settings(request.settings)
        request = replace(request, settings=settings)
        known = dialect_of(self._provider, client.base_url.host, self.model)
        search, retries = DialectSearch(known, self._learned), 0
        while True:
            parser, begun, silent = self._parser(), False, True
            aliases = Aliases(request.tools, search.dialect)
            try:
                body = self._body(aliases.applied(request), search.dialect)
                async with aclosing(self._events(client, body, options, parser)) as events:
                    async for event in events:
                        begun = True
                        for piece in parser.add(event):
                            if isinstance(piece, str):
                                if piece:
                                    silent = False
                                    yield piece
                            elif request.reasoning and piece.text:
                                yield piece
                reply = parser.reply()
                if reply.truncated and silent and not reply.tool_calls:
                    what = "was stopped by its token limit or a content filter before it said anything"
                    raise ReplyError(what, "Reasoning counts toward the limit: raise it in model_settings.")
                break
            except Exception as error:
                # Never repeat a request after it has yielded text, or may have run the provider's tools.
                repeatable = silent and not (begun and settings.get("tools"))
                if repeatable and self._switch_dialect(search, request, error):
                    continue
                blamed = repeatable and failures.blames_attachment(error)
                if blamed and (fewer := with_fewer_attachments(request)):
                    logger.info("%s refused an attachment, and is sent fewer.", self.name)
                    request, search = fewer, DialectSearch(known, self._learned)
                    continue
                sdk, advice = self._sdk(), self._advice()
                is_temporary = failures.model_slipped(error) or (begun and failures.is_transient(error, sdk))
                if not (repeatable and is_temporary and retries < client.max_retries):
                    raise explain(error, self.name, client, sdk=sdk, api=self._api, advice=advice) from error
            logger.info("%s failed before it said anything, and is asked again.", self.name)
            await asyncio.sleep(min(_FIRST_WAIT * 2**retries, 8) * random.uniform(0.75, 1))
            retries += 1
        self._learned |= search.learned()
        yield aliases.undone(reply)

    async def close(self) -> None:
        """Close this loop's connections now, not when the loop ends. The model stays usable."""
        await close_client(self)

    @abstractmethod
    def _body(self, request: Request, dialect: Dialect) -> Body:
        """Build the request's body, except for `model` and `stream`. None values are not sent."""

    @abstractmethod
    def _repair(self, body: Body, status: int, reason: str) -> Body:
        """Remove what the server refused from the body, if it would also fail every later turn."""

    def _switch_dialect(self, search: DialectSearch, request: Request, error: Exception) -> bool:
        def render(dialect: Dialect) -> Body:
            return self._body(Aliases(request.tools, dialect).applied(request), dialect)

        if not failures.may_blame_form(error):
            return False
        reason = failures.error_text(getattr(error, "body", None))
        status = getattr(error, "status_code", None)
        may_guess = status != 500 and not failures.blames_attachment(error)
        if switched := search.switch(reason, render, may_guess=may_guess):
            logger.info("%s refused the request, and is sent it in another form.", self.name)
        return switched

    def _settings(self, given: Mapping[str, Any]) -> tuple[Body, Body]:
        """Split the settings into the fields of the body and the SDK's request options."""
        settings = {key: value for key, value in given.items() if key not in PROVIDERS}
        try:
            settings |= given.get(self._provider) or {}
            settings |= settings.pop("extra_body", None) or {}
            options = {to: value for key, to in _SDK_OPTIONS.items() if (value := settings.pop(key, None))}
            json.dumps(settings, allow_nan=False)  # Reject non-JSON values, which `to_json` would convert.
        except (TypeError, ValueError) as error:
            advice = "Check that model_settings is plain JSON."
            raise setup_error(f"{self.name} cannot send its settings ({error}). {advice}") from error
        return settings, {**self._vendor.options, **options}

    async def _events(self, client: Any, body: Body, options: Body, parser: Any) -> AsyncGenerator[Any]:
        async with await self._post_with_repairs(client, body, options) as stream:
            yield {}  # This empty event tells `stream` that the SDK will no longer retry.
            if "json" in stream.response.headers.get("content-type", ""):  # This server does not stream.
                yield json.loads(await stream.response.aread())
                return
            async for event in stream:
                yield event

    async def _post_with_repairs(self, client: Any, body: Body, options: Body) -> Any:
        while True:
            try:
                return await self._post(client, body, options)
            except self._sdk().APIStatusError as error:
                repaired = self._repair(body, error.status_code, failures.error_text(error.body))
                if failures.overflowed(error) or repaired == body:
                    raise
                logger.info("%s answered %s, and is sent a plainer request.", self.name, error.status_code)
                body = repaired

    async def _post(self, client: Any, body: Body, options: Body) -> Any:
        body = {key: value for key, value in body.items() if value is not None}
        body |= {"model": self.model, "stream": True}
        # Send bytes to skip the SDK's message conversion and encoder, which take most of a long request's
        # CPU. A user's own client gets a dict, because those for Azure and Bedrock need to read the body.
        payload = {"body": body} if self._client else {"content": to_json(body, inf_nan_mode="null")}
        events = self._sdk().AsyncStream[object]
        return await client.post(
            self._path, cast_to=object, options=options, stream=True, stream_cls=events, **payload
        )

    def _sdk(self) -> ModuleType:
        try:
            return import_module(self._vendor.package)
        except ImportError as error:
            raise MissingExtraError(self.name, self._vendor.package) from error

    def _adopt_client(self, client: Any) -> Any:
        if not iscoroutinefunction(getattr(client, "post", None)):
            wanted = f"{self._vendor.package}.{self._vendor.client}"
            raise setup_error(f"{self.name} needs an async client. Pass an {wanted}.")
        return client.with_options(**self._options) if self._options else client

    def _connect(self) -> Any:
        sdk, key = self._sdk(), self._key()
        try:
            url = urlsplit(base_url := self._url())
            if url.scheme not in ("http", "https") or not url.hostname or url.port == 0:
                raise ValueError("expected http:// or https://, and a host")
        except ValueError as error:
            raise setup_error(f"The address of {self.name} is not a URL. {self._advice().address}") from error
        if not key and base_url.rstrip("/") == self._vendor.url:
            variable = self._vendor.key_variables[0]
            raise setup_error(f"{self.name} needs an API key. Set {variable}, or pass api_key.")
        # The SDKs require a key. Pass an HTTP client too, because theirs may close on the wrong loop.
        options = self._options | self._client_options() | {"base_url": base_url, "api_key": key or "none"}
        http = sdk.DefaultAsyncHttpxClient(verify=_tls(), event_hooks={"response": [refuse_long_waits]})
        return getattr(sdk, self._vendor.client)(**options, http_client=http)

    def _key(self) -> str:
        keys = [self._options.get("api_key"), *map(os.environ.get, self._vendor.key_variables)]
        key: str = next(filter(None, keys), "").strip()
        if not (key.isascii() and key.isprintable()):  # Check here, as httpx's error would quote the key.
            raise setup_error(f"The key for {self.name} holds a stray character. {self._advice().key}")
        return key

    def _url(self) -> str:
        url = self._options.get("base_url") or os.environ.get(self._vendor.url_variable) or self._vendor.url
        return str(url).strip()

    def _client_options(self) -> dict[str, Any]:
        """Return any further arguments for the SDK's client."""
        return {}

    def _advice(self) -> Advice:
        v1 = "usually ends" if self._vendor.url.endswith("/v1") else "does not end"
        return Advice(
            key=f"Check {self._vendor.key_variables[0]} or api_key.",
            address=f"Check {self._vendor.url_variable} or base_url (such as {self._vendor.url}), "
            "and the network.",
            missing=f"Check the model's name, and the base URL, which {v1} in /v1.",
        )


@cache
def _tls() -> "SSLContext":
    """All clients share one context, because loading certificates is most of the cost of a client."""
    from httpx2 import create_ssl_context

    return create_ssl_context()
