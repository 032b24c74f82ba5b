"""The checker: compares the store with the journal, and names each broken promise."""

import json
from collections import Counter, defaultdict

from pydantic import ValidationError

from stateline import StatelineError
from tests.durability.shop import Memory


async def audit(agent, journal):
    """The problems of a store in which all work should have ended."""
    problems = [problem["text"] for problem in journal["problem"]]
    runs, acked, called = defaultdict(list), defaultdict(list), set()
    for effect in journal["effect"]:
        runs[effect["tag"]].append(effect["key"])
    for ack in journal["ack"]:
        acked[ack["session"]].append(ack)
        problems += [f"denied effect: {tag} ran" for tag in ack.get("denied", ()) if tag in runs]
    ids = {summary.session_id for summary in (await agent.sessions.list(limit=1000)).items}
    for id in sorted(ids | acked.keys()):
        try:
            state = await agent.get_state(id)
            log = [commit async for commit in agent.session(id).history()]
            for commit in log:
                if commit.changes:
                    past = await agent.get_state(id, at=commit.version, last=0)
                    Memory.model_validate(past.memory.model_dump())
        except (StatelineError, ValidationError) as error:
            problems.append(f"invalid state: {id}: {error}")
            continue
        called |= {_tag(call) for message in state.messages for call in message.tool_calls}
        found = [*_lost(state, acked[id]), *_untrue(state, runs), *_disorder(state, log)]
        problems += [f"{problem} (session {id})" for problem in found]
    problems += [f"lost write: {tag} ran, and no call is stored" for tag in runs.keys() - called]
    return [*problems, *_repeats(runs)]


def _tag(call):
    return json.loads(call.arguments)["tag"]


def _repeats(runs):
    for tag, keys in runs.items():
        if len(keys) > (3 if tag.endswith(".charge") else 1) or len(set(keys)) > 1:
            yield f"repeated effect: {tag} ran {len(keys)} times, with {len(set(keys))} keys"


def _lost(state, acks):
    stored = {message.id: message.text for message in state.messages}
    for ack in acks:
        yield from (f"lost write: note {n}" for n in ack.get("notes", ()) if n not in state.memory.notes)
        yield from (f"lost write: input {t!r}" for t in ack.get("said", ()) if t not in stored.values())
        for id, text in ack.get("messages", {}).items():
            if stored.get(id) != text:
                yield f"lost write: message {text!r}"


def _untrue(state, runs):
    """Each call has one result, which agrees with the world and with the memory."""
    answers = {message.id: message.text for message in state.messages if message.role == "tool"}
    for message in state.messages:
        for index, call in enumerate(message.tool_calls):
            tag, text = _tag(call), answers.pop(f"{message.id}.{index}", None)
            if text is None:
                yield f"stuck: {tag} has no result"
                continue
            ok = text.startswith("ok")
            if "outcome unknown" not in text and ok != (tag in runs):
                yield f"untrue result: {tag} ran {len(runs.get(tag, ()))} times, and says {text!r}"
            if (tag in state.memory.done) != (ok and call.name != "mail"):
                yield f"lost write: the memory disagrees with the result of {tag}, {text!r}"
    yield from (f"invalid state: the result {text!r} has no call" for text in answers.values())


def _disorder(state, log):
    if state.status != "idle":
        yield f"stuck: it is {state.status}"
    inputs = [message.text for message in state.messages if message.role == "user"]
    for items in (inputs, [message.id for message in state.messages], state.memory.notes, state.memory.done):
        yield from (f"repeated write: {item!r}" for item, count in Counter(items).items() if count > 1)
    running = None
    for commit in (commit for commit in log if commit.turn):
        if running not in (None, commit.turn):
            yield f"invalid state: two turns overlap at version {commit.version}"
        running = None if "ended" in commit.note else commit.turn
