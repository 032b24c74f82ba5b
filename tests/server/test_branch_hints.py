from tests.server.conftest import OPERATOR, problem


async def test_only_the_owner_and_the_operator_are_told_the_nearest_branch(ann, agent):
    for id in ("s", "bobs"):
        await agent.session(id).fork("retry")

    async def told(id, branch, **options):
        return problem(await ann.get(f"/sessions/{id}?branch={branch}", **options), 404)["detail"]

    assert "did you mean 'retry'" in await told("s", "rerty")
    assert "did you mean 'retry'" in await told("bobs", "rerty", headers=OPERATOR)
    for branch in ("rerty", "retry", "mian"):
        absent = (await told("none", branch)).replace("none", "bobs")
        assert await told("bobs", branch) == absent
        turn = await ann.post(f"/sessions/bobs/turns?branch={branch}", json={"input": "Hi"})
        assert problem(turn, 404)["detail"] == absent
