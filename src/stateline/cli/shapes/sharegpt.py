"""ShareGPT's turns. A call is a `function_call` turn (LLaMA-Factory), or a tag in a reply (Hermes)."""

import json
import re

from stateline.cli.shapes.builder import ROLES, Builder, Draft
from stateline.cli.shapes.item import Item, as_text
from stateline.state.errors import suggest
from stateline.state.results import result_value
from stateline.state.values import Json

_CALL_TAG = re.compile(r"\n?<tool_call>((?:(?!<tool_call>).)*?)</tool_call>", re.DOTALL)
_RESULT_TAGS = re.compile(r"</tool_response>\s*<tool_response>")


def recognises(value: dict[str, Json]) -> bool:
    return "from" in value and "role" not in value and ("value" in value or "text" in value)


def read(item: Item, builder: Builder) -> None:
    speaker, text = item.text("from").strip().lower(), as_text(item.take("value", "text"))
    role = "assistant" if speaker == "function_call" else ROLES.get(speaker)
    if role is None:
        problem = "must be human, gpt, system, function_call or observation"
        item.refuse(problem + suggest(speaker, [*ROLES, "function_call"]), "from")
    results = _tagged_results(text)
    # Qwen's template gives results in a user's turn.
    if role == "tool" or (role == "user" and results):
        for result in results or [text]:
            value = result_value(result) if results else None
            name = value.get("name") if isinstance(value, dict) else None
            builder.result(item, None, hint=name).say(result)
    else:
        draft = builder.add(role, item)
        if speaker == "function_call" and _calls(text, draft, builder):
            text = ""
        elif role == "assistant" and "</tool_call>" in text:
            text = _without_calls(text, draft, builder)
        draft.say(text)
    builder.drafts[-1].keep(item)


def _tagged_results(text: str) -> list[str]:
    tagged = re.fullmatch(r"\s*<tool_response>(.*)</tool_response>\s*", text, re.DOTALL)
    return [each.strip() for each in _RESULT_TAGS.split(tagged[1])] if tagged else []


def _without_calls(text: str, draft: Draft, builder: Builder) -> str:
    return _CALL_TAG.sub(lambda tag: "" if _calls(tag[1], draft, builder) else tag[0], text)


def _calls(text: str, draft: Draft, builder: Builder) -> bool:
    """Add the call or the list of calls in this JSON. Return False if it holds anything else."""
    try:
        value = json.loads(text)
    except (ValueError, RecursionError):
        return False
    calls = value if isinstance(value, list) else [value]
    if not all(isinstance(call, dict) and isinstance(call.get("name"), str) for call in calls):
        return False
    for call in (Item(call, draft.path) for call in calls):
        builder.call(draft, None, call.take("name"), call.take("arguments", "parameters"))
        draft.keep(call)
    return True
