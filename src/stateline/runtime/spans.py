"""What the spans of a turn, a model call and a tool call say."""

import json
from collections.abc import Mapping
from contextlib import AbstractContextManager
from typing import Any

from stateline.masking import current_mask
from stateline.models.base import Model, Reply, Request, Usage
from stateline.otel import Attributes, Span, messages_json, span
from stateline.runtime.turn import Turn
from stateline.state.mask import Mask
from stateline.state.messages import Message
from stateline.tools.result_text import result_text

_SETTINGS = {
    **{name: name for name in ("temperature", "top_p", "top_k", "seed", "max_tokens")},
    **dict.fromkeys(("max_completion_tokens", "max_output_tokens"), "max_tokens"),
}


def turn_span(agent: str, model: Model, session: str, branch: str) -> AbstractContextManager[Span]:
    def attributes() -> Attributes:
        named = {"gen_ai.agent.name": agent, "gen_ai.conversation.id": session, "stateline.branch": branch}
        return {"gen_ai.operation.name": "invoke_agent", **_model(model.name), **named}

    return span(f"invoke_agent {agent}", attributes)


def note_turn(current: Span, turn: Turn[Any], *, usage: bool = True) -> None:
    def attributes() -> Attributes:
        chosen = _model(name) if (name := turn.state.config.get("model")) else {}
        return {
            "stateline.turn.id": turn.id,
            "stateline.turn.status": turn.status,
            **chosen,
            **(_usage(turn.usage) if usage else {}),
        }

    current.set(attributes)


def chat_span(model: Model, request: Request, session: str, role: str | None) -> AbstractContextManager[Span]:
    def attributes() -> Attributes:
        own = request.settings.get(model.name.partition(":")[0])
        given = {**request.settings, **(own if isinstance(own, Mapping) else {})}
        settings = {
            f"gen_ai.request.{_SETTINGS[name]}": value
            for name, value in given.items()
            if name in _SETTINGS and isinstance(value, int | float)
        }
        output = {"gen_ai.output.type": "json" if request.output else None}
        return {
            "gen_ai.operation.name": "chat",
            "gen_ai.conversation.id": session,
            "stateline.role": role,
            **_model(model.name),
            **output,
            **settings,
        }

    return span(f"chat {model.name.partition(':')[2] or model.name}", attributes, client=True)


def note_request(current: Span, request: Request, reply: Reply | None = None) -> None:
    """Call it again with the reply, whose calls may show that a word of the request is a secret."""

    def content() -> Attributes:
        mask = _mask_after(reply)
        instructions = json.dumps(
            [{"type": "text", "content": mask.text(request.instructions or "")}], ensure_ascii=False
        )
        return {
            "gen_ai.system_instructions": instructions if request.instructions else None,
            "gen_ai.input.messages": messages_json([*map(mask.message, request.messages)]),
        }

    current.content(content)


def _mask_after(reply: Reply | None) -> Mask:
    mask = current_mask()
    mask.learn_calls(Message("assistant", None, tuple(reply.tool_calls) if reply else ()))
    return mask


def note_reply(current: Span, reply: Reply) -> None:
    current.set(
        lambda: {
            "gen_ai.response.finish_reasons": [_finish_reason(reply)],
            **_usage(reply.usage),
            **(_model(reply.model) if reply.model else {}),
        }
    )


def note_output(current: Span, text: str, reply: Reply) -> None:
    def content() -> Attributes:
        message = _mask_after(reply).message(Message("assistant", text, tuple(reply.tool_calls)))
        return {"gen_ai.output.messages": messages_json([message], finish_reason=_finish_reason(reply))}

    current.content(content)


def _finish_reason(reply: Reply) -> str:
    return "length" if reply.truncated else "tool_call" if reply.tool_calls else "stop"


def tool_span(name: str, call: str) -> AbstractContextManager[Span]:
    def attributes() -> Attributes:
        named = {"gen_ai.tool.name": name, "gen_ai.tool.type": "function", "gen_ai.tool.call.id": call}
        return {"gen_ai.operation.name": "execute_tool", **named}

    return span(f"execute_tool {name}", attributes)


def note_call(current: Span, name: str, arguments: Mapping[str, Any], result: str) -> None:
    def content() -> Attributes:
        mask = current_mask()
        return {
            "gen_ai.tool.call.arguments": mask.arguments(name, result_text(arguments)),
            "gen_ai.tool.call.result": mask.message(Message("tool", result)).text,
        }

    current.content(content)


def _model(model: str) -> Attributes:
    provider, _, name = model.partition(":")
    return {
        "gen_ai.provider.name": provider.removesuffix("-responses"),
        "gen_ai.request.model": name or provider,
    }


def _usage(usage: Usage) -> Attributes:
    return {
        "gen_ai.usage.input_tokens": usage.input_tokens,
        "gen_ai.usage.output_tokens": usage.output_tokens,
        "gen_ai.usage.cache_read.input_tokens": usage.cached_tokens,
        "gen_ai.usage.cache_creation.input_tokens": usage.cache_write_tokens or None,
    }
