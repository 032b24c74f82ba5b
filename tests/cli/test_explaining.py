"""The commands help an operator to follow an approved call, and to find a store that they missed."""

import itertools
import sqlite3
from contextlib import closing

import pytest

from stateline import Agent, Context, run_sync, tool
from stateline.testing import ScriptedModel, ToolCall


@tool(approval=True)
def pay(ctx: Context, amount: int) -> str:
    ctx.memory["paid"] = amount
    return "Paid."


@pytest.fixture
def shop(folder):
    model = ScriptedModel([ToolCall("pay", {"amount": 5}), ToolCall("pay", {"amount": 7}), "Done."])
    agent = Agent(model=model, tools=[pay], name="shop")
    run_sync(agent.run("Refund both.", session_id="s"))
    yield agent
    run_sync(agent.close())


def approve(agent, by):
    [call] = run_sync(agent.get_state("s")).pending
    run_sync(agent.approve("s", call.id, by=by))


def test_blame_names_the_request_and_the_approver_through_a_chain_of_approvals(cli, shop):
    for by, paid in (("ann", 5), ("bob", 7)):
        approve(shop, by)
        [found] = cli("blame", "s", "paid", "--name", "shop", "--json").json
        assert (found["value"], found["input"], found["decided_by"]) == (paid, "Refund both.", by)
    shown = cli("blame", "s", "paid", "--name", "shop").out
    assert ": Refund both." in shown and "decided by bob" in shown


def test_the_log_has_no_blank_commit(cli, shop):
    approve(shop, "ann")
    lines = [line.strip() for line in cli("log", "s", "--name", "shop").out.splitlines()]
    assert lines.count("starts pay") == 1
    blank = [one for one, two in itertools.pairwise(lines) if one[0] == two[0] == "v" and "turn" not in one]
    assert blank == []


def test_approvals_in_the_wrong_namespace_name_the_right_one(cli, shop):
    assert "This store also has 'shop'" in cli("approvals").out
    assert "chat AGENT --session s --name shop" in cli("approvals", "--name", "shop").err


def test_a_missing_default_store_says_how_to_name_another(cli, folder):
    assert "--store or STATELINE_STORE" in cli("approvals").error


def test_the_log_names_a_started_tool_whose_call_is_before_the_commits_shown(cli, shop):
    asked = run_sync(shop.get_state("s")).version
    approve(shop, "ann")
    assert "starts pay" in cli("log", "s", "--name", "shop", "--after", str(asked)).out


def test_the_log_goes_on_past_a_started_tool_when_the_snapshot_is_damaged(cli, shop):
    approve(shop, "ann")
    with closing(sqlite3.connect("stateline.db")) as db, db:
        db.execute("UPDATE commits SET snapshot = x'00'")
    shown = cli("log", "s", "--name", "shop").out
    assert "starts a tool" in shown and "Paid." in shown
