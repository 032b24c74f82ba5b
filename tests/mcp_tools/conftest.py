from contextlib import contextmanager

import pytest

from stateline import run_sync
from tests.mcp_tools.helpers import Shop

TRANSPORTS = ["stdio", "http", "http-legacy"]


@contextmanager
def running(*how):
    shop = Shop(*how)
    try:
        yield shop
        run_sync(shop.server.close())
    finally:
        shop.stop()


@pytest.fixture(scope="session", params=TRANSPORTS)
def shop(request, tmp_path_factory):
    """Shared, since the SDK is slow to import. Each test uses it from a new event loop."""
    with running(request.param, tmp_path_factory.mktemp("shop")) as shop:
        yield shop


@pytest.fixture(params=TRANSPORTS)
def own_shop(request, tmp_path):
    with running(request.param, tmp_path) as shop:
        yield shop
