import copy
import re

from hypothesis import given, settings
from hypothesis import strategies as st

from stateline.prompts.window import AWAITING, CUT, NO_RESULT, Audience, Window, trimmed
from stateline.state.messages import Message, ToolCall, as_message

seeded = settings(derandomize=True, database=None, deadline=None, max_examples=150)


def user(text="hi"):
    return Message("user", text)


def asks(id, *call_ids, **fields):
    return Message(
        "assistant", tool_calls=tuple(ToolCall("t", id=each) for each in call_ids), id=id, **fields
    )


def result(id, call_id):
    return Message("tool", f"result {id}", tool_call_id=call_id, id=id)


def render(log, awaiting=()):
    window = Window(Audience(("m",)))
    window.extend(log)
    return window.messages(awaiting)


def contents(messages):
    return [message.content for message in messages]


def assert_strict(messages):
    """What a strict provider checks, on the wire format."""
    due, seen = [], set()
    for message in messages:
        chat = message.to_openai()
        assert chat.get("tool_call_id") == (due.pop(0) if due else None)
        for call in chat.get("tool_calls", ()):
            assert re.fullmatch(r"[\w-]{1,40}", call["id"], re.ASCII)
            assert call["id"] not in seen
            seen.add(call["id"])
            due.append(call["id"])
        assert chat["role"] != "assistant" or due or message.text.strip()
        assert message.opaque is None or message.opaque["model"] == "m"
    assert not due


def test_a_well_formed_log_passes_as_the_same_objects():
    log = [
        user(),
        asks("a", "c", opaque={"model": "m", "data": 1}),
        result("a.0", "c"),
        Message("assistant", "ok"),
    ]
    assert list(map(id, render(log))) == list(map(id, log))


def test_late_results_follow_their_own_calls_in_call_order():
    log = [
        asks("a", "c", "d"),
        user(),
        result("a.1", "d"),
        asks("b", "c"),
        result("a.0", "c"),
        result("b.0", "c"),
    ]
    messages = render(log)
    assert contents(messages) == [None, "result a.0", "result a.1", "hi", None, "result b.0"]
    assert_strict(messages)


def test_a_placeholder_says_why_and_gives_way_to_the_result():
    window = Window(Audience(("m",)))
    window.extend([asks("a", "c", "d")])
    earlier = window.messages({"a.1", "elsewhere.0"})
    assert "awaiting approval" in AWAITING
    assert contents(window.messages()) == [None, NO_RESULT, NO_RESULT]
    window.extend([result("a.1", "d")])
    assert contents(window.messages({"a.1"})) == [None, NO_RESULT, "result a.1"]
    assert contents(earlier) == [None, NO_RESULT, AWAITING]


def test_our_result_never_answers_another_call_with_the_same_provider_id():
    assert contents(render([asks("b", "c"), result("gone.0", "c")])) == [None, NO_RESULT]


def test_imported_results_answer_the_newest_open_call():
    log = [asks("a", "c"), asks("b", "c", "c"), *(result(id, "c") for id in "wxyz")]
    assert contents(render(log)) == [None, "result y", None, "result w", "result x"]


def test_imported_results_may_be_numbered_with_dots():
    for call, answer in [("chat.2", "chat.3"), ("1700000000.000100", "1700000001.000200")]:
        assert contents(render([asks(call, "c"), result(answer, "c")])) == [None, f"result {answer}"]


def test_empty_replies_go_and_cut_ones_are_marked():
    empty = [None, "", " \n", [], [{"type": "text", "text": ""}]]
    assert (
        render([Message("assistant", each, interrupted=cut) for each in empty for cut in (True, False)]) == []
    )
    for content in ("one two", ["one two"]):
        [message] = render([as_message({"role": "assistant", "content": content, "interrupted": True})])
        assert message.text == "one two" + CUT


def test_trimming_keeps_the_newest_and_the_whole_turn():
    log = [user(str(n)) for n in range(5)]
    assert [len(trimmed(log, limit, 2)) for limit in (0, 1, 3, 9, None)] == [2, 2, 3, 5, 5]
    assert trimmed(log, 3, 0) == log[2:]
    assert trimmed(log, 0, 0) == []
    assert trimmed(log, 1, 9) == log


def test_trimming_keeps_the_call_that_this_turn_answered_late():
    log = [user(), asks("a", "c", "d"), result("a.0", "c"), user("old"), user("new"), result("a.1", "d")]
    assert contents(render(trimmed(log, 2, 1))) == [None, "result a.0", "result a.1", "new"]


@st.composite
def logs(draw):
    call_ids = st.sampled_from(["c", "d", "not.valid", "x" * 41])
    log, open_calls = [], [("gone.0", "c")]
    for n, kind in enumerate(draw(st.lists(st.sampled_from("uaaooi"), max_size=16))):
        if kind == "u":
            log.append(user())
        elif kind == "a":
            ids = draw(st.lists(call_ids, max_size=3))
            content = draw(st.sampled_from([None, " ", "text"]))
            opaque = draw(st.sampled_from([None, {"model": "m", "data": n}, {"model": "other", "data": n}]))
            log.append(asks(f"a{n}", *ids, content=content, opaque=opaque, interrupted=draw(st.booleans())))
            open_calls += [(f"a{n}.{index}", id) for index, id in enumerate(ids)]
        elif kind == "o" and open_calls:
            log.append(result(*open_calls.pop(draw(st.integers(0, len(open_calls) - 1)))))
        else:
            log.append(result(f"i{n}", draw(call_ids)))
    return log


@seeded
@given(logs())
def test_every_window_of_any_log_is_strict_and_loses_nothing(log):
    before = copy.deepcopy(log)
    for limit in range(len(log) + 1):
        kept = trimmed(log, limit, 1)
        messages = render(kept)
        assert_strict(messages)
        assert [m for m in messages if m.role == "user"] == [m for m in kept if m.role == "user"]
        places = {message.id: place for place, message in enumerate(messages)}
        for message in kept:
            caller, _, index = message.id.partition(".")
            if index and caller in places:
                assert messages[places[caller] + 1 + int(index)].content == message.content
            if message.tool_calls and message.opaque and message.opaque["model"] == "m":
                assert messages[places[message.id]].opaque == message.opaque
    assert log == before


@seeded
@given(logs(), st.integers(1, 4))
def test_step_by_step_equals_all_at_once_and_ids_never_change(log, step):
    window, calls = Window(Audience(("m",))), []
    for start in range(0, len(log), step):
        window.extend(log[start : start + step])
        messages = window.messages({"a1.0"})
        assert messages == render(log[: start + step], {"a1.0"})
        earlier, calls = calls, [call for message in messages for call in message.tool_calls]
        assert calls[: len(earlier)] == earlier
        messages.clear()


def test_an_imported_refusal_is_sent_as_the_text_of_its_reply():
    refusal = as_message({"role": "assistant", "content": None, "refusal": "No."})
    (window := Window(Audience(("any",)))).extend([Message("user", "Lie."), refusal])
    assert window.messages()[1].to_openai() == {"role": "assistant", "content": "No."}
