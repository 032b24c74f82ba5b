import pytest

from tests.conftest import unavailable
from tests.durability.journal import Journal
from tests.support.temporal import Temporal

try:
    from tests.fleet.site import Site
except ImportError:
    unavailable("needs the temporal extra")


@pytest.fixture(scope="session")
def temporal():
    """The server that all tests share. Each test's agent has a name, and so a task queue, of its own."""
    with Temporal() as server:
        yield server


@pytest.fixture
async def site(temporal, postgres_store, tmp_path):
    async with Site(temporal, postgres_store, Journal(tmp_path / "journal")) as site:
        yield site


@pytest.fixture
async def private_site(postgres_store, tmp_path):
    """One whose Temporal the test may stop."""
    with Temporal() as server:
        async with Site(server, postgres_store, Journal(tmp_path / "journal")) as site:
            yield site
