"""The page masks secrets until they are revealed, and never writes a mask back."""

from stateline import run_sync
from stateline.server import create_app
from tests.inspector.hosting import Host
from tests.inspector.test_session import field, press
from tests.privacy.test_secrets import LATER, leaks, talk


def test_secrets_are_masked_until_revealed_and_a_redaction_clears_the_page(page, expect):
    agent = run_sync(talk(":memory:"))
    with Host(create_app(agent)) as host:
        page.goto(f"{host.url}/#session=s")
        expect(field(page, "token")).to_contain_text("**********")
        expect(page.get_by_role("group", name="Messages")).to_contain_text("Log in with **********, please")
        expect(page.get_by_label("Arguments")).not_to_be_editable()
        assert leaks(page.locator("main").inner_text()) == []
        expect(page.get_by_role("navigation", name="Sessions")).to_contain_text("Log in with **********")
        page.get_by_role("tab", name="Turns").click()
        expect(page.get_by_role("region", name="Turn: Log in with **********")).to_be_visible()
        page.get_by_role("tab", name="Memory").click()

        field(page, "tree.label").click()
        press(page, "Edit")
        page.get_by_label("New value of tree.label").fill("edited")
        press(page, "Save")
        expect(field(page, "tree.label")).to_contain_text("edited")

        press(page, "Reveal secrets")
        expect(field(page, "token")).to_contain_text(LATER)
        run_sync(agent.session("s").redact("please"))
        expect(page.get_by_role("group", name="Messages")).to_contain_text("hunter2, [redacted].")
        page.goto("about:blank")
