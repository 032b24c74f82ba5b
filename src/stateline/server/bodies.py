"""Request bodies. Their fields are the arguments of the Python API, which validates their contents."""

import re
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, AliasChoices, AwareDatetime, BaseModel, ConfigDict, Field
from typing_extensions import TypeAliasType

from stateline.sessions.redaction.text import compiled
from stateline.state.errors import StateValidationError
from stateline.state.messages import RemoveMessage
from stateline.state.values import DELETE, Json


def _deletions(patch: Json) -> Any:
    """Replace each `{"$delete": true}` with `DELETE`. Null cannot mean deletion, since it is a value."""
    if not isinstance(patch, dict):
        return patch
    if len(patch) == 1 and patch.get("$delete") is True:
        return DELETE
    return {key: _deletions(item) for key, item in patch.items()}


def _removals(message: dict[str, Any]) -> Any:
    return RemoveMessage(message["remove"]) if message.keys() == {"remove"} else message


# `openapi.py` fills these two in from the user's schema.
Memory = TypeAliasType("Memory", dict[str, Any])
MemoryPatch = TypeAliasType("MemoryPatch", dict[str, Any])

Deletes = AfterValidator(_deletions)
Object = dict[str, Any]
Messages = list[Annotated[Object, AfterValidator(_removals)]]


class Body(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True)


def refuse_whole_deletion(body: Body, *patches: str) -> None:
    for name in patches:
        if getattr(body, name) is DELETE:
            raise StateValidationError.at(name, "cannot be deleted whole: delete its keys")


class Authored(Body):
    author: str | None = None


class Create(Body):
    id: str | None = Field(None, validation_alias=AliasChoices("id", "session_id"))
    memory: MemoryPatch | None = None
    messages: list[Object] | None = None
    config: Object | None = None
    metadata: Object | None = None
    session_type: str = "text"
    owner: str | None = None
    ttl: float | None = None


class Update(Authored):
    memory: Annotated[MemoryPatch | None, Deletes] = None
    messages: Messages | None = None
    goto: Annotated[str | Object | None, Deletes] = None
    config: Annotated[Object | None, Deletes] = None
    metadata: Annotated[Object | None, Deletes] = None
    role: str | None = None
    expect: int | None = None
    key: str | None = None


class Run(Body):
    input: Any = Field(None, description="Text, content parts or messages. With none the agent speaks first.")
    memory: Annotated[MemoryPatch | None, Deletes] = None
    config: Annotated[Object | None, Deletes] = None
    initial: MemoryPatch | None = None
    owner: str | None = None
    key: str | None = None
    on_busy: Literal["queue", "reject", "interrupt", "steer"] | None = None
    session_type: str = "text"
    branch: str | None = None
    create: bool = Field(True, description="With false, a session that does not exist is a 404.")
    reasoning: bool = Field(False, description="Whether a stream has the model's reasoning too.")


class SharedUpdate(Authored):
    memory: Annotated[MemoryPatch, Deletes]
    expect: int | None = None
    key: str | None = None


class Claim(Authored):
    owner: str


class Redact(Body):
    text: str | None = None
    pattern: str | None = None
    """A regular expression in Python's syntax, in place of `text`."""
    by: str | None = None

    def sought(self) -> str | re.Pattern[str]:
        if (self.text is None) == (self.pattern is None):
            raise StateValidationError.at("body", "must have either `text` or `pattern`")
        return self.text or "" if self.pattern is None else compiled(self.pattern)


class Fork(Body):
    name: str
    at: int | None = None


class Merge(Authored):
    branch: str


class Rebase(Body):
    onto: str
    name: str


class Rewind(Authored):
    version: int


class Switch(Authored):
    names: list[str]


class Cancel(Body):
    turn: str | None = None
    by: str | None = None


class Approve(Body):
    arguments: Object | None = None
    by: str | None = None
    cdp_url: str | None = None


class Deny(Body):
    reason: str | None = None
    by: str | None = None


class Answer(Body):
    answer: Any
    by: str | None = None


class Schedule(Authored):
    name: str
    body: Any = None
    after: float | None = None
    at: Annotated[AwareDatetime, Field(strict=False)] | None = None
    every: float | None = None
    id: str | None = None
    unless_input: bool = False


class Retry(Body):
    session_id: str | None = None
    branch: str = "main"
    owner: str | None = Field(default=None, description="In place of a session, this owner's memory.")
    app: bool = Field(default=False, description="In place of a session, the app's memory.")


class Skip(Retry):
    version: int | None = None


def _aliased(*names: str, **options: Any) -> Any:
    return Field(validation_alias=AliasChoices(*names), **options)


_TOOL_NAME = "tool_name", "toolName", "tool", "name"


class ToolRequest(Body):
    tool_name: str | None = _aliased(*_TOOL_NAME, default=None)
    session_id: str = _aliased("session_id", "sessionId")
    tool_params: Object | None = _aliased("tool_params", "toolParams", "params", "arguments", default=None)
    request_id: str | None = _aliased("request_id", "requestId", default=None)
    cdp_url: str | None = _aliased("cdp_url", "cdpUrl", default=None)
    branch: str = "main"


class ToolFrame(ToolRequest):
    """A request over the WebSocket, whose path names no tool."""

    model_config = ConfigDict(extra="ignore")  # Clients add envelope fields of their own.
    tool_name: str = _aliased(*_TOOL_NAME)
