"""The checker: compares the store with the journal, and names each broken promise."""

import json
from collections import Counter, defaultdict

from pydantic import ValidationError

from stateline import StatelineError
from stateline.state.changes import apply
from tests.durability.shop import FRAUD, IDEMPOTENT, QUESTIONS, SECRET, SUB_AGENTS, Memory, NewMemory

_PAST_STATES = 40


async def audit(agent, journal):
    """The problems of a store in which all work should have ended."""
    problems = [problem["text"] for problem in journal["problem"]]
    runs, acked, called = defaultdict(list), defaultdict(list), set()
    for effect in journal["effect"]:
        runs[effect["tag"]].append(effect["key"])
    for ack in journal["ack"]:
        acked[ack["session"]].append(ack)
        problems += [f"denied effect: {tag} ran" for tag in ack.get("denied", ()) if tag in runs]
    heard, is_followed = defaultdict(list), bool(await agent.sessions.deliveries.names())
    for event in journal["heard"]:
        heard[event["session"]].append(event)
    for id in sorted({*await session_ids(agent.sessions), *acked}):
        try:
            state = await agent.get_state(id)
            below = await family(agent.session(id))
            log = below[0][1]
            # `_torn` sees every version. Reading one through the API costs far more, so these are a sample.
            changed = [commit.version for commit in log if commit.changes]
            for version in changed[:: len(changed) // _PAST_STATES + 1]:
                past = await agent.get_state(id, at=version, last=0)
                Memory.model_validate(past.memory.model_dump())
        except (StatelineError, ValidationError) as error:
            problems.append(f"invalid state: {id}: {error}")
            continue
        found = [*_lost(state, acked[id]), *_timers(state, log, acked[id]), *_team(below)]
        found += _lost_answers([commit for _, own, _ in below for commit in own], acked[id])
        for each, own, entries in below:
            found += _torn(entries)
            called |= {tag for _, _, tag, _ in _calls(each)}
            found += [*_untrue(each, runs), *_unstamped(each), *_disorder(each, own), *_answers(each, own)]
        for name in await fork_names(agent.session(id)):
            # A rewind has taken some calls out of the messages, so read them from the log.
            fork = agent.session(id, name)
            async for commit in fork.history(after=(await fork.ref.row()).branch.base):
                called |= {_tag(call) for m in commit.messages for call in getattr(m, "tool_calls", ())}
        found += unheard(log[1:], "noted", heard[id]) if is_followed else ()
        problems += [f"{problem} (session {id})" for problem in found]
    problems += await _forks(agent, journal)
    called |= {f"{tag}.answered" for tag in called}
    problems += [f"lost write: {tag} ran, and no call is stored" for tag in runs.keys() - called]
    return [*problems, *_repeats(runs)]


async def session_ids(sessions):
    pages = [await sessions.list(limit=1000)]
    while pages[-1].next:
        pages.append(await sessions.list(limit=1000, after=pages[-1].next))
    return [summary.id for page in pages for summary in page]


async def fork_names(session):
    return (await session.branches())[1:]


def documents(entries):
    """The stored document after each of a branch's commits."""
    doc = {}
    for entry in entries:
        yield (doc := apply(doc, entry.changes))


def _torn(entries):
    """At every version, each list is as long as the count that is written with it."""
    for version, doc in enumerate(documents(entries), 1):
        for items, count in (("done", "count"), ("notes", "noted"), ("stamps", "stamped")):
            if len(doc["memory"].get(items, ())) != doc["memory"].get(count, 0):
                yield f"torn write: {items} and {count} differ at version {version}"
                return


async def family(session):
    """The state, the commits and the stored entries of a session, and of each sub-session below it."""
    entries = await session.ref.read(lambda head: head.log.entries(0, head.version))
    found = [(await session.get(), [entry.commit() for entry in entries], entries)]
    for child in await session.children():
        found += await family(child)
    return found


async def _forks(agent, journal):
    """A fork is whole and has no open call, and a rewind has restored exactly the earlier state."""
    problems = []
    for made in journal["forked"]:
        try:
            state = await agent.get_state(made["session"], branch=made["branch"])
        except (StatelineError, ValidationError) as error:
            problems.append(f"lost fork: {made['branch']}: {error}")
            continue
        found = [f"stuck: {key} has no result" for key, _, _, text in _calls(state) if text is None]
        found += [f"stuck: it is {state.status}"] * (state.status != "idle")
        problems += [f"{problem} (fork {made['branch']})" for problem in found]
    for rewind in journal["rewound"]:
        fork = agent.session(rewind["session"], rewind["branch"])
        then, after = [await fork.get(at=rewind[name]) for name in ("to", "version")]
        if (then.messages, then.memory.done, then.role) != (after.messages, after.memory.done, after.role):
            problems.append(f"untrue rewind: version {after.version} of fork {fork.branch}")
    return problems


def _team(members):
    """A sub-agent's call has one sub-session, which outlives a crash. Nothing unscreened is stored."""
    by_call = {state.branch.partition(":")[2]: state for state, _, _ in members}
    for state, _, entries in members:
        stored = str([entry.to_json() for entry in entries])
        yield from (f"unscreened text:{word}" for word in (SECRET, FRAUD) if word in stored)
        handoffs = [m for m in state.messages if m.text.startswith("The conversation is now with")]
        if handoffs and not handoffs[-1].text.endswith(f" {state.role}."):
            yield f"lost write: the role is {state.role}"
        for key, tool, _, text in _calls(state):
            # A new message closes a dead worker's unstarted calls, and those have no sub-session.
            never_began = (text or "").startswith("The call was not run") and key not in by_call
            if tool in SUB_AGENTS and "its worker stopped" in (text or "") and not never_began:
                yield f"untrue result: the sub-agent of {key} was not resumed"
            if (
                tool in SUB_AGENTS
                and text == "Done."
                and (key not in by_call or by_call.pop(key).messages[-1].text != text)
            ):
                yield f"untrue result: the sub-agent of {key} did not finish"


def _tag(call):
    return json.loads(call.arguments).get("tag")


def _repeats(runs):
    for tag, keys in runs.items():
        if len(keys) > (3 if set(tag.split(".")) & set(IDEMPOTENT) else 1) or len(set(keys)) > 1:
            yield f"repeated effect: {tag} ran {len(keys)} times, with {len(set(keys))} keys"


def _lost(state, acks):
    stored = {message.id: message.text for message in state.messages}
    for ack in acks:
        yield from (f"lost write: note {n}" for n in ack.get("notes", ()) if n not in state.memory.notes)
        if ack.get("release") == "new":
            yield from (f"lost field: the stamp {n}" for n in ack["notes"] if n not in state.memory.stamps)
        yield from (f"lost write: input {t!r}" for t in ack.get("said", ()) if t not in stored.values())
        for id, text in ack.get("messages", {}).items():
            if stored.get(id) != text:
                yield f"lost write: message {text!r}"


def _unstamped(state):
    """In a deploy, each line still has the stamp that new code gave it, and no other."""
    if not isinstance(memory := state.memory, NewMemory):
        return
    if sorted(line.tag for line in memory.lines) != sorted(memory.done):
        yield "lost write: the lines are not those of the tools that ran"
    for line in memory.lines:
        if line.stamp != line.tag * line.is_stamped:
            yield f"lost field: the line {line.tag} has the stamp {line.stamp!r}"
    yield from (f"repeated write: the stamp {n}" for n, count in Counter(memory.stamps).items() if count > 1)


def _calls(state):
    """Each call's key, tool and tag, with the text of its result or None."""
    results = {message.id: message.text for message in state.messages if message.role == "tool"}
    for message in state.messages:
        for index, call in enumerate(message.tool_calls):
            yield (key := f"{message.id}.{index}"), call.name, _tag(call), results.get(key)


def _untrue(state, runs):
    """Each call has one result, which agrees with the world and with the memory."""
    results = {message.id: message.text for message in state.messages if message.role == "tool"}
    for key, tool, tag, text in _calls(state):
        if results.pop(key, None) is None:
            yield f"stuck: {tag or key} has no result"
            continue
        if not tag:  # It is a transfer or a sub-agent's call, and has no effect of its own.
            continue
        if tool in QUESTIONS:
            if "not run" in text and "outcome unknown" not in text and tag in runs:
                yield f"untrue result: {tag} ran, and says {text!r}"
            tag += ".answered"  # The rest is about the step that gives the result.
        ok = text.startswith("ok")
        if "outcome unknown" not in text and ok != (tag in runs):
            yield f"untrue result: {tag} ran {len(runs.get(tag, ()))} times, and says {text!r}"
        if (tag in state.memory.done) != (ok and tool != "mail"):
            yield f"lost write: the memory disagrees with the result of {tag}, {text!r}"
    yield from (f"invalid state: the result {text!r} has no call" for text in results.values())


def _lost_answers(log, acks):
    decisions = [commit.note["decision"] for commit in log if "answer" in commit.note.get("decision", ())]
    stored = {(decision["call"], decision["answer"]) for decision in decisions}
    for ack in acks:
        yield from (
            f"lost answer: {given[1]!r}" for given in ack.get("answers", {}).items() if given not in stored
        )


def _answers(state, log):
    """A question is committed with its tool's change, and is given one answer."""
    decisions = [commit.note["decision"] for commit in log if "answer" in commit.note.get("decision", ())]
    stored = {decision["call"]: decision["answer"] for decision in decisions}
    asked = {commit.note["asked"]["question"] for commit in log if "asked" in commit.note}
    if len(stored) < len(decisions):
        yield "repeated write: a question has two answers"
    for key, tool, tag, text in _calls(state):
        if tool in QUESTIONS and (f"{tag}?" in asked) != (tag in state.memory.done):
            yield f"lost write: the memory disagrees with the question of {tag}"
        if tool in QUESTIONS and (text or "").startswith("ok") and text.split()[-1] != stored.get(key):
            yield f"lost answer: {tag} was given {stored.get(key)!r}, and says {text!r}"


def _timers(state, log, acks):
    """Each timer that was set has fired once and had its turn, and no other has."""
    firings = [commit.note for commit in log if "timer" in commit.note]
    fired, ended = Counter(note["timer"] for note in firings), {c.turn for c in log if "ended" in c.note}
    wanted = {id for ack in acks for id in ack.get("timers", ())}
    for _, tool, tag, text in _calls(state):
        if tool == "remind" and (text or "").startswith("ok"):
            wanted.add(tag)
        elif tag in fired:
            yield f"untrue result: the timer of {tag} fired, and it says {text!r}"
    yield from (f"lost timer: {id} never fired" for id in wanted - fired.keys())
    yield from (f"lost timer: {note['timer']} had no turn" for note in firings if note["queued"] not in ended)
    yield from (f"repeated timer: {id} fired {count} times" for id, count in fired.items() if count > 1)


def unheard(log, field, heard):
    """A handler first heard each change in order, with its commit's state. A repeat was the same event."""
    due = {c.version: v for c in log for _, path, v in c.changes if path == ("memory", field)}
    first = {}
    for event in heard:
        if first.setdefault(event["version"], event) != event or due.get(event["version"]) != event["noted"]:
            yield f"untrue event: {event}"
    yield from (f"lost event: version {version}" for version in due.keys() - first.keys())
    if list(first) != sorted(first):
        yield f"misplaced event: the order was {list(first)}"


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
