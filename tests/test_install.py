"""The project installs as the README says, into an environment that holds nothing else.

`pytest tests/test_install.py --every-extra` installs each extra by itself, from a wheel and from a git URL,
with the newest versions that the requirements allow. That takes minutes, so an ordinary run tries two cases.
"""

import contextlib
import itertools
import os
import re
import shlex
import shutil
import subprocess
import tomllib
import zipfile
from pathlib import Path
from sys import executable

import pytest

from tests.conftest import unavailable
from tests.support.anthropic_server import AnthropicServer
from tests.support.temporal import Temporal

ROOT = Path(__file__).parents[1]
README = (ROOT / "README.md").read_text("utf-8")
SOURCES = {
    file.relative_to(ROOT / "src").as_posix()
    for file in (ROOT / "src" / "stateline").rglob("*")
    if file.is_file() and not any(part.startswith((".", "__pycache__")) for part in file.parts[-2:])
}
ASSETS = {"stateline/server/inspector/static/index.html", "stateline/flowise/sandbox/runtime.js"}
UV = os.environ.get("UV", "uv")  # `uv run` sets this, so it is found even if it is not on the PATH.

SCRIPT = """
import asyncio, os, sys
from stateline import *
from stateline.testing import ScriptedModel

def agent(schema=None, **options):
    return Agent(schema, **{"model": ScriptedModel(["Hello."]), "store": "shop.db"} | options)

async def greet(agent):
    async with agent:
        assert (await agent.run("Hi", session_id="s1")).response == "Hello."

async def main():
"""
# For each extra, the body of a `main` that uses it. `sys.argv[1]` is the address of the server that it needs.
USES = {
    "anthropic": """
        os.environ.update(ANTHROPIC_BASE_URL=sys.argv[1], ANTHROPIC_API_KEY="test")
        await greet(agent(model="anthropic:claude-sonnet-5"))
    """,
    "encryption": """
        from stateline.stores.encryption.keys import new_key
        await greet(agent(encryption_keys=[new_key()]))
    """,
    "flows": """
        nodes = [Node("start", "trigger"), Node("greet", "prompt", prompt="Greet them.")]
        await greet(agent(flows=Flow("greeting", nodes, [Edge("start", "greet", condition="1 < 2")])))
    """,
    "js": """
        from stateline.flowise import state_from_code
        shop = agent(state_from_code("{n: {value: (x, y) => x + y, default: () => 40}}"))
        assert (await shop.run("Hi", memory={"n": 2})).state.memory["n"] == 42
    """,
    "langgraph": """
        shop = agent()
        values = await shop.compiled_graph.ainvoke({"messages": ["Hi"]}, shop.get_langgraph_config("s1"))
        assert values["messages"][-1].content == "Hello."
    """,
    "mcp": """
        from stateline.mcp import StdioServer
        code = "from mcp.server.mcpserver import MCPServer; server = MCPServer('shop'); "
        code += "server.tool('ping')(lambda: 'pong'); server.run()"
        assert [tool.name for tool in await StdioServer([sys.executable, "-c", code]).tools()] == ["ping"]
    """,
    "otel": """
        from stateline.otel import instrument
        instrument()
        await greet(agent())
    """,
    "pipecat": """
        from pipecat.pipeline.pipeline import Pipeline
        from stateline.pipecat import StatelineLLMService
        service = StatelineLLMService(VoiceSession(agent(), "s1"))
        assert service in Pipeline([service]).processors
    """,
    "postgres": """
        await greet(agent(store=sys.argv[1]))
    """,
    "server": """
        import httpx2
        from stateline.server import create_app
        transport = httpx2.ASGITransport(create_app(agent()))
        async with httpx2.AsyncClient(transport=transport, base_url="http://127.0.0.1") as client:
            assert "<html" in (await client.get("/")).text
            turn = await client.post("/sessions/s1/turns", json={"input": "Hi"})
            assert turn.json()["response"] == "Hello."
    """,
    "temporal": """
        from stateline.temporal import connect, run_worker
        worker = asyncio.create_task(run_worker(agent(), sys.argv[1]))
        await connect(caller := agent(), sys.argv[1])
        await greet(caller)
        worker.cancel()
        await asyncio.wait([worker])
    """,
}


def pytest_generate_tests(metafunc):
    if "extra" in metafunc.fixturenames:
        every = list(itertools.product(["wheel", "git"], [None, *USES]))
        wanted = metafunc.config.getoption("--every-extra")
        metafunc.parametrize(("source", "extra"), every if wanted else [("wheel", None), ("git", "server")])


@pytest.fixture
def run(tmp_path):
    """Gives a command's output. It runs outside the checkout, and with no setting of Git's or Python's."""
    ours = ("GIT_", "PYTHON", "VIRTUAL_ENV", "UV_PROJECT", "UV_NO_SYNC")
    env = {name: value for name, value in os.environ.items() if not name.startswith(ours)}
    env |= {"GIT_CONFIG_GLOBAL": os.devnull, "GIT_CONFIG_NOSYSTEM": "1", "UV_PYTHON": executable}

    def run(program, *args, cwd=tmp_path):
        if not (found := shutil.which(program)):
            unavailable(f"needs the program {program}")
        done = subprocess.run([found, *args], cwd=cwd, env=env, input="", capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stdout

    return run


@pytest.fixture
def clone(tmp_path):
    """A copy of the files as they are now, since a real clone would have only what is committed."""
    folder = tmp_path / "clone"
    shutil.copytree(ROOT / "src", folder / "src", ignore=shutil.ignore_patterns("__pycache__"))
    for name in (".gitignore", "LICENSE", "README.md", "pyproject.toml", "uv.lock"):
        shutil.copy(ROOT / name, folder)
    return folder


@pytest.fixture
def url(source, run, clone):
    """The URL of a wheel or of a git repository."""
    if source == "git":
        for command in ("init", "add .", "-c user.name=Ann -c user.email=ann@example.com commit -m Start"):
            run("git", *command.split(), cwd=clone)
        return f"git+{clone.as_uri()}"
    run(UV, "build", "--wheel", "--out-dir", clone, cwd=ROOT)
    [wheel] = clone.glob("*.whl")
    with zipfile.ZipFile(wheel) as archive:
        assert {name for name in archive.namelist() if ".dist-info/" not in name} == SOURCES > ASSETS
    return wheel.as_uri()


@pytest.fixture
def address(extra, request):
    """The address of the server that the extra talks to, if there is one."""
    with contextlib.ExitStack() as stack:
        if extra == "anthropic":
            yield stack.enter_context(AnthropicServer(["Hello."])).url
        elif extra == "temporal":
            yield stack.enter_context(Temporal()).address
        else:
            yield request.getfixturevalue("postgres_store") if extra == "postgres" else ""


@pytest.mark.timeout(600)
def test_it_installs_whole_and_runs_the_demo_and_its_extra(run, url, extra, address, tmp_path, pytestconfig):
    pins = ""
    if not pytestconfig.getoption("--every-extra"):  # uv has the locked versions in its cache.
        pins = run(UV, "export", "--frozen", "--all-extras", "--no-hashes", "--no-emit-project", cwd=ROOT)
    (tmp_path / "pins.txt").write_text(pins)
    run(UV, "venv", "fresh")
    requirement = f"stateline[{extra}] @ {url}" if extra else f"stateline @ {url}"
    run(UV, "pip", "install", "--python", "fresh", "--constraints", "pins.txt", requirement)

    [packages] = tmp_path.glob("fresh/lib/*/site-packages")
    assert [name for name in SOURCES if not (packages / name).is_file()] == []
    assert "refunded = 35" in run(tmp_path / "fresh/bin/stateline", "demo")
    if extra:
        run(tmp_path / "fresh/bin/python", "-c", f"{SCRIPT}{USES[extra]}\nasyncio.run(main())", address)


def test_each_extra_has_a_use_here_and_is_in_the_readme():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]
    assert set(USES) == set(project["optional-dependencies"])
    assert [extra for extra in USES if f"`{extra}`" not in README] == []


def test_the_readmes_demo_command_installs_few_packages_and_so_do_its_hints(run, clone):
    demo = re.search(r"(?m)^uv (run .*stateline demo)\b", README)[1]
    hint = next(line for line in run(UV, *demo.split(), cwd=clone).splitlines() if " blame " in line)
    uv, *words = shlex.split(hint)
    assert "customer.name" in run(clone / uv if "/" in uv else uv, *words, cwd=clone)
    assert 0 < len(list(clone.glob(".venv/lib/*/site-packages/*.dist-info"))) <= 40


def test_ci_runs_the_readmes_test_command():
    command = re.search(r"(?m)^uv run pytest[^#\n]*", README)[0].strip()
    assert f"\n{command} " in (ROOT / ".ci" / "run").read_text("utf-8")
