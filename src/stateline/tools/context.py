"""What a tool gets besides its arguments. The model sees none of it."""

import inspect
from datetime import datetime
from functools import cached_property, partial
from typing import Any, Generic

from typing_extensions import TypeVar

from stateline.log.head import Head
from stateline.log.ledger import Ref
from stateline.log.migrations import Versions
from stateline.log.transaction import LARGE_BYTES
from stateline.sessions.session import Session
from stateline.sessions.state import CDP, State, snapshot
from stateline.sessions.timers import Duration, scheduled
from stateline.state.limits import check_id
from stateline.state.tracking import Moves, Tracker
from stateline.state.values import Json
from stateline.state.working_copy import WorkingCopy
from stateline.threads import call
from stateline.turns.records import Scheduled
from stateline.turns.timers import changed

M = TypeVar("M", default=Any)
D = TypeVar("D", default=Any)


class Context(Generic[M, D]):
    """What a tool gets if its first parameter has this type. The model sees none of it.

    Write `Context[Memory]` or `Context[Memory, Deps]` to give `memory` and `deps` their types.

    Attributes:
        agent: The `Agent` that runs the call.
        deps: The `deps` of this turn, or else of the agent.
    """

    def __init__(
        self,
        agent: Any,
        versions: Versions,
        head: Head,
        deps: D,
        key: str,
        cdp: CDP | None,
        call_id: str = "",
    ) -> None:
        self.agent, self.deps = agent, deps
        self.idempotency_key = key
        """The same for every attempt at this call. Pass it on to whatever has the side effect."""
        self.call_id = call_id or key
        """The id under which this call waits, if it does. Give it to the service that is to answer."""
        self._timers: dict[str, Scheduled | None] = {}
        self._head, self._cdp, self._versions = head, cdp, versions
        self._goto: str | None = None
        self._copy: WorkingCopy | None = None
        self._tracker: Tracker | None = None

    @cached_property
    def memory(self) -> M:
        """A working copy of the memory. What the tool changes in it is committed with the tool's result."""
        head = self._head
        if head.size > LARGE_BYTES and not (
            self._versions.foreign(head.doc) or self._versions.split(head).has_unknown
        ):
            # Take it out of the cache, so that no other call uses it meanwhile.
            self._copy = head.scratch.pop(WorkingCopy, None) or WorkingCopy(self._versions.schema)
        memory: M = self._versions.load(head, self._copy)
        self._tracker = Tracker(memory) if head.split else None
        return memory

    @cached_property
    def state(self) -> State[M]:
        """The state when the call began."""
        state = snapshot(self._head, self._versions)
        state.cdp = self._cdp
        return state

    @cached_property
    def session(self) -> Session[M]:
        """A handle on the session. A write through it is a separate commit, which `memory` does not show."""
        branch = self._head.log.branch
        session: Session[M] = Session.of(Ref(self.agent.sessions.ledger, branch.session, branch.name))
        return session

    def goto(self, node: str) -> None:
        """Make the flow node of this name the next step."""
        self._goto = node

    def schedule(
        self,
        name: str,
        body: Any = None,
        *,
        after: Duration = None,
        at: datetime | None = None,
        every: Duration = None,
        id: str | None = None,
        unless_input: bool = False,
    ) -> str:
        """Like `Session.schedule`, but the timer is committed with the tool's result, or not at all."""
        now = self.agent.sessions.ledger.clock.now()
        id, timer = scheduled(name, body, now, after, at, every, id, unless_input)
        changed(self._head.doc, self._timers | {id: timer})  # Raise here if it is past a limit.
        self._timers[id] = timer
        return id

    def unschedule(self, id: str) -> None:
        """Remove the timer that has this id, in the commit of the tool's result."""
        self._timers[check_id(id, "id")] = None


class CallContext(Context):
    """A `Context` as the runtime holds it, which can tell what the tool did with it."""

    @property
    def next_node(self) -> str | None:
        return self._goto

    @property
    def timers(self) -> dict[str, Scheduled | None]:
        return dict(self._timers)

    def draft(self) -> tuple[Json, Json] | None:
        """The memory before and after the tool, if the tool used it."""
        if "memory" not in vars(self):
            return None
        edit = (self._copy or self._versions.schema).dump(self.memory)
        if self._copy:
            self._head.scratch[WorkingCopy] = self._copy
        return self._versions.memory(self._head), edit

    def moves(self) -> Moves:
        return self._tracker.moves(self.memory) if self._tracker else ()


async def resolve_deps(deps: Any, state: State[Any]) -> Any:
    """Call `deps` with the state if it is a function. Any other callable, such as a client, is passed on."""
    return await call(deps, state) if inspect.isroutine(deps) or isinstance(deps, partial) else deps
