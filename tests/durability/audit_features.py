"""The rest of the chaos run's checker: shared memory, summaries, search, erasure and encryption."""

from collections import Counter, defaultdict

from stateline.sessions import check
from stateline.stores import Query
from stateline.stores.encryption import EncryptedStore
from stateline.stores.encryption.keys import key_id
from tests.durability.audit import documents, family, fork_names, session_ids, unheard
from tests.durability.shop import is_sale

_ALL = 10**6


async def audit_features(agent, journal):
    """The problems of a store in which all work should have ended. The agent's schema has shared fields."""
    sessions = agent.sessions
    if damage := list(_damage(sessions)):  # The other checks could not read such a store.
        return damage
    problems, traces, sales, redacted = [], defaultdict(Counter), Counter(), defaultdict(list)
    summaries = {summary["id"]: summary for summary in journal["summary"]}
    for redaction in journal["redacted"]:
        redacted[redaction["session"]].append(redaction["text"])
    for id in await session_ids(sessions):
        members = await family(sessions.open(id))
        state, _, entries = members[0]
        own = [trace for each, _, _ in members for trace in (*each.memory.done, *each.memory.notes)]
        traces[state.owner].update(own)
        sales[id] = sum(map(is_sale, own))
        stored = str([entry.to_json() for entry in entries])
        for name in await fork_names(sessions.open(id)):
            stored += str((await sessions.open(id, name).get(last=0)).metadata)
        found = [f"unredacted text: {text}" for text in redacted[id] if text in stored]
        found += _unsummarised(state, entries, summaries)
        problems += [f"{problem} (session {id})" for problem in found]
    traces.pop(None, None)  # A guest shares nothing with an owner.
    problems += await _owners(sessions, traces, journal)
    problems += await _app(sessions, sales)
    problems += await _unforgotten(sessions, journal)
    return [*problems, *await unsearchable(sessions)]


def _damage(sessions):
    """`stateline check` finds nothing, and in an encrypted store the first key has sealed every commit."""
    store, name = sessions.store, sessions.name
    for id in check.session_ids(store, name):
        yield from (f"damage: {fault}" for fault in check.check(store, name, id)[1])
    for row in store.rows(Query(name)) if isinstance(store, EncryptedStore) else ():
        bodies = store.inner.read(row.branch.id, row.branch.base, row.version, limit=row.version)
        if stale := [version for version, body in bodies if key_id(body) != store.keys.first.id]:
            yield f"unsealed commit: version {stale[0]} of {row.branch.session!r}"


async def _owners(sessions, traces, journal):
    """An owner's memory has each trace of their sessions once, and no trace that those lack."""
    rewards, heard, problems = defaultdict(list), defaultdict(list), []
    for reward in journal["rewarded"]:
        rewards[reward["owner"]].append(reward["reward"])
    for event in journal["heard"]:
        heard[event.get("owner")].append(event)
    is_followed = "loyalty" in await sessions.deliveries.names()
    for owner in sorted(traces.keys() | rewards.keys()):
        memory = (await sessions.owner(owner).get()).memory
        seen, own = Counter(memory.seen), traces[owner]
        found = [f"lost shared write: {reward}" for reward in rewards[owner] if reward not in seen]
        found += [f"half a write: only the session has {trace}" for trace in own.keys() - seen.keys()]
        # A reward has no session, and may have been stored by a worker that died before it could say so.
        strays = [trace for trace in seen.keys() - own.keys() if not trace.startswith("reward ")]
        found += [f"half a write: only the owner has {trace}" for trace in strays]
        found += [f"repeated shared write: {trace}" for trace, count in seen.items() if count > 1]
        if memory.points != len(memory.seen):
            found.append(f"torn write: {memory.points} points for {len(memory.seen)} traces")
        if is_followed:
            log = [commit async for commit in sessions.owner(owner).history(after=1)]
            found += unheard(log, "points", heard[owner])
        problems += [f"{problem} (owner {owner})" for problem in found]
    return problems


async def _app(sessions, sales):
    """Each session has added to the app's count just the sales that its own memory shows."""
    added, total = Counter(), 0
    async for commit in sessions.app().history(after=1):
        for value in (value for _, path, value in commit.changes if path == ("memory", "sales")):
            added[commit.session_id] += value - total
            total = value
    return [
        f"half a write: the app has {added[id]} of {sales[id]} sales (session {id})"
        for id in added.keys() | sales.keys()
        if added[id] != sales[id]
    ]


def _unsummarised(state, entries, summaries):
    """Each input that the model is no longer sent went into the summary, or into one that it builds on."""
    *_, doc = documents(entries)
    if not (summary := doc.get("summary")):
        return
    covered, id = set(), summary["text"]
    while id in summaries:
        covered.update(summaries[id]["inputs"])
        id = summaries[id]["earlier"]
    for message in state.messages[: summary["slot"]]:
        if (
            message.role == "user"
            and message.text not in covered
            and message.id not in summary.get("kept", ())
        ):
            yield f"untrue summary: it was made without {message.text!r}"


async def _unforgotten(sessions, journal):
    problems = []
    for owner in (entry["owner"] for entry in journal["forgotten"]):
        if (await sessions.list(owner=owner)).items or (await sessions.owner(owner).get()).memory.points:
            problems.append(f"unerased owner: {owner}")
    return problems


async def unsearchable(sessions):
    """The stored messages that a search for their own words does not find."""
    problems, by_owner = [], defaultdict(dict)
    for id in await session_ids(sessions):
        state = await sessions.open(id).get()
        by_owner[state.owner] |= {(id, message.id): message for message in state.messages}
    for owner, left in by_owner.items():
        # Most messages have words in common, so a few searches find them all.
        while left:
            (id, _), message = first = next(iter(left.items()))
            words = " ".join([message.text, *(call.name for call in message.tool_calls)])
            for hit in await sessions.search(words, owner=owner, limit=_ALL):
                left.pop((hit.session_id, hit.message.id), None)
            if left.pop(first[0], None):
                problems.append(f"missed message: {words!r} (session {id})")
    return problems
