import gc
import os
from pathlib import Path

import pytest

DATA = Path(__file__).parents[2] / "shared" / "data"

# No test may reach a real provider or a developer's own database, whatever the shell holds.
for name in list(os.environ):
    if name.startswith(("OPENAI_", "ANTHROPIC_", "OLLAMA_")) or name == "STATELINE_STORE":
        del os.environ[name]
os.environ |= {"HF_HUB_DISABLE_TELEMETRY": "1", "LANGSMITH_TRACING": "false", "LANGCHAIN_TRACING_V2": "false"}
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # Or each child process would compile the source anew.


def pytest_collection_finish():
    gc.freeze()  # Or each full collection would walk all the SDKs that the tests import.


def unavailable(reason):
    """Skip a test that lacks a program or a package. In CI, which installs them all, fail it."""
    (pytest.fail if os.environ.get("STATELINE_TEST_ALL") else pytest.skip)(reason)


def data_path(name):
    """A public data set, which is kept beside the repository and not in it."""
    if not (DATA / name).exists():
        pytest.skip(f"needs the data set ../shared/data/{name}")
    return DATA / name


@pytest.fixture
def unhurried(monkeypatch):
    """For a test that must act within one of the runtime's graces, which are only a second or two."""
    for name in (
        "agent.stream._PATIENCE_SECONDS",
        "agent.runner._INTERRUPT_GRACE_SECONDS",
        "sessions.work.HANDOVER_SECONDS",
    ):
        monkeypatch.setattr(f"stateline.{name}", 60)


@pytest.fixture(scope="session")
def postgres():
    """The Postgres server that all tests share. To stop or restart one, use `private_postgres`."""
    from tests.support.postgres import shared_server  # It imports `unavailable` from here.

    with shared_server() as server:
        yield server


@pytest.fixture
def private_postgres():
    """A cluster for one test, with `url`, `stop()`, `start()` and `restart()`."""
    from tests.support.postgres import Cluster

    with Cluster() as cluster:
        yield cluster


@pytest.fixture(scope="session")
def pgbouncer(postgres):
    """The shared server, through PgBouncer in transaction mode."""
    from tests.support.postgres import PgBouncer

    with PgBouncer(postgres) as bouncer:
        yield bouncer


@pytest.fixture
def sqlite_store(tmp_path):
    return str(tmp_path / "test.db")


@pytest.fixture
def postgres_store(postgres):
    with postgres.schema() as url:
        yield url


@pytest.fixture
def pgbouncer_store(pgbouncer):
    with pgbouncer.schema() as url:
        yield url


@pytest.fixture(params=["sqlite", "postgres"])
def store(request):
    """The location of an empty database, which other processes can open too."""
    return request.getfixturevalue(f"{request.param}_store")
