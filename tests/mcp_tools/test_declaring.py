"""Names, schemas, results and options."""

import json
import subprocess
import sys

import pytest

from stateline import SchemaError
from stateline.mcp import HTTPServer, StdioServer
from tests.mcp_tools.helpers import KEY, call, plain


@pytest.fixture(scope="module")
def server():
    return plain("read", "write")


async def test_names_that_providers_refuse_are_mapped_and_called_by_their_own():
    names = ["files.read", "größe", "x" * 70 + "a", "x" * 70 + "b"]
    async with plain(*names) as server:
        tools = await server.tools(prefix="p_")
        assert [each.name for each in tools[:2]] == ["p_files_read", "p_gr__e"]
        assert [json.loads(await call(tools, each.name))["name"] for each in tools] == names


async def test_a_clash_names_both_tools():
    async with plain("a.b", "a/b") as server:
        with pytest.raises(SchemaError, match="'a.b' and 'a/b' would both be named 'a_b'"):
            await server.tools()
        assert [each.name for each in await server.tools(exclude=["a.b"])] == ["a_b"]


async def test_an_argument_may_have_any_name():
    arguments = dict.fromkeys(
        ["ctx", "self", "fn", "name", "arguments", "class", "dry-run", "$top", "a b"], 1
    )
    arguments["nothing"] = None
    async with plain({"name": "t", "inputSchema": {"properties": {key: {} for key in arguments}}}) as server:
        assert json.loads(await call(await server.tools(), "t", **arguments))["arguments"] == arguments


def having(schema, **more):
    return {"properties": {"x": schema}, **more}


DRAFT_7 = {"$schema": "http://json-schema.org/draft-07/schema#"}
SCHEMAS = {
    "empty": ({}, 1, None),
    "null": (None, 1, None),
    "null_keys": ({"type": "object", "properties": None, "required": None}, 1, None),
    "defs": (having({"$ref": "#/$defs/n"}, **{"$defs": {"n": {"type": "integer"}}}), 1, "one"),
    "draft_7": (having({"$ref": "#/definitions/n"}, definitions={"n": {"enum": [1]}}, **DRAFT_7), 1, 2),
    "unnamed_draft_7": (having({"items": [{"type": "integer"}]}), [1], ["one"]),
    "unnamed_draft_4": (having({"minimum": 0, "exclusiveMinimum": True}), 1, 0),
    "pattern": (having({"pattern": "^a"}), "ab", "b"),
    "javascript_pattern": (having({"type": "string", "pattern": r"^\p{L}+$"}), "é", 1),
}


@pytest.mark.parametrize("schema, good, bad", SCHEMAS.values(), ids=SCHEMAS)
async def test_schemas_load_as_servers_write_them(schema, good, bad):
    async with plain({"name": "t", "inputSchema": schema, "outputSchema": {"type": "array"}}) as server:
        tools = await server.tools()
        assert tools[0].parameters["type"] == "object" and "properties" in tools[0].parameters
        assert json.loads(await call(tools, "t", x=good))["arguments"] == {"x": good}
        assert bad is None or "Invalid arguments" in await call(tools, "t", x=bad)


async def test_only_a_schemas_own_pattern_is_dropped():
    glob = {"pattern": "*.py"}
    async with plain({"name": "t", "inputSchema": having({"default": glob, "enum": [glob]})}) as server:
        tools = await server.tools()
        assert tools[0].parameters["properties"]["x"] == {"default": glob, "enum": [glob]}
        assert json.loads(await call(tools, "t", x=glob))["arguments"] == {"x": glob}


async def test_a_broken_schema_names_its_tool_which_can_be_left_out():
    async with plain("good", {"name": "bad", "inputSchema": having({"$ref": "#/gone"})}) as server:
        with pytest.raises(SchemaError, match=r"Tool 'bad'.*/gone.*exclude=\['bad'\]"):
            await server.tools()
        assert [each.name for each in await server.tools(exclude=["bad"])] == ["good"]


def text(value):
    return {"type": "text", "text": value}


IMAGE = {"type": "image", "mimeType": "image/svg+xml", "data": "eHh4eA=="}


@pytest.mark.parametrize(
    "content, more, told",
    [
        ([], {}, ""),
        ([text("a"), text(" b ")], {}, "a\n b "),
        ([], {"structuredContent": {"n": 1}}, '{"n":1}'),
        ([text("Found one.")], {"structuredContent": {"n": 1}}, 'Found one.\n{"n":1}'),
        ([text("A file")], {"structuredContent": {"content": "A file"}}, "A file"),
        ([], {"isError": True}, "Error: the tool failed, and gave no reason."),
        ([], {"isError": True, "structuredContent": {"code": 4}}, 'Error: {"code":4}'),
        (
            [IMAGE],
            {"structuredContent": {"all": [IMAGE["data"]]}},
            '[image/svg+xml, 4 bytes, not shown]\n{"all":["[binary]"]}',
        ),
        ([{"type": "audio", "mimeType": "audio/wav", "data": "eHh4"}], {}, "[audio/wav, 3 bytes, not shown]"),
        ([{"type": "resource", "resource": {"uri": "file:///a", "text": "Inside"}}], {}, "Inside"),
        (
            [{"type": "resource", "resource": {"uri": "file:///a", "blob": "eHh4"}}],
            {},
            "[file:///a, binary, 3 bytes, not shown]",
        ),
        ([{"type": "resource_link", "uri": "file:///a", "name": "A"}], {}, "[Link to file:///a (A)]"),
    ],
)
async def test_what_the_model_reads(server, content, more, told):
    assert await call(await server.tools(images=True), "read", result={"content": content, **more}) == told


async def test_options_are_for_all_tools_or_for_those_named(server):
    async def settings(**options):
        return [(each.approval, each.timeout) for each in await server.tools(prefix="p_", **options)]

    assert await settings() == [(False, 300), (False, 300)]
    assert await settings(approval=True, timeout=None) == [(True, None), (True, None)]
    assert await settings(approval=["write"], timeout={"read": 5}) == [(False, 5), (True, 300)]


@pytest.mark.parametrize(
    "options, complaint",
    [
        ({"approval": ["wirte"]}, "`approval` names 'wirte'.*did you mean 'write'"),
        ({"approval": "write"}, "`approval` must be a bool"),
        ({"include": "read"}, "`include` must be a list"),
        ({"exclude": ["delete"]}, "Its tools: read, write"),
        ({"timeout": {"read": -1}}, "Tool 'read': `timeout` must be a positive"),
        ({"prefix": "my.server"}, "`prefix` may hold"),
        ({"trust_hints": "no"}, "`trust_hints` must be True or False"),
    ],
)
async def test_a_wrong_option_is_refused(server, options, complaint):
    with pytest.raises(SchemaError, match=complaint):
        await server.tools(**options)


@pytest.mark.parametrize(
    "make, complaint",
    [
        (lambda: StdioServer(f"server --key {KEY}"), "`command` is a list"),
        (lambda: StdioServer([]), "`command` is a list"),
        (lambda: StdioServer(["server"], env={"KEY": None}), "'KEY' is NoneType"),
        (lambda: StdioServer(["server"], connect_timeout=0), "connect_timeout"),
        (lambda: HTTPServer(f"127.0.0.1/{KEY}"), "`url` must be"),
        (lambda: HTTPServer(f"http://127.0.0.1:{KEY}"), "`url` must be"),
        (lambda: HTTPServer("http://127.0.0.1", headers={"X-Key": f"{KEY}\n"}), "'X-Key' must be one line"),
        (lambda: HTTPServer("http://127.0.0.1", headers={f"X-Key: {KEY}": ""}), "A name in `headers`"),
    ],
)
def test_a_wrong_server_is_refused_without_quoting_its_secrets(make, complaint):
    with pytest.raises(SchemaError, match=complaint) as caught:
        make()
    assert KEY not in str(caught.value)


def test_the_missing_extra_is_named():
    code = "import sys; sys.modules['mcp'] = None; import stateline.mcp"
    assert (
        "needs the 'mcp' extra"
        in subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stderr
    )
