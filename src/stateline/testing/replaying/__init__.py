"""Replay: a stored session's inputs and outside writes, sent again to a scratch store.

`recording.py` reads the log, `player.py` sends it again, and `effects.py` takes the place of the model or
the tools. The turns themselves are run by the ordinary runtime.
"""

import asyncio
from collections.abc import AsyncIterator, Sequence
from typing import Any, get_args

from stateline.agent.agent import Agent
from stateline.agent.settings import all_tools
from stateline.log.cache import Cache
from stateline.log.masks import mask_of
from stateline.state.errors import StateValidationError
from stateline.state.limits import check_id
from stateline.stores import StoreLike
from stateline.testing.replaying.effects import Live
from stateline.testing.replaying.masked import masked_turns
from stateline.testing.replaying.player import Player
from stateline.testing.replaying.report import ReplayReport as ReplayReport
from stateline.testing.replaying.source import find, opened, read


async def replay(
    agent: Agent[Any],
    id: str,
    *,
    source: StoreLike | None = None,
    branch: str = "main",
    live: Live = "model",
    deps: Any = None,
) -> ReplayReport:
    """Run a stored session again with this agent, and compare each turn. Nothing is written to `source`.

    Args:
        agent: The agent to try, such as one with a new prompt or new tools.
        id: The session's id.
        source: A database, or a file from `stateline export --format log`. By default, the agent's store.
        branch: The branch of the session.
        live: What really runs: the `"model"`, the `"tools"`, or `"none"`. The rest comes from the recording.
        deps: What tools get as `ctx.deps`, in place of the agent's `deps`.
    """
    [report] = [report async for report in replay_each(agent, [id], source, branch, live, deps)]
    return report


async def replay_each(
    agent: Agent[Any],
    ids: Sequence[str],
    source: StoreLike | None,
    branch: str,
    live: Live,
    deps: Any = None,
    masked: bool = False,
) -> AsyncIterator[ReplayReport]:
    """Replay several sessions. A wrong id is refused before any model is paid for."""
    if live not in get_args(Live):
        raise StateValidationError.at("live", f'must be "model", "tools" or "none", not {live!r:.40}')
    async with opened(agent, source, [check_id(id, "session_id") for id in ids]) as store:
        for row in [await find(agent, store, id, check_id(branch, "branch")) for id in ids]:
            turns = await Player(agent, await read(agent, store, row), live, deps).play()
            if masked:
                mask = await asyncio.to_thread(mask_of, store, Cache(store, 0), row)
                mask.places.update(agent.sessions.ledger.versions.secrets)
                mask.places.update(place for tool in all_tools(agent) for place in tool.secrets)
                turns = masked_turns(mask, turns)
            yield ReplayReport(row.branch.session, branch, turns)
