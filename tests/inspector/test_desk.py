"""The main paths through a session that has a little of everything: on Postgres, behind a proxy."""

import re

import pytest

from stateline import run_sync
from stateline.server import create_app, create_read_only_app
from tests.inspector.desk import MODEL, desk, populate
from tests.inspector.hosting import Host, proxy
from tests.inspector.test_session import field, press


@pytest.fixture
def agent(postgres_store):
    agent = desk(postgres_store)
    run_sync(populate(agent))
    yield agent
    run_sync(agent.close())


def test_all_of_it_can_be_read_without_the_agent(page, agent, expect):
    with Host(create_read_only_app(agent.sessions)) as host:
        page.goto(host.url)
        rows = page.get_by_role("navigation", name="Sessions").get_by_role("link")
        expect(rows).to_contain_text(["My suitcase never arrived", "Can I bring a cello"])
        page.get_by_role("searchbox").fill("booking.status=delayed")
        expect(rows).to_have_text([re.compile('lost-bag.*booking.status = "delayed"')])
        page.get_by_role("searchbox").fill("suitcases")
        page.get_by_role("navigation", name="Messages found").locator("mark", has_text="suitcase").click()
        expect(page.locator(".sought")).to_be_in_viewport()
        expect(page.locator(".sought")).to_contain_text("[card].Guardrail cards replaced the input")
        expect(page.locator(".speaker")).to_have_text(["refunds"])
        expect(field(page, "refunded")).to_have_text("refunded60owner")

        press(page, "Open the sub-agent payments")
        expect(page.get_by_role("dialog").get_by_role("article").last).to_have_text("I paid $60.")
        page.keyboard.press("Escape")
        page.get_by_role("tab", name="Turns").click()
        first = page.get_by_role("region", name="Turn: My suitcase")
        expect(first).to_contain_text(re.compile(r"tokens in, 160 out · \$0\.000\d"))
        expect(first.locator(".step")).to_contain_text([MODEL, "find_booking", f"payments › {MODEL}"])
        page.get_by_role("tab", name="Later").click()
        expect(page.get_by_role("list", name="Timers")).to_contain_text("follow_up")
        expect(page.get_by_role("list", name="Deliveries")).to_contain_text("The CRM has no such status")
        expect(page.get_by_role("button", name=re.compile("Retry|Skip$|Remove|Answer"))).to_have_count(0)

        page.get_by_role("link", name="owner jane").click()
        expect(page.get_by_role("region", name="Shared memory")).to_contain_text("Jane Doe")
        expect(page.get_by_role("table", name="Cost by model")).to_contain_text(f"{MODEL}7")
        expect(page.get_by_role("button", name="Forget")).to_have_count(0)
        page.goto(f"{host.url}/#session=cello")
        expect(page.get_by_role("article").last).to_contain_text("Guardrail cards blocked the input: fraud")
        page.goto("about:blank")  # Before its server goes.


def test_all_of_it_can_be_steered_by_keyboard_behind_a_proxy(page, agent, expect):
    keyboard, session = page.keyboard, agent.session("lost-bag")

    def reach(role, name, key="Tab"):
        target = page.get_by_role(role, name=name, exact=True).last
        expect(target).to_be_visible()
        for _ in range(80):
            if target.evaluate("target => target === document.activeElement"):
                return
            keyboard.press(key)
        pytest.fail(f"{key} does not reach the {role} {name}.")

    def use(name, role="button", key="Tab"):
        reach(role, name, key)
        keyboard.press("Enter")

    with Host(create_app(agent)) as host, Host(proxy("/desk", host.url)) as front:
        page.goto(f"{front.url}/desk/")
        expect(page.get_by_role("searchbox")).to_be_visible()
        keyboard.type("/tomorrow\n")
        expect(page.locator(".sought")).to_contain_text("Move me")
        keyboard.press("c")
        reach("combobox", "seat", "Shift+Tab")
        keyboard.type("a")
        keyboard.press("Tab")
        keyboard.type("2")
        use("Answer")
        expect(page.get_by_role("article").last).to_contain_text(
            re.compile('Noted: {"seat": ?"aisle", ?"bags": ?2')
        )
        keyboard.type("cThanks\n")
        expect(page.get_by_role("article").last).to_contain_text("Noted: Thanks")

        keyboard.press("Escape")
        keyboard.press("4")
        use("Remove the timer follow_up")
        use("Remove")
        expect(page.get_by_role("list", name="Timers")).to_have_text("None is set.")
        use("Skip")
        use("Skip")
        expect(page.get_by_role("list", name="Deliveries")).not_to_contain_text("no such status")

        use("Compare")
        expect(page.get_by_role("table", name="Differences").locator("tbody")).to_have_text(
            'booking.seat"30C""12A"'
        )
        expect(page.get_by_role("region", name="Only on window-seat").get_by_role("article")).to_have_text(
            ["A window, please."]
        )
        use("Merge right into left")
        use("Merge")
        expect(page.get_by_role("listbox")).to_contain_text("Merged window-seat")
        assert run_sync(session.get()).memory.booking.seat == "12A"

        use("owner jane", "link")
        use("Forget")
        keyboard.type("sam\n")
        expect(page.get_by_role("dialog")).to_contain_text("Type jane to confirm")
        keyboard.press("Control+a")
        keyboard.type("jane\n")
        expect(page.get_by_text("Erased: 1 session")).to_be_visible()
        assert [one.id for one in run_sync(agent.sessions.list())] == ["cello"]
        page.goto("about:blank")  # Before its server goes.
