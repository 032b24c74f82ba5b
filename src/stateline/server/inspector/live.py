"""Following a branch and writing to it, in short requests.

A browser opens only six connections to a server, for all its windows together. A stream for each window, or
for each message that waits for its turn, would leave none for Stop.
"""

import asyncio
import contextlib
from collections.abc import AsyncIterator

from fastapi import APIRouter, Response

from stateline.log import scopes
from stateline.log.commit import REDACTED, Commit
from stateline.log.head import Head
from stateline.log.update import Update, digest
from stateline.runtime.turn import TextDelta
from stateline.server.bodies import Body
from stateline.server.deps import AgentDep, CallerDep, ServiceDep, TargetDep, Version
from stateline.server.replies import reply
from stateline.server.target import Target
from stateline.state.messages import Message
from stateline.state.values import Json, new_id
from stateline.stores import Query
from stateline.turns.work import Work

router = APIRouter(prefix="/sessions/{id}")
writes = APIRouter(prefix="/sessions/{id}")

HOLD_SECONDS = 1


@router.get("/pulse")
async def pulse(service: ServiceDep, target: TargetDep, caller: CallerDep, after: Version = None) -> Response:
    """What is going on now. If `after` is the newest version, it first waits a moment for a commit."""
    ref, branch = target.session.ref, target.row.branch
    if after == target.row.version and branch.id not in service.replies:
        with contextlib.suppress(TimeoutError), ref.ledger.subscriptions.follow(await ref.head()) as commits:
            await asyncio.wait_for(commits.after(target.row.version), HOLD_SECONDS)
    # Read these before the head, so that a reply that is stored meanwhile is in one of the two.
    replies = [Message("assistant", text, id=id) for id, text in service.replies.get(branch.id, {}).items()]
    family = await ref.ledger.rows(Query(branch.namespace, branch.session))
    versions = sorted(
        [row.branch.id, 0 if scopes.is_sub_session(row.branch) else row.version] for row in family
    )

    def shown(messages: list[Message]) -> list[Json]:
        return [seen.to_json() for message in messages if (seen := caller.view.message(message))]

    def read(head: Head) -> Response:
        work, shared = Work(head.doc), head.doc.get("shared", {})
        queued = [
            {
                "turn": id,
                "messages": shown(
                    [m for m in Update.from_json(each.update).messages if isinstance(m, Message)]
                ),
            }
            for id, each in work.queue.items()
            if not each.purpose.stop
        ]
        since = head.log.scan(after, head.version) if after and after < head.version else ()
        return reply(
            {
                "version": head.version,
                "stamp": digest(
                    head.version, versions, [scope.version for scope in scopes.of_head(head).values()]
                ),
                "redacted": any(REDACTED in entry.note for entry in since),
                "turn": work.turn_id,
                "queued": queued,
                "replies": shown(replies),
                "shared": {name: kind for kind, scope in shared.items() for name in scope["defaults"]},
            }
        )

    return await ref.read(read)


class Send(Body):
    text: str


@writes.post("/send")
async def send(service: ServiceDep, agent: AgentDep, target: TargetDep, body: Send) -> Response:
    """Reply as soon as the message is stored. Its turn goes on, and `pulse` has the reply's text."""
    session, key = target.session, f"inspector:{new_id()}"
    events = agent.stream(body.text, session_id=session.id, branch=session.branch, key=key, create=False)
    turn = service.tasks.start(_keep_text(service.tasks.relay(events), service.replies, target.row.branch.id))
    stored = asyncio.create_task(_stored(target, key))
    try:
        done, _ = await asyncio.wait([turn, stored], return_when=asyncio.FIRST_COMPLETED)
    finally:
        stored.cancel()
    if stored in done:
        stored.result()
    elif not await session.ref.read(lambda head: head.log.keyed(key, head.version)):
        turn.result()  # The message was refused. The failure of a turn that began is in the log instead.
    return reply({})


async def _stored(target: Target, key: str) -> None:
    async for commit in target.session.watch(after=target.row.version):
        if commit.key == key:
            return


async def _keep_text(events: AsyncIterator[object], replies: dict[int, dict[str, str]], branch: int) -> None:
    """Keep each reply's text until it is stored, so that a page that is loaded meanwhile can show it."""
    texts: dict[str, str] = {}
    try:
        async for event in events:
            replies[branch] = texts
            if isinstance(event, TextDelta):
                texts[event.message_id] = texts.get(event.message_id, "") + event.text
            elif isinstance(event, Commit):
                for message in event.messages:
                    texts.pop(message.id, None)
    finally:
        if replies.get(branch) is texts:
            del replies[branch]
