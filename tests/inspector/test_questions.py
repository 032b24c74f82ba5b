import pytest

from stateline import Agent, run_sync
from stateline.testing import FunctionModel
from tests.inspector.shop import Memory, count, obey
from tests.inspector.test_session import press, say


@pytest.fixture(scope="module")
def agent():
    agent = Agent(Memory, model=FunctionModel(obey), tools=[count], store=":memory:")
    yield agent
    run_sync(agent.close())


def test_a_question_is_answered_or_declined_and_cannot_be_approved(opened, expect):
    opened.refusals = [422]
    card = opened.get_by_role("group", name="Question of count")
    say(opened, "call count {}")
    expect(card).to_contain_text("How many <b>kettles</b> are left?")
    expect(card.get_by_role("button")).to_have_text(["Decline", "Answer"])
    expect(opened.get_by_role("navigation", name="Awaiting a reply")).to_contain_text("count")
    card.get_by_label("Answer", exact=True).fill("many")
    press(opened, "Answer")
    expect(card.get_by_role("alert")).to_contain_text("valid integer")
    card.get_by_label("Answer", exact=True).fill("12")
    press(opened, "Answer")
    expect(opened.get_by_role("article").last).to_contain_text("Done: 12")

    say(opened, "call count {}")
    card.get_by_label("Reason for declining").fill("Closed")
    press(opened, "Decline")
    expect(opened.get_by_role("article").last).to_contain_text("was declined. Reason: Closed")
