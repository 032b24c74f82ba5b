"""The page under other kinds of server: with flows, a token, a prefix, or an outage."""

from itertools import combinations

import pytest
from fastapi import FastAPI

from stateline import run_sync
from stateline.server import create_app
from tests.inspector.hosting import Host
from tests.inspector.shop import flows, shop


@pytest.fixture
def make(tmp_path):
    """Makes an agent whose session `s` has had one turn."""
    agents = []

    def make(**options):
        agents.append(agent := shop(tmp_path / "shop.db", **options))
        run_sync(agent.run("Hello", session_id="s"))
        return agent

    yield make
    for agent in agents:
        run_sync(agent.close())


def test_the_flow_is_drawn_with_its_current_node(page, make, expect):
    with Host(create_app(make(flows=flows()))) as host:
        page.goto(f"{host.url}/#session=s")
        page.get_by_role("tab", name="Flow").click()
        drawing = page.get_by_role("group", name="The flow refunds")
        current = drawing.locator("[aria-current]")
        expect(current).to_have_accessible_name("ask")
        expect(drawing.get_by_role("img")).to_have_count(8)  # With the flow that it jumps to.
        expect(drawing.locator(".edge")).to_have_count(10)
        expect(drawing.locator(".label text").first).to_have_text("memory.customer.tier == 'gold'")
        boxes = drawing.locator("rect").evaluate_all("all => all.map(one => one.getBoundingClientRect())")
        for a, b in combinations(boxes, 2):
            assert max(a["left"], b["left"]) > min(a["right"], b["right"]) or (
                max(a["top"], b["top"]) > min(a["bottom"], b["bottom"])
            )

        page.get_by_label("Message", exact=True).fill("It leaks")
        page.keyboard.press("Enter")
        expect(current).to_have_accessible_name("explain")
        expect(current).to_be_in_viewport()
        assert drawing.locator(".label text").first.bounding_box()["height"] >= 12
        page.get_by_label("Message", exact=True).fill("Bye")
        page.keyboard.press("Enter")
        expect(page.get_by_text("The last pass ended at bye")).to_be_visible()
        page.get_by_role("button", name="First version").click()
        page.get_by_role("combobox", name="Flow").select_option("refunds")
        expect(current).to_have_count(0)
        page.get_by_role("combobox", name="Flow").select_option("goodbye")
        expect(page.get_by_role("img", name="bye")).to_be_visible()
        page.goto("about:blank")  # Before its server goes.


def test_under_a_prefix_it_asks_for_the_token_and_keeps_it_out_of_urls(page, make, expect):
    page.refusals, urls = [401], []
    page.on("request", lambda request: urls.append(request.url))
    agent, site = make(token="sésame"), FastAPI()
    site.mount("/my/agent", create_app(agent))
    with Host(site) as host:
        page.goto(f"{host.url}/my/agent#session=s")
        page.get_by_label("Token").fill("guess")
        page.keyboard.press("Enter")
        expect(page.get_by_role("alert")).to_have_text("The server refused that token.")
        page.get_by_label("Token").fill("sésame")
        page.keyboard.press("Enter")
        expect(page.get_by_role("article")).to_have_count(2)
        page.reload()
        expect(page.get_by_role("article")).to_have_count(2)
        run_sync(agent.run("Again", session_id="s"))
        expect(page.get_by_role("article").last).to_have_text("You said: Again")
        page.get_by_role("button", name="Forget the token").click()
        expect(page.get_by_label("Token", exact=True)).to_be_visible()
        page.goto("about:blank")  # Before its server goes.
    assert any("/pulse" in url for url in urls)
    assert [
        url for url in urls if "same" in url or not url.startswith((f"{host.url}/my/agent", "data:"))
    ] == []


def test_it_says_when_the_server_is_gone_and_then_catches_up(page, make, expect):
    page.refusals = ["net::ERR_", 500]
    agent = make()
    with Host(create_app(agent)) as host:
        page.goto(f"{host.url}/#session=s")
        expect(page.get_by_role("article")).to_have_count(2)
        host.stop()
        expect(page.get_by_text("Disconnected")).to_be_visible()
        page.get_by_label("Message", exact=True).fill("Anyone there?")
        page.keyboard.press("Enter")
        expect(page.get_by_role("main").get_by_role("alert")).to_have_text("The server cannot be reached.")
        expect(page.get_by_label("Message", exact=True)).to_have_value("Anyone there?")

        run_sync(agent.run("Meanwhile", session_id="s"))
        host.start()
        expect(page.get_by_role("article").last).to_have_text("You said: Meanwhile")
        expect(page.get_by_text("Live", exact=True)).to_be_visible()
        expect(page.get_by_role("main").get_by_role("alert")).to_have_count(0)
        page.goto("about:blank")  # Before its server goes.


def test_an_empty_store_says_so(page, url, expect):
    page.goto(url)
    expect(page.get_by_text("No sessions yet")).to_be_visible()
    expect(page.get_by_text("Choose a session")).to_be_visible()
