"""The typed records of a branch's open work. Each is stored as a JSON object in the branch's document."""

from collections.abc import Mapping, Sequence
from dataclasses import MISSING, dataclass, field, fields
from typing import Any, ClassVar, Literal, NamedTuple, Self, TypedDict

from stateline.state.values import Json

StopReason = Literal["cancel", "interrupt"]


def _stored(key: str, default: Any = None, record: "type[Record] | None" = None) -> Any:
    """Declare a field that is stored under another key, or that holds a record itself."""
    return field(default=default, metadata={"key": key, "record": record})


@dataclass(eq=False, repr=False, kw_only=True)
class Record:
    """A copy of what is stored. To change the document, give a `Transition` a new record."""

    source: Mapping[str, Json] = field(default_factory=dict, repr=False, compare=False)
    """The JSON that this was read from. Keys that only newer code knows are written back from here."""

    @classmethod
    def from_json(cls, source: Mapping[str, Json]) -> Self:
        record, special = object.__new__(cls), _LAYOUTS[cls].special
        values = record.__dict__  # Absent fields read as the class's defaults.
        values.update(source, source=source)
        for key in special.keys() & source.keys():
            name, _, _, nested = special[key]
            values[name] = nested.from_json(source[key]) if nested else source[key]
        return record

    def to_json(self) -> dict[str, Json]:
        """A field that has its default is left out, unless it was stored before."""
        stored, fields = dict(self.source), _LAYOUTS[type(self)].by_name
        for name, value in self.__dict__.items():
            if name in fields:
                _, key, default, nested = fields[name]
                if value is None and default is None:
                    stored.pop(key, None)
                elif key in stored or value != default:
                    stored[key] = value.to_json() if nested else value
        return stored


class _Field(NamedTuple):
    name: str
    key: str
    default: object
    record: type[Record] | None


class _Layout(NamedTuple):
    by_name: dict[str, _Field]
    special: dict[str, _Field]
    """The fields that are stored under another key or that hold a record, by key."""


class _Layouts(dict[type[Record], _Layout]):
    def __missing__(self, kind: type[Record]) -> _Layout:
        own = [
            _Field(f.name, f.metadata.get("key", f.name), f.default, f.metadata.get("record"))
            for f in fields(kind)
            if f.name != "source"
        ]
        return self.setdefault(
            kind, _Layout({f.name: f for f in own}, {f.key: f for f in own if f.record or f.key != f.name})
        )


_LAYOUTS = _Layouts()


class Delegation(TypedDict):
    """A call of a sub-agent."""

    key: str
    tool: str
    role: str | None


class WaitBelow(TypedDict):
    """A copy of a call that waits in a sub-session, and the calls that lead there."""

    via: Sequence[Delegation]
    call: Mapping[str, Json]


@dataclass(eq=False, repr=False, kw_only=True)
class Call(Record):
    """A tool call that has no result yet. Its class is its state.

    It is stored under a key of ours, `"{id of the reply}.{index}"`, because providers reuse their ids.
    That key becomes the id of its result.
    """

    STATE: ClassVar[str]
    tool: str
    provider_id: str = _stored("id", MISSING)
    arguments: str
    turn: str | None = None
    """If it has waited, its turn: the one that asked, or once it is decided, the one that will run it."""
    asked_in: str | None = _stored("asked")
    """For a call that has been decided, the turn that asked."""
    denial: str | None = None
    """If set, the call never runs, and this is its result."""
    invalid: str | None = None
    """What is wrong with its arguments."""
    edited: bool = False
    """An approver replaced its arguments."""
    attempts: int = 0
    """How many times a worker died while running it."""
    repeats: str | None = None
    """The idempotency key of an earlier call, to be used in place of its own."""
    request: str | None = None
    """The id of the tool executor's request that made it. No model asked for such a call."""
    questions: int = 0
    """How many questions its tool has asked. Each is counted when the tool returns it."""
    answer: Sequence[Json] | None = None
    """The answer to its last question, in a list, since the answer may be null."""
    early_answer: Sequence[Json] | None = None
    """An answer that came while the tool was still running, before it had asked."""
    unsaved: str | None = None
    """Why a change that the tool made along with a question was dropped."""
    from_client: bool = False
    """Its tool is one that the turn's client declared. Nothing runs here, and the answer is its result."""
    relayed: Json = None
    """If its question is another system's, what the tool needs to pass the answer or a refusal back."""
    role: str | None = None
    """The role that made it, unless that is `main`. Its tool is that role's, even after a handoff."""
    below: Mapping[str, WaitBelow] | None = None
    """For a sub-agent's call, what its sub-session waits for, by id."""
    forward: Mapping[str, Json] | None = None
    """A decision on one of those waits, to pass on to the sub-session."""
    already_called: Sequence[str] | None = None
    """That of the turn in which it began to wait, for the turn that goes on after the decision."""
    counted: int = 0
    """The sub-session's version up to which its tokens are counted in this branch's turns."""

    def to_json(self) -> dict[str, Json]:
        return super().to_json() | {"state": self.STATE}


class New(Call):
    """The call has been made, and nothing is decided about it."""

    STATE = "new"


@dataclass(eq=False, repr=False, kw_only=True)
class Waiting(Call):
    """The call has not run, and awaits a decision. No lease is held for it."""

    STATE = "pending"
    expires: float | None = None


@dataclass(eq=False, repr=False, kw_only=True)
class Asking(Waiting):
    """The call's tool has run, and awaits the answer to a question."""

    STATE = "asking"
    question: str = ""
    schema: Json = None
    """The answer's JSON Schema."""
    own_schema: bool = False
    """The schema came with this question, and replaces the type that the tool declared."""
    from_user: bool = False
    said: bool = False
    """The question was a turn's response, so the user's next message is its answer."""


class Ready(Call):
    """The call needs no further decision, and has not started."""

    STATE = "ready"


class Running(Call):
    """The call may have had its effect. This is committed before the tool starts."""

    STATE = "running"


_CALLS = {kind.STATE: kind for kind in (New, Waiting, Asking, Ready, Running)}


def read_call(source: Mapping[str, Json]) -> Call:
    return _CALLS[source["state"]].from_json(source)


def read_waiting(source: Mapping[str, Json]) -> Waiting:
    return (Asking if source["state"] == Asking.STATE else Waiting).from_json(source)


def wait_id(key: str, question: int) -> str:
    """The id by which callers name a wait. A second question has its own, so no answer serves twice."""
    return key if question <= 1 else f"{key}-{question}"


def key_of(wait: str) -> str:
    reply, dot, index = wait.rpartition(".")
    return reply + dot + index.partition("-")[0]


def reply_of(key: str) -> str:
    """The id of the message that made the call with this key."""
    return key.rpartition(".")[0]


@dataclass(eq=False, repr=False, kw_only=True)
class Trigger(Record):
    """Input that comes from a system or a timer, and not from the user."""

    name: str
    body: Json


class MadeCall(TypedDict):
    node: str
    call: str
    key: str


@dataclass(eq=False, repr=False, kw_only=True)
class Position(Record):
    """How far a flow has come at its current node."""

    phase: Literal["enter", "ran", "leave", "paused"]
    """The node is to be run, has run, is to be left by an edge, or is to be left at the next input."""
    trigger: Trigger | None = _stored("trigger", record=Trigger)
    """The trigger that began this pass through the flow."""
    calls: Mapping[str, str] | None = _stored("tools")
    """The key of each tool node's latest call, by node."""
    already_made: Sequence[MadeCall] | None = _stored("finished")
    """After a `Restart`, the calls whose effects must not be repeated."""


@dataclass(eq=False, repr=False, kw_only=True)
class Restart(Record):
    """An earlier place in a flow, from which a turn goes through it again."""

    node: str
    position: Position = _stored("flow", MISSING, Position)


class ClientTool(TypedDict):
    """A tool that a client, such as a web page, runs itself."""

    description: str
    parameters: Mapping[str, Json]


@dataclass(eq=False, repr=False, kw_only=True)
class Purpose(Record):
    """What a turn is for, besides answering its messages. All of it can be set while the turn is queued."""

    decided: str | None = None
    """The key of the call whose decision this turn acts on."""
    was_asked: bool = False
    """That call awaited an answer, and not an approval."""
    calls_only: bool = _stored("quiet", False)
    """The turn ends once that call has its result, without asking the model."""
    trigger: Trigger | None = _stored("trigger", record=Trigger)
    timer: str | None = None
    """The id of the timer that sent the trigger."""
    restart: Restart | None = _stored("rehear", record=Restart)
    output: str | None = None
    """The answer's JSON Schema as text, so that a worker that resumes the turn requests the same type."""
    wants_text: bool = False
    """The caller passed `output=str`, which has no schema."""
    client_tools: Mapping[str, ClientTool] | None = None
    """The tools that the caller declared for this turn, by name."""
    replaces: int | None = None
    """The slot from which the user has taken the conversation back, as by an edit. When the turn begins,
    the calls since then become its `already_called`."""
    already_called: Sequence[str] | None = None
    """The calls of an answer that this turn replaces, which it must not repeat. Each is a `fingerprint`, or
    the name of a tool to stand for all its calls."""
    blocked: str | None = None
    """If a guardrail has blocked the turn, the reply that it ends with."""
    stop: StopReason | None = None
    """Set to ask the turn's worker to end it."""
    superseded: bool = False
    """Newer input interrupted a trigger's turn. It ends once the handlers have screened the trigger."""


NO_PURPOSE = Purpose.from_json({})


@dataclass(eq=False, repr=False, kw_only=True)
class OpenTurn(Purpose):
    """The turn that holds the lease, or the last one if it failed."""

    id: str
    version: int
    """The version of its first commit."""
    slot: int
    """The slot of its first message."""
    steps: int = 0
    """How many steps count against `max_steps` so far."""
    tokens: int = 0
    """How many tokens count against `max_tokens_per_turn` so far. Without that limit, none are counted."""
    response: str | None = None
    """The text that a tool gave as the turn's answer. It is said once the other calls have finished."""
    epoch: int | None = None
    """The version of its last takeover. A change tells the former worker that it has been replaced."""
    takeovers: int = 0
    orphaned: bool = False
    """It was taken over only to make way for newer input, so the model is not asked again."""
    admitted: bool = False
    """The handlers have accepted its trigger."""
    route: Literal["flow", "aside"] | None = None
    """Whether the input moves the flow on, or is answered while the flow stays where it is."""
    goto_at_start: str | None = _stored("detoured")
    steps_at_goto: int | None = None
    """`steps` when the flow last followed a `goto`."""


@dataclass(eq=False, repr=False, kw_only=True)
class Queued(Record):
    """Input that was accepted and waits for its turn."""

    update: Mapping[str, Json]
    author: str
    purpose: Purpose = _stored("about", MISSING, Purpose)
    schema: int | None = None
    """The version of the schema that its memory patch was written for."""
    steer: bool = False
    """It is to join the running turn."""
    handed_over: Purpose | None = _stored("handed", record=Purpose)
    """If set, its caller runs no turns, so any worker may take it. This adds to its `purpose`."""


@dataclass(eq=False, repr=False, kw_only=True)
class Scheduled(Record):
    """A timer. It is stored under its id."""

    trigger: Trigger = _stored("trigger", MISSING, Trigger)
    at: float
    every: float | None = None
    unless_input: bool = False
    version: int = 0
    """The version that set it."""


@dataclass(eq=False, repr=False, kw_only=True)
class Summary(Record):
    """What the model reads in place of the messages before `slot`, apart from the ids that are `kept`."""

    text: str
    slot: int
    kept: Sequence[str]
