import contextlib

import httpx2 as httpx
import pytest

from stateline.server import create_app
from tests.server import shop
from tests.support.serving import serving

TOKEN = "operator-token"
OPERATOR = {"Authorization": f"Bearer {TOKEN}"}
SSE = {"Accept": "text/event-stream"}
PATHS = {"visible": ["user.name", "cart", "notes", "refunds"], "writable": ["user.name", "cart", "notes"]}


def by_header(request):
    return request.headers.get("x-user")


def client_of(url, **options):
    # Plain HTTP needs no certificates, and loading them is most of a short test's time.
    return httpx.AsyncClient(base_url=url, timeout=60, trust_env=False, verify=False, **options)


def problem(response, status):
    assert response.status_code == status, response.text
    assert response.headers["content-type"] == "application/problem+json"
    document = response.json()
    assert document["status"] == status and document["title"] and document["detail"]
    return document


def ok(response, status=200):
    assert response.status_code == status, response.text
    return response.json()


@pytest.fixture
async def agent(sqlite_store):
    async with shop.make(store=sqlite_store) as agent:
        yield agent


@pytest.fixture
async def connect(agent):
    """Gives a client of an app on a real server."""
    async with contextlib.AsyncExitStack() as stack:

        async def connect(app, **options):
            url = await stack.enter_async_context(serving(app))
            return await stack.enter_async_context(client_of(url, **options))

        yield connect


@pytest.fixture
async def http(agent, connect):
    """The operator's client."""
    return await connect(create_app(agent, **PATHS))


@pytest.fixture
def as_ann(agent, connect):
    """Gives an end user's client. She owns the session "s", and Bob owns "bobs"."""

    async def as_ann(**options):
        agent.token = TOKEN
        await agent.sessions.create("s", owner="ann")
        await agent.sessions.create("bobs", owner="bob")
        app = create_app(agent, authorize=by_header, **PATHS | options)
        return await connect(app, headers={"X-User": "ann"})

    return as_ann


@pytest.fixture
async def ann(as_ann):
    return await as_ann()


class Latch:
    """Holds a turn in the shop's `wait` tool, in any process."""

    def __init__(self, path):
        self.path, self.input = path, f"/wait {path}"

    def reached(self):
        return self.path.with_suffix(".waiting").exists()

    def open(self):
        self.path.touch()


@pytest.fixture
def latch(tmp_path):
    return Latch(tmp_path / "latch")
