"""The project installs as the README says, into an environment that holds nothing else."""

import os
import shutil
import subprocess
import zipfile
from pathlib import Path
from sys import executable

import pytest

from tests.conftest import unavailable

ROOT = Path(__file__).parents[1]
SOURCES = {
    file.relative_to(ROOT / "src").as_posix()
    for file in (ROOT / "src" / "stateline").rglob("*")
    if file.is_file() and not any(part.startswith((".", "__pycache__")) for part in file.parts[-2:])
}
ASSETS = {"stateline/server/inspector/static/index.html", "stateline/flowise/sandbox/runtime.js"}


@pytest.fixture
def run(tmp_path):
    """Gives a command's output. It runs outside the checkout, and with no setting of Git's or Python's."""
    env = {name: value for name, value in os.environ.items() if not name.startswith(("GIT_", "PYTHON"))}
    env |= {"GIT_CONFIG_GLOBAL": os.devnull, "GIT_CONFIG_NOSYSTEM": "1"}

    def run(program, *args, cwd=tmp_path):
        if not (found := shutil.which(program)):
            unavailable(f"needs the program {program}")
        done = subprocess.run([found, *args], cwd=cwd, env=env, input="", capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stdout

    return run


@pytest.fixture
def install(run, tmp_path):
    """Gives the folder of a new environment's programs. It has the locked versions, which uv has cached."""

    def install(requirement):
        pins = run("uv", "export", "--frozen", "--all-extras", "--no-hashes", "--no-emit-project", cwd=ROOT)
        (tmp_path / "pins.txt").write_text(pins)
        run("uv", "venv", "--python", executable, "fresh")
        run("uv", "pip", "install", "--python", "fresh", "--constraints", "pins.txt", requirement)
        return tmp_path / "fresh" / "bin"

    return install


def test_the_wheel_holds_every_file_and_runs_the_demo_with_no_extra(run, install, tmp_path):
    run("uv", "build", "--wheel", "--out-dir", tmp_path, cwd=ROOT)
    [wheel] = tmp_path.glob("*.whl")
    with zipfile.ZipFile(wheel) as archive:
        assert {name for name in archive.namelist() if ".dist-info/" not in name} == SOURCES > ASSETS
    assert "refunded = 35" in run(install(wheel) / "stateline", "demo")


def test_a_git_url_installs_every_file_with_an_extra_and_runs_the_demo(run, install, tmp_path):
    # A repository of the files as they are now, since the checkout's own has only what is committed.
    shutil.copytree(ROOT / "src", (repository := tmp_path / "repository") / "src")
    for name in (".gitignore", "LICENSE", "README.md", "pyproject.toml"):
        shutil.copy(ROOT / name, repository)
    for command in ("init", "add .", "-c user.name=Ann -c user.email=ann@example.com commit -m Start"):
        run("git", *command.split(), cwd=repository)

    programs = install(f"stateline[server] @ git+{repository.as_uri()}")
    assert "refunded = 35" in run(programs / "stateline", "demo")
    packages = Path(
        run(programs / "python", "-c", "import stateline.server as s; print(s.__file__)")
    ).parents[2]
    assert packages.is_relative_to(programs.parent)
    assert [name for name in SOURCES if not (packages / name).is_file()] == []
