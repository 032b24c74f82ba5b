"""Listing branches, deleting one, and starting one by fork, rebase or copy. A new one gets no open work."""

from itertools import filterfalse

from stateline.log.head import Head
from stateline.log.ledger import Ledger, new_branch_id
from stateline.log.migrations import Versions, blank
from stateline.log.reader import Log, not_found
from stateline.log.transaction import Transaction
from stateline.sessions.merging import merge
from stateline.sessions.rewind import POSITION
from stateline.state.errors import ConflictError
from stateline.state.messages import Message, RemoveMessage
from stateline.state.results import failed
from stateline.state.schema import migrated
from stateline.stores import Query
from stateline.turns import work


def names(ledger: Ledger, session: str) -> list[str]:
    rows = ledger.store.rows(Query(ledger.namespace, session))
    if not rows:
        raise not_found(session)
    return sorted((row.branch.name for row in rows), key=lambda name: (name != "main", name))


def delete(ledger: Ledger, session: str, name: str) -> None:
    if name == "main":
        raise ConflictError("The branch 'main' goes only with its session: use `sessions.delete`.")
    while not ledger.erase([doomed := ledger.row(session, name)]):
        family = ledger.store.rows(Query(ledger.namespace, session))
        if children := sorted(
            other.branch.name for other in family if other.branch.parent == doomed.branch.id
        ):
            raise ConflictError(
                f"Other branches grew from {name!r}. Delete them first: {', '.join(children)}."
            )


def fork(ledger: Ledger, base: Head, name: str) -> None:
    ledger.start(_sprout(base, name), lambda tx: work.close_all(tx, "the branch was forked"))


def rebase(ledger: Ledger, source: Head, onto: Head, name: str) -> None:
    """Fork `onto`, and add the source's memory and own messages."""

    def intent(tx: Transaction) -> None:
        work.close_all(tx, "the branch was rebased")
        merge(tx, source)
        _add_own_messages(tx, source)
        _close_calls(tx, source, "the branch was rebased")

    ledger.start(_sprout(onto, name), intent)


def copy(source: Head, versions: Versions, target: Ledger, id: str) -> None:
    """Make a session in `target` from a head that `versions` reads."""
    doc, branch = source.doc, source.log.branch
    stamp = doc["schema"] if versions.foreign(doc) else versions.stamp

    def intent(tx: Transaction) -> None:
        memory = versions.memory(source)
        migrations = () if blank(stamp, memory) else tx.versions.migrations
        tx.create(migrated(memory, stamp["version"], migrations), doc["type"])
        if tx.versions.foreign({"schema": stamp}) and (versions.foreign(doc) or stamp["version"] > 1):
            tx.doc["schema"] = stamp  # Or the code that has the schema would migrate the copy again.
        tx.doc |= {key: doc[key] for key in ("config", "metadata", *POSITION) if key in doc}
        for message in source.messages():
            tx.add(message)
        _close_calls(tx, source, "the session was copied")
        tx.note["copied"] = {"session": branch.session, "branch": branch.name, "version": source.version}

    target.start(Head(Log(target.store, [target.new_branch(id, branch.owner, None)])), intent)


def _sprout(base: Head, name: str) -> Head:
    """The head of a branch that is yet to be stored."""
    parent = base.log.branch
    branch = parent._replace(id=new_branch_id(), name=name, parent=parent.id, base=base.version)
    # Loaded afresh, since the versions of one branch share their list of messages.
    return Head.load(Log(base.log.store, [branch, *base.log.lineage]), base.version)


def _add_own_messages(tx: Transaction, source: Head) -> None:
    ours = dict(tx.head.log.segments(tx.head.version))
    shared, theirs = next(
        (pair for pair in source.log.segments(source.version) if pair[0] in ours), (None, 0)
    )
    if shared is None:
        raise not_found(source.log.branch.session)  # Erased and created again between the two reads.
    ancestor = source.at(min(theirs, ours[shared]))
    before = {message.id: message for message in ancestor.messages()}
    own = [message for message in source.messages() if before.pop(message.id, None) != message]
    # The source's fork, or an earlier rebase, closed the open calls. The other side has their real results.
    forked = ancestor.doc["calls"] if theirs <= ours[shared] else ()
    known = tx.find([*before, *(message.id for message in own)])

    def outdated(message: Message) -> bool:
        if message.role != "tool" or not (found := known[message.id]):
            return False
        return message.id in forked or (failed(message.text) and not failed(found[1].text))

    tx.put([*filterfalse(outdated, own), *(RemoveMessage(id) for id in before if known[id])])


def _close_calls(tx: Transaction, source: Head, why: str) -> None:
    """Close the calls that came over with the source's messages."""
    known = tx.find(source.doc["calls"])
    tx.doc["calls"] = {key: call for key, call in source.doc["calls"].items() if not known[key]}
    work.close_all(tx, why)
