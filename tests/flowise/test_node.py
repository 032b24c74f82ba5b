import json

import pytest

from stateline import Append, SchemaError
from stateline.flowise import StateNode, state_from_export
from tests.conftest import data_path
from tests.flowise.helpers import defaults, memory

GRID = [{"key": "grid", "type": "Append", "defaultValue": "[1]", "actions": "", "id": 0}]
OVERRIDE = [{"Key": "override", "Operation": "Replace", "Default Value": "x"}]
BOTH = {"stateMemoryUI": json.dumps(GRID), "stateMemoryCode": "{code: {value: null, default: () => $vars.n}}"}
TAB = "selectedStateTab_n1"
PLAN = {"plan": "", "pastSteps": [], "response": "", "action": ""}
EXPORTS = {
    "start-node/agentic-rag": {"query": ""},
    "start-node/supervisor-worker": {"next": "", "instruction": ""},
    "start-node/translator": {},
    "state-node-v1/human-in-loop-rag": {},
    "state-node-v1/plan-and-execute": PLAN,
    "state-node-v2/agentic-rag": {"sources": ""},
    "state-node-v2/human-in-loop-rag": {},
    "state-node-v2/multi-agents": {"next": ""},
    "state-node-v2/patient-concierge": {"userInfo": ""},
    "state-node-v2/plan-and-execute": PLAN,
}


def node(name, inputs, id="n1"):
    return {"id": id, "data": {"id": id, "name": name, "inputs": inputs}}


@pytest.fixture
def load(tmp_path):
    def load(export):
        (tmp_path / "flow.json").write_text(json.dumps(export))
        return state_from_export(tmp_path / "flow.json", variables={"n": 7})

    return load


def test_the_class_carries_the_details_of_the_node():
    details = StateNode.name, StateNode.type, StateNode.category, StateNode.version
    assert details == ("seqState", "State", "Sequential Agents", 2.0)


def test_the_built_node_has_each_key_with_its_functions():
    built = StateNode("n1", BOTH).build()
    assert (built.id, built.output) == ("n1", "__start__")
    assert built.name == built.label == built.type == "state"
    assert (list(built.node), built.node["grid"].reducer) == (["grid"], Append)
    assert built.node["grid"].value(built.node["grid"].default(), 2) == [1, 2]


async def test_the_default_code_aggregates(start):
    session = await start(StateNode("n1", {TAB: "stateMemoryCode"}).build().schema)
    await memory(session, aggregate=["a", "b"])
    assert await memory(session, aggregate="c") == {"aggregate": ["a", "b", "c"]}


@pytest.mark.parametrize(
    ("inputs", "expected"),
    [
        (BOTH, {"grid": [1]}),
        ({"stateMemoryUI": GRID, "stateMemory": ""}, {"grid": [1]}),
        (BOTH | {TAB: "stateMemoryUI", "stateMemory": "stateMemoryCode"}, {"grid": [1]}),
        (BOTH | {TAB: "stateMemoryCode", "stateMemory": "stateMemoryUI"}, {"code": 7}),
        (BOTH | {TAB: "stateMemoryCode_n1"}, {"code": 7}),
        (BOTH | {TAB: "stateMemoryCode", "stateMemory": OVERRIDE}, {"override": "x"}),
        (BOTH | {"stateMemory": json.dumps(OVERRIDE)}, {"override": "x"}),
        (BOTH | {TAB: "stateMemoryCode", "stateMemoryCode": ""}, {}),
        ({}, {}),
    ],
)
def test_the_inputs_pick_the_declaration(load, inputs, expected):
    assert defaults(load({"nodes": [None, node("other", {}, "n0"), node("seqState", inputs)]})) == expected


async def test_a_start_node_declares_keys_that_are_replaced(load, start):
    flow = {"nodes": [node("startAgentflow", {"startState": [{"key": "next", "value": "[]"}]})]}
    session = await start(load({"flowData": json.dumps(flow)}))
    assert await memory(session, next=None) == {"next": "[]"}
    assert await memory(session, next="b") == {"next": "b"}


@pytest.mark.parametrize(
    ("export", "text"),
    [
        ([], "not a Flowise export"),
        ({"nodes": [node("other", {})]}, "no State node"),
        ({"nodes": [node("seqState", {}), node("seqState", {}, "n2")]}, "n1, n2"),
        ({"nodes": [node("startAgentflow", "text")]}, "n1: its inputs"),
        ({"nodes": [node("seqState", {TAB: "third"})]}, "selected tab"),
        ({"nodes": [node("seqState", {"stateMemoryUI": "[{"})]}, "n1.stateMemoryUI is not valid JSON"),
        ({"nodes": [node("seqState", {"stateMemory": [{"Key": "", "Operation": "Append"}]})]}, "row 1"),
    ],
)
def test_a_bad_export_is_named(load, export, text):
    with pytest.raises(SchemaError, match=f"flow.json: .*{text}"):
        load(export)


@pytest.mark.parametrize("name", EXPORTS)
async def test_a_real_export_loads_and_takes_updates(start, name):
    session = await start(state_from_export(data_path("flowise") / f"{name}.json"))
    assert (await session.get()).memory == EXPORTS[name]
    await session.update(memory=dict.fromkeys(EXPORTS[name], "a"))
    state = await session.update(memory={key: ["b"] for key in EXPORTS[name]}, metadata={"seen": True})
    assert state.memory == {key: ["a", "b"] if key == "pastSteps" else ["b"] for key in EXPORTS[name]}
    assert state.metadata == {"seen": True}
