"""`If-Match` on turns, decisions and cancels holds as they commit."""

import pytest

from stateline import run_sync
from stateline.testing import ScriptedModel
from tests.server import shop
from tests.server.conftest import OPERATOR, SSE, ok, problem

REQUESTS = {
    "turn": ("/turns", {"input": "Hi"}, {}),
    "streamed turn": ("/turns", {"input": "Hi"}, SSE),
    "approve": ("/approvals/{}/approve", None, {}),
    "deny": ("/approvals/{}/deny", None, {}),
    "cancel": ("/cancel", None, {}),
}


@pytest.mark.parametrize("name", REQUESTS)
async def test_a_write_that_lands_just_before_the_commit_fails_if_match(agent, http, sqlite_store, name):
    asked = await agent.run("/refund pen", session_id="s")
    path, body, headers = REQUESTS[name]
    url, store = f"/sessions/s{path.format(asked.pending[0].id)}", agent.sessions.store
    append = store.append

    def overtaken(writes):
        store.append = append
        run_sync(other.update_state("s", memory={"cart": "ink"}))
        return append(writes)

    async def post():
        etag = (await http.get("/sessions/s")).headers["etag"]
        return await http.post(url, json=body, headers=headers | {"If-Match": etag})

    async with shop.make(store=sqlite_store) as other:
        store.append = overtaken
        problem(await post(), 412)
    state = await agent.get_state("s")
    assert (state.version, state.pending) == (asked.state.version + 1, asked.pending)
    assert (await post()).status_code == 200
    assert (await agent.get_state("s")).version > state.version + (name != "cancel")


async def test_the_operator_finds_and_resumes_a_failed_turn(agent, ann, caplog):
    problem(await ann.post("/sessions/s/turns", json={"input": "/fail"}), 502)
    assert caplog.messages[-1].startswith("Session 's': ModelError")
    assert [each["id"] for each in ok(await ann.get("/sessions?failed=true", headers=OPERATOR))["items"]] == [
        "s"
    ]
    agent.model = ScriptedModel(["Back."])
    problem(await ann.post("/sessions/s/resume"), 403)
    problem(await ann.post("/sessions/s/resume", headers=OPERATOR | {"If-Match": "1"}), 412)
    assert ok(await ann.post("/sessions/s/resume", headers=OPERATOR))["response"] == "Back."
    assert (await ann.post("/sessions/s/resume", headers=OPERATOR)).status_code == 204


async def test_a_repeat_with_its_key_gets_the_first_turn_although_its_if_match_is_stale(agent, http):
    await agent.sessions.create("s")
    request = {"json": {"input": "/add pen"}, "headers": {"If-Match": "1", "Idempotency-Key": "k"}}
    first = ok(await http.post("/sessions/s/turns", **request))
    assert ok(await http.post("/sessions/s/turns", **request)) == first
