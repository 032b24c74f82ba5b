"""Every value comes back to the graph as it was."""

import dataclasses
import enum
import operator
from collections import deque
from datetime import UTC, datetime
from decimal import Decimal
from typing import Annotated, TypedDict
from uuid import UUID

from hypothesis import given, settings
from hypothesis import strategies as st
from langchain_core import messages as lc
from langchain_core.documents import Document
from langgraph.checkpoint.conformance.test_utils import generate_checkpoint, generate_config
from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer
from pydantic import BaseModel, SecretStr

from stateline.langgraph import StatelineSaver
from tests.langgraph_saver.helpers import T, chain


class Status(enum.Enum):
    LATE = "late"


class Order(BaseModel):
    status: Status = Status.LATE
    at: datetime = datetime(2030, 1, 2, tzinfo=UTC)
    lines: dict[int, Decimal] = {1: Decimal("1.10")}


@dataclasses.dataclass
class Box:
    inside: object


class Custom(lc.HumanMessage):
    mood: str = "calm"


def nested(depth):
    return [nested(depth - 1)] if depth else 1


VALUES = [
    *(None, 1, True, 1.0, 0.0, -0.0, float("nan"), float("-inf"), 2**70),
    *("", "nul\0", "lone \ud800", "pair \ud83d\ude00", b"\xff", (), (1, [2, (3,)]), nested(100)),
    *({"a": 1, "b": 2}, {"b": 2, "a": 1}, {"c": 0, "b": 2}, {}, [{"a": 1, "b": 2}], [{"b": 2, "a": 1}]),
    *({1: "a", (2, 3): None}, {"$type": "bytes", "$value": "AA=="}, {"$value": 1}, {"\ud800": 1}),
    *({1}, deque([1]), UUID(int=7), Order(), Box(Order()), Box({"$type": 1}), SecretStr("s"), Document("d")),
    [lc.HumanMessage("Not in the conversation", id="x")],
]
MESSAGES = [
    lc.SystemMessage("Be brief", additional_kwargs={"__openai_role__": "developer"}),
    lc.HumanMessage("yes"),
    lc.HumanMessage("yes"),
    lc.HumanMessage("yes"),
    lc.HumanMessage("One", id="twice"),
    lc.HumanMessage("Two", id="twice"),
    lc.HumanMessage("lone \ud800", id="i" * 300, name="line\nbreak"),
    lc.HumanMessage(["a", {"type": "image", "url": "u"}, {"type": "text", "text": "b", "cache": True}]),
    lc.AIMessage(
        [{"type": "thinking", "thinking": "Hm", "signature": "s"}, {"type": "server_tool_use", "id": "1"}],
        tool_calls=[{"id": None, "name": "f", "args": {"at": (1, 2), "n": 1.0}}],
        invalid_tool_calls=[{"id": "d", "name": None, "args": "{", "error": "Cut short"}],
        usage_metadata={"input_tokens": 1, "output_tokens": 2, "total_tokens": 3},
        response_metadata={"model": "m"},
    ),
    lc.ToolMessage("Error: only text", tool_call_id="c", artifact=[Document("d")]),
    lc.ToolMessage("Failed", tool_call_id="", status="error"),
    lc.AIMessageChunk("Part"),
    lc.ChatMessage("Too long", role="critic"),
    lc.HumanMessage("With more", more=1),
    Custom("Mine"),
    {"content": "A dict", "role": "user"},
    {"role": "narrator", "parts": [1]},
]


class Listed(TypedDict, total=False):
    messages: Annotated[list, operator.add]
    value: object


def test_values_come_back_exactly_from_checkpoints_and_from_writes(saver, new_saver):
    graph = chain(("keep", lambda state: None), saver=saver)
    for value in VALUES:
        config = graph.update_state(T, {"value": value}, "keep")
        saver.put_writes(config, [("other", value)], "task")
    for reader in (saver, new_saver()):
        found = list(reader.list(T))[::-1]
        assert [repr(each.checkpoint["channel_values"]["value"]) for each in found] == [*map(repr, VALUES)]
        written = [value for each in found for _, channel, value in each.pending_writes if channel == "other"]
        assert repr(written) == repr(VALUES) and written[-3].get_secret_value() == "s"


def test_any_message_comes_back_exactly(saver, new_saver):
    graph = chain(("keep", lambda state: None), state=Listed, saver=saver)
    for message in MESSAGES:
        graph.invoke({"messages": [message]}, T)
    for reader in (saver, other := new_saver(), other):
        found = reader.get_tuple(T).checkpoint["channel_values"]["messages"]
        assert found == MESSAGES and repr(found) == repr(MESSAGES)


def test_a_messages_channel_that_holds_something_else_is_an_ordinary_one(saver, new_saver):
    chain(("keep", lambda state: None), state=Listed, saver=saver).invoke(
        {"messages": [("user", "Hi"), 1]}, T
    )
    assert new_saver().get_tuple(T).checkpoint["channel_values"]["messages"] == [("user", "Hi"), 1]


def test_the_serializers_own_settings_apply(new_saver):
    graph = chain(
        ("keep", lambda state: None), saver=new_saver(serde=JsonPlusSerializer(pickle_fallback=True))
    )
    graph.invoke({"value": [range(3), Box(1)]}, T)
    assert graph.get_state(T).values["value"] == [range(3), Box(1)]
    strict = new_saver(serde=JsonPlusSerializer(pickle_fallback=True, allowed_msgpack_modules=None))
    assert strict.get_tuple(T).checkpoint["channel_values"]["value"] == [range(3), {"inside": 1}]


LEAVES = st.sampled_from([None, 0, 1, True, 1.0, "", "a"])
TREES = st.recursive(
    LEAVES,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from("abc"), inner),
    max_leaves=4,
)
SAID = st.builds(
    lambda id, text, more: lc.AIMessage(text, id=id, response_metadata={"m": more} if more else {}),
    st.sampled_from([None, "a", "b", "c"]),
    st.sampled_from("xy"),
    TREES,
)


@settings(max_examples=15, deadline=None, derandomize=True, database=None)
@given(st.lists(st.tuples(st.integers(0, 6), st.lists(SAID, max_size=3), TREES), min_size=3, max_size=6))
def test_any_run_of_states_is_read_back(steps):
    saver, config, messages, expected = StatelineSaver(":memory:"), generate_config("t"), [], []
    for kept, more, value in steps:
        messages = messages[:kept] + more
        values = {"messages": messages, "value": value}
        config = saver.put(config, generate_checkpoint(channel_values=values), {}, {})
        expected.append(repr(values))
        assert repr(saver.get_tuple(config).checkpoint["channel_values"]) == expected[-1]
    assert [repr(each.checkpoint["channel_values"]) for each in saver.list(T)] == expected[::-1]
