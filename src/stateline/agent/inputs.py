"""A caller's request for a turn, checked, and the transaction that admits it."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Any, TypedDict, get_args

from stateline.agent.handover import caller_for
from stateline.log.commit import Entry
from stateline.log.head import Head
from stateline.log.transaction import Transaction
from stateline.log.update import Patch, Update, as_patch
from stateline.runtime.stream import Channel
from stateline.runtime.turn import Turn
from stateline.sessions.sessions import initial_memory
from stateline.sessions.state import State, snapshot
from stateline.state.errors import SchemaError, StateValidationError, suggest
from stateline.state.limits import check_id
from stateline.state.merge import patched
from stateline.state.messages import Message, RemoveMessage, as_message, as_messages, said
from stateline.state.schema import MEMORY
from stateline.state.values import new_id
from stateline.threads import call
from stateline.turns import admission as inbox
from stateline.turns.admission import Input, Policy, Ticket, Worker

if TYPE_CHECKING:
    from stateline.agent.agent import Agent

OnBusy = Policy | Callable[[State[Any], Any], Any]


class RunOptions(TypedDict, total=False):
    session_id: str | None
    branch: str
    owner: str | None
    initial: Any
    memory: Patch | None
    config: Patch | None
    deps: Any
    key: str | None
    on_busy: OnBusy | None
    session_type: str


async def send(
    agent: "Agent[Any]",
    input: Input,
    given: object,
    output: Any,
    options: RunOptions,
    channel: Channel | None = None,
) -> Turn[Any]:
    """Check a caller's options, and see its input through a turn. `given` is the input in its own words."""
    check_options(options)
    id, key, initial = options.get("session_id"), options.get("key"), options.get("initial")
    id, branch = new_id() if id is None else id, options.get("branch", "main")
    job = agent._job(id, branch, options.get("deps"), output, options.get("owner"))
    memory, config = as_patch(options.get("memory"), "memory"), as_patch(options.get("config"), "config")
    request = TurnRequest(
        replace(input, update=replace(input.update, memory=memory, config=config)),
        check_policy(options.get("on_busy") or agent.on_busy),
        None if key is None else check_id(key, "key"),
        agent.initial if initial is None else initial,
        options.get("session_type", "text"),
    )
    ledger, caller = agent.sessions._ledger, caller_for(agent, replace(job, channel=channel))
    create = partial(ledger.new_branch, id, job.owner, agent.ttl) if branch == "main" else None
    try:
        return await caller.submit(request.open, create)
    except _Undecided as busy:
        state = snapshot(busy.head, ledger.versions)
    assert callable(request.policy)
    request.policy = check_policy(await call(request.policy, state, given), resolved=True)
    return await caller.submit(request.open, create)


class _Undecided(Exception):
    """The branch is busy, and the policy is the user's function, which must not run within a transaction."""

    def __init__(self, head: Head) -> None:
        self.head = head


@dataclass
class TurnRequest:
    input: Input
    policy: OnBusy
    key: str | None = None
    initial: object = None
    session_type: str = "text"

    def open(self, tx: Transaction, worker: Worker | None) -> Ticket:
        input = self.input if tx.head.version else self._create(tx)
        if self.key and (first := tx.repeats(self.key, self._digest())):
            return ticket_of(first)
        if callable(self.policy) and inbox.busy(tx, worker):
            raise _Undecided(tx.head)
        return inbox.admit(tx, input, "queue" if callable(self.policy) else self.policy, worker)

    def _digest(self) -> str:
        return self.input.update.digest(self.input.about.get("trigger"))

    def _create(self, tx: Transaction) -> Input:
        schema, input = tx.versions.schema, self.input
        memory = initial_memory(schema, self.initial)
        try:
            tx.create(memory, self.session_type)
        except StateValidationError:
            if not input.update.memory:
                raise
            # A required field may come with the first input.
            tx.create(patched(memory, input.update.memory, MEMORY, schema.shape), self.session_type)
            input = replace(input, update=replace(input.update, memory=None))
        tx.seal()
        return input


def ticket_of(first: Entry) -> Ticket:
    return Ticket(first.note.get("queued") or first.turn or "", first.version - 1)


def check_options(options: RunOptions) -> None:
    for unknown in options.keys() - RunOptions.__annotations__.keys():
        raise TypeError(f"A turn has no option {unknown!r}{suggest(unknown, RunOptions.__annotations__)}")


def check_policy(policy: Any, *, resolved: bool = False) -> Any:
    if policy not in get_args(Policy) and (resolved or not callable(policy)):
        hint = suggest(policy, get_args(Policy))
        raise SchemaError(f"`on_busy` is queue, reject, interrupt or steer, not {policy!r:.40}{hint}.")
    return policy


def user_input(input: object) -> Input:
    return Input(Update(messages=_messages(input), fresh=isinstance(input, str)))


def _messages(input: object) -> list[Message | RemoveMessage]:
    """The messages for text, content parts, a message, several messages, or None."""
    if input is None:
        return []
    if isinstance(input, str):
        return [said("user", input, ("input",))]
    parts = input if isinstance(input, list | tuple) else [input]
    if parts and all(isinstance(p, str) or (isinstance(p, Mapping) and "role" not in p) for p in parts):
        return [as_message({"role": "user", "content": parts}, ("input",))]
    if not parts or any(isinstance(part, int | float | bytes) for part in parts):
        raise StateValidationError.at("input", f"must be text, content parts or messages, not {input!r:.40}")
    return as_messages(parts, "input")
