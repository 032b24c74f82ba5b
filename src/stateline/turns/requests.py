"""The commits of a request to the tool executor: one before the tool runs, and one with its answer.

A request takes no lease, since the browser agent that sends it is often started by a tool of a running turn.
Instead each commit has an idempotency key, which is how a repeated request is recognised.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from stateline.log.commit import Entry
from stateline.log.config import allows
from stateline.log.transaction import Transaction
from stateline.log.update import ERASED_DIGEST, digest
from stateline.state.errors import ConflictError, StatelineError
from stateline.state.messages import Message
from stateline.state.values import Json
from stateline.turns import calls
from stateline.turns.results import ToolOutput
from stateline.turns.steps import ToolRules
from stateline.turns.work import Transition, Work

_ANSWER = "\0answer:"


@dataclass(frozen=True, eq=False, repr=False)
class Request:
    """A call that the tool executor was asked to make."""

    id: str
    tool: str
    arguments: Json

    # A caller's own key cannot clash with these, since it may hold no control character.
    @property
    def start_key(self) -> str:
        return f"\0request:{self.id}"

    @property
    def answer_key(self) -> str:
        return _ANSWER + self.id

    def is_same(self, start: Entry) -> bool:
        """Whether the commit that has this request's id also had its tool and arguments."""
        return bool(start.key and start.key[1] in (digest(self.tool, self.arguments), ERASED_DIGEST))

    def start(self, t: Transition, tool: ToolRules, ask: Message | None, turn: str) -> Entry | None:
        """Record the request, or return the commit that did. With `ask`, its call waits for approval."""
        try:
            if first := t.tx.repeats(self.start_key, digest(self.tool, self.arguments)):
                return first
        except ConflictError:
            raise ConflictError(f"The request_id {self.id!r} was used for another request.") from None
        self.require_enabled(t)
        t.tx.author, t.tx.note["request"] = f"tool:{self.tool}", {"id": self.id, "arguments": self.arguments}
        if ask:
            [(key, call)] = calls.new_calls(ask)
            t.tx.add(ask)
            t.put_call(key, calls.waiting(replace(call, request=self.id), tool, turn, t.tx.now))
            t.tx.note["request"]["call"] = key
        return None

    def answer(
        self, tx: Transaction, output: ToolOutput, verdicts: Sequence[Json] = ()
    ) -> tuple[Entry | None, Exception | None]:
        """Record the answer. Return the commit that already did, or else why a change was dropped."""
        if first := tx.repeats(self.answer_key, ""):
            return first, None
        tx.author = f"tool:{self.tool}"
        if verdicts:
            tx.note["guardrails"] = list(verdicts)
        return None, output.answer(tx, self.answer_key)

    def require_enabled(self, work: Work) -> None:
        if not allows(work.config, self.tool):
            raise StatelineError(f"The tool {self.tool!r} is not enabled for this session.")


def answered_request(entry: Entry) -> str | None:
    """The id of the request that this commit answered, if it is such a commit."""
    return entry.key[0].removeprefix(_ANSWER) if entry.key and entry.key[0].startswith(_ANSWER) else None
