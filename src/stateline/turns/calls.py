"""The life of a tool call, from the reply that makes it to its one result."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from pydantic_core import to_json

from stateline.log.update import digest
from stateline.state.errors import suggest
from stateline.state.messages import Message, ToolCall, keyed_calls
from stateline.state.results import Result, Status
from stateline.state.values import Json
from stateline.turns.records import Asking, Call, New, Ready, Running, Waiting
from stateline.turns.results import Question
from stateline.turns.steps import Rules, ToolRules
from stateline.turns.work import Transition, Work, readable_arguments

MAX_ATTEMPTS = 3
"""An idempotent call that keeps killing its worker is given up after this many runs."""

ALREADY_CALLED = (
    "The call was not run. The user has edited or resent a message, and this was already called for it, as"
    " shown above. Answer from that result. The user can ask for another call in a new message."
)

_CLIENT_RESULT = Question("", {}, own_schema=True, timeout=24 * 3600)
"""What a call of a client's tool waits for. It expires, since a page that was closed never answers."""


def new_calls(message: Message, role: str | None = None) -> Iterator[tuple[str, New]]:
    """The calls that an assistant message makes, each with its key."""
    for key, made in keyed_calls(message).items():
        call = New.from_json({"tool": made.name, "id": made.id, "arguments": made.arguments})
        yield key, replace(call, role=role) if role else call


def due(work: Work, rules: Rules) -> Iterator[tuple[str, Call]]:
    """The turn's calls that are running or may start. Those that take the context go one at a time, in order.

    If the caller closes or parks a call while iterating, the next one in order becomes due.
    """
    held_back: set[str] = set()  # Thousands of calls may be in line, and these need not even be read.
    several = len(work.calls) > 1
    for key, call in work.each_turn_call(held_back):
        in_order = bool((tool := rules.tool_of(call)) and tool.takes_context)
        if isinstance(call, Running) or not (in_order and held_back):
            yield key, call
            is_first = several and in_order and not held_back
            if is_first and isinstance(work.calls.get(key), New | Ready | Running):
                tools = rules.tools_of(call.role).items()
                held_back |= {call.tool, *(name for name, tool in tools if tool.takes_context)}


def needs_check(work: Work, rules: Rules, key: str, call: Call) -> bool:
    """Whether the tool's approval function must be asked before the call can advance."""
    tool = rules.tool_of(call)
    return isinstance(call, New) and callable(tool and tool.approval) and not refusal(work, rules, key, call)


def advance(t: Transition, rules: Rules, checked: Mapping[str, bool] = {}) -> None:
    """Refuse each due call, make it wait, or mark it as running. `checked` has approval functions' answers.

    This is the last commit before the tool starts, so the session's permissions are as fresh as can be.
    """
    if not t.calls or t.running.stop:
        return
    for key, call in due(t, rules):
        if isinstance(call, Running):
            continue
        if text := refusal(t, rules, key, call):
            refuse(t, key, text)
            continue
        tool = rules.tool_of(call)
        assert tool
        if call.answer and not tool.acts_on_answer:
            close(t, key, Result("ok", _as_text(call.answer[0])))
            continue
        if role := tool.hands_over_to:
            t.tx.set_role(role)
            close(t, key, Result("ok", f"The conversation is now with the role {role}."))
            continue
        if call.from_client:
            ask(t, key, _CLIENT_RESULT)
            continue
        rule = isinstance(call, New) and tool.approval
        must_wait = checked.get(key) if callable(rule) else bool(rule)
        if must_wait:
            t.put_call(key, waiting(call, tool, t.running.id, t.tx.now))
        elif must_wait is not None:
            t.move_call(key, Running)
            if tool.sub_agent:
                t.tx.require_format_2()


def waiting(call: Call, tool: ToolRules, turn: str, now: float) -> Waiting:
    expires = now + tool.approval_ttl if tool.approval_ttl else None
    return replace(Waiting.from_json(call.to_json()), turn=turn, expires=expires)


def ask(t: Transition, key: str, question: Question) -> None:
    """Make a call whose tool has run wait for an answer, unless that has come already."""
    call, turn = t.calls[key], t.running.id
    t.tx.require_format_2()
    asking = replace(
        Asking.from_json(call.to_json()),
        turn=turn,
        asked_in=None,
        questions=call.questions + 1,
        attempts=0,
        answer=None,
        early_answer=None,
        question=question.text,
        schema=question.schema,
        own_schema=question.own_schema,
        from_user=question.from_user,
        relayed=question.relayed,
        below=question.below,
        forward=None,
        said=False,
        expires=question.timeout and t.tx.now + question.timeout,
    )
    answered = replace(Ready.from_json(asking.to_json()), asked_in=turn, answer=call.early_answer)
    t.put_call(key, answered if call.early_answer else asking)
    t.tx.note["asked"] = {"call": key, "question": question.text}


def _as_text(answer: Json) -> str:
    return answer if isinstance(answer, str) else to_json(answer).decode()


def refusal(work: Work, rules: Rules, key: str, call: Call) -> str | None:
    """What the model is told of a call that must not run, or None if it may."""
    if text := call.denial or rules.planner.refusal(work, key, call):
        return text
    if not rules.tool_of(call):
        offered = [
            name
            for name in (*rules.tools_of(call.role), *rules.client_tools(work))
            if rules.allows(work, call.role, name)
        ]
        hint = suggest(call.tool, offered)
        return f"Error: unknown tool {call.tool!r:.100}{hint}. Tools: {', '.join(offered) or 'none'}."
    if not rules.allows(work, call.role, call.tool):
        outcome = "Its answer was not acted on" if call.questions else "It was not run"
        return f"Error: the tool {call.tool!r} is not enabled for this session. {outcome}."
    made = isinstance(call, New) and work.doc.get("turn", {}).get("already_called")
    if made and (call.tool in made or fingerprint(call.tool, call.arguments) in made):
        return ALREADY_CALLED
    return f"Error: {call.invalid}" if call.invalid else None


def fingerprint(tool: str, arguments: str) -> str:
    """A text that is equal for calls that differ only in how their arguments are written."""
    return f"{tool} {digest(readable_arguments(arguments))}"


def refuse(t: Transition, key: str, text: str) -> None:
    """Close a call that is not to start. If a dead worker had started it before, its outcome is unknown."""
    call = t.calls[key]
    status: Status = "unanswered" if call.questions else "not_run"
    _close_unfinished(t, key, abandoned(call, text) if call.attempts else Result(status, text))


def close(t: Transition, key: str, result: Result) -> int:
    """Give a call its one result, and return the slot of that message."""
    return t.tx.add(result_message(key, t.take_call(key), result))


def result_message(key: str, call: Call, result: Result) -> Message:
    result = replace(result, edited_arguments=call.arguments) if call.edited else result
    result = replace(result, unsaved=call.unsaved) if call.unsaved and not result.unsaved else result
    return result.to_message(key, call.tool, call.provider_id)


def abandon(t: Transition, key: str, why: str) -> None:
    """Close a call that will get no result from its tool."""
    if isinstance(call := t.calls[key], Waiting):
        t.tx.note["denied"] = [*t.tx.note.get("denied", ()), key]
    _close_unfinished(t, key, abandoned(call, why))


def _close_unfinished(t: Transition, key: str, result: Result) -> None:
    if result.status == "unknown":  # Only a person can find out what happened.
        t.warnings.append(f"the tool {t.calls[key].tool!r} was cut off, and may have taken effect.")
    close(t, key, result)


def abandoned(call: Call, why: str) -> Result:
    """The result of such a call, which says truthfully whether it may have run."""
    if isinstance(call, Running) or call.attempts:
        text = f"Error: outcome unknown, because {why}. The call had started, and may have taken effect."
        return Result("unknown", text)
    if call.below and not call.denial:
        text = (
            f"The sub-agent was stopped while it awaited a decision, because {why}. What it had done stands."
        )
        return Result("unanswered", text)
    if call.questions:
        what = "its answer was not acted on" if call.answer else "its question was not answered"
        return Result("unanswered", call.denial or f"The tool ran, but {what}, because {why}.")
    if isinstance(call, Waiting):
        return Result("not_run", f"The call was denied and not run, because {why}.")
    return Result("not_run", call.denial or f"The call was not run, because {why}.")


def inherit(t: Transition, rules: Rules) -> None:
    """Settle the calls that a dead worker left. An orphaned turn starts only those that were approved."""
    for key, call in t.turn_calls.items():
        tool, attempts = rules.tool_of(call), call.attempts + 1
        may_repeat = tool and tool.idempotent and attempts < MAX_ATTEMPTS and not call.early_answer
        may_have_asked = tool and tool.answer_schema is not None and (call.early_answer or not call.questions)
        if isinstance(call, Running) and (may_repeat or (tool and tool.sub_agent)):
            t.put_call(key, replace(Ready.from_json(call.to_json()), attempts=attempts))
        elif isinstance(call, Running) and tool and may_have_asked:
            ask(t, key, Question("", tool.answer_schema))  # An outside service may have the call's id.
        elif isinstance(call, Running) or (isinstance(call, New) and t.running.orphaned):
            abandon(t, key, "its worker stopped")


def keep_sub_agents(t: Transition, rules: Rules) -> None:
    """As a turn fails, leave its sub-agents' calls for its next try, which resumes their sub-sessions."""
    for key, call in t.turn_calls.items():
        if isinstance(call, Running) and (tool := rules.tool_of(call)) and tool.sub_agent:
            ready = Ready.from_json(call.to_json())
            t.put_call(key, replace(ready, attempts=call.attempts + 1, turn=t.turn_id, asked_in=t.turn_id))


def unmark(t: Transition, started: frozenset[str]) -> None:
    """Take the mark off each running call that this worker never started, and so knows has not run."""
    for key, call in t.turn_calls.items():
        if isinstance(call, Running) and key not in started:
            t.move_call(key, Ready if call.asked_in or call.attempts else New)


def effective_calls(messages: Sequence[Message]) -> Iterator[ToolCall]:
    """The calls that have had their effect, may have had it, or still wait."""
    refused = {m.id for m in messages if m.role == "tool" and Result.of(m).status == "not_run"}
    for message in messages:
        yield from (call for key, call in keyed_calls(message).items() if key not in refused)
