"""The current code stores, asks and returns what the first release did, but for the listed additions."""

import difflib

import pytest

from tests.golden import additions
from tests.golden.recording import RECORDED, record
from tests.golden.scenarios import SCENARIOS


@pytest.mark.parametrize("name", SCENARIOS)
def test_a_scenario_goes_as_it_did_in_the_first_release(name, tmp_path):
    folder = RECORDED.with_name("corrected") if name in additions.CORRECTED else RECORDED
    recorded = (folder / f"{name}.txt").read_text(encoding="utf-8")
    current = record(SCENARIOS[name], tmp_path, additions.without_additions)
    if current != recorded:
        diff = difflib.unified_diff(_split(recorded), _split(current), f"{name}.txt", "now", n=8, lineterm="")
        pytest.fail("\n".join(diff), pytrace=False)


def _split(recording):
    """Give each change of a commit a line of its own, so that the diff points at the one that differs."""
    for start in (
        '["set",',
        '["remove",',
        '["append",',
        " messages=",
        " note=",
        '"messages":["',
        '"tools":"',
    ):
        recording = recording.replace(start, f"\n      {start.lstrip()}")
    return recording.splitlines()


def test_every_recording_has_its_scenario():
    assert {path.stem for path in RECORDED.iterdir()} == set(SCENARIOS)


def test_only_the_listed_additions_are_removed(monkeypatch):
    monkeypatch.setattr(
        additions, "RECORD_KEYS", {"turn": ["t"], "failed": ["f"], "queue": ["q"], "calls": ["c"]}
    )
    monkeypatch.setattr(additions, "MESSAGE_KEYS", ["m"])
    monkeypatch.setattr(additions, "NOTE_KEYS", ["n"])

    def commit(new):
        def keys(names):
            return dict.fromkeys(names if new else "", 1)

        queued = {"about": keys("t"), "update": {"messages": [{"id": "1"} | keys("m"), "2"]}} | keys("q")
        changes = [
            ["set", ["turn"], {"id": "1", "c": 1} | keys("t")],
            ["set", ["failed"], {"id": "1"} | keys("tf")],
            ["set", ["queue", "1"], queued],
            ["set", ["calls"], {"1.0": {"state": "new"} | keys("c")}],
            ["set", ["calls", "1.0", "t"], 1],
            ["set", ["memory"], {"t": 1, "m": 1, "turn": {"t": 1}}],
        ]
        own = [
            ["set", ["turn", "t"], 1],
            ["append", ["turn", "t", "x"], [1]],
            ["remove", ["calls", "1", "c"], None],
        ]
        messages = [[0, {"id": "1", "n": 1} | keys("m")], [1, "2"]]
        return {"changes": changes + own * new, "messages": messages, "note": {"m": 1} | keys("n")}

    assert additions.without_additions(commit(new=True)) == commit(new=False)
