"""The page of a session whose shared fields other sessions change."""

from stateline import run_sync
from stateline.server import create_app
from tests.inspector.hosting import Host
from tests.inspector.test_session import field, press
from tests.sessions.test_shared import pair, shop


def test_a_shared_field_is_compared_blamed_and_edited_in_its_own_log(page, expect):
    agent = shop(":memory:")
    a, b = run_sync(pair(agent.sessions))
    for session, points in ((b, 10), (b, 20), (b, 30), (a, 1)):
        run_sync(session.update(memory={"points": points}))
    run_sync(b.update(memory={"profile": {"name": "Ann"}}, author="crm"))
    with Host(create_app(agent)) as host:
        page.goto(f"{host.url}/#session=a")
        expect(page.get_by_role("group", name="Commit").locator("del")).to_have_text("60")
        field(page, "profile.name").click()
        card = page.get_by_role("group", name="Blame of profile.name")
        expect(card).to_contain_text("crm in v6 of the owner’s memory")
        expect(card).to_contain_text('SessionbBefore""')
        press(page, "Edit")
        page.get_by_label("New value of profile.name").fill("Anne")
        run_sync(b.update(memory={"points": 100}))
        press(page, "Save")
        expect(field(page, "profile.name")).to_contain_text("Anne")
        expect(field(page, "points")).to_contain_text("161")
        page.goto("about:blank")
