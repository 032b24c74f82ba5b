import subprocess
import sys
from typing import Any, Literal

import pytest
from pydantic import BaseModel, ConfigDict, Field

from stateline.flows import Edge, Flow, Graph, Node
from stateline.state.errors import SchemaError
from stateline.state.schema import as_schema


class Item(BaseModel):
    sku: str


class Order(BaseModel):
    id: str = Field(alias="orderId")
    total: float
    items: list[Item] = []


class Card(BaseModel):
    kind: Literal["card"]
    last4: str


class Cash(BaseModel):
    kind: Literal["cash"]


class Loose(BaseModel):
    model_config = ConfigDict(extra="allow")
    note: str = ""


class Memory(BaseModel):
    order: Order | None = None
    payment: Card | Cash | None = None
    by_sku: dict[str, Item] = {}
    loose: Loose = Loose()
    anything: Any = None


TOOLS = {"find_order": {"properties": {}}, "refund": {"properties": {"amount": {"type": "number"}}}}
REFUNDS = """\
name: refunds
nodes:
  - {name: start, type: trigger}
  - {name: lookup, type: tool, tool_name: find_order}
  - name: pay
    type: tool
    tool_name: refund
    parameters:
      amount: {memory.order.total}
  - name: explain
    type: prompt
    prompt: Say why the café cannot refund {memory.order.id}.
    human_in_the_loop: true
edges:
  - {source: start, target: lookup}
  - {source: lookup, target: explain}
  - source: lookup
    target: pay
    condition: memory.order.total <= 100
"""
START = Node("start", "trigger")


def graph(flows, schema=Memory, tools=TOOLS):
    return Graph(flows, tools, as_schema(schema))


def prompting(text):
    return Flow("f", [START, Node("say", "prompt", prompt=text)])


def test_yaml_objects_and_dicts_declare_the_same_flow():
    prompt = "Say why the café cannot refund {memory.order.id}."
    nodes = [
        START,
        {"name": "lookup", "type": "tool", "toolName": "find_order"},
        Node("pay", "tool", tool_name="refund", parameters={"amount": "{memory.order.total}"}),
        Node("explain", "prompt", prompt=prompt, human_in_the_loop=True),
    ]
    edges = [
        Edge("start", "lookup"),
        {"source": "lookup", "target": "explain"},
        Edge("lookup", "pay", condition="memory.order.total <= 100"),
    ]
    declared, loaded = Flow("refunds", nodes, edges), Flow.from_yaml(REFUNDS)
    assert (loaded.name, loaded.nodes, loaded.edges) == (declared.name, declared.nodes, declared.edges)


def test_edges_come_as_conditions_then_prompts_then_the_plain_one():
    kinds = [{}, {"prompt": "b"}, {"condition": "true"}, {"prompt": "a"}, {"condition": lambda state: True}]
    edges = [Edge("start", "start", **kind) for kind in kinds]
    built = graph(Flow("f", [START], edges))
    assert built.edges("start") == [edges[index] for index in (2, 4, 1, 3, 0)]


def test_mindedjs_spellings_and_editor_keys_are_accepted():
    flow = Flow.from_yaml("""
        name: Support
        description: Notes for people
        nodes:
          - {name: New Ticket, type: Trigger, triggerType: webhook, position: {x: 1, y: 2}}
          - {name: Ask, type: promptNode, displayName: Ask why, prompt: Why, humanInTheLoop: yes}
          - {name: Again, type: jumpToNode, targetNodeId: Ask}
        edges:
          - {source: New Ticket, target: Ask, type: stepForward}
          - {source: Ask, target: Again, type: promptCondition, prompt: Unclear}
          - {source: Ask, target: Ask, type: logicalCondition, condition: else}
          - {source: Ask, target: Again, type: logicalCondition, condition: "trigger.retry"}
    """)
    assert flow.nodes[1:] == [
        Node("Ask", "prompt", prompt="Why", display_name="Ask why", human_in_the_loop=True),
        Node("Again", "jump", target="Ask"),
    ]
    assert [edge.kind for edge in flow.edges] == ["plain", "prompt", "plain", "condition"]


def test_a_setting_that_has_no_effect_warns():
    with pytest.warns(UserWarning, match="line 1: `canStayOnNode` has no effect. Add an edge"):
        Flow.from_yaml("nodes: [{name: a, type: prompt, prompt: Hi, canStayOnNode: true}]")


@pytest.mark.parametrize("name", ["no", "1", "1.10", "010", "true", "null", "2024-01-01", "1:30", "end"])
def test_a_name_stays_as_it_was_typed(name):
    flow = Flow.from_yaml(
        f"nodes:\n- name: {name}\n  type: trigger\nedges:\n- source: {name}\n  target: {name}"
    )
    assert graph(flow).edges(name) == [Edge(name, name)]


def test_parameters_have_the_types_of_json():
    given = "{a: 1, b: 1.5, c: true, d: null, e: no, f: 010, g: '1', h: [2, {i: {trigger}}], j: 2024-01-01}"
    flow = Flow.from_yaml(f"nodes: [{{name: a, type: tool, tool_name: t, parameters: {given}}}]")
    values = [1, 1.5, True, None, "no", "010", "1", [2, {"i": "{trigger}"}], "2024-01-01"]
    assert repr(list(flow.nodes[0].parameters.values())) == repr(values)


def test_anchors_and_merge_keys_work():
    flow = Flow.from_yaml("x-ask: &ask {type: prompt, prompt: Hi}\nnodes: [{<<: *ask, name: a, prompt: Bye}]")
    assert flow.nodes == [Node("a", "prompt", prompt="Bye")]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be"])
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
def test_a_file_loads_however_it_was_saved(tmp_path, encoding, newline):
    path = tmp_path / "flow.yaml"
    path.write_bytes(f"---\n{REFUNDS}---\n".replace("\n", newline).encode(encoding))
    assert Flow.load(path).to_json() == Flow.from_yaml(REFUNDS).to_json()


def test_a_guessed_encoding_warns(tmp_path):
    (tmp_path / "flow.yaml").write_bytes(REFUNDS.encode("cp1252"))
    with pytest.warns(UserWarning, match="Windows-1252"):
        assert "café" in Flow.load(tmp_path / "flow.yaml").nodes[3].prompt


@pytest.mark.parametrize(
    ("old", "new", "line", "advice"),
    [
        ("target: pay", "target: pya", 18, "unknown node 'pya' (did you mean 'pay'?)"),
        ("- source: lookup", "- source: lokup", 17, "did you mean 'lookup'?"),
        ("tool_name: refund", "tool_name: refnud", 7, "unknown tool 'refnud' (did you mean 'refund'?)"),
        ("type: prompt", "type: promt", 11, "did you mean 'prompt'?"),
        ("human_in_the_loop", "humanInLoop", 13, "did you mean 'human_in_the_loop'?"),
        ("human_in_the_loop: true", "human_in_the_loop: maybe", 13, "true or false"),
        ("human_in_the_loop: true", "tools: [refunds]", 13, "did you mean 'refund'?"),
        ("human_in_the_loop: true", "tools: refund", 13, "must be a list"),
        ("human_in_the_loop: true", "target: pay", 13, "belongs on a jump node"),
        ("human_in_the_loop: true", "type: tool", 13, "'type' is on line 11 too"),
        ("tool_name: refund", "tool_name: refund\n    toolName: refund", 8, "twice"),
        ("edges:", "edgs:", 14, "did you mean 'edges'?"),
        ("amount:", "amout:", 9, "no parameter 'amout' (did you mean 'amount'?)"),
        ("name: explain", "name: pay", 10, "duplicate name"),
        ("    tool_name: refund\n", "", 5, "needs `tool_name`"),
        ("    target: pay\n", "", 17, "needs `target`"),
        ("    condition: memory.order.total <= 100\n", "", 17, "a plain edge already"),
        (" memory.order.total <= 100", "", 19, "`condition` is empty"),
        ("<= 100", "<= 100\n    prompt: Cheap", 20, "not both"),
        ("<= 100", "<= 100\n    type: stepForward", 20, "takes no `condition`"),
        ("<= 100", "<= 100\n    type: logical", 20, "unknown type"),
        ("<= 100", "=== 100", 19, "`===` is `==` here"),
        ("condition: memory", "condition: state.memory", 19, "`state.memory` is `memory`"),
        ("condition: memory", "condition: !memory", 19, "in quotes"),
        ("total <=", "totl <=", 19, "memory.order.totl is not in the schema (did you mean 'total'?)"),
        ("memory.order.total <=", "tools.explain.x <=", 19, "names no tool node"),
        ("{memory.order.total}", "{tools.find_order.total}", 9, "the node's name, not the tool's"),
        ("{memory.order.total}", "{{memory.order.total}}", 9, "single braces"),
        ("{memory.order.total}", "{memory.order.total} euros", 9, "in quotes"),
        ("{memory.order.id}", "{memory.ordr.id}", 12, "did you mean 'order'?"),
        ("    type: prompt", "\ttype: prompt", 11, "spaces, not tabs"),
        ("name: refunds", "```yaml\nname: refunds", 1, "Markdown fence"),
        ("name: refunds", "name:\xa0refunds", 2, "no-break space"),
        ("café", "caf\x00", 12, "control characters"),
        ("type: trigger", "type: junction", 2, "No flow has a trigger"),
        ("<= 100\n", "<= 100\n---\nname: other\n", 21, "one flow in each file"),
    ],
)
def test_a_mistake_gives_the_file_the_line_and_advice(tmp_path, old, new, line, advice):
    path = tmp_path / "refunds.yaml"
    path.write_text(REFUNDS.replace(old, new), encoding="utf-8")
    with pytest.raises(SchemaError) as caught:
        graph(path)
    assert str(caught.value).startswith(f"{path}, line {line}: ")
    assert advice in str(caught.value)


BOMB = "a0: &a0 [x]\n" + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n},' * 9}]\n" for n in range(30))
ALIAS_TOWER = "a0: &a0 [x]\n" + "".join(f"a{n + 1}: &a{n + 1} {'[' * 50}*a{n}{']' * 50}\n" for n in range(40))
UNREADABLE = {
    "is empty": "# nothing\n",
    "must be a mapping": "- a",
    "must be a list": "nodes: {a: {type: trigger}}",
    "has no nodes": "nodes: []",
    "too large": BOMB,
    "nested more than": "[" * 100 + "]" * 100,
    "levels deep": ALIAS_TOWER,
    "no complete anchor": "nodes: &a [*a]",
    "as a tag": "nodes: !!python/tuple []",
    "larger than 1 MiB": "#" * 2**21,
}


@pytest.mark.parametrize("problem", UNREADABLE)
def test_text_that_is_no_flow_is_refused(problem):
    with pytest.raises(SchemaError, match=problem):
        Flow.from_yaml(UNREADABLE[problem])


@pytest.mark.parametrize(
    "text",
    [
        "{memory.order.items.0.sku} {memory.order.items[0].sku} {memory.payment.last4} {memory.by_sku.a.sku}",
        "{memory.loose.x.y} {memory.anything.x.0} {trigger.x.y} {system.currentTime} {memory}",
        'Answer as {"order":{memory.order}} or {name} or {user.name}',
    ],
)
def test_paths_that_may_exist_are_accepted(text):
    assert graph(prompting(text)).nodes["say"].prompt == text


@pytest.mark.parametrize(
    ("text", "advice"),
    [
        ("{memory.order.items.sku}", "not in the schema"),
        ("{memory.order.items.0.skus}", "did you mean 'sku'"),
        ("{memory.order.items.length}", r"size\(x\)"),
        ("{memory.order.total.cents}", "not in the schema"),
        ("{memory.order.orderId}", "'id', not its alias"),
        ("{memory.payment.last5}", "did you mean 'last4'"),
        ("{memory.by_sku.a.price}", "the fields there are sku"),
        ("{system.time}", "current_time"),
        ("{memroy.order}", "did you mean {memory.order}"),
        ("{state.memory.order}", "write {memory.order}"),
        ("{{memory.order}}", "single braces"),
        ("{memory.order.total * 2}", "a dotted path and nothing else"),
    ],
)
def test_paths_that_cannot_exist_are_refused(text, advice):
    with pytest.raises(SchemaError, match=advice):
        graph(prompting(text))


def test_without_a_schema_any_memory_path_is_accepted():
    assert list(graph(prompting("{memory.a.0.b}"), schema=None).nodes) == ["start", "say"]


@pytest.mark.parametrize("schema", [{"type": "object"}, {"properties": {}, "additionalProperties": True}])
def test_a_tool_with_open_parameters_takes_any(schema):
    flow = Flow("f", [START, Node("call", "tool", tool_name="t", parameters={"x": 1})])
    assert graph(flow, tools={"t": schema}).nodes["call"].parameters == {"x": 1}


def test_a_folder_loads_in_order_and_jumps_cross_its_flows(tmp_path):
    (tmp_path / "b.YML").write_text("nodes: [{name: hub, type: junction}, {name: hook, type: trigger}]")
    (tmp_path / "c.yaml").write_text("nodes: [{name: first, type: junction}]")
    jumps = [f"{{name: to_{target}, type: jump, target: {target}}}" for target in ("b", "c", "hub")]
    (tmp_path / "a.yaml").write_text(f"nodes: [{', '.join(jumps)}, {{name: start, type: trigger}}]")
    (tmp_path / "._a.yaml").write_bytes(b"\x00\x05")
    (tmp_path / "notes.txt").write_text("not a flow")
    built = graph(str(tmp_path))
    assert [flow.name for flow in built.flows] == ["a", "b", "c"]
    assert built.entry == START
    assert [built.target(node) for node in built.flows[0].nodes[:3]] == ["hook", "first", "hub"]


@pytest.mark.parametrize(
    ("other", "problem"),
    [
        (Flow("other", [START]), "Node 'start': duplicate name"),
        (Flow("main", [Node("a", "junction")]), "Flow 'main': duplicate name"),
        (Flow("other", [Node("a", "jump", target="mian")]), "did you mean 'main'"),
        (Flow("other", [Node("a", "junction")], [Edge("a", "main")]), "only a jump goes to a flow"),
        ({"nodes": []}, "takes Flow objects"),
    ],
)
def test_flows_must_fit_together(other, problem):
    with pytest.raises(SchemaError, match=problem):
        graph([Flow("main", [START]), other])


def test_a_wrong_path_is_explained(tmp_path):
    with pytest.raises(SchemaError, match="holds no .yaml"):
        graph(tmp_path)
    (tmp_path / "refunds.yml").write_text(REFUNDS)
    with pytest.raises(SchemaError, match="did you mean 'refunds.yml'"):
        graph(tmp_path / "refunds.yaml")
    with pytest.raises(SchemaError, match="use Flow.from_yaml"):
        graph(REFUNDS)


def test_no_flows_import_neither_yaml_nor_cel():
    code = (
        "import sys; from stateline.flows import Graph; from stateline.state.schema import Schema;"
        "print(Graph((), {}, Schema()).entry, {'yaml', 'cel'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "None set()"


@pytest.mark.parametrize(
    ("old", "new", "advice"),
    [
        ("- source: lookup", "- from: lookup", "did you mean 'source'"),
        ("target: pay", "to: pay", "did you mean 'target'"),
        ("tool_name: refund", "tool: refund", "did you mean 'tool_name'"),
        ("memory.order.total <=", "total <=", "a path starts with memory"),
    ],
)
def test_advice_goes_by_meaning_where_the_spelling_misleads(old, new, advice):
    with pytest.raises(SchemaError, match=advice):
        Flow.from_yaml(REFUNDS.replace(old, new))


@pytest.mark.parametrize("path", ["order.id", "order.total"])
def test_a_memory_path_without_its_root_warns(path):
    with pytest.warns(UserWarning, match=rf"line \d+.*left as it is.*\{{memory.{path}\}}"):
        graph(Flow.from_yaml(REFUNDS.replace(f"{{memory.{path}}}", f"{{{path}}}")))


@pytest.mark.filterwarnings("error")
def test_other_braces_do_not_warn():
    graph(Flow.from_yaml(REFUNDS.replace("{memory.order.id}", "{greeting} {a.b}")))


def test_a_path_in_place_of_yaml_is_explained(tmp_path):
    for path in (tmp_path / "refunds.yaml", "flows/refunds.yml"):
        with pytest.raises(SchemaError, match=r"use Flow\.load"):
            Flow.from_yaml(path)


def test_yaml_in_bytes_is_read_and_refused_as_text_is():
    assert Flow.from_yaml("nodes: [{name: Zoë, type: trigger}]".encode()).start.name == "Zoë"
    for data, problem in (b"nodes:\n\t- x", "line 2.*not tabs"), (b"name: a\nnodes: \x01", "line 2.*control"):
        with pytest.raises(SchemaError, match=problem):
            Flow.from_yaml(data)
