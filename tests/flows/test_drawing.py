import json
import re

import pytest

from stateline.flows import Edge, Flow, Node


def is_vip(state):
    return state.memory.vip


FLOW = Flow(
    "shop",
    [
        Node("start", "trigger"),
        Node("find_order", "tool", tool_name="find", parameters={"ids": ["{trigger.id}"]}),
        Node("route", "junction"),
        Node("end", "prompt", prompt="Bye", display_name="Say goodbye"),
        Node("leave", "jump", target="billing"),
    ],
    [
        Edge("start", "find_order"),
        Edge("find_order", "route", condition="memory.n == 1"),
        Edge("route", "leave", condition=is_vip),
        Edge("route", "end", prompt="They are done"),
    ],
)


def test_mermaid_shows_every_node_edge_and_jump():
    assert [line.strip() for line in FLOW.to_mermaid().splitlines()] == [
        "flowchart TD",
        'n0(["start"])',
        'n1[["find_order"]]',
        'n2{"route"}',
        'n3["Say goodbye"]',
        'n4>"leave"]',
        "n0 --> n1",
        'n1 -->|"memory.n == 1"| n2',
        'n2 -->|"is_vip()"| n4',
        'n2 -.->|"They are done"| n3',
        'n5[/"billing"/]',
        "n4 ==> n5",
    ]


def test_the_current_node_is_marked_if_it_is_in_this_flow():
    assert FLOW.to_mermaid("route").endswith("class n2 current\n")
    assert FLOW.to_mermaid("elsewhere") == FLOW.to_mermaid()


@pytest.mark.parametrize(
    "text", ['"]\nclick n0 "x"', "<b>hi</b> &amp; #35;", "`**a**` | %%{init: {}}%%", "fa:fa-car $$x$$ \\n"]
)
def test_a_label_stays_text(text):
    flow = Flow("f", [Node("a", "trigger", display_name=text)], [Edge("a", "a", prompt=text)])
    _, *lines = flow.to_mermaid().splitlines()
    labels = [re.fullmatch(r'[^"]*"((?:#\d+;|[^"<>&#`*|%:$\\])*)"[^"]*', line)[1] for line in lines]
    shown = [re.sub(r"#(\d+);", lambda match: chr(int(match[1])), label) for label in labels]
    assert shown == [text.replace("\n", " ")] * 2


def test_json_is_plain_and_names_a_function():
    data = json.loads(json.dumps(FLOW.to_json()))
    assert Flow(data["name"], data["nodes"]).nodes == FLOW.nodes
    assert [(edge["type"], edge["condition"]) for edge in data["edges"]] == [
        ("plain", None),
        ("condition", "memory.n == 1"),
        ("condition", "is_vip()"),
        ("prompt", None),
    ]


def test_changing_the_json_leaves_the_flow_alone():
    FLOW.to_json()["nodes"][1]["parameters"]["ids"].clear()
    assert FLOW.nodes[1].parameters == {"ids": ["{trigger.id}"]}
