import dataclasses
import json
import socket
from datetime import date
from typing import Annotated, Literal

import jsonschema
import pytest
from pydantic import BaseModel, Field, RootModel

from stateline.prompts.output import Output, OutputError
from stateline.state.errors import SchemaError


class Answer(BaseModel, strict=True):
    text: str
    day: date | None = None


class Tree(BaseModel):
    children: list["Tree"]


@dataclasses.dataclass
class Point:
    x: int


@pytest.mark.parametrize(
    ("kind", "sent", "value"),
    [
        (Answer, {"text": "a", "day": "2030-01-02"}, Answer(text="a", day=date(2030, 1, 2))),
        (Tree, {"children": [{"children": []}]}, Tree(children=[Tree(children=[])])),
        (Point, {"x": 1}, Point(1)),
        (dict[str, int], {"value": 1}, {"value": 1}),
        (str, {"value": ""}, ""),
        (Literal["yes", "no"], {"value": "no"}, "no"),
        (list[Answer], {"value": [{"text": "a"}]}, [Answer(text="a")]),
        (Answer | None, {"value": None}, None),
        (RootModel[list[int]], {"value": [1]}, RootModel[list[int]]([1])),
        (Annotated[int, Field(gt=0), ["unhashable"]], {"value": 1}, 1),
    ],
)
def test_any_type_is_asked_for_as_an_object_and_comes_back_typed(kind, sent, value):
    output = Output(kind)
    assert output.schema["type"] == "object"
    assert "$ref" not in output.schema
    jsonschema.validate(sent, output.schema)
    assert output.parse(json.dumps(sent)) == value


@pytest.mark.parametrize(
    "form", ["%s", "```json\n%s\n```", "```\n%s\n```\n", "```JSON %s```", "Here:\n````json\n%s\n````\nDone."]
)
def test_a_code_fence_is_tolerated(form):
    assert Output(Answer).parse(form % '{"text": "```py\\n1\\n```"}').text == "```py\n1\n```"


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        ("", "empty"),
        ("```json\n```", "empty"),
        ("Sure!", "not valid JSON"),
        ('{"text": 1}', "text: Input should"),
    ],
)
def test_a_wrong_answer_gets_a_text_for_the_model(text, reason):
    with pytest.raises(OutputError, match=f"^The answer must be .*{reason}"):
        Output(Answer).parse(text)


@pytest.mark.parametrize("kind", [socket.socket, "Answer", {"type": "object"}, Answer(text="a"), 5])
def test_what_has_no_schema_is_refused(kind):
    with pytest.raises(SchemaError, match="output"):
        Output(kind)


def test_a_schema_is_built_once_per_type():
    assert Output(list[Answer]).schema is Output(list[Answer]).schema


@pytest.mark.parametrize("before", ["Let me check.", '{"text": "draft"}', '```json\n{"text": "draft"}\n```'])
def test_commentary_before_the_answer_is_passed_over(before):
    assert Output(Answer).parse(before + '\n\n{"text": "final"}').text == "final"


def test_a_blank_line_within_the_answer_starts_no_other():
    assert Output(Tree).parse('{"children": [\n\n{"children": []}]}') == Tree(children=[Tree(children=[])])
