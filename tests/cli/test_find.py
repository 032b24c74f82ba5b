"""`search`, `sessions --where`, `usage` and `index`."""

from stateline import Sessions, run_sync
from tests.finding.helpers import said
from tests.finding.test_usage import MODEL, spend


def create(id, **options):
    sessions = Sessions()
    run_sync(sessions.create(id, **options))
    run_sync(sessions.close())


def test_search_shows_the_part_that_matched(cli, imported):
    create("b", owner="bob", messages=said("blah " * 100 + "a \x1b[2J cafe"))
    assert {hit["session_id"] for hit in cli("search", "CAFE", "--json").json} == {"a", "b"}
    out = cli("search", "my", "cafés", "--owner", "bob").out
    assert out.startswith("b  version 1") and "…" in out and r"\x1b[2J cafe" in out
    assert cli("search", "teapot").out == "No message has any of those words.\n"
    assert "This store also has 'default'" in cli("search", "cafe", "--name", "typo").out


def test_where_takes_json_or_text_in_the_memory_or_the_metadata(cli):
    create("a", memory={"order": {"status": "late", "n": 7}, "tags": ["x", "y=z"]}, metadata={"via": "sms"})
    create("b", memory={"order": {"status": "sent", "n": "7"}, "tags": ["x"]})

    def where(*conditions):
        return [s["id"] for s in cli("sessions", "--json", *(f"--where={c}" for c in conditions)).json]

    assert where("order.status=late") == where("order.n=7") == where("tags=x", "tags=y=z") == ["a"]
    assert where("metadata.via=sms", "memory.tags=x") == ["a"]
    assert where('order.n="7"') == ["b"]
    assert cli("sessions", "--where", "order.status=lost").out.startswith("No such sessions")
    assert "PATH=VALUE" in cli("sessions", "--where", "late").error
    assert "lies within" in cli("sessions", "--where", "a=1", "--where", "a.b=2").error


def test_usage_is_a_table_with_a_total(cli):
    sessions = Sessions()
    run_sync(spend(sessions.store, "a", owner="ann"))
    run_sync(spend(sessions.store, "b", "local"))
    run_sync(sessions.close())
    result = cli("usage", "--by", "owner", "--since", "2020-01-01")
    assert result.out.splitlines() == [
        "OWNER   REQUESTS  INPUT  CACHED  OUTPUT          COST",
        "ann            1  1,000     400     100       $0.0030",
        "(none)         1  1,000     400     100       unknown",
        "Total          2  2,000     800     200  over $0.0030",
    ]
    assert "1,100 tokens" in result.err
    assert [group["key"] for group in cli("usage", "--session", "a", "--json").json] == [MODEL]
    assert "did you mean 'owner'" in cli("usage", "--by", "owners").error
    assert "--since takes" in cli("usage", "--since", "May").error


def test_the_index_is_built_with_progress_rebuilt_and_dropped(cli, imported, monkeypatch):
    monkeypatch.setattr("stateline.cli.find._PROGRESS_SECONDS", 0)
    assert "Indexed 1 of 1 branches" in cli("search", "order").err
    assert cli("index").out == "The index is up to date.\n"
    assert cli("index", "--rebuild", "--json").json == {"indexed": 1}
    assert cli("index", "--drop").out.startswith("Dropped")
    assert cli("index", "--json").json == {"indexed": 1}
    assert "not both" in cli("index", "--drop", "--rebuild").error
