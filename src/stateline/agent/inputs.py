"""Checking what a caller sends: messages, a trigger, and the options of a turn."""

from collections.abc import Callable, Mapping
from typing import Any, TypedDict, get_args

from pydantic_core import to_json

from stateline.log.update import Patch, Update
from stateline.sessions.state import State
from stateline.state import limits
from stateline.state.errors import SchemaError, StateValidationError, suggest
from stateline.state.messages import Message, RemoveMessage, as_message, as_messages, text_message
from stateline.state.values import new_id, plain
from stateline.threads import call
from stateline.turns.admission import Input, Policy
from stateline.turns.records import Purpose, Trigger

OnBusy = Policy | Callable[[State[Any], Any], Any]


class RunOptions(TypedDict, total=False):
    """The keyword arguments that `Agent.run`, `stream` and `invoke` share. All are optional."""

    session_id: str | None
    """The session to continue, which is created if it is new. By default, a new one with a random id."""
    branch: str
    """The branch to run on. By default, `"main"`."""
    owner: str | None
    """The user that a new session belongs to. Another owner's session raises `SessionNotFoundError`."""
    initial: Any
    """The memory that a new session starts with, in place of the agent's `initial`."""
    memory: Patch | None
    """A patch of the memory, which is committed together with the input."""
    config: Patch | None
    """A patch of the session's config, which is committed together with the input."""
    deps: Any
    """What tools get as `ctx.deps` in this turn, in place of the agent's `deps`."""
    key: str | None
    """An idempotency key. Input that is sent again with the same key returns the first `Turn`."""
    on_busy: OnBusy | None
    """What happens to this input if a turn is running, in place of the agent's `on_busy`."""
    session_type: str
    """A label that a new session records. By default, `"text"`."""
    create: bool
    """With `False`, an unknown session raises `SessionNotFoundError` and is not created."""


def check_options(options: RunOptions) -> None:
    for unknown in options.keys() - RunOptions.__annotations__.keys():
        raise TypeError(f"A turn has no option {unknown!r}{suggest(unknown, RunOptions.__annotations__)}")


def check_policy(policy: Any, *, resolved: bool = False) -> Any:
    if policy not in get_args(Policy) and (resolved or not callable(policy)):
        hint = suggest(policy, get_args(Policy))
        raise SchemaError(f"`on_busy` is queue, reject, interrupt or steer, not {policy!r:.40}{hint}.")
    return policy


def user_input(input: object) -> Input:
    if isinstance(input, Input):  # The server has screened it already.
        return input
    return Input(new_id(), Update(messages=_messages(input), fresh=isinstance(input, str)))


def _messages(input: object) -> list[Message | RemoveMessage]:
    """The messages for text, content parts, a message, several messages, or None."""
    if input is None:
        return []
    if isinstance(input, str):
        return [text_message("user", input, ("input",))]
    parts = input if isinstance(input, list | tuple) else [input]
    if parts and all(isinstance(p, str) or (isinstance(p, Mapping) and "role" not in p) for p in parts):
        return [as_message({"role": "user", "content": parts}, ("input",))]
    if not parts or any(isinstance(part, int | float | bytes) for part in parts):
        raise StateValidationError.at("input", f"must be text, content parts or messages, not {input!r:.40}")
    return as_messages(parts, "input")


def trigger_input(name: str, body: object) -> Input:
    trigger = {"name": limits.check_id(name, "trigger_name"), "body": plain(body, ("body",))}
    limits.check_size(len(to_json(trigger)), limits.SETTINGS_BYTES, "body")
    return Input(new_id(), author=f"trigger:{name}", purpose=Purpose(trigger=Trigger.from_json(trigger)))


async def session_of(body: Any, parse: Callable[[Any], Any] | None) -> str:
    """Find the id of the session that a trigger's body is about."""
    if parse:
        try:
            id = await call(parse, body)
        except (LookupError, AttributeError, TypeError) as error:
            text = f"`parse_session_id` found no session id in it ({type(error).__name__}: {error})"
            raise StateValidationError.at("body", text) from error
    else:
        fields = body if isinstance(body, Mapping) else getattr(body, "__dict__", {})
        id = next((fields[key] for key in ("sessionId", "session_id") if fields.get(key) is not None), None)
    if id is None:
        text = "`parse_session_id` gave None for it" if parse else "has no `sessionId` or `session_id`"
        raise StateValidationError.at("body", f"{text}, so the trigger has no session")
    given = plain(id, ("sessionId",))  # Webhooks often send a number.
    return limits.check_id(str(given) if type(given) is int else given, "sessionId")
