import pytest

from stateline import Sessions
from tests.sessions.helpers import Memory


@pytest.fixture
async def sessions(store):
    async with Sessions(Memory, store=store) as sessions:
        yield sessions


@pytest.fixture
async def session(sessions):
    return await sessions.create("s")


@pytest.fixture
async def free(store):
    """A session with no schema."""
    async with Sessions(store=store, name="free") as sessions:
        yield await sessions.create("s")
