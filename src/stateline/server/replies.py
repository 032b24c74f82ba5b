"""Response bodies. Most of these models only describe them for OpenAPI, and `view.py` builds the JSON.

A model's name is its name in the OpenAPI document, so it is that of the public class whose JSON it describes.
"""

from collections.abc import Iterable, Mapping
from datetime import datetime
from typing import Any, Generic, Literal, TypeVar

from pydantic import BaseModel, ConfigDict
from pydantic_core import to_json
from starlette.responses import Response

from stateline.runtime.turn import TurnStatus
from stateline.server.bodies import Memory, MemoryPatch, Object
from stateline.sessions.deliveries import Delivery
from stateline.state.messages import MessageRole
from stateline.state.values import Json
from stateline.stores.base import Status

T = TypeVar("T")

STREAMS: dict[int | str, dict[str, Any]] = {200: {"content": {"text/event-stream": {}}}}


def reply(data: Json, status: int = 200, headers: Mapping[str, str] | None = None) -> Response:
    return Response(to_json(data), status, headers, "application/json")


def page(items: Iterable[Json], next: object = None) -> Response:
    return reply({"items": list(items), "next": next})


class Page(BaseModel, Generic[T]):
    items: list[T]
    next: str | int | None


class Message(BaseModel):
    id: str
    role: MessageRole
    content: str | list[Object] | None
    tool_calls: list[Object] = []
    tool_call_id: str | None = None
    name: str | None = None
    interrupted: bool = False
    metadata: Object = {}


class Removal(BaseModel):
    remove: str


class Pending(BaseModel):
    id: str
    tool: str
    arguments: Object
    session_id: str
    branch: str
    expires: datetime | None
    kind: Literal["approval", "answer"]
    question: str | None
    answer_schema: Object | None
    from_user: bool
    via: list[str]
    from_client: bool


class Timer(BaseModel):
    id: str
    name: str
    body: Any
    at: datetime
    every: float | None
    unless_input: bool


class Scheduled(BaseModel):
    id: str


class Deliveries(BaseModel):
    model_config = ConfigDict(json_schema_serialization_defaults_required=True)
    names: list[str]
    items: list[Delivery]


class Retried(BaseModel):
    retried: int


class Skipped(BaseModel):
    skipped: int


class TurnState(BaseModel):
    session_id: str
    branch: str
    version: int
    owner: str | None
    session_type: str
    memory: Memory
    config: Object
    metadata: Object
    goto: str | None
    node: str | None
    role: str
    status: Status
    pending: list[Pending]
    timers: list[Timer]


class State(TurnState):
    id: str
    messages: list[Message]


class SharedState(BaseModel):
    scope: Literal["owner", "app"]
    owner: str | None
    version: int
    memory: MemoryPatch


class Forgotten(BaseModel):
    sessions: int


class Turn(BaseModel):
    id: str
    session_id: str
    version: int
    status: TurnStatus
    trigger: str | None
    response: str
    output: Any
    messages: list[Message]
    pending: list[Pending]
    usage: dict[str, int]
    state: TurnState


class Change(BaseModel):
    op: Literal["set", "remove", "append"]
    path: list[str | int]
    value: Any


class Commit(BaseModel):
    version: int
    time: datetime
    author: str
    turn: str | None
    changes: list[Change]
    messages: list[Message | Removal]
    key: str | None
    note: Object
    usage: dict[str, int] | None
    model: str | None
    session_id: str | None
    scope: Literal["owner", "app"] | None


class TurnSummary(BaseModel):
    id: str
    input: str | list[Object] | None
    first_version: int
    last_version: int
    status: str


class Branch(BaseModel):
    name: str
    parent: str | None
    base: int
    version: int
    status: Status
    updated: datetime


class Child(BaseModel):
    name: str
    tool: str
    call_id: str
    parent: str | None
    version: int
    status: Status
    updated: datetime


class Hit(BaseModel):
    session_id: str
    branch: str
    message: Message
    score: float
    time: datetime
    version: int


class UsageGroup(BaseModel):
    key: str | None
    input_tokens: int
    output_tokens: int
    cached_tokens: int
    cache_write_tokens: int
    requests: int
    cost: float | None
    unpriced_tokens: int


class Redacted(BaseModel):
    places: int


class ToolResponse(BaseModel):
    request_id: str
    result: Any
    error: str | None
    pending: str | None


class Problem(BaseModel):
    type: str
    title: str
    status: int
    detail: str
    code: str
    errors: list[dict[str, str]] = []
    paths: list[str] = []
