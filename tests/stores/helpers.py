import contextlib
import time

from stateline.stores import Branch, Record, Write

MAIN = Branch(1, "ns", "s", "main")
FORK = Branch(2, "ns", "s", "fork", parent=1, base=1)


def create(store, branch=MAIN):
    assert store.append([Write(branch, branch.base, [Record(b"first")], create=True)])


def add(store, after, body=b"next"):
    return store.append([Write(MAIN, after, [Record(body)])])


def log(store):
    return [body for _, body in reversed(store.read(MAIN.id, 0, 9999, limit=9999))]


def row(store, branch=MAIN):
    return store.row(branch.namespace, branch.session, branch.name)


def connections(server, store, where="true"):
    """How many connections a store on the `postgres_store` fixture has."""
    sql = f"SELECT count(*) FROM pg_stat_activity WHERE application_name = %s AND {where}"
    return server.sql(sql, store if isinstance(store, str) else store.schema)[0][0]


@contextlib.contextmanager
def rows_read(store):
    """Give a list that gets the number of rows that a Postgres store with one connection read in the block.

    The server counts them, which covers the statements within its functions too.
    """
    sql = (
        "SELECT sum(pg_stat_get_xact_tuples_returned(oid)) FROM pg_class WHERE relnamespace = ?::regnamespace"
    )
    store._pool.run(lambda db: db.execute("BEGIN"))
    [(before,)], count = store._query(sql, [store.schema]), []
    yield count
    count.append(store._query(sql, [store.schema])[0][0] - before)
    store._pool.run(lambda db: db.execute("COMMIT"))


def until(check):
    """Wait for a check to hold. The test's own time limit bounds it."""
    while not (found := check()):
        time.sleep(0.01)
    return found
