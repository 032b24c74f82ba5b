import pytest

from tests.durability.journal import Journal
from tests.durability.world import World


@pytest.fixture
async def world(store, tmp_path):
    world = World(store, Journal(tmp_path / "journal"))
    yield world
    await world.close()
