"""Roles, sub-agents and guardrails on the command line."""

import pytest

from stateline import run_sync
from tests.support import team


@pytest.fixture
def waiting():
    """A session whose role's sub-agent awaits an approval two levels down."""
    agent = team.make()
    for text in ("A fraud", "transfer_to_refunds", "clerk/bank/pay"):
        turn = run_sync(agent.run(text, session_id="s"))
    run_sync(agent.session("s").fork("side"))
    run_sync(agent.close())
    return turn.pending[0]


def test_the_chat_shows_the_role_and_asks_for_what_waits_below(cli):
    lines = "A fraud\ntransfer_to_refunds\nclerk/bank/pay\ny\nclerk/bank/count\n2\n"
    out = cli("chat", "tests.support.team:agent", "--store", "chat.db", stdin=lines).out
    for shown in (
        "guardrail no_fraud blocked the input: It smells.",
        "refunds   Done.",
        "refunds   How many?",
    ):
        assert shown in out
    assert "approve   clerk.bank.pay {}" in out and "clerk › bank › ← 2" in out


def test_show_and_log_lead_to_each_sub_session(cli, waiting):
    state, shown, log = cli("show", "s", "--json").json, cli("show", "s").out, cli("log", "s").out
    clerk, bank = (child["name"] for child in state["children"])
    assert state["branches"] == ["main", "side"] and state["pending"][0]["via"] == ["clerk", "bank"]
    assert "role refunds" in shown and f"\n{clerk}  version" in shown and f"\n  {bank}  version" in shown
    assert "clerk.bank.pay {}" in shown and "[refunds] Done." in shown and shown.count(bank) == 1
    assert "guardrail no_fraud blocked the input: It smells." in log and f"sub-session {clerk} waits" in log
    below = [cli(command, "s", "--child", bank).out for command in ("show", "log")]
    assert f"sub-session {bank}" in below[0] and "→ pay {}" in below[1]
    assert "x1f" not in "".join([shown, log, *below]) and cli("approvals").out.count(waiting.id) == 1
    assert f"did you mean {bank!r}" in cli("log", "s", "--child", bank[:-1]).error


def test_a_backup_has_the_sub_sessions_and_their_wait_can_be_decided_after_it_is_restored(cli, waiting):
    backup = cli("export", "--format", "log").out
    assert "u001f" not in backup and "Imported 1" in cli("import", "-", "--store", "new.db", stdin=backup).out
    assert cli("export", "--format", "log", "--store", "new.db").out == backup
    assert "2 branches, 2 sub-sessions and" in cli("check", "--store", "new.db").out
    assert len(cli("export").lines) == 1
    agent = team.make("new.db")
    assert run_sync(agent.approve("s", waiting.id)).status == "done"
    run_sync(agent.close())
