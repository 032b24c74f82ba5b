import pytest

from stateline.langgraph import StatelineSaver
from tests.langgraph_saver.helpers import Calls


@pytest.fixture
async def new_saver(store):
    """Makes savers on one database. Each starts with nothing cached, as another process would."""
    made = []

    def make(**options):
        made.append(StatelineSaver(store, **options))
        return made[-1]

    yield make
    for saver in made:
        await saver.sessions.close()


@pytest.fixture
def saver(new_saver):
    return new_saver()


@pytest.fixture(params=["sync", "async"])
def call(request):
    return Calls(request.param == "sync")
