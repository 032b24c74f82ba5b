"""Turns that an outside event starts. Its message joins the conversation only once the handlers agree."""

from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

from pydantic_core import to_json

from stateline.log.transaction import Transaction
from stateline.runtime.events import Event, TriggerEvent
from stateline.state import limits
from stateline.state.errors import StateValidationError
from stateline.state.messages import Message
from stateline.state.values import copy, plain
from stateline.threads import call
from stateline.turns.admission import Input

if TYPE_CHECKING:
    from stateline.runtime.driver import Runner


def trigger_input(name: str, body: object) -> Input:
    trigger = {"name": limits.check_id(name, "trigger_name"), "body": plain(body, ("body",))}
    limits.check_size(len(to_json(trigger)), limits.SETTINGS_BYTES, "body")
    return Input(author=f"trigger:{name}", about={"trigger": trigger})


async def session_of(body: Any, parse: Callable[[Any], Any] | None) -> str:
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


async def admit(runner: "Runner") -> None:
    trigger, job = runner.doc["turn"]["trigger"], runner.job
    name, body = trigger["name"], trigger["body"]
    event = TriggerEvent(job.session, job.branch, runner.state, name, copy(body))
    wanted = await runner.agent._handlers.fire(Event.TRIGGER, event)

    def record(tx: Transaction) -> None:
        tx.author, tx.note["trigger"] = f"trigger:{name}", name
        if not wanted:
            runner.end(tx, "ignored")
            return
        tx.doc["turn"] = {**tx.doc["turn"], "admitted": True}
        text = body if isinstance(body, str) else to_json(body).decode()
        tx.add(Message("user", f"[Trigger {name}] {text}"))
        if "superseded" in tx.doc["turn"]:
            runner.end(tx, "cancelled")

    await runner.commit(record)
