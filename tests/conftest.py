import contextlib
import gc
import os
import signal
from collections import Counter
from pathlib import Path

import pytest

from stateline.stores import open_store
from stateline.stores.encryption import encrypted
from stateline.stores.encryption.keys import VARIABLE, new_key
from tests.support.first_methods import FirstMethods

DATA = Path(__file__).parents[2] / "shared" / "data"
MAX_WORKERS = 8  # Each worker imports every SDK, and starts servers of its own.

# No test may reach a real provider or a developer's own database, whatever the shell holds.
PROVIDERS = ("OPENAI", "ANTHROPIC", "OLLAMA", "GEMINI", "GROQ", "MISTRAL", "DEEPSEEK", "OPENROUTER", "AZURE")
for name in list(os.environ):
    if name.partition("_")[0] in PROVIDERS or name in ("GOOGLE_API_KEY", "STATELINE_STORE"):
        del os.environ[name]
os.environ |= {"HF_HUB_DISABLE_TELEMETRY": "1", "LANGSMITH_TRACING": "false", "LANGCHAIN_TRACING_V2": "false"}
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # Or each child process would compile the source anew.
# A shell starts a background job with SIGINT ignored. Children would inherit that, and never see a Ctrl-C.
if signal.getsignal(signal.SIGINT) == signal.SIG_IGN:
    signal.signal(signal.SIGINT, signal.default_int_handler)


def pytest_addoption(parser):
    parser.addoption(
        "--both-databases", action="store_true", help="Run every test that uses `store` on Postgres too."
    )
    parser.addoption("--all-data", action="store_true", help="Replay the whole of each data set, not a part.")
    parser.addoption("--encrypted", action="store_true", help="Encrypt every store, in child processes too.")
    parser.addoption("--every-extra", action="store_true", help="Install and use each extra by itself.")


def pytest_configure(config):
    os.environ.pop(VARIABLE, None)  # Child processes import this module too, and must keep the key.
    if config.getoption("--encrypted"):
        os.environ[VARIABLE] = new_key()
    config.addinivalue_line("markers", "both_databases: run the test with `store` on SQLite and on Postgres")


def pytest_generate_tests(metafunc):
    """Add a Postgres case where the database matters. A test may parametrize `store_kind` itself."""
    test = metafunc.definition
    wanted = (
        metafunc.config.getoption("--both-databases")
        or test.get_closest_marker("both_databases")
        or test.path.parent.name == "durability"
    )
    chosen = any("store_kind" in mark.args[0] for mark in test.iter_markers("parametrize"))
    if wanted and not chosen and {"store", "store_kind"} <= set(metafunc.fixturenames):
        metafunc.parametrize("store_kind", ["sqlite", "postgres"])


def pytest_collection_finish():
    gc.freeze()  # Or each full collection would walk all the SDKs that the tests import.


def pytest_collection_modifyitems(items):
    """Start with the fleet's tests. One of them is far the longest, and would otherwise end the run alone."""
    items.sort(key=lambda item: item.path.parent.name != "fleet")


@pytest.hookimpl(wrapper=True, optionalhook=True)
def pytest_xdist_auto_num_workers():
    """Many tests wait for other processes, so `-n auto` starts one worker more than there are cores."""
    cores = yield
    return cores if "PYTEST_XDIST_AUTO_NUM_WORKERS" in os.environ else min(cores + 1, MAX_WORKERS)


def pytest_terminal_summary(terminalreporter):
    """Say what was skipped, in one line for each reason. Details in brackets are left to `-rs`."""
    skipped = terminalreporter.stats.get("skipped", [])
    reasons = Counter(report.longrepr[2].removeprefix("Skipped: ").partition(" (")[0] for report in skipped)
    if reasons:
        terminalreporter.section("skipped, and why (-rs lists the tests)")
    for reason, count in reasons.most_common():
        terminalreporter.line(f"{count:>5}  {reason.splitlines()[0]}")


def unavailable(reason):
    """Skip a test that lacks a program or a package. In CI, which installs them all, fail it."""
    (pytest.fail if os.environ.get("STATELINE_TEST_ALL") else pytest.skip)(reason)


def data_path(name):
    """A public data set, which is kept beside the repository and not in it."""
    if not (DATA / name).exists():
        pytest.skip(f"needs a public data set in ../shared/data ({name})")
    return DATA / name


@pytest.fixture
def some(pytestconfig):
    """Take one of several equal parts of a data set, or with `--all-data` all of it."""
    whole = pytestconfig.getoption("--all-data")
    return lambda items, parts, part=0: items if whole else items[part::parts]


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


@pytest.fixture
def plain_sqlite_store(sqlite_store):
    """A store object with only the first release's methods."""
    with contextlib.closing(FirstMethods(sqlite_store)) as store:
        yield store


@pytest.fixture
def plain_postgres_store(postgres_store):
    with contextlib.closing(FirstMethods(postgres_store)) as store:
        yield store


@pytest.fixture
def store_kind():
    return "sqlite"


@pytest.fixture
def store(request, store_kind):
    """The location of an empty database, which other processes can open too.

    It is a SQLite file. Tests that are marked `both_databases`, and those of durability, run on Postgres too.
    """
    location = request.getfixturevalue(f"{store_kind}_store")
    if VARIABLE in os.environ:  # Switch it on now, so that tests which count appends count only their own.
        with contextlib.closing(encrypted(open_store(location))) as opened:
            opened.append([])
    return location
