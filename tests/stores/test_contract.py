import subprocess
import sys

import pytest

from stateline.stores import PostgresStore, SQLiteStore, open_store
from stateline.testing import BacklogContract, ClaimContract, StoreContract


class TestSQLiteFile(StoreContract, ClaimContract):
    @pytest.fixture
    def store(self, tmp_path):
        store = SQLiteStore(tmp_path / "test.db")
        yield store
        store.close()


class TestSQLiteInMemory(StoreContract, ClaimContract):
    @pytest.fixture
    def store(self):
        return SQLiteStore(":memory:")


class TestPostgres(StoreContract, ClaimContract):
    @pytest.fixture(params=["postgres", "pgbouncer"])
    def store(self, request):
        store = PostgresStore(request.getfixturevalue(f"{request.param}_store"))
        yield store
        store.close()


class TestBacklog(BacklogContract):
    @pytest.fixture(params=["sqlite", "postgres", "pgbouncer", "plain_sqlite"])
    def store(self, request):
        store = open_store(request.getfixturevalue(f"{request.param}_store"))
        assert hasattr(store, "backlog") != request.param.startswith("plain")
        yield store
        store.close()


def test_the_contract_imports_without_pytest():
    code = "import sys; sys.modules['pytest'] = None; import stateline.testing.store_contract"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
