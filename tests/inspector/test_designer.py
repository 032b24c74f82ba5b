"""The state designer, and that `stateline.flowise` loads what it downloads."""

import pytest

from stateline import Sessions, run_sync


@pytest.fixture
def designer(page, url):
    page.goto(f"{url}/#designer")
    return page


def updated(page, folder, monkeypatch, update):
    """Downloads the declaration, loads it with the Python that the page shows, and makes an update."""
    with page.expect_download() as started:
        page.get_by_role("button", name="Download").click()
    started.value.save_as(folder / started.value.suggested_filename)
    monkeypatch.chdir(folder)
    exec(page.locator(".usage pre").text_content(), names := {})
    sessions = Sessions(names["schema"], store=":memory:")
    try:
        return run_sync(run_sync(sessions.create()).update(memory=update)).memory
    finally:
        run_sync(sessions.close())


def test_a_table_is_previewed_and_downloaded(designer, agent, tmp_path, monkeypatch, expect):
    designer.get_by_role("button", name="Remove this key").first.click()
    designer.get_by_role("button", name="Add a key").click()
    expect(designer.get_by_role("alert")).to_contain_text("row 2: the key is empty")
    expect(designer.get_by_role("button", name="Download")).to_be_disabled()
    designer.get_by_label("Key", exact=True).last.fill("städer")
    designer.get_by_label("Operation").last.select_option("Append")
    designer.get_by_label("Default Value").last.fill('["Oslo, \\"NO\\""]')
    expect(designer.get_by_role("alert")).to_contain_text("memory.plan")
    designer.get_by_label("An update").fill('{"städer": "Rome"}')
    expect(designer.get_by_role("table", name="Preview").locator("ins")).to_have_text(
        '["Oslo, \\"NO\\"","Rome"]'
    )

    designer.reload()
    memory = updated(designer, tmp_path, monkeypatch, {"städer": "Rome"})
    assert memory == {"steps": [], "städer": ['Oslo, "NO"', "Rome"]}
    assert run_sync(agent.sessions.list()).items == []


def test_code_is_previewed_in_the_sandbox_and_downloaded(designer, tmp_path, monkeypatch, expect):
    designer.get_by_role("tab", name="Code").click()
    code = designer.get_by_label("JavaScript")
    code.fill("{ score: { value: (a, b) => a +, } }")
    expect(designer.get_by_role("alert")).to_contain_text("SyntaxError")
    code.fill("{ score: { value: (a, b) => a + b * ($vars.rate ?? 1), default: () => typeof fetch } }")
    designer.get_by_label("$vars").fill('{"rate": 2}')
    designer.get_by_label("An update").fill("[1]")
    expect(designer.get_by_role("alert")).to_contain_text("The update must be a JSON object")
    designer.get_by_label("An update").fill('{"score": 3}')
    expect(designer.get_by_role("table", name="Preview").locator("ins")).to_have_text('"undefined6"')
    assert updated(designer, tmp_path, monkeypatch, {"score": 3}) == {"score": "undefined6"}


def test_a_key_that_is_declared_twice_is_refused(designer, expect):
    designer.get_by_label("Key", exact=True).last.fill("plan")
    expect(designer.get_by_role("alert")).to_have_text("Rows 1 and 2 both have the key plan.")
    expect(designer.get_by_role("button", name="Download")).to_be_disabled()
