"""Converts LangChain's messages to OpenAI chat dicts, without importing LangChain."""

from typing import Any

from stateline.state.values import new_id

_ROLES = {"HumanMessage": "user", "AIMessage": "assistant", "SystemMessage": "system", "ToolMessage": "tool"}
# Skip these blocks: the calls are also in `tool_calls`, and only the provider can read its reasoning.
_NOT_CONTENT = ("tool_use", "tool_call", "function_call", "reasoning", "thinking", "redacted_thinking")


def langchain_classes(value: object) -> list[str]:
    """Return the names of the LangChain message classes that the value is an instance of."""
    return [c.__name__ for c in type(value).__mro__ if c.__module__.startswith("langchain_core.messages.")]


def from_langchain(message: Any) -> dict[str, Any]:
    """Convert a message to a dict, which the caller must still validate."""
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
