import gzip
import json

import pytest

from stateline import Agent, Sessions, run_sync
from stateline.sessions import archive
from stateline.testing import ScriptedModel
from tests.cli.conftest import CHAT
from tests.conftest import data_path

A, B = {"id": "a", "messages": CHAT}, {"id": "b", "messages": CHAT[1:2]}
LINES = "".join(json.dumps(each, ensure_ascii=False) + "\n" for each in (A, B))


def test_the_airline_conversations_survive_import_then_export(cli):
    path = data_path("airline/conversations.jsonl")
    recorded = [json.loads(line) for line in path.read_bytes().splitlines()]
    assert len(cli("import", str(path), "--json").json["imported"]) == 100
    assert cli("export", "--format", "openai").lines == recorded
    assert len(cli("sessions", "--json").json) == 100


SAVED = {
    "array": json.dumps([A, B], indent=2).encode(),
    "concatenated": (json.dumps(A, indent=2) + json.dumps(B, indent=2)).encode(),
    "commas": LINES.replace("\n", ",\n").encode(),
    "blank lines": ("\n" + LINES.replace("\n", "\n \n")).encode(),
    "pasted": f"```json\n// Two chats\n{LINES}```\n".encode(),
    "crlf": LINES.replace("\n", "\r\n").encode(),
    "cr": LINES.replace("\n", "\r").encode(),
    "joined files": b"".join(line.encode("utf-8-sig") for line in LINES.splitlines(keepends=True)),
    **{name: LINES.encode(name) for name in ("utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252")},
}


@pytest.mark.parametrize("form", SAVED)
def test_a_file_reads_the_same_however_it_was_saved(cli, folder, form):
    (folder / "in.json").write_bytes(SAVED[form])
    result = cli("import", "in.json")
    assert ("cp1252" in result.err) == (form == "cp1252")
    assert cli("export").lines == [A, B]


def test_another_encoding_can_be_named(cli):
    data = '[{"role": "user", "content": "Привет"}]'.encode("cp1251")
    cli("import", "-", "--encoding", "cp1251", stdin=data)
    assert cli("export").json["messages"][0]["content"] == "Привет"
    assert "no text encoding" in cli("import", "-", "--encoding", "nope", stdin=data).error


def test_without_an_id_the_same_messages_are_one_session_in_any_layout(cli):
    [id] = cli("import", "-", "--json", stdin=json.dumps(CHAT)).json["imported"]
    sorted_keys = json.dumps({"messages": CHAT}, sort_keys=True, indent=1)
    for text in (sorted_keys, json.dumps([CHAT]), "\n".join(map(json.dumps, CHAT))):
        assert cli("import", "-", "--json", stdin=text).json["unchanged"] == [id]
    assert cli("export").lines == [{"id": id, "messages": CHAT}]


@pytest.mark.parametrize("key", ["session_id", "conversationId"])
@pytest.mark.parametrize("layout", [json.dumps, lambda rows: "\n".join(map(json.dumps, rows))])
def test_a_table_of_messages_is_split_into_its_conversations(cli, key, layout):
    ids = [None, "a", 7, "a", 7, None]
    rows = [{"role": "user", "content": str(n), key: id} for n, id in enumerate(ids)]
    assert "line" in cli("import", "-", stdin=layout([*rows, {"role": "usr", "content": ""}])).error
    assert cli("import", "-", "--json", stdin=layout(rows)).json["imported"] == ["a", "7"]
    texts = {id: "".join(m["content"] for m in cli("export", id).json["messages"]) for id in "a7"}
    assert texts == {"a": "013", "7": "245"}
    assert cli("import", "-", "--json", stdin=cli("export").out).json["imported"] == []


def test_importing_twice_adds_nothing(cli):
    cli("import", "-", stdin=LINES)
    before = cli("sessions", "--json").json
    assert cli("import", "-", stdin=LINES).out == "Imported 0 conversations; 2 already there.\n"
    assert cli("sessions", "--json").json == before


def test_an_id_with_other_content_is_reported_and_left_alone(cli, imported):
    result = cli("import", "-", stdin=json.dumps([B | {"id": "a"}, B]))
    assert result.status == 1
    assert "'a' exists with other content" in result.err
    assert cli("export").lines == [A, B]


def test_other_keys_are_kept_as_metadata(cli):
    cli("import", "-", stdin=json.dumps({"id": 7, "messages": [], "title": "T", "metadata": {"k": 1}}))
    assert cli("show", "7", "--json").json["metadata"] == {"k": 1, "title": "T"}
    assert cli("import", "-", "--json", stdin=cli("export").out).json["unchanged"] == ["7"]


@pytest.mark.parametrize(
    ("bad", "said"),
    [
        ('{"messages": [{"role": "usr", "content": ""}]}', "line 3, messages.0.role: must be one of"),
        (
            '[{"messages": []},\n{"messages": [{"role": "user",\n"content": 5}]}]',
            "line 5, 1.messages.0.content",
        ),
        ('{"role": "user", "content": ""}\n{"role": "user"}', "line 4, content: must be text"),
        ('{"mesages": []}', "did you mean 'messages'"),
        ('{"ID": "x", "messages": []}', "did you mean 'id'"),
        ('{"id": "x"}', "line 3, messages: is missing"),
        ('{"id": "", "messages": []}', "line 3, id: must have 1 to"),
        ('{"id": "a", "messages": []}', "line 3: the id 'a' has other content on line 1"),
        ('{"messages": [], "messages": []}', "line 3: an object has the key 'messages' twice"),
        ('{"messages": [], "score": NaN}', "NaN"),
        (json.dumps([{"id": "m", "role": "user", "content": ""}] * 2), "1.id: is the id of an earlier"),
        ('{"messages": [', "line 3: is not JSON: the file ends"),
        ('{"messages": []\n{"messages": []}', "starts on line 3"),
        ('{"messages": [],}', "comma"),
        ("42", "line 3: must be a conversation"),
        pytest.param("[" * 200_000, "line 3: is nested too deeply", id="deep"),
        (b'{"id": "\xe9"}', "line 3: is not UTF-8"),
    ],
)
def test_a_bad_file_names_the_place_and_stores_nothing(cli, folder, bad, said):
    (folder / "in.jsonl").write_bytes(LINES.encode() + (bad if isinstance(bad, bytes) else bad.encode()))
    assert said in cli("import", "in.jsonl").error
    assert not (folder / "stateline.db").exists()


def test_an_empty_or_missing_file_is_an_error(cli):
    assert "holds no conversations" in cli("import", "-", stdin="\n").error
    assert "gone.json: No such file" in cli("import", "gone.json").error


def test_an_import_has_the_history_of_a_real_conversation(cli, imported):
    commits = cli("log", "a", "--json").json
    assert [c["author"] for c in commits] == [
        "import",
        "import",
        "user",
        "model",
        "tool:find",
        "model",
        "user",
    ]
    assert [len(c["messages"]) for c in commits] == [0, 1, 1, 1, 1, 1, 1]

    async def go_on():
        async with Agent(model=ScriptedModel(["Again."])) as agent:
            turns = [(t.first_version, t.last_version, t.status) async for t in agent.session("a").turns()]
            assert turns == [(3, 6, "done"), (7, 7, "done")]
            await agent.session("a").fork("retry", at=6)
            await agent.run("Once more", session_id="a", branch="retry")

    run_sync(go_on())
    [fork] = cli("export", "--branch", "retry").lines
    assert fork["messages"][:5] == CHAT[:5]
    assert fork["messages"][-1]["content"] == "Again."


def test_an_export_misses_no_session_that_is_written_to_meanwhile(cli):
    cli("import", "-", stdin=LINES)

    async def export():
        async with Sessions() as sessions:
            async for line in archive.export_all(sessions, "main", pytest.fail):
                await sessions.open("b").update(memory={"seen": line["id"]})
                ids.append(line["id"])

    ids = []
    run_sync(export())
    assert ids == ["a", "b"]


def test_the_wrong_kind_of_file_is_named(cli, imported, folder):
    elsewhere = "--store", "other.db"
    assert "gunzip" in cli("import", "-", *elsewhere, stdin=gzip.compress(LINES.encode())).error
    assert "is a database" in cli("import", "stateline.db", *elsewhere).error
    commits = cli("log", "a", "--json").out
    assert "export --format log" in cli("import", "-", *elsewhere, stdin=commits).error
    assert not (folder / "other.db").exists()
