import contextlib
import re

import pytest

from stateline import Agent, ConflictError, EncryptionKeyError, Event, Sessions, StoreError
from stateline.sessions import archive
from stateline.state.errors import DamageError
from stateline.state.messages import as_messages
from stateline.stores import Query, open_store
from stateline.stores.encryption.keys import VARIABLE
from stateline.testing import ScriptedModel
from tests.privacy.helpers import NEW, OLD, OTHER, at_rest, bodies, faults, said, sql, tables
from tests.support import airline
from tests.support.first_methods import FirstMethods

both = pytest.mark.both_databases


def opened(store, *keys, **options):
    return Sessions(store=store, encryption_keys=list(keys) or None, **options)


async def fill(sessions, id="s"):
    session = await sessions.create(id, messages=[said("walrus", id="m")], config={"instructions": "narwhal"})
    for number in range(3):
        await session.update(
            memory={"note": f"pelican {number}" * 500}, metadata={"a": "heron"}, key=f"k{number}"
        )
    return session


@both
@pytest.mark.parametrize("later", [False, True], ids=["from the start", "by rekey"])
async def test_no_word_of_the_airline_conversations_is_at_rest(store, some, later):
    recordings = some(airline.conversations(), 40)
    async with opened(store, *[NEW][later:]) as sessions:
        for recording in recordings:
            conversation = archive.Conversation.of(recording["id"], as_messages(recording["messages"]), {})
            await archive.add(sessions, conversation)
        found = [hit.message.id for hit in await sessions.search("baggage insurance")]
    plain = bodies(store) if later else set()
    async with opened(store, NEW) as sessions:
        if later:
            assert b"insurance" in at_rest(store)
            assert await sessions.rekey() > 0
            assert sql(store, "SELECT count(*) FROM {s}entries") == [(0,)]
        assert [hit.message.id for hit in await sessions.search("baggage insurance")] == found != []
        stored = at_rest(store)
        assert faults(sessions) == []
        assert not [body for body in plain if body[-24:] in stored or body[-24:].hex().encode() in stored]
        for recording in recordings:
            await sessions.delete(recording["id"])
        await sessions.rekey()
    # The database's own words, such as "version", are in an empty one too.
    own = set(re.findall(rb"[a-z]{7,}", at_rest(store).lower() + str([r["id"] for r in recordings]).encode()))
    text = " ".join(m["content"] or "" for recording in recordings for m in recording["messages"])
    words = {
        word for word in re.findall(rb"[a-z]{7,}", text.lower().encode()) if not any(word in o for o in own)
    }
    runs = b" ".join(set(re.findall(rb"[a-z]{7,}", stored.lower())) - own)
    assert len(words) > 100 and [word for word in words if word in runs] == []


@both
@pytest.mark.parametrize("keys", [[], [OTHER]], ids=["missing", "wrong"])
async def test_without_the_key_nothing_is_read_or_written(store, keys):
    async with opened(store, OLD) as sessions:
        await fill(sessions)
    before = tables(store)
    for act in (
        lambda s: s.create("new"),
        lambda s: s.open("s").get(),
        lambda s: s.open("s").update(memory={"a": 1}),
        lambda s: s.open("s").claim("ann"),
        lambda s: s.open("s").redact("walrus"),
        lambda s: s.list(),
        lambda s: s.search("walrus"),
        lambda s: s.delete("s"),
        lambda s: s.rekey(),
    ):
        async with opened(store, *keys) as sessions:
            with pytest.raises(EncryptionKeyError, match=VARIABLE) as caught:
                await act(sessions)
        assert OTHER not in str(caught.value)
    assert tables(store) == before
    assert sql(store, "SELECT count(*) FROM {s}followers") == [(0,)]


@both
async def test_a_process_that_was_connected_before_the_switch_writes_nothing_more(store, caplog):
    async with opened(store) as keyless, opened(store, NEW) as keyed:
        session = await fill(keyless)
        await keyless.search("walrus")
        before = tables(store)
        assert (await keyed.open("s").get()).messages[0].text == "walrus"
        assert tables(store) == before  # Reading switches nothing on.

        await fill(keyed, "t")
        assert "stateline rekey" in caplog.text
        assert sql(store, "SELECT count(*) FROM {s}entries WHERE branch IS NOT NULL") == [(0,)]
        before = tables(store)
        for act in (keyless.create("u"), session.update(memory={"a": 1}), keyless.open("t").get()):
            with pytest.raises(EncryptionKeyError):
                await act
        assert tables(store) == before


@both
async def test_a_key_is_rotated_with_ids_and_idempotency_keys_intact(store):
    async with opened(store) as plain:
        await fill(plain, "plain")
    async with (
        opened(store, OLD, NEW) as behind,
        opened(store, NEW, OLD) as ahead,
        opened(store, OLD, name="b") as b,
    ):
        await (await fill(b)).fork("side", at=2)
        await fill(behind)
        await ahead.open("s").update(messages=[said("seal", id="m")])
        assert [m.text for m in (await behind.open("s").get()).messages] == ["seal"]
        async with opened(store, NEW) as early:
            with pytest.raises(EncryptionKeyError):
                await early.list()

        rows, steps = ahead.store.rows(Query("default")), []
        assert await ahead.rekey(progress=lambda *step: steps.append(step)) == 12
        assert (steps[-1], await ahead.rekey(), ahead.store.rows(Query("default"))) == ((4, 4), 0, rows)
        with pytest.raises(EncryptionKeyError, match="retired"):
            await behind.open("s").update(memory={"a": 1})
    async with opened(store, OLD, NEW) as late:
        with pytest.raises(EncryptionKeyError, match="retired"):
            await late.create()
    for name, id in (("default", "s"), ("default", "plain"), ("b", "s")):
        async with opened(store, NEW, name=name) as sessions:
            with pytest.raises(ConflictError):
                await sessions.open(id).update(memory={"other": 1}, key="k1")
            assert len((await sessions.open(id).update(messages=[said("new", id="m")])).messages) == 1
            assert faults(sessions) == []
    async with opened(store, OLD, NEW) as back:
        assert await back.rekey() > 12


@both
@pytest.mark.parametrize("source", ["version", "session", "snapshot", "plain", "flipped"])
async def test_a_body_that_is_moved_or_swapped_is_refused(store, source):
    def body(session, version, column="body"):
        where = "branch = (SELECT id FROM {s}branches WHERE session = ?) AND version = ?"
        return sql(store, f"SELECT {column} FROM {{s}}commits WHERE {where}", session, version)[0][0]

    async with opened(store) as plain:
        for id in "st":
            await fill(plain, id)
    swapped = {"plain": body("s", 2)}
    async with opened(store, NEW, cache_bytes=0) as running, opened(store, NEW) as other:
        await running.open("s").get(at=2)
        await other.rekey()
        own = body("s", 2)
        swapped |= {"version": body("s", 3), "session": body("t", 2), "snapshot": body("s", 2, "snapshot")}
        swapped["flipped"] = own[:-1] + bytes([own[-1] ^ 1])
        assert sql(store, "UPDATE {s}commits SET body = ? WHERE body = ? RETURNING 1", swapped[source], own)
        for sessions in (running, other):
            with pytest.raises(DamageError):
                [_ async for _ in sessions.open("s").history()]
            assert faults(sessions)[0][1:4] == ("s", "main", 2)
    async with opened(store, OTHER, NEW) as sessions:
        with pytest.raises(DamageError):  # A rekey does not make it authentic.
            await sessions.rekey()
        await sessions.delete("s")
        await sessions.rekey()


class Rewriting(FirstMethods):
    """A user's store that can be rewritten, and has no backlog."""

    def rewrite(self, *args):
        return self.inner.rewrite(*args)


@pytest.mark.parametrize("kind", [open_store, Rewriting])
async def test_a_handlers_error_is_sealed_and_an_earlier_one_goes_with_a_rekey(store, kind):
    def failing(keys, text):
        agent = Agent(model=ScriptedModel([]), store=kind(store), encryption_keys=keys)
        agent.on(Event.STATE_CHANGED, durable="crm")(lambda event: int(text))
        return agent

    for keys, id, text in ((None, "a", "walrus"), ([NEW], "b", "narwhal")):
        async with failing(keys, text) as agent:
            await agent.deliver()
            await (await agent.sessions.create(id)).update(memory={"a": 1})
            await agent.deliver()
            [behind] = await agent.sessions.deliveries.list(session_id=id)
            assert text in behind.error
            assert (text.encode() in at_rest(store)) == (keys is None)
    async with failing([NEW], "1") as agent:
        await agent.sessions.rekey()
        assert b"walrus" not in at_rest(store)
        await agent.sessions.deliveries.retry("crm")
        assert await agent.deliver() == 2


async def test_a_store_with_only_the_first_methods_is_encrypted_but_cannot_be_rewritten(store):
    with contextlib.closing(FirstMethods(store)) as inner:
        async with opened(inner, NEW) as sessions:
            session = await fill(sessions)
            for act in (session.redact("walrus"), sessions.rekey()):
                with pytest.raises(StoreError, match="FirstMethods cannot .* `rewrite`"):
                    await act
        assert b"walrus" not in at_rest(store)
        with pytest.raises(EncryptionKeyError):
            await opened(inner).create()


@pytest.mark.parametrize(
    "keys",
    [[], "", ["hunter2"], [NEW[:-1]], [NEW, None], NEW.encode(), 7],
    ids=lambda keys: type(keys).__name__,
)
def test_a_bad_key_is_refused_and_not_quoted(keys):
    with pytest.raises(EncryptionKeyError, match="encryption_keys") as caught:
        Sessions(store=":memory:", encryption_keys=keys)
    assert "hunter2" not in str(caught.value) and NEW[:-1] not in str(caught.value)


def test_the_commands_take_keys_from_the_environment_and_an_agent_keeps_its_own(cli, monkeypatch, folder):
    cli("import", "-", stdin='{"id": "a", "messages": [{"role": "user", "content": "walrus"}]}')
    assert "keygen" in cli("rekey").error
    monkeypatch.setenv(VARIABLE, f"{(key := cli('keygen').out.strip())}, {OLD}")
    assert cli("rekey", "--json").json == {"sealed": 2}
    assert "walrus" in cli("search", "walrus").out and "no faults" in cli("check").out
    assert "no index" in cli("index").out
    monkeypatch.delenv(VARIABLE)
    for command in ("sessions", "check", "export", "approvals", "prune"):
        assert VARIABLE in cli(command).error

    (folder / "app.py").write_text(
        "from stateline import Agent; from stateline.testing import ScriptedModel\n"
        f"agent = Agent(model=ScriptedModel(['Hello.']), store='own.db', encryption_keys=[{key!r}])"
    )
    assert "Hello." in cli("chat", "app.py:agent", "--store", "other.db", stdin="narwhal\n").out
    assert VARIABLE in cli("sessions", "--store", "other.db").error
