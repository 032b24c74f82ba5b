from urllib.parse import urlsplit

import pytest

from stateline.cli import hints


@pytest.mark.parametrize(
    ("store", "shown"),
    [
        ("postgresql://app:hunter2@db:5432/shop", "postgresql://app@db:5432/shop"),
        ("postgres://app:a@b/c hunter2@db/shop", "postgres://app@db/shop"),
        ("postgresql://db:5432/shop?password=a@hunter2&user=app", "postgresql://db:5432/shop?user=app"),
        ("postgresql://app@db:5432/shop", "postgresql://app@db:5432/shop"),
    ],
)
def test_a_hint_leaves_out_the_password(store, shown, monkeypatch):
    assert hints.command("log", store=store).strip("'").endswith(shown)
    monkeypatch.setenv("STATELINE_STORE", store)
    assert "--store" not in hints.command("log", store=store)


@pytest.mark.parametrize(
    ("before", "cause"),
    [("sessions --store", "starts with postgresql://"), ("sessions", "app@db"), ("import", "app@db")],
)
def test_an_error_leaves_it_out_even_if_the_url_is_mistyped_or_misplaced(cli, before, cause):
    error = cli(*before.split(), "postgresql:/app:hunter2@db/shop").error
    assert cause in error
    assert "hunter2" not in error


def test_the_demo_on_postgres_never_prints_it(cli, postgres_store):
    url = urlsplit(postgres_store)
    password = url.password or "hunter2"  # A server that trusts its users ignores it.
    store = url._replace(netloc=f"{url.username}:{password}@{url.netloc.rpartition('@')[2]}").geturl()
    result = cli("demo", "--store", store)
    assert (result.status, result.err) == (0, "")
    assert "--store" in result.out
    assert f":{password}@" not in result.out
