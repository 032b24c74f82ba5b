import pytest

from stateline import Sessions
from tests.support.first_methods import FirstMethods


@pytest.fixture(params=["sqlite", "postgres", "scan"])
def any_store(request):
    """Each database, and a store that has no index."""
    if request.param == "scan":
        return FirstMethods(request.getfixturevalue("sqlite_store"))
    return request.getfixturevalue(f"{request.param}_store")


@pytest.fixture
async def sessions(any_store):
    async with Sessions(store=any_store) as sessions:
        yield sessions
