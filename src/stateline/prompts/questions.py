"""What a flow asks the model to decide: an edge, or a tool's arguments. Each answer follows a JSON Schema."""

import json
from collections.abc import Callable, Mapping
from typing import Any, Generic, NamedTuple, TypeVar

from stateline.prompts.output import OutputError, json_part
from stateline.tools.json_text import decoded
from stateline.tools.parameters import ArgumentError, read_object
from stateline.tools.tool import Tool

T = TypeVar("T")

_NONE = "none of these"


class Question(NamedTuple, Generic[T]):
    text: str
    schema: Mapping[str, Any]
    parse: Callable[[str], T]


def which_edge(cases: list[tuple[str, str]], otherwise: str | None) -> Question[str | None]:
    """Ask for the target of the case that fits the conversation."""
    cases = [*cases, (otherwise or _NONE, "None of the others applies.")]
    names = list(dict.fromkeys(name for name, _ in cases))
    schema = {
        "type": "object",
        "properties": {"next": {"type": "string", "enum": names}},
        "required": ["next"],
        "additionalProperties": False,
    }

    def parse(text: str) -> str | None:
        text = json_part(text)
        name = next(iter(read_object(text).values()), None) if text.startswith("{") else text.strip("\"'")
        if name not in names:
            raise OutputError((("next",), f"must be one of {', '.join(names)}"))
        return None if name == _NONE else str(name)

    listed = "\n".join(f"- {name}: {case}" for name, case in cases)
    question = f'Which case fits the conversation so far?\n{listed}\nAnswer with only {{"next": NAME}}.'
    return Question(question, schema, parse)


def which_arguments(tool: Tool, fixed: dict[str, Any], hint: str) -> Question[dict[str, Any]]:
    """Ask for the arguments that the flow leaves open. The answer includes the flow's own."""
    inputs = tool.parameters.get("properties", {})
    properties = {name: part for name, part in inputs.items() if name not in fixed}
    required = [name for name in tool.parameters.get("required", ()) if name not in fixed]
    schema = {**tool.parameters, "properties": properties, "required": required}

    def parse(text: str) -> dict[str, Any]:
        arguments = read_object(decoded(read_object(json_part(text)), schema)) | fixed
        try:
            tool.parse(arguments)
        except ArgumentError as error:
            # The model cannot mend the flow's own arguments, so those are left to fail the call.
            if its_own := [(path, why) for path, why in error.problems if not path or path[0] not in fixed]:
                raise ArgumentError(*its_own) from None
        return arguments

    question = (
        f"Give the arguments for the tool {tool.name}. {tool.description} {hint}".strip()
        + f"\nAnswer with only a JSON object that follows this schema: {json.dumps(schema)}"
    )
    return Question(question, schema, parse)


def as_declared(value: object, schema: object) -> object:
    """Turn a number into text for a parameter that takes only text. Webhooks and YAML give ids as numbers."""
    if type(value) not in (int, float) or not isinstance(schema, Mapping):
        return value
    options = [option for option in schema.get("anyOf", [schema]) if option != {"type": "null"}]
    is_text = all(isinstance(option, Mapping) and option.get("type") == "string" for option in options)
    return str(value) if is_text else value
