"""OpenTelemetry spans, by the GenAI conventions. Without a tracer provider, nothing is made or sent."""

import contextlib
import json
import logging
import os
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from stateline.masking import current_mask
from stateline.state.errors import MissingExtraError
from stateline.state.messages import Message

if TYPE_CHECKING:
    from opentelemetry.trace import Span as Recording
    from opentelemetry.trace import Tracer, TracerProvider

__all__ = ["instrument"]

Attributes = Mapping[str, Any]

_CAPTURE = "OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT"
_tracer: "Tracer | None" = None
_content: bool | None = None


def instrument(tracer_provider: "TracerProvider | None" = None, *, content: bool | None = None) -> None:
    """Send spans to this provider in place of the global one. With `content`, spans include messages."""
    global _tracer, _content
    try:
        from opentelemetry import trace
    except ImportError as error:
        raise MissingExtraError("Tracing", "otel") from error
    _tracer = trace.get_tracer("stateline", tracer_provider=tracer_provider) if tracer_provider else None
    _content = content


def _current_tracer() -> "Tracer | None":
    global _tracer
    # An application that set a provider has already imported the API, so avoid the slow import here.
    if not _tracer and (trace := sys.modules.get("opentelemetry.trace")):
        with contextlib.suppress(AttributeError):  # Another thread is still importing it.
            if not isinstance(trace.get_tracer_provider(), trace.ProxyTracerProvider):
                _tracer = trace.get_tracer("stateline")
    return _tracer


class Span:
    """Attributes are given as functions, so that they cost nothing unless they are recorded."""

    def __init__(self, recording: "Recording | None" = None) -> None:
        self._recording = recording if recording and recording.is_recording() else None

    def set(self, attributes: Callable[[], Attributes]) -> None:
        if self._recording:
            self._recording.set_attributes(_evaluate(attributes))

    def content(self, attributes: Callable[[], Attributes]) -> None:
        if self._recording and _captures_content():
            self.set(attributes)

    def fail(self, kind: str, text: str) -> None:
        """Mark the span as failed. The text may quote a message, so it is recorded only as content."""
        if self._recording:
            from opentelemetry.trace import StatusCode

            self._recording.set_attribute("error.type", kind)
            self._recording.set_status(
                StatusCode.ERROR, current_mask().error(text) if _captures_content() else None
            )


_NO_SPAN = contextlib.nullcontext(Span())


def span(
    name: str, attributes: Callable[[], Attributes], *, client: bool = False
) -> contextlib.AbstractContextManager[Span]:
    return _traced(tracer, name, attributes, client) if (tracer := _current_tracer()) else _NO_SPAN


@contextlib.contextmanager
def _traced(
    tracer: "Tracer", name: str, attributes: Callable[[], Attributes], client: bool
) -> Iterator[Span]:
    from opentelemetry.trace import SpanKind

    with tracer.start_as_current_span(
        name,
        kind=SpanKind.CLIENT if client else SpanKind.INTERNAL,
        attributes=_evaluate(attributes),
        record_exception=False,
        set_status_on_exception=False,
    ) as recording:
        current = Span(recording)
        try:
            yield current
        except Exception as error:
            current.fail(type(error).__name__, str(error))
            raise


def records_content() -> bool:
    return bool(_current_tracer()) and _captures_content()


def _captures_content() -> bool:
    asked = os.environ.get(_CAPTURE, "").lower() in ("true", "span_only", "span_and_event")
    return asked if _content is None else _content


def _evaluate(attributes: Callable[[], Attributes]) -> dict[str, Any]:
    try:
        return {key: value for key, value in attributes().items() if value is not None}
    except Exception as error:  # Tracing must not fail a call. Log only the type, as the text may be private.
        logging.getLogger("stateline").warning("Could not describe a span: %s", type(error).__name__)
        return {}


def messages_json(messages: Sequence[Message], **more: str) -> str:
    """Serialise messages in the GenAI conventions' format. Images and files appear only as their type."""
    return json.dumps([{"role": m.role, "parts": _parts(m), **more} for m in messages], ensure_ascii=False)


def _parts(message: Message) -> list[dict[str, Any]]:
    if message.role == "tool":
        return [{"type": "tool_call_response", "id": message.tool_call_id, "response": message.text}]
    media = message.content if isinstance(message.content, list) else ()
    return [
        *([{"type": "text", "content": message.text}] if message.text else ()),
        *({"type": part["type"]} for part in media if part["type"] != "text"),
        *(
            {"type": "tool_call", "id": c.id, "name": c.name, "arguments": c.arguments}
            for c in message.tool_calls
        ),
    ]
