import importlib.util
import subprocess
import sys

import httpx2 as httpx

from tests.conftest import unavailable
from tests.support.serving import served

# Most requests go to a session that exists, or they would all end at its 404.
CONFIG = """
[dictionaries.sessions]
values = ["s"]
[dictionaries.branches]
values = ["main"]
[parameters]
"path.id" = {dictionary = "sessions", probability = 0.9}
"query.branch" = {dictionary = "branches", probability = 0.9}
"""


def test_schemathesis_finds_no_server_error(tmp_path, sqlite_store):
    if not importlib.util.find_spec("schemathesis"):
        unavailable("needs schemathesis: uv sync --group fuzz")
    (tmp_path / "schemathesis.toml").write_text(CONFIG)
    with served("serve", "tests.server.shop:agent", "--store", sqlite_store, "--writable", "cart") as server:
        session, direct = f"{server.url}/sessions/s", {"timeout": 60, "trust_env": False}
        httpx.post(f"{session}/turns", json={"input": "/refund pen"}, **direct).raise_for_status()
        options = "--checks not_a_server_error --seed 1 --max-examples 7 --phases examples,fuzzing"
        # The streams never end, and the others would take the session away from the rest.
        skipped = "--exclude-operation-id-regex ^(owner_|app_)?events$|^delete_session$|^forget$"
        command = [sys.executable, "-c", "from schemathesis.cli import schemathesis; schemathesis()", "run"]
        command += [f"{server.url}/openapi.json", *options.split(), *skipped.split()]
        done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
        assert httpx.get(session, **direct).json()["version"] > 4
