"""With `--encrypted`, `encrypted` wraps each store. Otherwise it leaves one without keys as it is."""

import subprocess
import sys

import pytest

from stateline.stores import PostgresStore, SQLiteStore, open_store
from stateline.stores.encryption import encrypted
from stateline.stores.encryption.keys import new_key
from stateline.testing import BacklogContract, ClaimContract, RewriteContract, StoreContract


class TestSQLiteFile(StoreContract, ClaimContract):
    @pytest.fixture
    def store(self, tmp_path):
        store = encrypted(SQLiteStore(tmp_path / "test.db"))
        yield store
        store.close()


class TestSQLiteInMemory(StoreContract, ClaimContract):
    @pytest.fixture
    def store(self):
        return encrypted(SQLiteStore(":memory:"))


class TestPostgres(StoreContract, ClaimContract):
    @pytest.fixture(params=["postgres", "pgbouncer"])
    def store(self, request):
        store = encrypted(PostgresStore(request.getfixturevalue(f"{request.param}_store")))
        yield store
        store.close()


class TestBacklog(BacklogContract):
    @pytest.fixture(params=["sqlite", "postgres", "pgbouncer", "plain_sqlite"])
    def store(self, request):
        store = encrypted(open_store(request.getfixturevalue(f"{request.param}_store")))
        assert hasattr(store, "backlog") != request.param.startswith("plain")
        yield store
        store.close()


class TestRewrite(RewriteContract):
    @pytest.fixture(params=["sqlite", "postgres"])
    def store(self, request):
        store = encrypted(open_store(request.getfixturevalue(f"{request.param}_store")))
        yield store
        store.close()


class TestEncrypted(StoreContract, BacklogContract, ClaimContract, RewriteContract):
    @pytest.fixture
    def store(self):
        return encrypted(SQLiteStore(":memory:"), [new_key(), new_key()])


def test_the_contract_imports_without_pytest():
    code = "import sys; sys.modules['pytest'] = None; import stateline.testing.store_contract"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
