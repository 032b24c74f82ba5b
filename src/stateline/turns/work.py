"""`Work` reads a branch's open work from its document. `Transition` changes it, within one transaction."""

import json
from collections.abc import Callable, Collection, Container, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from operator import itemgetter
from typing import Any, Generic, Literal, NamedTuple, TypeVar

from stateline.log.commit import Doc
from stateline.log.transaction import Transaction
from stateline.log.update import MAIN, Update
from stateline.state.errors import StateValidationError, suggest
from stateline.state.messages import Message
from stateline.state.secrets import Place
from stateline.state.usage import Usage
from stateline.state.values import DELETE, Json, copy, plain
from stateline.stores.base import Status
from stateline.turns.records import (
    Asking,
    Call,
    Delegation,
    OpenTurn,
    Position,
    Queued,
    Record,
    Running,
    Scheduled,
    Summary,
    Waiting,
    read_call,
    read_waiting,
    wait_id,
)

R = TypeVar("R", bound=Record)

_state = itemgetter("state")
_WAITING = frozenset({Waiting.STATE, Asking.STATE})


@dataclass(frozen=True)
class Pending:
    """A tool call that awaits an approval or an answer."""

    id: str
    """The id to pass to `Agent.approve`, `Agent.answer` or `Agent.deny`."""
    tool: str
    """The tool's name."""
    arguments: dict[str, Any]
    """The arguments of the call."""
    session_id: str
    """The session in which the call waits."""
    branch: str
    """The branch on which the call waits."""
    expires: datetime | None = None
    """When the call stops waiting and is closed, in UTC. It is `None` if the call waits for ever."""
    kind: Literal["approval", "answer"] = "approval"
    """`"approval"` if the tool has not run yet, or `"answer"` if it has run and asked a question."""
    question: str | None = None
    """What the tool asked, or `None` for an approval. It is empty if the tool's process died first."""
    answer_schema: dict[str, Any] | None = None
    """The JSON Schema that the answer must fit, or `None` for an approval."""
    from_user: bool = False
    """Whether the question is for the user, who may answer it with their next message."""
    from_client: bool = False
    """Whether this calls a front end's own tool. The front end runs it, and answers with the result."""
    via: tuple[str, ...] = ()
    """If a sub-agent made the call, the names of the sub-agents' tools that lead to it, outermost first."""

    def to_json(self) -> dict[str, Any]:
        """Return the fields as JSON."""
        return vars(self) | {"expires": self.expires and self.expires.isoformat(), "via": list(self.via)}


class OpenWait(NamedTuple):
    key: str
    """The key of this branch's call that waits."""
    call: Waiting
    """The call that is to be decided. It is a sub-session's, if there is a way `via` sub-agents."""
    via: Sequence[Delegation] = ()

    @property
    def tool_path(self) -> str:
        return tool_path([step["tool"] for step in self.via], self.call.tool)


def tool_path(via: Sequence[str], tool: str) -> str:
    """A tool's name, after those of the sub-agents that lead to it, as in `payments.refund`."""
    return ".".join((*via, tool))


class _Key(Generic[R]):
    """A record that the document may have under one key. Only a `Transition` can set it."""

    def __init__(self, key: str, kind: type[R]) -> None:
        self._key, self._kind = key, kind

    def __get__(self, work: "Work", _: object) -> R | None:
        return self._kind.from_json(work.doc[self._key]) if self._key in work.doc else None

    def __set__(self, transition: "Transition", record: R | None) -> None:
        if record is None:
            transition.tx.doc.pop(self._key, None)
        else:
            transition.tx.doc[self._key] = record.to_json()


class _Table(Mapping[str, R]):
    """Records by key, each decoded when it is read, so that a long table is cheap to look into."""

    def __init__(self, source: Mapping[str, Json], read: Callable[[Json], R]) -> None:
        self._source, self._read = source, read

    def __getitem__(self, key: str) -> R:
        return self._read(self._source[key])

    def __iter__(self) -> Iterator[str]:
        return iter(self._source)

    def __len__(self) -> int:
        return len(self._source)

    def __contains__(self, key: object) -> bool:
        return key in self._source


class Work:
    turn = _Key("turn", OpenTurn)
    """The turn that holds the lease."""
    failed = _Key("failed", OpenTurn)
    """The last turn, if it failed and may be resumed."""
    position = _Key("flow", Position)
    summary = _Key("summary", Summary)

    def __init__(self, doc: Doc) -> None:
        self.doc = doc

    @property
    def running(self) -> OpenTurn:
        """The same as `turn`, for code that runs only during one."""
        return OpenTurn.from_json(self.doc["turn"])

    @property
    def turn_id(self) -> str | None:
        return self.doc["turn"]["id"] if "turn" in self.doc else None

    @property
    def queue(self) -> Mapping[str, Queued]:
        """The input that waits, by the id of its turn, oldest first."""
        return _Table(self.doc["queue"], Queued.from_json)

    @property
    def calls(self) -> Mapping[str, Call]:
        return _Table(self.doc["calls"], read_call)

    @property
    def config(self) -> Mapping[str, Any]:
        config: Mapping[str, Any] = self.doc["config"]
        return config

    @property
    def node(self) -> str | None:
        """The node at which the flow stands."""
        return self.doc.get("node")

    @property
    def role(self) -> str:
        return str(self.doc.get("role", MAIN))

    @property
    def goto(self) -> str | None:
        return self.doc.get("goto")

    @property
    def waiting(self) -> dict[str, Waiting]:
        calls = self.doc["calls"]
        if _WAITING.isdisjoint(map(_state, calls.values())):  # Every commit asks, so this must be quick.
            return {}
        return {key: read_waiting(call) for key, call in calls.items() if _state(call) in _WAITING}

    @property
    def waits(self) -> dict[str, OpenWait]:
        """What a caller may decide, by id. A sub-agent's call stands for the waits of its sub-session."""
        found = {}
        for key, call in self.waiting.items():
            if not call.below:
                found[wait_id(key, call.questions)] = OpenWait(key, call)
            for id, wait in (call.below or {}).items():
                found[id] = OpenWait(key, read_waiting(wait["call"]), wait["via"])
        return found

    @property
    def timers(self) -> Mapping[str, Scheduled]:
        return _Table(self.doc.get("timers", {}), Scheduled.from_json)

    @property
    def turn_calls(self) -> dict[str, Call]:
        """The calls that the running turn has yet to finish."""
        return dict(self.each_turn_call())

    def each_turn_call(self, skipped_tools: Container[str] = ()) -> Iterator[tuple[str, Call]]:
        """Yield `turn_calls` in order, but skip those that would start one of these tools."""
        own = (None, self.turn_id)
        for key, call in list(self.doc["calls"].items()):
            if call["tool"] in skipped_tools and call["state"] != Running.STATE:
                continue
            if call.get("turn") in own and call["state"] not in _WAITING:
                yield key, read_call(call)

    @property
    def steering(self) -> list[str]:
        """The queued input that is to join the running turn. Only plain input can."""
        steering = ((id, queued) for id, queued in self.doc["queue"].items() if queued.get("steer"))
        return [id for id, queued in steering if queued["about"].keys() <= {"client_tools"}]

    @property
    def next_up(self) -> str | None:
        """The queued turn that may begin now."""
        return None if self.turn_id else next(iter(self.queue), None)

    @property
    def handed_over(self) -> str | None:
        """The queued turn that may begin now, if no caller is going to run it."""
        return self.next_up if self.next_up and self.queue[self.next_up].handed_over else None

    @property
    def status(self) -> Status:
        return "running" if self.turn_id or self.queue else "waiting" if self.waiting else "idle"

    @property
    def wake_at(self) -> float | None:
        """The time at which the first wait expires, or the first timer is due."""
        expiries = (call.expires for call in self.waiting.values() if call.expires)
        return min((*expiries, *(timer["at"] for timer in self.doc.get("timers", {}).values())), default=None)

    def is_open(self, turn: str) -> bool:
        return turn == self.turn_id or turn in self.doc["queue"]

    def pending(self, session_id: str, branch: str) -> list[Pending]:
        return [_pending(id, wait, session_id, branch) for id, wait in self.waits.items()]


def _pending(id: str, wait: OpenWait, session_id: str, branch: str) -> Pending:
    call, via = wait.call, tuple(step["tool"] for step in wait.via)
    expires = datetime.fromtimestamp(call.expires, UTC) if call.expires else None
    about = id, call.tool, readable_arguments(call.arguments), session_id, branch, expires
    if isinstance(call, Asking):
        asked = call.question, copy(call.schema), call.from_user, call.from_client
        return Pending(*about, "answer", *asked, via)
    return Pending(*about, via=via)


def readable_arguments(arguments: str) -> Json:
    """The arguments as the tool would get them. Unreadable ones, which no approval passes, show as empty."""
    try:
        return dict(plain(json.loads(arguments.strip() or "{}"), ()))
    except (StateValidationError, ValueError, TypeError, RecursionError):
        return {}


class Transition(Work):
    """The open work as a transaction is leaving it. Messages, notes and the lease are set on `tx`."""

    def __init__(self, tx: Transaction, handover: float = 0) -> None:
        super().__init__(tx.doc)
        self.tx = tx
        self.handover = handover
        """For how many seconds a turn that ends reserves the lease for the next queued input."""
        self.warnings: list[str] = []
        """What the worker should log once the commit is stored."""
        self.errors: list[Exception] = []
        """The errors that the turn survives, for the worker to report once the commit is stored."""

    def put_call(self, key: str, call: Call) -> None:
        self.tx.table("calls")[key] = call.to_json()

    def move_call(self, key: str, state: type[Call]) -> None:
        self.put_call(key, state.from_json(self.doc["calls"][key]))

    def take_call(self, key: str) -> Call:
        return read_call(self.tx.table("calls").pop(key))

    def put_queued(self, id: str, queued: Queued) -> None:
        self.tx.table("queue")[id] = queued.to_json()

    def take_queued(self, id: str) -> Queued:
        return Queued.from_json(self.tx.table("queue").pop(id))

    def count_tokens(self, usage: Usage, limit: int | None) -> None:
        if limit:
            self.turn = replace(self.running, tokens=self.running.tokens + usage.total_tokens)

    def count_step(self) -> None:
        turn = self.doc["turn"]
        self.doc["turn"] = turn | {"steps": turn.get("steps", 0) + 1}


@dataclass(eq=False, repr=False)
class OpenWorkRules:
    """Implements the log's `WorkRules`."""

    nodes: Collection[str] = ()
    """The nodes that `goto` may name. Any name is accepted if there are none."""
    roles: Collection[str] = ()
    """The same for `role`."""
    secrets_of: Callable[[str], Sequence[Place]] = lambda tool: ()

    def check(self, doc: Doc, update: Update, new_messages: Sequence[Message]) -> None:
        goto, role = update.goto, update.role
        if role and self.roles and role not in self.roles:
            raise StateValidationError.at("role", f"there is no role {role!r}{suggest(role, self.roles)}")
        if goto is not None and goto is not DELETE and self.nodes and goto not in self.nodes:
            raise StateValidationError.at("goto", f"there is no node {goto!r}{suggest(goto, self.nodes)}")
        if not (new_messages and doc.get("calls")):
            return
        calls = Work(doc).calls
        keys = {call.provider_id: key for key, call in calls.items()}
        for message in new_messages:
            for made in message.tool_calls:  # Providers reuse ids, so a later result answers this new call.
                keys.pop(made.id, None)
            if key := message.id if message.id in calls else keys.get(message.tool_call_id or ""):
                advice = "To give it another result, `deny` it with a `reason`, or `cancel` its turn"
                advice = "Use `agent.answer`" if isinstance(calls[key], Asking) else advice
                raise StateValidationError.at("messages", f"cannot answer the open call {key!r}. {advice}")

    def attention(self, doc: Doc) -> tuple[bool, float | None]:
        work = Work(doc)
        return (bool(work.waiting), work.wake_at) if doc["calls"] or "timers" in doc else (False, None)
