import pytest

from stateline import SchemaError
from stateline.temporal import connect, run_worker


async def test_an_empty_variable_counts_as_unset(site, monkeypatch):
    for name in ("TEMPORAL_NAMESPACE", "TEMPORAL_API_KEY", "TEMPORAL_TLS_CLIENT_CERT_PATH"):
        monkeypatch.setenv(name, "")
    await site.caller()
    await site.caller(api_key="")


@pytest.mark.parametrize("start", [connect, run_worker])
async def test_what_is_no_agent_is_named(start):
    with pytest.raises(SchemaError, match="an Agent, not function"):
        await start(lambda: None, "127.0.0.1:1")
