"""Each example runs as a user would run it, and leaves nothing behind."""

import os
import re
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

from tests.support.browser import require_browser
from tests.support.openai_server import OpenAIServer

EXAMPLES = Path(__file__).parents[1] / "examples"


def run(name, **variables):
    env = {key: value for key, value in os.environ.items() if key not in ("STATELINE_MODEL", "CDP_URL")}
    with TemporaryDirectory() as folder:  # The path of `tmp_path` is too long for Chromium's socket.
        env |= {"TMPDIR": folder, **variables}
        command = [sys.executable, EXAMPLES / f"{name}.py"]
        done = subprocess.run(command, cwd=folder, env=env, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        assert os.listdir(folder) == []
    return done.stdout


def test_the_refund_waits_for_the_webhook_and_the_manager():
    assert run("refund_flow").splitlines() == [
        "Agent: Please send order 7 back.",
        *["Webhook: waiting"] * 2,
        "Manager approves: refund {'amount': 250}",
        "Agent: Your $250 is on its way.",
        "Refunded: 250",
    ]


def test_the_order_waits_for_the_customer_the_webhook_and_a_timer_and_the_crm_hears_of_it():
    assert run("order_follow_up").splitlines() == [
        "Jane: I'd like the lamp.",
        "Agent: By post or by courier?",
        "Jane: Courier.",
        "Agent: Please pay now.",
        "Agent, after the webhook: Thank you!",
        "Agent, later: How is the lamp?",
        "The CRM heard: ordered, paid",
    ]


def test_the_airline_desk_hands_over_waits_for_the_manager_and_is_guarded():
    assert run("airline_desk").splitlines() == [
        "Jane, as stored: Can I have 12A?",
        "seats (done): You now have 12A.",
        "Jane, as stored: Refund the $60 bag fee of ZFA04Y to [card].",
        "Manager approves: payments refund {'booking': 'ZFA04Y', 'amount': 60}",
        "refunds (done): Your $60 is on its way.",
        "Jane, as stored: When will I have it?",
        "refunds (blocked): Refunds usually take five working days.",
        "seat='12A' refunded=60",
    ]


def test_the_call_keeps_the_corrected_words_and_what_was_played():
    assert run("voice_correction").splitlines() == [
        "Spoken: Austin it is. Which day?",
        "The conversation now:",
        "  user: A flight to Boston, please.",
        "  assistant: Boston it is. (cut off)",
        "  user: On Friday.",
        "  assistant: Friday, noted.",
    ]


def test_the_browser_tool_takes_a_screenshot_and_changes_the_memory():
    require_browser()
    output = run("browser_tool")
    assert re.fullmatch(
        r"Screenshot: \d{3,} bytes\nMemory: last_title='Ordered'\nCDP in the state: None\n", output
    )


def test_the_evaluation_compares_third_turns():
    output = run("evaluate_prompt")
    assert "jane: It came broken.\n  old: I see.\n  new: I see. Shall I open a ticket?\n" in output
    assert output.count("new:") == 2


def test_a_named_model_gets_the_new_prompt_and_the_first_three_inputs():
    with OpenAIServer(lambda body: "Ok.") as server:
        run("evaluate_prompt", STATELINE_MODEL="openai:test", OPENAI_BASE_URL=server.url)
    asked = [[message["content"] for message in body["messages"]] for body in server.requests]
    assert sorted(texts[1:] for texts in asked if "next step" in texts[0]) == [
        ["Hello.", "Ok.", "I ordered a lamp.", "Ok.", "Where is it?"],
        ["Hi.", "Ok.", "It is about order 7.", "Ok.", "It came broken."],
    ]


def test_the_readme_lists_every_script():
    listed = re.findall(r"\]\((\w+\.py)\)", (EXAMPLES / "README.md").read_text("utf-8"))
    assert sorted(listed) == sorted(script.name for script in EXAMPLES.glob("*.py"))
