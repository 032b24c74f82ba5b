"""`stateline inspect` on real conversations, and on a very long one."""

import json
import subprocess
import sys

import pytest

from stateline import Sessions, run_sync
from tests.inspector.shop import shop
from tests.support.airline import conversations
from tests.support.serving import served

TURNS = 2000


def imported(folder, recordings):
    file, store = folder / "in.jsonl", folder / "store.db"
    file.write_text("\n".join(map(json.dumps, recordings)))
    subprocess.run([sys.executable, "-m", "stateline", "import", file, "--store", store], check=True)
    return store


@pytest.fixture(scope="module")
def airline(tmp_path_factory):
    with served(
        "inspect", "--store", imported(tmp_path_factory.mktemp("airline"), conversations())
    ) as server:
        yield server.url


@pytest.fixture(scope="module")
def long(tmp_path_factory):
    """A session of 2,000 turns, whose messages are numbered and of many heights."""
    messages = [
        {"role": ("user", "assistant")[n % 2], "content": f"#{n} " + "Some words to fill a line. " * (n % 13)}
        for n in range(2 * TURNS)
    ]
    store = imported(tmp_path_factory.mktemp("long"), [{"id": "long", "messages": messages}])
    sessions = Sessions(store=str(store))
    with served("inspect", "--store", store) as server:
        yield f"{server.url}/#session=long", sessions.open("long")
    run_sync(sessions.close())


def test_the_list_pages_through_every_session_and_filters(page, airline, expect):
    ids = [recording["id"] for recording in conversations()][::-1]
    page.goto(airline)
    rows = page.get_by_role("navigation", name="Sessions").locator("a strong")
    for start in range(0, 100, 25):
        if start:
            page.get_by_role("button", name="Next page").click()
        expect(rows).to_have_text(ids[start : start + 25])
    expect(page.get_by_role("button", name="Next page")).to_be_disabled()
    page.get_by_role("button", name="Previous page").click()
    expect(rows).to_have_text(ids[50:75])

    page.keyboard.press("/")
    page.keyboard.type("LINE-07")
    matches = [id for id in ids if "line-07" in id]
    expect(rows).to_have_text(matches)
    page.keyboard.press("Enter")
    expect(page.get_by_role("heading", level=1)).to_have_text(matches[0])
    page.keyboard.press("j")
    expect(page.get_by_role("heading", level=1)).to_have_text(matches[1])
    page.get_by_label("Filter by status").select_option("waiting")
    expect(page.get_by_text("No session matches")).to_be_visible()


def test_the_longest_conversation_reads_as_it_was_recorded(page, airline, expect):
    recording = max(conversations(), key=lambda recording: len(recording["messages"]))
    messages = recording["messages"]
    page.goto(f"{airline}/#session={recording['id']}")
    articles = page.get_by_role("article")
    expect(articles.last).to_be_in_viewport()
    page.keyboard.press("m")  # The source of the replies.
    while articles.count() < len(messages):
        page.get_by_role("group", name="Messages").evaluate("scroller => scroller.scrollTop = 0")
    assert articles.evaluate_all("all => all.map(one => one.ariaLabel)") == [m["role"] for m in messages]
    for button in page.get_by_role("button", name="Show all").all()[::-1]:
        button.click()
    spoken = [m["content"] for m in messages if m["role"] in ("user", "assistant") and m["content"]]
    assert page.locator(".bubble").all_text_contents() == spoken

    index, result = next((i, m) for i, m in enumerate(messages) if m["role"] == "tool")
    page.get_by_role("slider").fill(str(index + 2))
    expect(articles).to_have_count(index + 1)
    expect(page.get_by_role("group", name="Commit").locator(".author")).to_have_text(f"tool:{result['name']}")
    articles.last.locator("summary").click()
    assert json.loads(articles.last.locator("pre").text_content()) == json.loads(result["content"])


def test_it_shows_a_typed_session_without_its_code_or_any_way_to_write(page, tmp_path, expect):
    agent = shop(tmp_path / "shop.db", name="shop")
    run_sync(agent.run('call find_order {"order_id": "7"}', session_id="s"))
    run_sync(agent.run('call refund {"amount": 5}', session_id="s"))
    run_sync(agent.close())
    with served("inspect", "--store", tmp_path / "shop.db", "--name", "shop") as server:
        page.goto(f"{server.url}/#session=s")
        page.get_by_role("button", name="orders_seen.0:").click()
        expect(page.get_by_role("group", name="Blame of")).to_contain_text("tool:find_order")
        expect(page.get_by_role("group", name="Approval of refund")).to_be_visible()
        expect(page.get_by_text("shop · read-only")).to_be_visible()
        expect(page.get_by_role("tab")).to_have_text(["Memory", "Turns", "Later", "Details"])
        for name in ("Edit", "Approve", "Deny", "Fork", "Rewind", "Send", "New session"):
            expect(page.get_by_role("button", name=name)).to_have_count(0)
        assert page.request.patch(f"{server.url}/sessions/s", data={"memory": {}}).status == 405
        assert page.request.get(server.url, headers={"Host": "shop.example"}).status == 403
        page.goto("about:blank")  # Before its server goes.


def numbers(page):
    return [int(text.split()[0][1:]) for text in page.locator(".bubble").all_text_contents()]


def test_2000_turns_cost_no_more_than_what_is_in_view(page, long, expect):
    url, _ = long
    responses = []
    page.on("response", lambda response: responses.append(response))

    def fetched():
        return sum(int(r.headers.get("content-length", 0)) for r in responses if "/static/" not in r.url)

    page.goto(url)
    expect(page.get_by_role("article").filter(has_text=f"#{2 * TURNS - 1} ")).to_be_in_viewport()
    expect(page.get_by_role("option", selected=True, name="v4,001")).to_contain_text("model")
    assert 5_000 < fetched() < 60_000  # The messages alone are over 600 KB.

    page.get_by_role("slider").fill("2001")
    expect(page.get_by_role("article").last).to_contain_text("#1999 ")
    page.get_by_role("listbox").evaluate("log => log.scrollTop = log.scrollHeight / 4")
    expect(page.get_by_role("option", name="v1,002")).to_contain_text("#1000 ")
    page.get_by_role("group", name="Messages").press("Home")
    expect(page.get_by_role("article").first).to_have_text("#0")
    expect(page.get_by_role("article").first).to_be_in_viewport()
    assert fetched() < 200_000
    assert page.locator("*").count() < 1000


def test_scrolling_slides_a_window_without_a_gap_or_a_jump(page, long, expect):
    url, _ = long
    page.goto(f"{url}&at=3001")
    articles, scroller = page.get_by_role("article"), page.get_by_role("group", name="Messages")
    expect(articles.last).to_contain_text("#2999 ")
    reach = """(scroller, end) => {
        scroller.scrollTop = end ? scroller.scrollHeight : 0;
        const edge = [...scroller.querySelectorAll("article")].at(end);
        return [edge.textContent.split(" ")[0], edge.getBoundingClientRect().top];
    }"""
    for end in [0] * 10 + [-1] * 3:
        label, top = scroller.evaluate(reach, end)
        expect(articles.nth(end)).not_to_contain_text(label)
        assert articles.filter(has_text=label).bounding_box()["y"] == pytest.approx(top, abs=1.5)
        shown = numbers(page)
        assert shown == list(range(shown[0], shown[0] + len(shown))) and len(shown) <= 150
    assert shown[-1] < 2999 and page.locator("*").count() < 1200


def test_another_process_writes_without_moving_a_reader(page, long, expect):
    url, session = long
    session = run_sync(session.fork("busy"))
    page.goto(f"{url}&branch=busy")
    last = page.get_by_role("article").filter(has_text=f"#{2 * TURNS - 1} ")
    expect(last).to_be_in_viewport()
    page.get_by_role("group", name="Messages").evaluate("scroller => scroller.scrollTop -= 300")
    expect(page.get_by_role("button", name="End", exact=True)).to_be_visible()
    top = last.bounding_box()["y"]
    run_sync(session.update(messages=[{"role": "user", "content": "News"}]))
    expect(page.get_by_role("article").last).to_have_text("News")
    assert last.bounding_box()["y"] == pytest.approx(top, abs=1.5)
    page.get_by_role("button", name="End", exact=True).click()
    expect(page.get_by_role("article").last).to_be_in_viewport()
