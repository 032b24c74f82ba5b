"""One browser and one server for each module, whose tests take turns in one tab."""

from itertools import count

import pytest

from stateline import run_sync
from stateline.server import create_app
from tests.inspector.hosting import Host
from tests.inspector.shop import shop
from tests.support.browser import Chromium

PATIENCE = 30_000  # Milliseconds. Only a failing test waits that long.
BLANK = "about:blank"

_numbers = count(1)


@pytest.fixture(scope="module")
def tab():
    """Tests share it, since a new one costs more than most of them."""
    with Chromium() as chromium:
        from playwright.sync_api import sync_playwright

        with sync_playwright() as playwright:
            tab = playwright.chromium.connect_over_cdp(chromium.cdp_url).new_page()
            tab.set_default_timeout(PATIENCE)
            yield tab


@pytest.fixture
def expect(tab):
    from playwright.sync_api import expect

    expect.set_options(timeout=PATIENCE)
    return expect


@pytest.fixture
def page(tab):
    """The tab, blank. A console error fails the test.

    Chromium logs each refused request as one, so a test that provokes those lists them in `page.refusals`.
    """
    tab.set_viewport_size({"width": 1280, "height": 800})
    tab.emulate_media(color_scheme="light")
    tab.refusals, errors = [], []
    listeners = {
        "pageerror": lambda error: errors.append(error.stack),
        "console": lambda line: errors.append(line.text) if line.type == "error" else None,
    }
    for event, listener in listeners.items():
        tab.on(event, listener)
    yield tab
    tab.unroute_all(behavior="ignoreErrors")
    if tab.url != BLANK:
        tab.evaluate("localStorage.clear(), sessionStorage.clear()")
        tab.goto(BLANK)
    for event, listener in listeners.items():
        tab.remove_listener(event, listener)
    assert errors == [e for e in errors if "Failed to load" in e and any(str(r) in e for r in tab.refusals)]


@pytest.fixture(scope="module")
def agent(tmp_path_factory):
    agent = shop(tmp_path_factory.mktemp("shop") / "shop.db")
    yield agent
    run_sync(agent.close())


@pytest.fixture(scope="module")
def url(agent):
    with Host(create_app(agent)) as host:
        yield host.url


@pytest.fixture
def session(agent):
    """At version 6: a turn in which `find_order` wrote version 4, and then an update by `billing`."""
    session = run_sync(agent.sessions.create(f"s{next(_numbers)}"))
    run_sync(agent.run('call find_order {"order_id": "7"}', session_id=session.id))
    run_sync(session.update(memory={"customer": {"tier": "gold"}}, author="billing"))
    return session


@pytest.fixture
def opened(page, url, session, expect):
    """The page, showing `session`."""
    page.goto(f"{url}/#session={session.id}")
    expect(page.get_by_role("article")).to_have_count(4)
    return page
