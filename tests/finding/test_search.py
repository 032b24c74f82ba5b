"""A search finds what the sessions hold now, in the same order on each database and by a scan."""

import asyncio
import json
import random
import re

import pytest

from stateline import Message, RemoveMessage, Sessions, StateValidationError
from stateline.log.scopes import HIDDEN
from stateline.stores import Query, Record, Write
from stateline.testing import ToolCall
from tests.conftest import data_path
from tests.finding.helpers import places, said, texts
from tests.support.airline import conversations
from tests.support.first_methods import FirstMethods

FINDS = {
    "KETTLES": "My blue kettle leaks",
    "cafe creme": "Un Café Crème, merci",
    "straße": "Die STRASSE ist lang",
    "zfa04y": "Code:ZFA04Y.",
    "ord_17-b": "See ord_17-b",
    "ord_18": "See ord_18-b",
    "水壶": "我的蓝色水壶坏了",
    "猫は": "うちの猫が好きです",
    "ｹﾄﾙ": "電気ケトルABC123を買った",
    "abc123": "電気ケトルABC123を買った",
    "주전자": "파란 주전자가 고장났어요",
    "केतली": "मेरी केतली टूट गई",
    "чайник": "Синий ЧАЙНИК",
    "to be or not": "To be, or not to be",
}


async def test_case_accents_endings_ids_and_scripts(sessions):
    await sessions.create("s", messages=said(*dict.fromkeys(FINDS.values())))
    for query, text in FINDS.items():
        assert await texts(sessions, query) == [text], query
    assert await texts(sessions, "the kettle is to be") == ["My blue kettle leaks"]
    assert await texts(sessions, "teapot") == []


async def test_tool_calls_and_results_are_searched_as_their_json_reads(sessions):
    call = Message("assistant", tool_calls=(ToolCall("find_order", {"city": "Zürich"}, id="c"),))
    result = Message("tool", json.dumps({"note": "late\nQX81PL 水壶"}), tool_call_id="c")
    await sessions.create("s", messages=[call, result], owner="ann")
    for query, message in {"zurich": call, "find_order": call, "QX81PL": result, "水壶": result}.items():
        [hit] = await sessions.search(query)
        assert (hit.session_id, hit.branch, hit.version, hit.message) == ("s", "main", 1, message)


async def test_any_text_is_a_query(sessions):
    await sessions.create("s", messages=said("kettle", "NEAR or AND"))
    draw = random.Random(1)
    pieces = [*"\"'*^:-+()[]{}\\|&!%_;?$\0\n \ud800\u0301\u202e🙂水ก", "NOT", "<->", "x" * 3000, "terms:"]
    for _ in range(40):
        noise = "".join(draw.choices(pieces, k=6))
        assert await texts(sessions, noise) in ([], ["NEAR or AND"])
        assert await texts(sessions, f"{noise} kettle {noise}") == ["kettle"]
    assert await texts(sessions, "") == []
    assert await texts(sessions, "NEAR(") == ["NEAR or AND"]
    assert await texts(sessions, "kettle " + " ".join(f"w{n}" for n in range(5000))) == ["kettle"]
    for options in ({"text": None}, {"text": "a", "limit": 0}, {"text": "a", "owner": 7}):
        with pytest.raises(StateValidationError, match=list(options)[-1]):
            await sessions.search(**options)


async def test_rare_words_and_neighbours_rank_a_message_higher(sessions):
    await sessions.create("helped", messages=said("Which nice colour?", "The old kettle"))
    await sessions.create("alone", messages=said("Which nice size?", "The old kettle"))
    await sessions.create("both", messages=said("Hello", "The kettle's colour"))
    await sessions.create("more", messages=said("Hello", "The old kettle"))
    hits = [(hit.session_id, hit.message.text) for hit in await sessions.search("kettle colour")]
    assert [id for id, _ in hits] == ["both", "helped", "helped", "more", "alone"]
    assert hits[1] == ("helped", "Which nice colour?")
    assert len(await sessions.search("kettle", limit=2)) == 2


async def test_it_sees_each_write_and_nothing_that_is_gone(sessions):
    session = await sessions.create("s", messages=said("apple", "pear"))
    assert await texts(sessions, "apple") == ["apple"]
    await session.update(messages=[Message("user", "plum", id="apple"), RemoveMessage("pear"), *said("fig")])
    assert sorted(await texts(sessions, "apple pear plum fig")) == ["fig", "plum"]
    await session.rewind(1)
    assert sorted(await texts(sessions, "apple pear plum fig")) == ["apple", "pear"]
    await sessions.delete("s")
    await sessions.create("s", messages=said("fig"))
    assert await texts(sessions, "apple pear plum fig") == ["fig"]


async def test_an_inherited_message_is_found_once_and_for_as_long_as_a_branch_has_it(sessions):
    main = await sessions.create("s", messages=said("apple"))
    await main.fork("a")
    await sessions.open("s", "a").update(messages=said("pear"))
    await sessions.open("s", "a").fork("b")
    assert await places(sessions, "apple pear") == [("s", "a"), ("s", "main")]
    await main.update(messages=[RemoveMessage("apple")])
    assert await places(sessions, "apple") == [("s", "a")]
    await sessions.open("s", "a").update(messages=[RemoveMessage("apple")])
    assert await places(sessions, "apple") == [("s", "b")]
    await main.delete_branch("b")
    assert await places(sessions, "apple") == []
    await main.fork("past", at=1)
    assert await places(sessions, "apple") == [("s", "past")]


async def test_owners_and_namespaces_are_kept_apart(sessions):
    for id, owner in {"a": "ann", "b": "bob", "guest": None}.items():
        await sessions.create(id, owner=owner, messages=said("kettle"))
    other = Sessions(store=sessions.store, name="other")
    await other.create("o", owner="ann", messages=said("kettle"))
    assert await places(other, "kettle") == [("o", "main")]
    assert await places(sessions, "kettle", owner="ann") == [("a", "main")]
    assert len(await places(sessions, "kettle")) == 3
    if hasattr(sessions.store, "set_owner"):
        await sessions.open("guest").claim("ann")
        assert await places(sessions, "kettle", owner="ann") == [("a", "main"), ("guest", "main")]


async def test_hidden_branches_and_damaged_sessions_are_passed_over(sessions, caplog):
    await sessions.create("s", messages=said("kettle"), memory={"a": 1})
    [row] = sessions.store.rows(Query("default"))
    [(_, body)] = sessions.store.read(row.branch.id, 0, 1, limit=1)
    hidden = row.branch._replace(id=1, session="parent", name=HIDDEN + "child")
    damaged = row.branch._replace(id=2, session="damaged")
    for branch, stored in ((hidden, body), (damaged, body[:-3])):
        assert sessions.store.append([Write(branch, 0, [Record(stored)], create=True)])
    assert await places(sessions, "kettle") == [("s", "main")]
    assert [summary.id for summary in await sessions.list(memory={"a": 1})] == ["s"]
    assert "'damaged'" in caplog.text


@pytest.mark.both_databases
@pytest.mark.parametrize("seed", range(2))
async def test_the_index_agrees_with_the_sessions_and_with_a_scan_after_any_edits(store, seed, monkeypatch):
    monkeypatch.setattr("stateline.finding.entries._COMMITS_AT_ONCE", 2)
    draw, colours = random.Random(seed), ["red", "green", "blue", "pink"]
    async with Sessions(store=store) as sessions, Sessions(store=FirstMethods(store)) as scanning:
        branches = [await sessions.create("s", owner="ann")]
        for step in range(70):
            branch = draw.choice(branches)
            state, text = await branch.get(), f"{draw.choice(colours)} thing{step}"
            match draw.choice(["add", "add", "add", "replace", "remove", "rewind", "fork"]):
                case "replace" if state.messages:
                    await branch.update(messages=[Message("user", text, id=draw.choice(state.messages).id)])
                case "remove" if state.messages:
                    await branch.update(messages=[RemoveMessage(draw.choice(state.messages).id)])
                case "rewind":
                    await branch.rewind(draw.randint(1, state.version))
                case "fork":
                    await branch.fork(f"f{step}", at=draw.randint(1, state.version))
                    branches.append(sessions.open("s", f"f{step}"))
                case _:
                    await branch.update(messages=said(text))
            if step % 5 == 4:
                held = {m.text for each in branches for m in (await each.get()).messages}
                options = {"limit": 99, "owner": draw.choice([None, "ann"])}
                hits = await sessions.search(" ".join(colours), **options)
                assert sorted(hit.message.text for hit in hits) == sorted(held)
                scores = [
                    (hit.message, hit.score) for hit in await scanning.search(" ".join(colours), **options)
                ]
                assert [(hit.message, hit.score) for hit in hits] == scores


@pytest.mark.both_databases
async def test_among_too_many_matches_those_with_rare_words_or_all_words_are_ranked(store, monkeypatch):
    monkeypatch.setattr("stateline.finding.search._MOST_RANKED", 10)
    async with Sessions(store=store) as sessions:
        common = [f"{word} n{n}" for word in ("blue", "kettle") for n in range(30)]
        await sessions.create("s", messages=said("blue kettle", "ZFA04Y", *common))
        assert await texts(sessions, "blue kettle", limit=1) == ["blue kettle"]
        assert await texts(sessions, "kettle ZFA04Y", limit=1) == ["ZFA04Y"]
        assert len(await texts(sessions, "kettle", limit=25)) == 25


@pytest.mark.both_databases
async def test_each_reservation_code_finds_every_session_that_has_it(store, some):
    having = {}
    async with Sessions(store=store) as sessions:
        for recording in some(conversations(), 8):
            await sessions.create(recording["id"], messages=recording["messages"])
        text = {r["id"]: json.dumps(r["messages"]) for r in some(conversations(), 8)}
        lists = re.findall(r"reservation(?:_id|s)\W+((?:[A-Z0-9]{6}\W+)+)", "".join(text.values()))
        for code in set(re.findall(r"\w{6}", " ".join(lists))):
            having[code] = {id for id in text if code in text[id]}
            assert {hit.session_id for hit in await sessions.search(code, limit=1000)} == having[code], code
    assert len(having) > 20
    print(len(having), "codes")


async def test_both_databases_and_a_scan_rank_the_dialogues_alike(sqlite_store, postgres_store, some):
    lines = data_path("dialogue-state/dialogues.jsonl").read_text("utf-8").splitlines()
    dialogues = {d["id"]: [turn["text"] for turn in d["turns"]] for d in map(json.loads, some(lines, 16))}
    queries = [turns[at] for turns in dialogues.values() for at in (0, 5)]

    async def rankings(store, queries):
        async with Sessions(store=store) as sessions:
            for id, turns in dialogues.items() if isinstance(store, str) else ():
                await sessions.create(
                    id, messages=[Message("user", t, id=f"m{n}") for n, t in enumerate(turns)]
                )
            found = [await sessions.search(query) for query in queries]
            return [[(hit.session_id, hit.message.id, hit.score) for hit in hits] for hits in found]

    sqlite, postgres = await asyncio.gather(
        rankings(sqlite_store, queries), rankings(postgres_store, queries)
    )
    assert sqlite == postgres and all(sqlite)
    assert await rankings(FirstMethods(sqlite_store), queries[:16]) == sqlite[:16]
    print(len(queries), "queries")
