"""A model behind a vendor's SDK, which does the authentication, most retries and the event stream.

A subclass names the vendor, and turns a request into a body and events into an answer.
"""

import asyncio
import json
import os
import random
from abc import ABC, abstractmethod
from collections.abc import AsyncGenerator, Mapping
from contextlib import aclosing
from dataclasses import replace
from functools import cache
from importlib import import_module
from inspect import iscoroutinefunction
from types import ModuleType
from typing import TYPE_CHECKING, Any, ClassVar, Generic, NamedTuple, Protocol, TypeVar
from urllib.parse import urlsplit

from pydantic_core import to_json

from stateline.models.base import Reply, Request
from stateline.models.clients import client_for, close_client
from stateline.models.failures import (
    Advice,
    AnswerError,
    blames_attachment,
    error_text,
    explain,
    overflowed,
    passing,
)
from stateline.models.wire import Body, logger, with_fewer_attachments
from stateline.state.errors import ModelError, missing_extra

if TYPE_CHECKING:
    from ssl import SSLContext

    from httpx2 import Response, Timeout

C = TypeVar("C")

_PROVIDERS = ("openai", "openai-responses", "anthropic", "ollama")
_SDK_OPTIONS = {"extra_headers": "headers", "extra_query": "params", "timeout": "timeout"}
_FIRST_WAIT = 0.5
_LONGEST_WAIT = 120


class Vendor(NamedTuple):
    package: str
    client: str
    url: str
    url_variable: str
    key_variables: tuple[str, ...]
    options: Mapping[str, Any] = {}
    """What the SDK's own methods pass with each request."""


class Answer(Protocol):
    """An answer, gathered event by event."""

    def add(self, event: Any) -> str:
        """Take an event, or the whole answer of a server that does not stream, and return its text."""

    def reply(self) -> Reply: ...


class Adapter(ABC, Generic[C]):
    _provider: ClassVar[str]
    _vendor: ClassVar[Vendor]
    _api: ClassVar[str]
    _path: ClassVar[str]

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
        """`api_key` and `base_url` default to the provider's environment variables, read on first use.

        `timeout` (seconds of silence) and `max_retries` default to the SDK's. A `client` of your own
        is used in place of the environment, and stays yours to close.
        """
        self.model = model
        given = {"api_key": api_key, "base_url": base_url, "timeout": timeout, "max_retries": max_retries}
        self._options: dict[str, Any] = {key: value for key, value in given.items() if value is not None}
        self._client = None if client is None else self._adopted(client)

    @property
    def name(self) -> str:
        return f"{self._provider}:{self.model}"

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.model!r})"

    async def stream(self, request: Request) -> AsyncGenerator[str | Reply]:
        client = self._client or await client_for(self, self._connect)
        retries = 0
        while True:
            answer, begun, silent = self._answer(), False, True
            try:
                settings, options = self._settings(request.settings)
                body = self._body(replace(request, settings=settings))
                async with aclosing(self._events(client, body, options, answer)) as events:
                    async for event in events:
                        begun = True
                        if text := answer.add(event):
                            silent = False
                            yield text
                reply = answer.reply()
                if reply.truncated and silent and not reply.tool_calls:
                    what = "was stopped by its token limit or a content filter before it said anything"
                    raise AnswerError(what, "Reasoning counts toward the limit: raise it in model_settings.")
                break
            except Exception as error:
                # Text cannot be taken back, and the provider's own tools may have acted already.
                repeatable = silent and not (begun and settings.get("tools"))
                if repeatable and blames_attachment(error) and (fewer := with_fewer_attachments(request)):
                    logger.info("%s refused an attachment, and is sent fewer.", self.name)
                    request = fewer
                    continue
                sdk, advice = self._sdk(), self._advice()
                if not (repeatable and begun and retries < client.max_retries and passing(error, sdk)):
                    raise explain(error, self.name, client, sdk=sdk, api=self._api, advice=advice) from error
            logger.info("%s failed before it said anything, and is asked again.", self.name)
            await asyncio.sleep(min(_FIRST_WAIT * 2**retries, 8) * random.uniform(0.75, 1))
            retries += 1
        yield reply

    async def close(self) -> None:
        """Close this loop's connections now, not when the loop ends. The model stays usable."""
        await close_client(self)

    @abstractmethod
    def _body(self, request: Request) -> Body:
        """Everything but `model` and `stream`. A key whose value is None is left out."""

    @abstractmethod
    def _answer(self) -> Answer: ...

    @abstractmethod
    def _repaired(self, body: Body, status: int, complaint: str) -> Body:
        """The body without what the server refused, where that would block every later turn."""

    def _settings(self, given: Mapping[str, Any]) -> tuple[Body, Body]:
        """The settings that go into the body, and those that go to the SDK."""
        settings = {key: value for key, value in given.items() if key not in _PROVIDERS}
        settings |= given.get(self._provider) or {}
        settings |= settings.pop("extra_body", None) or {}
        options = {to: value for key, to in _SDK_OPTIONS.items() if (value := settings.pop(key, None))}
        json.dumps(settings, allow_nan=False)  # The fast encoder would guess at what is not JSON.
        return settings, {**self._vendor.options, **options}

    async def _events(self, client: Any, body: Body, options: Body, answer: Any) -> AsyncGenerator[Any]:
        async with await self._accepted(client, body, options) as stream:
            yield {}  # The answer has begun, so the SDK will not retry from here on.
            if "json" in stream.response.headers.get("content-type", ""):  # This server does not stream.
                yield json.loads(await stream.response.aread())
                return
            async for event in stream:
                yield event

    async def _accepted(self, client: Any, body: Body, options: Body) -> Any:
        while True:
            try:
                return await self._post(client, body, options)
            except self._sdk().APIStatusError as error:
                repaired = self._repaired(body, error.status_code, error_text(error.body))
                if overflowed(error) or repaired == body:
                    raise
                logger.info("%s answered %s, and is sent a plainer request.", self.name, error.status_code)
                body = repaired

    async def _post(self, client: Any, body: Body, options: Body) -> Any:
        body = {key: value for key, value in body.items() if value is not None}
        body |= {"model": self.model, "stream": True}
        # The SDKs' walk over the messages and their encoder are most of a long request's CPU, and bytes
        # skip both. A caller's client may need to read the body, as those for Azure and Bedrock do.
        payload = {"body": body} if self._client else {"content": to_json(body, inf_nan_mode="null")}
        events = self._sdk().AsyncStream[object]
        return await client.post(
            self._path, cast_to=object, options=options, stream=True, stream_cls=events, **payload
        )

    def _sdk(self) -> ModuleType:
        try:
            return import_module(self._vendor.package)
        except ImportError as error:
            raise missing_extra(self.name, self._vendor.package) from error

    def _adopted(self, client: Any) -> Any:
        if not iscoroutinefunction(getattr(client, "post", None)):
            wanted = f"{self._vendor.package}.{self._vendor.client}"
            raise ModelError(f"{self.name} needs an async client. Pass an {wanted}.")
        return client.with_options(**self._options) if self._options else client

    def _connect(self) -> Any:
        sdk, key = self._sdk(), self._key()
        try:
            endpoint = self._endpoint()
            url = urlsplit(endpoint["base_url"])
            if url.scheme not in ("http", "https") or not url.hostname or url.port == 0:
                raise ValueError("expected http:// or https://, and a host")
        except ValueError as error:
            raise ModelError(f"The address of {self.name} is not a URL. {self._advice().address}") from error
        if not key and endpoint["base_url"].rstrip("/") == self._vendor.url:
            variable = self._vendor.key_variables[0]
            raise ModelError(f"{self.name} needs an API key. Set {variable}, or pass api_key.")
        # The SDKs insist on a key, and their implicit HTTP client may close itself on the wrong loop.
        options = self._options | endpoint | {"api_key": key or "none"}
        http = sdk.DefaultAsyncHttpxClient(verify=_tls(), event_hooks={"response": [_refuse_long_waits]})
        return getattr(sdk, self._vendor.client)(**options, http_client=http)

    def _key(self) -> str:
        keys = [self._options.get("api_key"), *map(os.environ.get, self._vendor.key_variables)]
        key: str = next(filter(None, keys), "").strip()
        if not (key.isascii() and key.isprintable()):  # The HTTP library's own error would quote the key.
            raise ModelError(f"The key for {self.name} holds a stray character. {self._advice().key}")
        return key

    def _endpoint(self) -> dict[str, Any]:
        """The SDK's arguments that say where requests go."""
        url = self._options.get("base_url") or os.environ.get(self._vendor.url_variable) or self._vendor.url
        return {"base_url": str(url).strip()}

    def _advice(self) -> Advice:
        v1 = "usually ends" if self._vendor.url.endswith("/v1") else "does not end"
        return Advice(
            key=f"Check {self._vendor.key_variables[0]} or api_key.",
            address=f"Check {self._vendor.url_variable} or base_url (such as {self._vendor.url}), "
            "and the network.",
            missing=f"Check the model's name, and the base URL, which {v1} in /v1.",
        )


async def _refuse_long_waits(response: "Response") -> None:
    """Anthropic's SDK would sleep for as long as it is told, with the session's turn held."""
    wait = response.headers.get("retry-after", "")
    if wait.isdecimal() and float(wait) > _LONGEST_WAIT:
        response.headers["x-should-retry"] = "false"


@cache
def _tls() -> "SSLContext":
    """Shared, since loading the certificates is nearly all the cost of making a client."""
    from httpx2 import create_ssl_context

    return create_ssl_context()
