import contextlib
import shutil
import subprocess
from pathlib import Path
from urllib.parse import parse_qs, urlsplit

from stateline.log import codec
from stateline.sessions import check
from stateline.stores import open_store
from stateline.stores.encryption.keys import SEALED, new_key
from tests.conftest import unavailable

OLD, NEW, OTHER = new_key(), new_key(), new_key()
CARD = "4111 1111 1111 1234"


def sql(location, statement, *args):
    """Run a statement as someone who has the database and no key."""
    with contextlib.closing(open_store(location)) as store:
        return store._change(statement, args)


def tables(location):
    return [
        sorted(sql(location, "SELECT * FROM {s}" + name), key=repr)
        for name in ("branches", "commits", "marks")
    ]


def at_rest(location):
    """The files or the dump, and what each plain body holds once it is decompressed."""
    if "://" in location:
        if not (program := shutil.which("pg_dump")):
            unavailable("needs the program pg_dump")
        [schema], url = parse_qs(urlsplit(location).query)["schema"], location.partition("?")[0]
        raw = subprocess.run([program, "-n", schema, url], capture_output=True, check=True).stdout
    else:  # The files come first, since closing a connection may empty the WAL.
        raw = subprocess.run(
            ["cat", *Path(location).parent.glob(Path(location).name + "*")], capture_output=True
        ).stdout
    bodies = [body for row in sql(location, "SELECT body, snapshot FROM {s}commits") for body in row if body]
    return raw + b"".join(codec.unpack(body) for body in bodies if body[:1] != SEALED)


def bodies(location):
    return {body for row in sql(location, "SELECT body, snapshot FROM {s}commits") for body in row if body}


def faults(sessions):
    store, name = sessions.store, sessions.name
    return [fault for id in check.session_ids(store, name) for fault in check.check(store, name, id)[1]]


def said(text, **more):
    return {"role": "user", "content": text, **more}
