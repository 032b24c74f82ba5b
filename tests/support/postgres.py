"""Real, throw-away Postgres and PgBouncer servers on loopback.

With STATELINE_TEST_POSTGRES set to a URL, the shared server is that one. Tests add and drop schemas.
"""

import contextlib
import glob
import os
import secrets
import shutil
import signal
import subprocess
import tempfile
import time
from pathlib import Path
from urllib.parse import quote, urlencode

from tests.conftest import unavailable
from tests.support.ports import reserve_port

try:
    import psycopg
except ImportError:
    unavailable("needs the postgres extra")

# Postgres and PgBouncer refuse to run as root.
_USER = {"user": 65534, "group": 65534, "extra_groups": []} if os.name == "posix" and not os.geteuid() else {}
_HANG_UP = "SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE application_name = '{}'"


def with_params(url, **params):
    """The URL with more parameters, which override its host and port too."""
    return url + ("&" if "?" in url else "?") + urlencode(params, quote_via=quote)


class Server:
    """A Postgres that is running at `url`."""

    def __init__(self, url):
        self.url = url

    def connect(self):
        return psycopg.connect(self.url, autocommit=True, prepare_threshold=None)

    def sql(self, statement, *args):
        with self.connect() as db:
            cursor = db.execute(statement, args or None)
            return cursor.fetchall() if cursor.description else None

    @contextlib.contextmanager
    def schema(self):
        """The URL of a new schema. Afterwards the connections made by that URL are gone."""
        name = f"test_{secrets.token_hex(8)}"
        try:
            yield with_params(self.url, application_name=name, schema=name)
        finally:
            self.clear(name)

    def clear(self, name):
        self.sql(f"{_HANG_UP.format(name)}; DROP SCHEMA IF EXISTS {name} CASCADE")


class _Daemon(Server):
    """A server process with a folder and a port of its own, for the length of a `with` block."""

    process = None

    def __enter__(self):
        self.folder = Path(tempfile.mkdtemp(prefix="stateline-postgres-"))
        try:
            if _USER:
                os.chown(self.folder, _USER["user"], _USER["group"])
            self.port = reserve_port()
            self.configure()
            self.start()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        self.stop(crash=True)
        shutil.rmtree(self.folder)

    def start(self):
        """Returns once it takes connections, on the same port as before."""
        log = self.folder / "log"
        with log.open("w") as out:
            self.process = subprocess.Popen(self.command, cwd=self.folder, stdout=out, stderr=out, **_USER)
        while self.ready not in log.read_text(errors="replace"):
            assert self.process.poll() is None, log.read_text(errors="replace")
            time.sleep(0.01)

    def stop(self, *, crash=False):
        """Drops every connection. After a `crash`, Postgres has to recover from its log."""
        if self.process:
            self.process.send_signal(self.signals[crash])
            self.process.wait()

    def restart(self, *, crash=False):
        self.stop(crash=crash)
        self.start()

    def write(self, name, text):
        (self.folder / name).write_text(text)
        (self.folder / name).chmod(0o644)  # The folder keeps other users out.


class Cluster(_Daemon):
    """A new Postgres. Keywords are its settings; without `fsync="on"` it survives all but a power cut."""

    ready = "ready to accept connections"
    signals = signal.SIGINT, signal.SIGQUIT

    def __init__(self, **settings):
        self.programs = _program("initdb", "/usr/lib/postgresql/*/bin").resolve().parent
        self.settings = {"fsync": "off", "shared_buffers": "32MB", "max_connections": 300} | settings

    def configure(self):
        password = secrets.token_hex(12)
        self.write("password", password)
        # With md5 a connection costs a fraction of what it does with SCRAM.
        options = "-D data -U stateline -A md5 --pwfile password -E UTF8 --no-locale --no-sync"
        command = [self.programs / "initdb", *options.split()]
        done = subprocess.run(command, cwd=self.folder, capture_output=True, text=True, **_USER)
        assert done.returncode == 0, done.stderr
        settings = {"listen_addresses": "127.0.0.1", "port": self.port, "unix_socket_directories": ""}
        flags = [f"--{name}={value}" for name, value in (settings | self.settings).items()]
        self.command = [self.programs / "postgres", "-D", "data", *flags]
        self.url = f"postgresql://stateline:{password}@127.0.0.1:{self.port}/postgres"


class _Shared(Cluster):
    """It never restarts, so one connection can clear up after every test. The schemas go with the cluster."""

    def __enter__(self):
        self._janitor = super().__enter__().connect()
        return self

    def clear(self, name):
        self._janitor.execute(_HANG_UP.format(name))

    def stop(self, *, crash=False):
        if janitor := vars(self).pop("_janitor", None):
            janitor.close()
        super().stop(crash=crash)


class PgBouncer(_Daemon):
    """Transaction pooling before `server`. Clients take turns on its connections, so session state shows."""

    ready = "process up"
    signals = signal.SIGTERM, signal.SIGKILL

    def __init__(self, server):
        self.server, self.command = server, [_program("pgbouncer", "/usr/sbin"), "pgbouncer.ini"]

    def configure(self):
        with self.server.connect() as db:
            to, password = db.info, secrets.token_hex(12)
            target = f"host={to.host} port={to.port} dbname={to.dbname} user={to.user}"
            target += " password='{}'".format(to.password.replace("'", "''")) if to.password else ""
        self.write("users", f'"stateline" "{password}"\n')
        self.write(
            "pgbouncer.ini",
            f"[databases]\npooled = {target}\n"
            f"[pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {self.port}\n"
            "unix_socket_dir =\nauth_type = md5\nauth_file = users\npool_mode = transaction\n"
            "default_pool_size = 4\nmax_client_conn = 500\nserver_round_robin = 1\n",
        )
        self.url = f"postgresql://stateline:{password}@127.0.0.1:{self.port}/pooled"

    def clear(self, name):
        self.sql(f"DROP SCHEMA IF EXISTS {name} CASCADE")  # The server's connections are PgBouncer's.


def shared_server():
    url = os.environ.get("STATELINE_TEST_POSTGRES")
    # Autovacuum would spend its time on the tables of tests that have ended.
    return contextlib.nullcontext(Server(url)) if url else _Shared(autovacuum="off")


def _program(name, debian_folder):
    found = shutil.which(name) or max(glob.glob(f"{debian_folder}/{name}"), default=None)
    if not found:
        unavailable(f"needs the program {name}")
    return Path(found)
