"""Asking a parent graph to decide a call.

LangGraph keeps the last `Command(resume=…)`, and when a node runs again it hands that to the next interrupt,
whatever it asks. So a yes to one call could approve another.
"""

from typing import Annotated, Any

from langgraph.errors import GraphInterrupt
from langgraph.types import interrupt
from pydantic import AfterValidator

from stateline.langgraph.reads import question
from stateline.langgraph.thread import Thread
from stateline.langgraph.turns import Answer, Verdict
from stateline.langgraph.writes import commit
from stateline.log.transaction import Transaction
from stateline.log.update import digest
from stateline.runtime.submissions import checked_arguments
from stateline.state.limits import check_id
from stateline.tools.tool import Tool
from stateline.turns.work import Pending


async def ask(thread: Thread, task: str, call: Pending) -> bool | Verdict:
    """Interrupt the parent, until an answer comes after the call was shown and names no other call."""
    key = f"langgraph:{digest(task, call.id)}:asked"
    shown = await thread.session.ref.read(lambda head: head.log.keyed(key, head.version))
    answer_type = _answer_type(call, thread.agent.tools.get(call.tool))
    passed = 0

    def note_shown(tx: Transaction) -> None:
        if not tx.repeats(key, ""):
            tx.note["_passed"] = passed

    while True:
        early = not shown or passed < shown.note["_passed"]
        try:
            answer: bool | Verdict = interrupt(
                question(call), response_schema=Answer if early else answer_type
            )
        except GraphInterrupt:
            if not shown:
                await commit(thread, note_shown)
            raise
        if not early and _is_for(call, answer):
            return answer
        passed += 1


def _is_for(call: Pending, answer: bool | Verdict) -> bool:
    return isinstance(answer, bool) or answer.id in (None, call.id)


def _answer_type(call: Pending, tool: Tool | None) -> Any:
    """LangGraph keeps an answer that fits its type, and gives it again at each later try."""

    def check(answer: bool | Verdict) -> bool | Verdict:
        if isinstance(answer, Verdict) and _is_for(call, answer):
            check_id(answer.by, "by")
            if answer.approved:
                checked_arguments(call.arguments if answer.arguments is None else answer.arguments, tool)
        elif answer is True:
            checked_arguments(call.arguments, tool)
        return answer

    return Annotated[Answer, AfterValidator(check)]
