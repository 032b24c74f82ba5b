"""The golden scenarios hold every kind of commit, so each of their sessions must replay as it went."""

from stateline.testing import replay
from tests.golden.scenarios import SCENARIOS
from tests.golden.world import World

USUAL = (
    *("steering", "cancel_in_a_tool", "failed_turn_resumed", "approvals_expire", "executor_approvals"),
    *(
        "decision_during_the_turn_that_asked",
        "plain_tool_taken_over_by_resume",
        "rewind_within_a_running_turn",
    ),
    *("goto_from_a_handler", "flow_with_prompt_edges", "voice_correction_in_a_flow", "triggers"),
)
# These change the agent in mid-session, so no one agent does all that was recorded.
DEPLOYS = ("flow_loses_its_node", "flow_with_typed_output", "queue_taken_over_after_a_migration")


def pytest_generate_tests(metafunc):
    every = [name for name in SCENARIOS if name not in DEPLOYS]
    metafunc.parametrize("name", every if metafunc.config.getoption("--all-data") else USUAL)


async def test_a_scenario_replays_as_it_went(name, store):
    async with World(store) as world:
        await SCENARIOS[name](world)
        agent, ran = world._agents[0], (len(world.effects), len(world.requests))
        for branch, *_ in world.rows():
            report = await replay(agent, branch.session, source=store, branch=branch.name, live="none")
            assert report.same and all(turn.same_reply for turn in report.turns), report.text()
        assert (len(world.effects), len(world.requests)) == ran
