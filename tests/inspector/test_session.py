"""One session's page, under an agent."""

import asyncio
import threading

import pytest

from stateline import run_sync
from stateline.models import Reply


def field(page, path):
    return page.locator(f'.field[aria-label^="{path}: "]')


def press(page, name):
    page.get_by_role("button", name=name, exact=True).click()


def say(page, text):
    page.get_by_label("Message", exact=True).fill(text)
    page.keyboard.press("Enter")


def edit(page, path, text):
    field(page, path).click()
    press(page, "Edit")
    page.get_by_label(f"New value of {path}").fill(text)


def memory(session):
    return run_sync(session.get()).memory


def test_a_chat_turn_shows_in_the_conversation_and_the_memory(opened, expect):
    say(opened, 'call find_order {"order_id": "8"}')
    expect(opened.get_by_role("article")).to_have_count(8)
    expect(opened.get_by_role("article").last).to_contain_text("Done:")
    expect(field(opened, "orders_seen.1")).to_contain_text('"8"')
    expect(opened.get_by_label("Message", exact=True)).to_have_value("")


def test_a_reply_streams_and_can_be_stopped(opened, agent, session, expect, monkeypatch):
    ended = threading.Event()

    async def stream(_):
        yield "Let me "
        yield "think"
        while not ended.is_set():
            await asyncio.sleep(0.02)
        yield Reply()

    monkeypatch.setattr(agent.model, "stream", stream)
    try:
        say(opened, "Hello")
        expect(opened.locator("article[aria-busy]")).to_have_text("Let me think")
        press(opened, "Stop")
        expect(opened.get_by_role("article").last).to_have_text("Let me thinkCut off here")
        expect(opened.get_by_role("article")).to_have_count(6)
    finally:
        ended.set()
    assert run_sync(session.get()).status == "idle"


def test_a_failed_turn_says_why(opened, expect):
    say(opened, "fail")
    expect(opened.get_by_role("alert")).to_contain_text("the model is on strike")


def test_an_outside_write_shows_at_once(opened, session, expect):
    run_sync(session.update(memory={"refunded": 5}, messages=[{"role": "user", "content": "From afar"}]))
    expect(field(opened, "refunded")).to_have_text("refunded5")
    expect(opened.locator(".changed")).to_have_text("refunded5")
    expect(opened.get_by_role("article").last).to_have_text("From afar")
    expect(opened.get_by_role("option", selected=True, name="v7")).to_contain_text("refunded = 5")


def test_scrubbing_shows_that_version_with_its_author_and_diff(opened, session, url, expect):
    commit = opened.get_by_role("group", name="Commit")
    expect(commit).to_contain_text("billing")
    expect(commit.locator(".change")).to_have_text('customer.tier"standard"→"gold"')

    opened.get_by_role("slider").fill("4")
    expect(commit).to_contain_text("tool:find_order")
    expect(commit.locator("ins")).to_have_text('["7"]')
    expect(field(opened, "customer.tier")).to_contain_text("standard")
    expect(opened.get_by_role("article")).to_have_count(3)
    expect(opened.get_by_label("Message", exact=True)).to_be_disabled()
    expect(opened).to_have_url(f"{url}/#session={session.id}&at=4")

    run_sync(session.update(memory={"refunded": 5}))
    expect(opened.locator(".position")).to_have_text("v4 of 7")
    opened.reload()
    expect(opened.get_by_role("article")).to_have_count(3)
    press(opened, "Back to latest")
    expect(field(opened, "refunded")).to_have_text("refunded5")
    expect(opened).to_have_url(f"{url}/#session={session.id}")


def test_a_field_shows_its_blame(opened, expect):
    field(opened, "customer.tier").click()
    card = opened.get_by_role("group", name="Blame of")
    for fact in ("billing in v6", 'Before"standard"', '"standard" | "gold"', "get shipping back"):
        expect(card).to_contain_text(fact)

    field(opened, "orders_seen.0").click()
    for fact in ("tool:find_order in v4", "It did not exist", "Turncall find_order"):
        expect(card).to_contain_text(fact)
    press(opened, "Go to v4")
    expect(opened.locator(".position")).to_have_text("v4 of 6")


def test_an_edit_that_is_refused_shows_why_in_place(opened, session, expect):
    opened.refusals = [422]
    edit(opened, "refunded", "3 dollars")
    press(opened, "Save")
    alert = opened.get_by_role("group", name="Blame of").get_by_role("alert")
    expect(alert).to_contain_text("not valid JSON")

    edit(opened, "customer.tier", "platinum")
    press(opened, "Save")
    expect(alert).to_have_text("memory.customer.tier Input should be 'standard' or 'gold'")
    assert run_sync(session.get()).version == 6

    opened.get_by_label("New value of").fill("standard")
    opened.keyboard.press("Control+Enter")
    expect(opened.get_by_role("group", name="Blame of")).to_contain_text("inspector in v7")
    assert memory(session).customer.tier == "standard"


def test_an_edit_bypasses_the_reducer_and_leaves_all_else_exactly(opened, session, expect):
    edit(opened, "refunded", "2")
    notes = {"id": 2**63 - 1, "ratio": 1.0, "__proto__": {"a": 1}}
    run_sync(session.update(memory={"notes": notes}))
    expect(field(opened, "notes.id")).to_contain_text(str(2**63 - 1))
    expect(opened.get_by_label("New value of")).to_be_focused()
    press(opened, "Save")
    expect(field(opened, "refunded")).to_have_text("refunded2")
    assert repr(memory(session).notes) == repr(notes)
    assert memory(session).orders_seen == ["7"]


def test_an_edit_does_not_overwrite_a_newer_value(opened, session, expect):
    edit(opened, "refunded", "2")
    run_sync(session.update(memory={"refunded": 9}))
    press(opened, "Save")
    expect(opened.get_by_role("alert")).to_contain_text("changed while you were editing")
    assert memory(session).refunded == 9


def test_an_edit_does_not_land_on_the_item_that_moved_into_its_place(opened, session, expect):
    kettle, laptop = ({"sku": sku, "qty": 1} for sku in ("kettle", "laptop"))
    run_sync(session.update(memory={"notes": {"lines": [kettle, laptop]}}))
    press(opened, "Unfold notes.lines.0")
    edit(opened, "notes.lines.0.qty", "5")
    run_sync(session.update(memory={"notes": {"lines": [laptop]}}))
    press(opened, "Save")
    expect(opened.get_by_role("alert")).to_contain_text("changed while you were editing")
    assert memory(session).notes == {"lines": [laptop]}


def test_the_whole_memory_can_be_edited(opened, session, expect):
    press(opened, "Edit as JSON")
    opened.get_by_label("New value of the memory").fill('{"notes": {"new": true}}')
    press(opened, "Save")
    expect(field(opened, "notes.new")).to_contain_text("true")
    assert memory(session).orders_seen == []


def test_tools_are_switched_off_and_on(opened, session, expect):
    opened.get_by_role("tab", name="Tools").click()
    switch = opened.get_by_role("switch", name="refund")
    for version, disabled in ((7, ["refund"]), (8, [])):
        switch.click()
        expect(opened.locator(".position")).to_have_text(f"v{version} of {version}")
        expect(opened.locator(".tools [aria-busy]")).to_have_count(0)  # Until then it ignores a click.
        expect(switch).to_be_checked(checked=not disabled)
        assert run_sync(session.get()).config["disabled_tools"] == disabled
    run_sync(session.update(config={"enabled_tools": ["find_order"]}))
    expect(switch).not_to_be_checked()


def test_a_call_is_found_in_the_list_corrected_and_approved(page, url, agent, session, expect):
    page.refusals = [422]
    run_sync(session.fork("side"))
    run_sync(agent.run('call refund {"amount": 99}', session_id=session.id, branch="side"))
    page.goto(url)
    waiting = page.get_by_role("navigation", name="Awaiting approval").get_by_text(f"{session.id} / side")
    waiting.click()
    page.get_by_label("Arguments").fill('{"amount": "lots"}')
    press(page, "Approve")
    expect(page.get_by_role("alert")).to_contain_text("amount")
    page.get_by_label("Arguments").fill('{"amount": 30}')
    press(page, "Approve")
    expect(field(page, "refunded")).to_have_text("refunded30")
    expect(waiting).to_have_count(0)


def test_checked_arguments_outlast_a_look_at_an_earlier_version(opened, session, expect):
    say(opened, 'call refund {"amount": 99}')
    opened.get_by_label("Arguments").fill('{"amount": 30}')
    opened.get_by_role("option", name="v4").click()
    expect(opened.get_by_label("Arguments")).to_have_count(0)
    opened.keyboard.press("l")
    press(opened, "Approve")
    expect(field(opened, "refunded")).to_have_text("refunded30")


def test_a_call_is_denied_with_a_reason(opened, session, expect):
    say(opened, 'call refund {"amount": 99}')
    opened.get_by_label("Reason for denying").fill("Too much")
    press(opened, "Deny")
    expect(opened.get_by_role("article").last).to_contain_text("denied and not run. Reason: Too much")
    assert memory(session).refunded == 0


def test_a_fork_is_made_and_drawn_from_its_version(opened, session, url, expect):
    opened.refusals = [409]
    opened.get_by_role("option", name="v4").click()
    press(opened, "Fork")
    opened.get_by_label("Branch name").fill("main")
    opened.keyboard.press("Enter")
    expect(opened.get_by_role("dialog").get_by_role("alert")).to_contain_text("already has a branch")
    opened.get_by_label("Branch name").fill("what if")
    opened.keyboard.press("Enter")
    expect(opened).to_have_url(f"{url}/#session={session.id}&branch=what+if")
    expect(opened.locator(".chip")).to_have_text("what if")
    expect(field(opened, "customer.tier")).to_contain_text("standard")

    lanes = opened.get_by_role("navigation", name="Branches")
    expect(lanes.get_by_role("link")).to_have_text(["main", "what if"])
    trunk, twig = (line.bounding_box() for line in lanes.locator(".line").all())
    assert (twig["x"] - trunk["x"]) / trunk["width"] == pytest.approx((4 - 1) / (6 - 1), abs=0.01)
    assert twig["y"] == pytest.approx(trunk["y"], abs=1)
    lanes.get_by_role("link", name="main").click()
    expect(field(opened, "customer.tier")).to_contain_text("gold")


def test_a_rewind_restores_the_memory_and_messages(opened, session, expect):
    opened.get_by_role("slider").fill("2")
    press(opened, "Rewind")
    press(opened.get_by_role("dialog"), "Rewind")
    expect(opened.get_by_role("option", selected=True, name="v7")).to_contain_text("Rewound to v2")
    expect(opened.get_by_role("article")).to_have_count(1)
    assert memory(session).orders_seen == []


def test_a_session_is_created(page, url, agent, expect):
    page.refusals = [422]
    page.goto(url)
    press(page.get_by_role("main"), "New session")
    page.get_by_label("Id", exact=True).fill("fresh")
    page.get_by_label("Initial memory").fill('{"refundd": 1}')
    press(page, "Create")
    expect(page.get_by_role("alert")).to_contain_text("did you mean 'refunded'", ignore_case=True)
    page.get_by_label("Initial memory").fill('{"refunded": 1}')
    press(page, "Create")
    expect(page.get_by_text("No messages")).to_be_visible()
    assert memory(agent.session("fresh")).refunded == 1


def test_the_keyboard_reaches_versions_fields_tabs_and_help(opened, expect):
    def keys(*names):
        for name in names:
            opened.keyboard.press(name)

    keys("ArrowLeft", "ArrowLeft")
    expect(opened.locator(".position")).to_have_text("v4 of 6")
    keys("l")
    expect(opened.get_by_label("Message", exact=True)).to_be_enabled()
    keys("c", "f", "?")  # In a text field they are only text.
    expect(opened.get_by_label("Message", exact=True)).to_have_value("f?")
    keys("Escape", "2", "ArrowLeft", "Tab", "ArrowDown", "ArrowDown", "Enter")
    expect(opened.get_by_role("group", name="Blame of customer.tier")).to_contain_text("billing")
    keys("Escape", "ArrowUp", "ArrowUp", "ArrowLeft")
    expect(field(opened, "customer.tier")).to_have_count(0)
    expect(field(opened, "customer")).to_be_focused()
    keys("?")
    expect(opened.get_by_role("dialog")).to_contain_text("Fork from this version")


def test_every_control_has_a_name(opened):
    controls = ("button", "link", "textbox", "searchbox", "combobox", "slider", "listbox", "tab")
    lines = [line.strip(" -:").split(":")[0] for line in opened.locator("body").aria_snapshot().splitlines()]
    found = [line for line in lines if line.split(" ")[0].strip("'") in controls]
    assert len(found) > 20
    assert [line for line in found if '"' not in line] == []


def test_it_follows_the_systems_theme_until_one_is_chosen(opened, expect):
    body, white = opened.locator("body"), "rgb(255, 255, 255)"
    expect(body).to_have_css("background-color", white)
    opened.emulate_media(color_scheme="dark")
    expect(body).not_to_have_css("background-color", white)
    press(opened, "Switch between light and dark")
    opened.reload()
    expect(body).to_have_css("background-color", white)


def test_a_narrow_window_holds_everything(opened, session, expect):
    opened.set_viewport_size({"width": 390, "height": 780})
    for part in ("Conversation", "State", "Timeline"):
        box = opened.get_by_role("region", name=part).bounding_box()
        assert box["x"] == 0 and 360 < box["width"] <= 390 and box["height"] > 200
    listed = opened.get_by_role("navigation", name="Sessions").get_by_text(session.id, exact=True)
    expect(listed).to_be_hidden()
    press(opened, "Sessions")
    listed.click()
    expect(listed).to_be_hidden()


def test_an_unknown_version_and_an_erased_session_are_explained(page, url, agent, session, expect):
    page.refusals = [404]
    page.goto(f"{url}/#session={session.id}&at=99")
    expect(page.get_by_role("main")).to_contain_text("has versions 1 to 6, not 99")
    page.get_by_role("link", name="Go to the latest on main").click()
    expect(page.get_by_role("article")).to_have_count(4)
    run_sync(agent.sessions.delete(session.id))
    expect(page.get_by_role("main")).to_contain_text("Session not found")


def test_hostile_text_stays_text_and_fetches_nothing(page, url, agent, expect):
    text = '<img src=x onerror="document.title=1"><script>document.title=1</script>&amp;/%2F?#'
    image = {"type": "image_url", "image_url": {"url": f"{url}/tracker.png"}}
    call = {"id": "c", "type": "function", "function": {"name": "find_order", "arguments": text}}
    messages = [
        {"role": "user", "content": [{"type": "text", "text": text}, image]},
        {"role": "assistant", "content": text, "tool_calls": [call]},
        {"role": "tool", "tool_call_id": "c", "content": text},
    ]
    session = run_sync(agent.sessions.create(text, owner=text, metadata={text: text}))
    run_sync(session.update(memory={"notes": {text: text}}, messages=messages, author=text))
    run_sync(session.fork(text))
    fetched = []
    page.on("request", lambda request: fetched.append(request.url))
    page.goto(url)
    page.get_by_role("navigation", name="Sessions").get_by_title(text, exact=True).click()
    page.get_by_role("navigation", name="Branches").get_by_role("link", name=text).click()
    expect(page.locator(".chip")).to_have_text(text)
    page.locator(".field", has_text="onerror").click()
    page.locator("details.result summary").click()

    expect(page.locator(".assistant .markdown")).to_have_text(text.replace("&amp;", "&"))
    expect(page.locator("main img, body script")).to_have_count(0)
    press(page, "Show the source of replies")
    for part in ("h1", ".user .bubble p >> nth=0", ".assistant .bubble", "details pre", ".blame .author"):
        expect(page.locator(part)).to_have_text(text)
    expect(page.get_by_text(f"Image, not loaded: {url}/tracker.png")).to_be_visible()
    expect(page.locator("main img, body script")).to_have_count(0)
    assert page.title() == f"{text} · Stateline"
    assert [one for one in fetched if one.endswith(("/x", "tracker.png")) or not one.startswith(url)] == []


def test_a_users_odd_content_parts_neither_break_the_page_nor_pass_for_text(opened, session, expect):
    odd = {"toString": 1}
    parts = [
        {"type": "image_url", "image_url": {"url": odd}, "text": odd},
        {"type": "file", "file": {"filename": odd}, "text": "A decoy"},
        {"type": "refusal", "refusal": "What the model reads", "text": ""},
    ]
    run_sync(session.update(messages={"role": "user", "content": parts}))
    expect(opened.get_by_role("article").last.locator("p")).to_have_text(
        ['Image, not loaded: {"toString":1}', 'Attachment: {"toString":1}', "What the model reads"]
    )
    expect(opened.get_by_role("group", name="Commit")).to_contain_text("<image_url> <file> What the model")
