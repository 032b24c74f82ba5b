"""LangChain's messages as OpenAI chat dicts. They are known by their classes, so nothing is imported."""

from typing import Any

from stateline.state.values import new_id

_ROLES = {"HumanMessage": "user", "AIMessage": "assistant", "SystemMessage": "system", "ToolMessage": "tool"}
# A provider's own record of a reply: its calls are in `tool_calls` too, and its reasoning is for it alone.
_NOT_CONTENT = ("tool_use", "tool_call", "function_call", "reasoning", "thinking", "redacted_thinking")


def langchain_classes(value: object) -> list[str]:
    """The names of the LangChain message classes that it is an instance of."""
    return [c.__name__ for c in type(value).__mro__ if c.__module__.startswith("langchain_core.messages.")]


def from_langchain(message: Any) -> dict[str, Any]:
    """The dict is not yet checked."""
    role = next((_ROLES[name] for name in langchain_classes(message) if name in _ROLES), None)
    calls = [*getattr(message, "tool_calls", ()), *getattr(message, "invalid_tool_calls", ())]
    content = message.content
    if isinstance(content, list):
        content = [_part(p) for p in content if isinstance(p, str) or p.get("type") not in _NOT_CONTENT] or ""
    return {
        "id": message.id or None,
        "role": message.additional_kwargs.get("__openai_role__") or role or getattr(message, "role", None),
        "content": None if calls and not content else content,
        "name": message.name or None,
        "tool_call_id": getattr(message, "tool_call_id", None),
        "tool_calls": [
            {
                "id": c["id"] or f"call_{new_id()}",
                "function": {"name": c["name"], "arguments": c["args"] or {}},
            }
            for c in calls
        ],
    }


def _part(block: Any) -> object:
    match block:
        case {"type": "text", "text": text}:
            return text
        case {"type": "image", "url": url}:
            return {"type": "image_url", "image_url": url}
        case {"type": "image", "base64": data, "mime_type": kind}:
            return {"type": "image_url", "image_url": f"data:{kind};base64,{data}"}
        case {"type": "file", "base64": data, "mime_type": kind}:
            name = block.get("filename") or block.get("extras", {}).get("filename", "file")
            return {"type": "file", "file": {"filename": name, "file_data": f"data:{kind};base64,{data}"}}
        case {"type": "file", "file_id": id}:
            return {"type": "file", "file": {"file_id": id}}
        case {"type": "audio", "base64": data, "mime_type": str(kind)}:
            return {"type": "input_audio", "input_audio": {"data": data, "format": kind.rpartition("/")[2]}}
    return block
