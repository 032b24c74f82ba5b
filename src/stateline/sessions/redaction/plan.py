"""Redacting all of a session's logs in one rewrite, which also adds a commit to each. All calls block.

That commit moves the branch. So every write that was based on the old text is refused, and whoever reads
the commit loads the branch afresh.
"""

import time
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from stateline.log.commit import REDACTED, Entry
from stateline.log.head import Head
from stateline.log.ledger import Ledger, Ref
from stateline.log.migrations import Versions
from stateline.log.prepare import Prepared, prepare
from stateline.log.reader import Log, not_found
from stateline.log.scopes import is_sub_session, kind_of, unstored
from stateline.log.transaction import Transaction
from stateline.sessions.check import parents_first
from stateline.sessions.redaction.places import Redact
from stateline.sessions.redaction.replay import START, Outdated, Point, Replay, ScopeReplay
from stateline.sessions.subsessions import call_of
from stateline.state.errors import ConflictError, DamageError, SchemaError, StateValidationError
from stateline.state.scopes import KINDS, described
from stateline.state.transcript import Transcript
from stateline.state.values import Json
from stateline.stores import Branch, Query, Rewrite, Row
from stateline.stores.base import name_of
from stateline.stores.rewriting import rewritable
from stateline.turns.calls import abandon
from stateline.turns.records import Waiting
from stateline.turns.work import Transition, Work

_RACE_SECONDS = 60
_WHY = "its arguments were redacted"


class Redacted(NamedTuple):
    places: int
    branches: list[Branch]
    """All that were read."""
    commits: dict[Branch, list[Entry]]


def redact_logs(ref: Ref, redact: Redact, by: str) -> Redacted:
    plan, deadline, was_damaged = _Plan(ref, redact), None, False
    while not deadline or time.monotonic() < deadline:
        try:
            if outcome := plan.attempt(by):
                return outcome
        except Outdated:
            plan = _Plan(ref, redact)
        except DamageError:  # Commits from before and after another redaction may not fit together.
            if was_damaged:
                raise
            plan, was_damaged = _Plan(ref, redact), True
        deadline = deadline or time.monotonic() + _RACE_SECONDS
    raise ConflictError(f"Other writers kept winning the race for session {ref.session!r}.")


class _Plan:
    """A later attempt replays only the commits that are new, so it fits between those of a running turn."""

    def __init__(self, ref: Ref, redact: Redact) -> None:
        self._ref, self._ledger, self._redact = ref, ref.ledger, redact
        self._replays: dict[int, Replay] = {}

    def attempt(self, by: str) -> Redacted | None:
        """Return None if another writer came first."""
        ledger, own = self._ledger, self._ref.load_row().branch
        family = parents_first(ledger.store.rows(Query(ledger.namespace, own.session)))
        if not any(row.branch.id == own.id for row in family):
            raise not_found(own.session, own.name)
        kinds = () if kind_of(own) else KINDS  # A shared memory that is named itself is redacted whole.
        blank = (unstored(ledger.store, ledger.namespace, kind, own.owner).log.branch for kind in kinds)
        scopes = [row for branch in blank if (row := ledger.store.row(*name_of(branch)))]
        replays = self._advance(scopes, family)
        branches = [row.branch for row in (*scopes, *family)]
        if not any(replay.records for replay in replays.values()):
            return Redacted(0, branches, {})

        rows = [*(row for row in scopes if replays[row.branch.id].records), *family]
        changed = [row for row in rows if replays[row.branch.id].point.is_changed or row.branch.id == own.id]
        prepared = [
            self._commit(row, replays[row.branch.id], by)
            for row in sorted(changed, key=lambda r: r.branch.id)
        ]
        children = Counter(row.branch.parent for row in family)
        rewrites = [Rewrite(id := r.branch.id, r.version, replays[id].records, children[id]) for r in rows]
        if not rewritable(ledger.store, "redact a session").rewrite(
            rewrites, [part.write for part in prepared]
        ):
            return None
        places = sum(replay.places for replay in replays.values())
        return Redacted(places, branches, {part.write.branch: part.entries for part in prepared})

    def _advance(self, scopes: Sequence[Row], family: Sequence[Row]) -> dict[int, Replay]:
        store, replays, shared = self._ledger.store, self._replays, dict[str, ScopeReplay]()
        for branch, version, *_ in scopes:
            if not isinstance(scope := replays.get(branch.id), ScopeReplay):
                shape = self._ledger.versions.schema.shape
                scope = replays[branch.id] = ScopeReplay(
                    Log(store, [branch]), self._redact, shape, self._ref.session
                )
            scope.advance(version)
            shared[kind_of(branch) or ""] = scope
        by_id, forks = {row.branch.id: row for row in family}, {row.branch.base for row in family}
        for branch, version, *_ in family:
            if branch.id not in replays:
                log = Log.of(store, branch, by_id)
                shape = (self._ledger_of(log) or self._ledger.without_schema).versions.schema.shape
                replays[branch.id] = Replay(log, self._start(log), self._redact, shape)
            replays[branch.id].scopes = shared
            replays[branch.id].advance(version, forks)
        return {row.branch.id: replays[row.branch.id] for row in (*scopes, *family)}

    def _start(self, log: Log) -> Point:
        for ancestor, version in log.segments(log.branch.base):
            if not (point := self._replays[ancestor.id].forks.get(version)):
                raise Outdated
            return point
        return START

    def _ledger_of(self, log: Log) -> Ledger | None:
        """The ledger with a branch's schema, or None for a sub-agent that this process lacks."""
        ledger: Ledger | None = self._ledger
        for branch in reversed(log.lineage):
            if ledger and is_sub_session(branch):
                ledger = ledger.for_sub_agent(ledger, call_of(branch)[0])
        return ledger

    def _commit(self, row: Row, replay: Replay, by: str) -> Prepared:
        stored, doc, end, _ = replay.point
        head = Head(replay.log, row.version, doc, Transcript(end, end, row.version), tip=row.tip)
        if doc["memory"] is not stored["memory"]:
            self._require_fit(replace(head, scratch={}))
        # It has no schema, so that a redaction is never also a migration.
        tx = Transaction(row, head, Versions(None, ()), self._ledger.rules, self._ledger.clock.now())
        tx.author, tx.note[REDACTED], tx.must_land = by, True, True
        tx.require_format_2()  # The first release would go on with the text that it has cached.
        t = Transition(tx)
        for key, call in list(t.calls.items()):
            if _orders(stored["calls"][key]) == _orders(doc["calls"][key]):
                continue
            if isinstance(call, Waiting):
                abandon(t, key, _WHY)
            elif not call.denial:  # A tool that is running goes on with what it was given.
                t.put_call(key, replace(call, denial=f"The call was denied and not run, because {_WHY}."))
        return prepare(tx)

    def _require_fit(self, head: Head) -> None:
        branch, ledger = head.log.branch, self._ledger_of(head.log)
        if not ledger and Work(head.doc).status == "idle":  # The sub-agent has finished with this memory.
            return
        versions = (ledger or self._ledger.without_schema).versions.of(branch)
        name = branch.name.strip("\x1f")
        what = described(branch.session) + ("" if kind_of(branch) or name == "main" else f", branch {name!r}")
        if versions.foreign(head.doc):
            raise SchemaError(
                f"The text is in the newest values of {what}, which were written under a schema. Redact with"
                " that schema, so that the result can be checked: on the command line, pass --agent."
                " Nothing was redacted."
            )
        try:
            versions.read(head)
        except SchemaError as error:
            if not isinstance(cause := error.__cause__, StateValidationError):
                raise
            advice = f"once redacted, in {what}. Change or remove this value first. Nothing was redacted"
            problems = (problem._replace(text=f"{problem.text}, {advice}") for problem in cause.problems)
            raise StateValidationError(*problems) from None


def _orders(call: Json) -> Json:
    """What a stored call's tool is yet to be given."""
    given = [call.get(key) for key in ("arguments", "answer", "early_answer", "forward", "relayed")]
    return [*given, *(_orders(wait["call"]) for wait in call.get("below", {}).values())]
