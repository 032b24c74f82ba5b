import copy
import json
import re

import pytest

from stateline import StateValidationError
from stateline.cli.shapes import conversation
from stateline.state.results import Result
from tests.cli import shapes
from tests.cli.shapes import SAMPLES, text


def said(value):
    return [(message.role, message.text) for message in conversation(value).messages]


@pytest.mark.parametrize("shape", SAMPLES)
def test_each_shape_gives_the_same_conversation_and_loses_nothing(cli, shape):
    source = json.dumps(SAMPLES[shape])
    [id] = cli("import", "-", "--json", stdin=source).json["imported"]
    read = conversation(SAMPLES[shape])
    *system, ask, call, result, answer = read.messages
    assert [(m.role, m.text) for m in system] == [("system", shapes.SYSTEM)] * (shape != "adk")
    assert [(m.role, m.text) for m in (ask, call, result, answer)] == [
        ("user", shapes.ASK),
        ("assistant", ""),
        ("tool", shapes.RESULT),
        ("assistant", shapes.ANSWER),
    ]
    [made] = call.tool_calls
    assert (made.name, json.loads(made.arguments), made.id) == (
        "track",
        shapes.ARGUMENTS,
        result.tool_call_id,
    )
    if shapes.THOUGHT in source:
        assert call.extra["reasoning_content"] == shapes.THOUGHT
    if "iVBO" in source:
        assert ask.content[1] == {"type": "image_url", "image_url": {"url": shapes.IMAGE}}

    exported = cli("export").out
    stored = exported + json.dumps(cli("show", id, "--json").json["metadata"])
    assert set(re.findall(r"keep-\w+", stored)) == set(re.findall(r"keep-\w+", source))
    assert exported.count(shapes.ASK) == 1
    assert cli("import", "-", "--json", stdin=source + exported).json["unchanged"] == [id, id]


def test_a_system_prompt_key_stays_in_the_metadata_as_in_the_first_release():
    value = {"system_prompt": "Be brief.", "messages": [{"role": "user", "content": "Hi"}]}
    assert (said(value), conversation(value).metadata) == ([("user", "Hi")], {"system_prompt": "Be brief."})


def test_results_that_share_an_id_are_each_written_by_their_own_tool(cli):
    calls = [{"id": "0", "function": {"name": name}} for name in ("track", "refund")]
    results = [{"role": "tool", "tool_call_id": "0", "content": "Done"}] * 2
    source = {"id": "s", "messages": [{"role": "assistant", "tool_calls": calls}, *results]}
    cli("import", "-", stdin=json.dumps(source))
    assert re.findall(r"tool:\w+", cli("log", "s").out) == ["tool:track", "tool:refund"]


def test_an_adk_call_that_was_confirmed_has_its_last_result_and_no_call_of_adks_own():
    def event(author, kind, id, name, **more):
        return {"author": author, "content": {"parts": [{kind: {"id": id, "name": name, **more}}]}}

    events = [
        event("desk", "function_call", "c", "refund"),
        event("desk", "function_call", "k", "adk_request_confirmation", args={"hint": "keep-hint"}),
        event("desk", "function_response", "c", "refund", response={"error": "keep-unconfirmed"}),
        event("user", "function_response", "k", "adk_request_confirmation", response={"by": "keep-ann"}),
        event("desk", "function_response", "c", "refund", response={"ok": True}),
    ]
    call, result = conversation({"events": events}).messages
    assert ([made.name for made in call.tool_calls], result.text) == (["refund"], '{"ok": true}')
    assert set(re.findall(r"keep-(\w+)", str(result.metadata))) == {"hint", "unconfirmed", "ann"}


def test_a_file_that_a_pydantic_ai_tool_returned_is_an_attachment():
    image = {"kind": "binary", "data": "eHh4", "media_type": "image/png", "identifier": "keep-id"}
    part = {"type": "image_url", "image_url": {"url": "data:image/png;base64,eHh4"}}
    for content, parts in (image, [part]), ([{"n": 1}, image], [{"type": "text", "text": '{"n": 1}'}, part]):
        returned = {"part_kind": "tool-return", "tool_call_id": "c", "tool_name": "look", "content": content}
        [result] = conversation([{"kind": "request", "parts": [returned]}]).messages
        assert result.content == parts and "keep-id" in str(result.metadata)


def test_rows_of_one_conversation_keep_its_id_but_runs_of_pydantic_ai_do_not_clash(cli):
    row = json.dumps({"role": "user", "content": "Hi", "session_id": "a"})
    assert cli("import", "-", "--json", stdin=f"{row}\n{row}").json["imported"] == ["a"]
    prompts = ({"part_kind": "user-prompt", "content": text} for text in "xy")
    runs = (json.dumps([{"kind": "request", "conversation_id": "b", "parts": [part]}]) for part in prompts)
    assert len(cli("import", "-", "--json", stdin="\n".join(runs)).json["imported"]) == 2


def paths(value, path=()):
    yield path
    if isinstance(value, dict | list):
        for key in value if isinstance(value, dict) else range(len(value)):
            yield from paths(value[key], (*path, key))


@pytest.mark.parametrize("shape", SAMPLES)
def test_a_wrong_value_anywhere_is_kept_or_refused_but_never_a_crash(shape):
    refused = 0
    for *parents, key in filter(None, paths(SAMPLES[shape])):
        for wrong in (None, 7, "x", [[]], {"a": {}}):
            holder = value = copy.deepcopy(SAMPLES[shape])
            for parent in parents:
                holder = holder[parent]
            holder[key] = wrong
            try:
                conversation(value)
            except StateValidationError:
                refused += 1
    assert refused


def test_langchains_own_dumps_are_read():
    messages = pytest.importorskip("langchain_core.messages")
    from langchain_core.load import dumpd

    live = [
        messages.HumanMessage("Hi", name="ann"),
        messages.AIMessageChunk("", tool_calls=[{"id": "c", "name": "track", "args": {"n": 1}}]),
        messages.ToolMessage("No.", tool_call_id="c", status="error"),
        messages.ChatMessage("Bye", role="assistant"),
    ]
    for dump in (messages.messages_to_dict(live), dumpd(live), [m.model_dump() for m in live]):
        ask, call, result, answer = conversation(dump).messages
        assert (ask.role, ask.name, answer.role, answer.text) == ("user", "ann", "assistant", "Bye")
        assert [(c.name, c.arguments) for c in call.tool_calls] == [("track", '{"n": 1}')]
        assert Result.of(result) == Result("error", "No.")


def test_results_come_before_what_the_user_said_with_them():
    calls = [{"type": "tool_use", "id": id, "name": "f", "input": {}} for id in "ab"]
    results = [
        {"type": "tool_result", "tool_use_id": "a", "content": "No.", "is_error": True},
        {"type": "tool_result", "tool_use_id": "b"},
    ]
    value = [{"role": "assistant", "content": calls}, {"role": "user", "content": [text("Go on."), *results]}]
    assert said(value)[1:] == [("tool", "No."), ("tool", ""), ("user", "Go on.")]
    assert [Result.of(m).status for m in conversation(value).messages[1:3]] == ["error", "ok"]


def test_results_without_ids_find_their_calls_by_name_and_order():
    calls = [{"function_call": {"name": name}} for name in "fgf"]
    results = [{"function_response": {"name": name, "response": {}}} for name in "gff"]
    reply, *answers = conversation([shapes.event("a", *calls), shapes.event("a", *results)]).messages
    assert [m.tool_call_id for m in answers] == [reply.tool_calls[index].id for index in (1, 0, 2)]


@pytest.mark.parametrize("speaker", ["tool", "human", "ollama"])
def test_a_result_that_names_its_tool_answers_that_call(speaker):
    calls = "".join(f'<tool_call>{{"name": "{name}"}}</tool_call>' for name in "fgh")
    tags = "".join(f'<tool_response>{{"name": "{name}"}}</tool_response>' for name in ("g", "Ann", "h"))
    results = [{"from": speaker, "value": tags}]
    if speaker == "ollama":
        results = [{"role": "tool", "tool_name": name, "content": ""} for name in "gfh"]
    reply, *answers = conversation([{"from": "gpt", "value": calls}, *results]).messages
    assert [m.tool_call_id for m in answers] == [reply.tool_calls[index].id for index in (1, 0, 2)]


@pytest.mark.parametrize(
    "call",
    [
        {"type": "custom", "custom": {"name": "sh", "input": "ls"}},
        {"name": "sh", "arguments": {"input": "ls"}},
        {"type": "tool_call", "name": "sh", "args": {"input": "ls"}},
    ],
)
def test_a_chat_call_need_not_have_a_function(call):
    [reply] = conversation([{"role": "assistant", "tool_calls": [call]}]).messages
    assert [(c.name, c.arguments) for c in reply.tool_calls] == [("sh", '{"input": "ls"}')]


@pytest.mark.parametrize("rows", [[], ["a", "b"], [{"flight": "A"}], [{"type": "file", "file": "a.txt"}]])
def test_a_chat_result_may_be_any_list(rows):
    assert said([{"role": "tool", "tool_call_id": "c", "content": rows}]) == [("tool", json.dumps(rows))]


def test_a_chat_result_keeps_its_parts():
    parts = [{"type": "file", "file": {"file_id": "f"}}]
    assert conversation([{"role": "tool", "content": parts}]).messages[0].content == parts


def test_a_responses_body_keeps_listed_instructions_and_a_patchs_operation():
    patch = {"type": "apply_patch_call", "call_id": "c", "operation": {"path": "a"}}
    body = {"instructions": [{"role": "developer", "content": "Be brief."}], "output": [patch]}
    prompt, reply = conversation(body).messages
    assert (prompt.text, reply.tool_calls[0].arguments) == ("Be brief.", '{"path": "a"}')


def test_an_adk_image_keeps_its_url_if_any_model_can_fetch_it():
    urls = ("https://example.com/a.png", "gs://bucket/a.png")
    parts = [{"fileData": {"fileUri": url, "mimeType": "image/png"}} for url in urls]
    [message] = conversation([shapes.event("user", *parts)]).messages
    assert message.content == [{"type": "image_url", "image_url": {"url": urls[0]}}]
    assert urls[1] in str(message.metadata)


def test_a_call_that_is_not_json_stays_as_text():
    broken = "<tool_call>{'name': oops}</tool_call>"
    assert said([{"from": "gpt", "value": broken}]) == [("assistant", broken)]


def test_a_tools_list_of_records_is_not_taken_for_blocks():
    rows = [{"type": "file", "name": "a.txt"}]
    assert said([{"type": "function_call_output", "call_id": "c", "output": rows}]) == [
        ("tool", json.dumps(rows))
    ]


def test_a_chatgpt_tree_with_a_loop_or_no_current_node_is_read():
    mapping = {id: shapes.node(parent, "user", id) for id, parent in ("ab", "ba", "cb", "xy", "yx")}
    assert said({"mapping": mapping}) == [("user", "a"), ("user", "b"), ("user", "c")]


@pytest.mark.parametrize(
    "unknown",
    [
        {"instruction": "Add.", "input": "1 1", "output": "2"},
        {"contents": [{"role": "user", "parts": [{"text": "Hi"}]}]},
        [{"role": "assistant", "parts": [text("Hi")]}],
        {"messages": [{"speaker": "ann", "text": "Hi"}]},
        ["Hi"],
    ],
)
def test_any_other_shape_gets_a_list_of_the_known_ones(cli, unknown):
    error = cli("import", "-", stdin=json.dumps(unknown)).error
    assert all(
        name in error for name in ("Responses", "Anthropic", "LangChain", "ADK", "ShareGPT", "ChatGPT")
    )


@pytest.mark.parametrize(
    ("message", "problem"),
    [
        (
            {"role": "assistant", "contnet": "Hi"},
            "line 5, 0.contnet: is not a key of a message (did you mean",
        ),
        ({"role": "assistant", "content": "", "toolCalls": [1]}, "did you mean 'tool_calls'"),
        ({"value": "Hi", "from": "humn"}, "line 5, 0.from: must be human, gpt"),
        ({"kind": "response", "parts": 5}, "line 5, 0.parts: must be a list"),
    ],
)
def test_a_mistake_in_a_message_is_named(cli, message, problem):
    assert problem in cli("import", "-", stdin="\n" + json.dumps([message], indent=1)).error
