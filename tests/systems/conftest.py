import pytest

from stateline import Agent, Sessions
from tests.agent.helpers import Memory, Strict


@pytest.fixture
async def sessions(store):
    """With no schema, as in the systems that users come from."""
    async with Sessions(store=store) as sessions:
        yield sessions


@pytest.fixture
async def elsewhere(store):
    """The same sessions as another process sees them: nothing is shared but the database."""
    async with Sessions(store=store) as sessions:
        yield sessions


@pytest.fixture
async def scripted(store):
    """Makes agents from the model's replies, and closes them."""
    agents = []

    def make(*replies, schema=Memory, **options):
        agents.append(Agent(schema, **{"model": Strict(replies), "store": store, **options}))
        return agents[-1]

    yield make
    for agent in agents:
        await agent.close()


@pytest.fixture
def break_store(monkeypatch):
    """Makes one method of a store raise, until `monkeypatch.undo()`."""

    def install(store, method, error):
        def fail(*_):
            raise error

        monkeypatch.setattr(store, method, fail)

    return install
