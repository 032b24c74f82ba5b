import pytest

from stateline import Sessions


@pytest.fixture(autouse=True)
def default_settings(monkeypatch):
    for name in ("TOOL_FUNCTION_BUILTIN_DEP", "TOOL_FUNCTION_EXTERNAL_DEP", "SANDBOX_TIMEOUT", "NODE_PATH"):
        monkeypatch.delenv(name, raising=False)


@pytest.fixture
async def start(store):
    """Creates a session under a schema."""
    opened = []

    async def start(schema, **options):
        opened.append(Sessions(schema, store=store))
        return await opened[-1].create(**options)

    yield start
    for sessions in opened:
        await sessions.close()
