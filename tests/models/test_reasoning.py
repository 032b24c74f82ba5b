"""Reasoning stays out of the answer, is streamed on request, and returns in the form that it came in."""

from dataclasses import replace

import pytest

from stateline import Agent
from stateline.models import Mistral, OpenAIChat, Reasoning
from stateline.models.think_tags import ThinkTags
from tests.models.helpers import FORMATS, HI, ask
from tests.models.test_every_format import find
from tests.support.openai_server import OpenAIServer, calls, chunk, events, whole

THOUGHT = {"content": "Four.", "reasoning_content": "Two and two."}
PART = {"type": "thinking", "thinking": [{"type": "text", "text": "Two and two."}]}
DETAIL = {"type": "reasoning.text", "text": "Two and two."}


def apart(pieces):
    thoughts = [piece.text for piece in pieces if isinstance(piece, Reasoning)]
    return "".join(thoughts), "".join(piece for piece in pieces if isinstance(piece, str))


@pytest.mark.parametrize(
    ("provider", "answer"),
    [
        *((provider, THOUGHT) for provider in FORMATS),
        ("openai", whole(THOUGHT)),
        ("openai", whole({"content": "Four.", "reasoning": "Two and two.", "reasoning_details": [DETAIL]})),
        ("openai", whole({"content": "Four.", "reasoning_details": [DETAIL]})),
        ("openai", whole({"content": [PART, {"type": "text", "text": "Four."}]})),
        ("openai", {"content": "<think>Two and two.</think>\n\nFour."}),
        ("openai", {"content": "<thought>Two and two.</thought>Four."}),
    ],
)
async def test_reasoning_is_streamed_once_and_only_on_request(provider, answer):
    adapter, serve = FORMATS[provider]
    with serve(lambda _: answer) as server:
        model = adapter("m", base_url=server.url)
        assert (await ask(model))[0] == "Four."
        pieces = [piece async for piece in model.stream(replace(HI, reasoning=True))]
    assert apart(pieces) == ("Two and two.", "Four.")


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("\n<think>a < b </t</think>\n\nYes, </think> <think>.", ("a < b </t", "Yes, </think> <think>.")),
        ("<think></think>Yes.", ("", "Yes.")),
        ("<think>Cut </th", ("Cut </th", "")),
        (" <thing> <think>No.</think>", ("", " <thing> <think>No.</think>")),
        ("<thi", ("", "<thi")),
    ],
)
def test_tags_are_found_however_the_text_is_split(text, expected):
    for size in range(1, len(text) + 1):
        tags = ThinkTags()
        pieces = [piece for at in range(0, len(text), size) for piece in tags.add(text[at : at + size])]
        assert apart([*pieces, *tags.flush()]) == expected


class LenientServer(OpenAIServer):
    def _complaint(self, body):
        return None


@pytest.mark.parametrize(("kind", "content"), [(OpenAIChat, "<think>Hm.</think>\n\n"), (Mistral, [PART])])
async def test_reasoning_within_the_content_returns_with_its_call(kind, content):
    answer = events(
        chunk(content=content), chunk("tool_calls", tool_calls=calls(("find", "{}"))["tool_calls"])
    )
    with LenientServer([answer, "Found."]) as server:
        async with Agent(model=kind("m", base_url=server.url), tools=[find], store=":memory:") as agent:
            turn = await agent.run("Find it")
    assert turn.messages[1].text == ""
    assert server.requests[1]["messages"][1]["content"] == content
