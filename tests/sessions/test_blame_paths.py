"""Blame tells the key "a.b" from the key b within a."""

import pytest

from stateline import DELETE, Sessions, run_sync
from stateline.cli.history import Blame, _masked_blame, blames
from stateline.sessions.history import keys_of, path_of
from stateline.state.mask import MASK, Mask


@pytest.mark.parametrize("keys", [("a", "b"), ("a.b",), ("", "x", ""), ('"a"', "é.\\\n"), ("a\\", 'b"'), ()])
def test_a_path_names_exactly_its_keys(keys):
    assert keys_of(path_of(keys)) == keys


def test_each_has_its_own_blame():
    sessions = Sessions(store=":memory:")
    session = run_sync(sessions.create(memory={"x.y": 0}))
    run_sync(session.update(memory={"a.b": 1}, author="flat"))
    run_sync(session.update(memory={"a": {"b": 2}}, author="nested"))
    found = [(one.commit.author, one.value) for one in blames(session, ['"a.b"', "a.b", "x.y"])]
    assert found == [("flat", 1), ("nested", 2), ("api", 0)]

    run_sync(session.update(memory={"a": DELETE}, author="remover"))
    run_sync(session.update(memory={"a.b": 3}, author="flat"))
    assert run_sync(session.blame("a.b")).author == "remover"
    run_sync(sessions.close())


def test_a_secret_under_a_quoted_key_is_masked():
    mask = Mask(places={("memory", "keys", "a.org")})
    found = _masked_blame(mask, Blame('keys."a.org"', "ab", "cd", None, None))
    assert (found.value, found.before) == (MASK, MASK)
