"""Listing branches, deleting one, and starting one by fork, rebase or copy. A new one gets no open work."""

from itertools import filterfalse

from stateline.finding.indexing import purge
from stateline.log import writer
from stateline.log.commit import REDACTED
from stateline.log.head import Head
from stateline.log.ledger import Ledger, Ref
from stateline.log.migrations import is_blank
from stateline.log.reader import Log, not_found
from stateline.log.scopes import HIDDEN, is_sub_session, new_branch_id
from stateline.log.transaction import Transaction
from stateline.sessions import subsessions
from stateline.sessions.history import started_calls
from stateline.sessions.merging import merge
from stateline.sessions.rewind import POSITION
from stateline.state.errors import ConflictError, DamageError
from stateline.state.messages import Message, RemoveMessage
from stateline.state.results import Result
from stateline.state.schema import migrated
from stateline.state.unknown import NOTHING, Split, UnknownMerge, split
from stateline.state.values import same
from stateline.stores import Query, Row
from stateline.turns.admission import close_all
from stateline.turns.records import Running
from stateline.turns.work import Transition, Work

_CERTAINTY = {"not_run": 0, "unknown": 1, "unanswered": 1}
"""Of two results for one call, the one that knows more of its effect wins. A tool's own knows most."""


async def names(ledger: Ledger, session: str) -> list[str]:
    if not (rows := await ledger.rows(Query(ledger.namespace, session))):
        raise not_found(session)
    return sorted(
        (row.branch.name for row in rows if not is_sub_session(row.branch)),
        key=lambda name: (name != "main", name),
    )


async def delete(ref: Ref) -> None:
    if ref.name == "main":
        raise ConflictError("The branch 'main' goes only with its session: use `sessions.delete`.")
    await purge(ref.ledger)  # If an earlier call was killed, the branch is gone and its terms may not be.
    doomed = await ref.row()
    while not await ref.ledger.erase([doomed, *await subsessions.descendants(ref.ledger, doomed.branch)]):
        doomed, family = await ref.row(), await ref.ledger.rows(Query(ref.ledger.namespace, ref.session))
        forks = (row.branch for row in family if not is_sub_session(row.branch))
        if children := sorted(fork.name for fork in forks if fork.parent == doomed.branch.id):
            raise ConflictError(
                f"Other branches grew from {ref.name!r}. Delete them first: {', '.join(children)}."
            )


async def fork(ref: Ref, base: Head, name: str) -> None:
    await _start(ref.ledger, base, name, lambda tx: _close_calls(tx, ref, base, "the branch was forked"))


async def _start(ledger: Ledger, base: Head, name: str, intent: writer.Intent[None]) -> None:
    """Store a fork. A redaction that lands just before it is stored can neither see nor refuse it."""
    read = ledger.readers.run
    while True:
        head = await read(_unstored_fork, base, name)
        written = await writer.create(ledger, head, intent)
        if not await read(base.log.last_noted, REDACTED, 2**62):
            return
        ledger.cache.drop(head.log.branch.id)
        if same(head.doc, (await read(_unstored_fork, base, name)).doc):
            return
        # If the fork has moved, the redaction came after it and has covered it.
        if not await ledger.erase([Row(head.log.branch, written.head.version, 0)]):
            return


async def rebase(ledger: Ledger, source: Head, onto: Head, name: str) -> None:
    """Fork `onto`, and add the source's memory and own messages."""

    def intent(tx: Transaction) -> None:
        close_all(Transition(tx), "the branch was rebased")
        merge(tx, source)
        _add_own_messages(tx, source)
        _close_calls(tx, Ref.to(ledger, source.log.branch), source, "the branch was rebased")

    await _start(ledger, onto, name, intent)


async def copy(ref: Ref, source: Head, target: Ledger, id: str) -> None:
    """Make a session in `target` from a head of the branch `ref`."""
    doc, branch, versions = source.doc, source.log.branch, ref.ledger.versions
    stamp = doc["schema"] if versions.foreign(doc) else versions.stamp

    def intent(tx: Transaction) -> None:
        stored, schema = versions.split(source), tx.versions.schema
        migrations = () if is_blank(stamp, stored.whole) else tx.versions.migrations
        memory = Split.of(migrated(stored.whole, stamp["version"], migrations))
        if stored.has_unknown:  # Any other field that the target lacks is still refused.
            parted = split(schema, memory.whole)
            memory = parted if parted.names(schema.shape) <= stored.names(versions.schema.shape) else memory
        tx.create(memory.known, doc["type"])
        tx.carry(UnknownMerge(schema.shape).merge(NOTHING, memory, tx.split(), tx.doc["memory"]))
        if "deferred" in doc and (waiting := versions.settle(source, versions.read(source)).waiting):
            tx.doc["deferred"] = waiting
        if tx.versions.foreign({"schema": stamp}) and (versions.foreign(doc) or stamp["version"] > 1):
            tx.doc["schema"] = (
                stamp  # Keep the stamp, or code that has the schema would migrate the copy again.
            )
        tx.doc |= {key: doc[key] for key in ("config", "metadata", "secrets", *POSITION) if key in doc}
        tx.set_role(Work(doc).role)
        for message in source.messages():
            tx.add(message)
        _close_calls(tx, ref, source, "the session was copied")
        name = branch.name.removeprefix(HIDDEN)
        tx.note["copied"] = {"session": branch.session, "branch": name, "version": source.version}

    await writer.create(target, target.new_session(id, branch.owner, None), intent)


def _unstored_fork(base: Head, name: str) -> Head:
    if is_sub_session(parent := base.log.branch):
        raise ConflictError(
            "A sub-session runs only through its parent's call. Fork the parent, or `copy` this."
        )
    branch = parent._replace(id=new_branch_id(), name=name, parent=parent.id, base=base.version)
    # Load the head afresh, since the versions of one branch share their list of messages.
    return Head.load(Log(base.log.store, [branch, *base.log.lineage]), base.version)


def _add_own_messages(tx: Transaction, source: Head) -> None:
    ours = dict(tx.head.log.segments(tx.head.version))
    shared, theirs = next(
        (pair for pair in source.log.segments(source.version) if pair[0] in ours), (None, 0)
    )
    if shared is None:
        raise not_found(source.log.branch.session)  # It was erased and created again between the two reads.
    ancestor = source.at(min(theirs, ours[shared]))
    before = {message.id: message for message in ancestor.messages()}
    own = [message for message in source.messages() if before.pop(message.id, None) != message]
    # The source's fork, or an earlier rebase, closed the open calls. The other side has their real results.
    forked = Work(ancestor.doc).calls if theirs <= ours[shared] else ()
    known = tx.find([*before, *(message.id for message in own)])

    def outdated(message: Message) -> bool:
        if message.role != "tool" or not (found := known[message.id]):
            return False
        new, old = (_CERTAINTY.get(Result.of(result).status, 2) for result in (message, found[1]))
        return message.id in forked or new < old

    tx.put([*filterfalse(outdated, own), *(RemoveMessage(id) for id in before if known[id])])


def _close_calls(tx: Transaction, ref: Ref, source: Head, why: str) -> None:
    """Close the calls that were open in the source. One that has started since has an unknown outcome."""
    t, calls = Transition(tx), Work(source.doc).calls
    known, started = tx.find(calls), set[str]()
    if calls:
        try:
            started = started_calls(source.log.scan(source.version, ref.load_row().version))
        except DamageError:
            started = set(calls)
    for key, call in calls.items():
        if not known[key]:
            t.put_call(key, call)
            if key in started:
                t.move_call(key, Running)
    close_all(t, why)
