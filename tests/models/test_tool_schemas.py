"""Schemas go out in a form that the provider takes, and calls are checked against the original."""

import copy
import json
from decimal import Decimal

import pytest
from jsonschema import Draft202012Validator
from pydantic import BaseModel

from stateline import Agent, tool
from stateline.models import Anthropic, Gemini, Request, ToolSpec
from stateline.models.dialects import Dialect
from stateline.models.plain_schemas import plain_schema
from stateline.models.tool_schemas import tool_schema
from tests.agent.helpers import results
from tests.models.helpers import HI, sent
from tests.support.anthropic_server import AnthropicServer
from tests.support.openai_server import OpenAIServer, calls

TEXT, NULL = {"type": "string"}, {"type": "null"}
NODE = {"type": "object", "properties": {"next": {"$ref": "#/$defs/Node"}}, "required": ["next"]}


def converted(part, **dialect):
    schema = {"type": "object", "properties": {"a": part}, "$defs": {"Node": NODE, "Text": TEXT}}
    before = copy.deepcopy(schema)
    result = tool_schema(ToolSpec("t", "", schema), Dialect(**dialect))
    Draft202012Validator.check_schema(result)
    assert schema == before
    return result["properties"]["a"]


@pytest.mark.parametrize(
    ("part", "expected"),
    [
        ({"minimum": 0, "exclusiveMinimum": True}, {"exclusiveMinimum": 0}),
        ({"maximum": 1, "exclusiveMaximum": False}, {"maximum": 1}),
        ({"not": TEXT | {"pattern": r"^(?!\.)\S+$"}}, {"not": TEXT}),
        (TEXT | {"pattern": "^(?:a|b)$"}, TEXT | {"pattern": "^(?:a|b)$"}),
        ({"properties": {"id": True, "pattern": False}}, {"properties": {"id": {}}}),
        ({"default": {"id": 1, "pattern": "(?=a)"}}, {"default": {"id": 1, "pattern": "(?=a)"}}),
    ],
)
def test_what_any_provider_refuses_is_rewritten_for_all(part, expected):
    assert converted(part) == expected


@pytest.mark.parametrize(
    ("part", "expected"),
    [
        ({"$ref": "#/$defs/Text", "description": "D."}, TEXT | {"description": "D."}),
        ({"allOf": [{"$ref": "#/$defs/Text"}, {"minLength": 1}]}, TEXT | {"minLength": 1}),
        ({"$ref": "#/$defs/Node"}, NODE | {"properties": {"next": {"type": "object"}}}),
        ({"$ref": "#"}, {"type": "object"}),
        ({"const": "x"}, TEXT | {"enum": ["x"]}),
        ({"enum": [1, 2]}, {"type": "integer", "description": 'Must match {"enum": [1, 2]}'}),
        ({"type": ["string", "null"], "enum": ["x", None]}, {"anyOf": [TEXT | {"enum": ["x"]}, NULL]}),
        ({"anyOf": [TEXT, NULL], "default": "x"}, {"anyOf": [TEXT, NULL], "description": 'Default: "x".'}),
        (
            TEXT | {"oneOf": [{"minLength": 3}, {"maxLength": 1}]},
            {"anyOf": [TEXT | {"minLength": 3}, TEXT | {"maxLength": 1}]},
        ),
        (
            {"type": "object", "additionalProperties": {"$ref": "#/$defs/Text"}},
            {"type": "object", "description": 'Must match {"additionalProperties": {"type": "string"}}'},
        ),
    ],
)
def test_a_plain_schema_has_no_references_and_one_type_in_each_part(part, expected):
    assert converted(part, plain_schemas=True) == expected


def test_definitions_that_multiply_do_not_blow_up():
    defs = {f"d{n}": {"properties": {key: {"$ref": f"#/$defs/d{n + 1}"} for key in "ab"}} for n in range(40)}
    spec = ToolSpec("t", "", {"properties": {"a": {"$ref": "#/$defs/d0"}}, "$defs": defs})
    assert len(json.dumps(tool_schema(spec, Dialect(plain_schemas=True)))) < 100_000


async def test_strict_output_has_no_lookaround():
    class Price(BaseModel):
        amount: Decimal

    schema = Price.model_json_schema()
    schema["properties"]["amount"]["anyOf"][1]["pattern"] = r"^(?!^[-+.]*$)[\d.]+$"
    described = (await sent(Request(HI.messages, output=schema)))["response_format"]["json_schema"]
    assert described["strict"] and "(?!" not in json.dumps(described)


@pytest.mark.parametrize(("kind", "serve"), [(Anthropic, AnthropicServer), (Gemini, OpenAIServer)])
async def test_names_that_are_refused_have_stand_ins_only_on_the_wire(kind, serve):
    fields = {"$top": {"type": "integer", "exclusiveMinimum": 0}, "@top": {"properties": {"城市": TEXT}}}
    search = tool("2nd", "Search.", {"properties": fields, "required": ["$top"]})(lambda **given: given)
    made = []

    def answer(body):
        if made:
            return "Done."
        offered = body["tools"][0].get("function", body["tools"][0])
        schema = offered.get("input_schema") or offered["parameters"]
        (top, _), (other, inner) = schema["properties"].items()
        assert schema["required"] == [top]
        made.extend([offered["name"], top, other, *inner["properties"]])
        return calls(
            *((made[0], json.dumps({top: n, other: {made[3]: "Oslo"}}, ensure_ascii=False)) for n in (1, 0))
        )

    with serve(answer) as server:
        async with Agent(model=kind("m", base_url=server.url), tools=[search], store=":memory:") as agent:
            turn = await agent.run("Go")
    call, (invalid, ran) = turn.messages[1].tool_calls[0], sorted(results(turn))
    assert call.name == "2nd" and invalid.startswith("Error: Invalid arguments")
    assert json.loads(call.arguments) == json.loads(ran) == {"$top": 1, "@top": {"城市": "Oslo"}}
    assert all(map(str.isascii, made)) if kind is Anthropic else made[0][0].isalpha()
    assert all(name in str(server.requests[1]["messages"][1]) for name in made)


def test_alternatives_that_double_a_plain_schema_at_each_level_are_cut_off():
    schema = {"type": "string"}
    for _ in range(25):
        schema = {"type": "object", "properties": {"a": schema}, "anyOf": [{}, {}]}
    assert 1000 < str(plain_schema(schema, schema)).count("'type'") < 6000
