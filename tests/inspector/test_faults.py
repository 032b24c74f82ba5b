"""Controls do only what was meant, nothing typed is lost, and no view misleads."""

import asyncio
import re
import threading

import pytest

from stateline import DELETE, RemoveMessage, run_sync
from stateline.models import Reply
from stateline.testing import ToolCall
from tests.inspector.test_session import edit, field, memory, press, say


@pytest.fixture
def slow(agent, monkeypatch):
    """A function that makes the model stop in the middle of each reply, until the test ends."""
    ended = threading.Event()

    async def stream(_):
        yield "Let me think"
        while not ended.is_set():
            await asyncio.sleep(0.02)
        yield Reply()

    yield lambda: monkeypatch.setattr(agent.model, "stream", stream)
    ended.set()


def pending(session):
    return [call.arguments for call in run_sync(session.get()).pending]


def test_a_double_click_decides_one_call(opened, agent, session, expect, monkeypatch):
    monkeypatch.setattr(agent.model, "fn", lambda _: [ToolCall("refund", {"amount": n}) for n in (900, 5)])
    run_sync(agent.run("Both", session_id=session.id))
    approve = opened.get_by_role("button", name="Approve")
    expect(approve).to_have_count(2)
    approve.last.click()
    expect(approve).to_have_count(1)
    approve.hover()
    expect(approve).to_be_enabled()
    opened.mouse.down(click_count=2)
    opened.mouse.up(click_count=2)
    expect(opened.locator(".approval[aria-busy]")).to_have_count(0)
    assert pending(session) == [{"amount": 900}]


def test_an_approver_sees_all_and_cannot_approve_nothing(opened, agent, session, expect):
    run_sync(agent.run('call refund {"amount": 900}', session_id=session.id))
    box = opened.get_by_label("Arguments")
    box.fill('{"note": "%s", "amount": 900}' % ("word " * 400))
    assert box.evaluate("box => box.scrollHeight <= box.clientHeight")
    box.fill(" ")
    press(opened, "Approve")
    expect(opened.get_by_role("alert")).to_contain_text("The arguments are empty")
    assert pending(session) == [{"amount": 900}]


def test_stop_ends_its_own_turn_while_messages_wait_and_text_outlasts_a_reload(
    opened, agent, session, slow, expect
):
    run_sync(agent.run('call refund {"amount": 5}', session_id=session.id))
    slow()
    for n in range(8):  # A browser has six connections.
        say(opened, f"Message {n}")
    queue = opened.get_by_role("list", name="Queued input").get_by_role("listitem")
    expect(queue).to_contain_text([f"Message {n}" for n in range(1, 8)])
    opened.reload()
    expect(opened.locator("article[aria-busy]")).to_have_text("Let me think")
    press(queue.last, "Withdraw")
    expect(queue).to_have_count(6)
    press(opened, "Stop")
    expect(queue).to_have_count(5)
    expect(opened.get_by_text("Cut off here")).to_have_count(1)

    async def stoppers():
        return [commit.author async for commit in session.history() if "cancelled" in commit.note]

    assert (pending(session), run_sync(stoppers())) == ([{"amount": 5}], ["inspector"] * 2)


def test_an_open_page_holds_no_connection_for_long(page, url, session, expect):
    with page.expect_request_finished(lambda request: "/pulse" in request.url and "after=6" in request.url):
        page.goto(f"{url}/#session={session.id}")


def test_what_was_typed_outlasts_navigation(opened, agent, session, expect):
    run_sync(agent.run('call refund {"amount": 99}', session_id=session.id))
    typed = {"Arguments": '{"amount": 3}', "Reason for denying": "Too much", "Message": "Half a thought"}
    for label, text in typed.items():
        opened.get_by_label(label, exact=True).fill(text)
    edit(opened, "refunded", "12")
    opened.get_by_role("link", name="State designer").click()
    expect(opened.get_by_label("Arguments")).to_have_count(0)
    opened.go_back()
    for label, text in (typed | {"New value of refunded": "12"}).items():
        expect(opened.get_by_label(label, exact=True)).to_have_value(text)


def test_a_draft_outlasts_the_removal_of_its_key(opened, session, expect):
    run_sync(session.update(memory={"notes": {"plan": "old"}}))
    edit(opened, "notes.plan", "new")
    run_sync(session.update(memory={"notes": {"plan": DELETE}}))
    expect(opened.locator(".row.removed")).to_contain_text("plan")
    press(opened, "Save")
    press(opened, "Overwrite it")
    expect(field(opened, "notes.plan")).to_contain_text("new")


def test_the_whole_memory_is_saved_around_another_change(opened, session, expect):
    press(opened, "Edit as JSON")
    box = opened.get_by_label("New value of the memory")
    box.fill(box.input_value().replace("gold", "standard"))
    run_sync(session.update(memory={"refunded": 4}))
    press(opened, "Save")
    expect(field(opened, "customer.tier")).to_contain_text("standard")
    assert memory(session).refunded == 4


def test_an_optional_field_takes_text_and_null(opened, session, expect):
    edit(opened, "customer.name", "Jane")
    press(opened, "Save")
    expect(field(opened, "customer.name")).to_contain_text('"Jane"')
    press(opened, "Edit")
    press(opened, "Set to null")
    expect(field(opened, "customer.name")).to_have_text("namenull")


def test_fork_and_rewind_say_what_happens(opened, expect):
    opened.keyboard.press("ArrowLeft")
    for key, facts in (("f", "Tools on the fork are real.*is denied"), ("r", "is not undone.*are withdrawn")):
        opened.keyboard.press(key)
        expect(opened.get_by_role("dialog")).to_contain_text(re.compile(facts))
        opened.keyboard.press("Escape")


def test_a_shortcut_works_in_the_frame_in_which_a_dialog_closed(opened, expect):
    opened.keyboard.press("f")
    expect(opened.get_by_label("Branch name")).to_be_focused()
    opened.evaluate("""() => {
        document.querySelector("dialog").close();
        document.activeElement.dispatchEvent(new KeyboardEvent("keydown", { key: "?", bubbles: true }));
    }""")
    expect(opened.get_by_role("dialog", name="Keyboard shortcuts")).to_be_visible()


def test_marks_and_diffs_say_what_a_commit_did(opened, session, expect):
    commit, entry = opened.get_by_role("group", name="Commit"), opened.locator(".entry[aria-selected=true]")
    run_sync(
        session.update(memory={"orders_seen": "8"}, messages=[{"role": "user", "content": "One", "id": "m1"}])
    )
    expect(opened.locator(".row:is(.changed, .added)")).to_have_text(['1"8"'])
    run_sync(session.update(messages=[{"role": "user", "content": "Two", "id": "m1"}]))
    expect(commit.locator(".change")).to_have_text(["user message replacedOne→Two"])
    expect(entry).to_contain_text("Replaced")
    run_sync(session.update(messages=[RemoveMessage("m1")]))
    expect(commit.locator(".change")).to_have_text("user message removedTwo")
    expect(entry).to_contain_text("Removed: Two")

    opened.get_by_role("link", name="Link to version 9").click()
    run_sync(session.update(memory={"refunded": 1}))
    expect(opened.locator(".position")).to_have_text("v9 of 10")


def test_blame_tells_a_dotted_key_from_a_path_and_gives_the_old_value_whole(opened, session, expect):
    old = "two  spaces " * 30
    run_sync(session.update(memory={"notes": {"a.b": old, "a": {"b": 1}}}))
    run_sync(session.update(memory={"notes": {"a.b": "short"}}, author="flat"))
    run_sync(session.update(memory={"notes": {"a": {"b": 2}}}, author="nested"))
    opened.locator(".field", has_text="short").click()
    card = opened.get_by_role("group", name="Blame of")
    expect(card).to_contain_text("flat in v8")
    assert card.locator("code").first.inner_text() == f'"{old}"'


def test_a_silent_server_is_not_live(opened, expect):
    held = []
    opened.route("**/pulse?*", lambda route: held.append(route))
    expect(opened.get_by_text("Disconnected")).to_be_visible()
    held[0].continue_()
    opened.unroute("**/pulse?*")
    expect(opened.get_by_text("Live", exact=True)).to_be_visible()


def test_a_new_session_does_not_show_the_commits_of_an_erased_one(opened, agent, session, expect):
    opened.refusals, held = [404], []
    opened.route("**/pulse?*", lambda route: held.append(route))
    while not held:  # So the page does not see the moment at which there is no session.
        opened.wait_for_timeout(20)
    run_sync(agent.sessions.delete(session.id))
    anew = run_sync(agent.sessions.create(session.id))
    for _ in range(6):
        run_sync(anew.update(memory={"refunded": 1}, author="newcomer"))
    held[0].continue_()
    opened.unroute("**/pulse?*")
    expect(opened.get_by_role("listbox").locator(".author")).to_have_text(["api", *["newcomer"] * 6])


def test_scrolling_up_while_new_messages_load_holds(opened, session, expect):
    run_sync(session.update(messages=[{"role": "user", "content": f"Line {n}"} for n in range(25)]))
    expect(opened.get_by_role("article").last).to_have_text("Line 24")
    scroller = opened.get_by_role("group", name="Messages")

    def scroll_meanwhile(route):
        scroller.evaluate("scroller => scroller.scrollTop -= 300")
        route.continue_()

    opened.route("**/messages?*", scroll_meanwhile, times=1)
    run_sync(session.update(messages=[{"role": "user", "content": "News"}]))
    expect(opened.get_by_role("article").last).to_have_text("News")
    expect(opened.get_by_role("article").last).not_to_be_in_viewport()


def test_long_branch_names_show_their_ends(opened, session, expect):
    run_sync(session.fork("an-experiment-with-a-much-shorter-system-prompt-and-a-cheaper-model-take-2"))
    end = opened.get_by_role("navigation", name="Branches").get_by_text("del-take-2", exact=True)
    expect(end).to_be_in_viewport(ratio=0.99)


def test_a_reply_is_markdown_that_runs_and_fetches_nothing(opened, url, session, expect):
    text = (
        f"**Bold** [good]({url}/health) [bad](javascript:alert(1)) [own](/sessions) "
        f"![x]({url}/tracker.png)\n\n<img src=/tracker.png><!-- aside -->\n\n"
        "| a |\n|--:|\n| 1 |\n\n```html\n<b>\n```"
    )
    file = {"type": "file", "file": {"filename": "a.txt", "file_data": "data:text/plain;base64,SGk="}}
    run_sync(
        session.update(messages=[{"role": "user", "content": [file]}, {"role": "assistant", "content": text}])
    )
    reply = opened.get_by_role("article").last
    expect(reply.locator("strong, td[align=right], pre")).to_have_text(["Bold", "1", "<b>"])
    expect(reply.locator("a[href]")).to_have_text(["good"])
    expect(reply).to_contain_text(f"Image, not loaded: {url}/tracker.png")
    expect(reply).to_contain_text("<!-- aside -->")
    expect(reply.locator("img")).to_have_count(0)
    with opened.expect_download() as started:
        press(opened, "Save a.txt")
    assert started.value.path().read_text() == "Hi"
