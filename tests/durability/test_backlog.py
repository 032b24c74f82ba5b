"""More calls than threads, while the database is down."""

import asyncio

from stateline import Sessions, StoreError
from stateline.stores.encryption import unwrapped
from stateline.stores.postgres import PostgresStore
from stateline.stores.postgres.pool import Pool
from stateline.threads import asked_at


async def test_calls_that_waited_behind_an_outage_fail_without_a_time_out_each(private_postgres, monkeypatch):
    tried, attempt = set(), Pool._try
    monkeypatch.setattr(Pool, "_try", lambda *args: tried.add(asked_at.get()) or attempt(*args))
    private_postgres.stop()
    async with Sessions(store=PostgresStore(private_postgres.url, timeout=1)) as sessions:
        errors = await asyncio.gather(*(sessions.list() for _ in range(100)), return_exceptions=True)

        assert {type(error) for error in errors} == {StoreError}
        assert all("Check that the database is up" in str(error) for error in errors)
        assert len(tried) < 100
        private_postgres.start()
        monkeypatch.setattr(unwrapped(sessions.store)._pool, "_timeout", 60)
        assert (await sessions.list()).items == []
