"""What a flow asks the model to decide: an edge, or a tool's arguments. Both are JSON Schema answers."""

import json
from collections.abc import Mapping
from typing import Any

from stateline.prompts.output import OutputError, json_part
from stateline.runtime.model_step import Asker
from stateline.tools.parameters import ArgumentError, read_object
from stateline.tools.tool import Tool

_NONE = "none of these"


async def choose_edge(asker: Asker, cases: list[tuple[str, str]], otherwise: str | None) -> str | None:
    """The target of the case that fits the conversation."""
    cases = [*cases, (otherwise or _NONE, "None of the others applies.")]
    names = list(dict.fromkeys(name for name, _ in cases))
    schema = {
        "type": "object",
        "properties": {"next": {"type": "string", "enum": names}},
        "required": ["next"],
        "additionalProperties": False,
    }

    def parse(text: str) -> str:
        text = json_part(text)
        name = next(iter(read_object(text).values()), None) if text.startswith("{") else text.strip("\"'")
        if name not in names:
            raise OutputError((("next",), f"must be one of {', '.join(names)}"))
        return str(name)

    listed = "\n".join(f"- {name}: {case}" for name, case in cases)
    question = f'Which case fits the conversation so far?\n{listed}\nAnswer with only {{"next": NAME}}.'
    chosen = await asker.query(question, schema, parse)
    return None if chosen == _NONE else chosen


async def complete_arguments(asker: Asker, tool: Tool, fixed: dict[str, Any], hint: str) -> dict[str, Any]:
    """The flow's own arguments, and the model's for the inputs that those leave open."""
    inputs = tool.parameters.get("properties", {})
    fixed = {name: _as_declared(value, inputs.get(name)) for name, value in fixed.items()}
    properties = {name: part for name, part in inputs.items() if name not in fixed}
    if not properties:
        return fixed
    required = [name for name in tool.parameters.get("required", ()) if name not in fixed]
    schema = {**tool.parameters, "properties": properties, "required": required}

    def parse(text: str) -> dict[str, Any]:
        arguments = read_object(json_part(text)) | fixed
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
    return await asker.query(question, schema, parse)


def _as_declared(value: object, schema: object) -> object:
    """Webhooks and YAML give ids as numbers, and a placeholder has no way to ask for text."""
    if type(value) not in (int, float) or not isinstance(schema, Mapping):
        return value
    options = [option for option in schema.get("anyOf", [schema]) if option != {"type": "null"}]
    is_text = all(isinstance(option, Mapping) and option.get("type") == "string" for option in options)
    return str(value) if is_text else value
