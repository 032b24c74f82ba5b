"""Real packages from the npm registry."""

import asyncio
import contextlib
import os
import shutil
import subprocess
import tempfile
from pathlib import Path

from tests.conftest import unavailable

CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "stateline-tests" / "npm"
NO_TELEMETRY = {"COPILOTKIT_TELEMETRY_DISABLED": "true", "DO_NOT_TRACK": "1"}


def npm_install(folder, *packages):
    npm = shutil.which("npm") or unavailable("needs npm")
    # A laptop that is offline skips at once. CI would fail, so there it tries again.
    retries = 3 if os.environ.get("STATELINE_TEST_ALL") else 0
    options = f"--ignore-scripts --no-audit --no-fund --prefer-offline --fetch-retries={retries}".split()
    done = subprocess.run([npm, "install", "--prefix", folder, *options, *packages], capture_output=True)
    if done.returncode:
        unavailable(f"needs the npm registry: {done.stderr.decode(errors='replace')[:300]}")


async def run_script(script, package, folder, *arguments):
    """Run a script beside one version of a package, and return its output. The install is kept."""
    node, kept = shutil.which("node") or unavailable("needs node"), CACHE / package.replace("/", "-")
    if not kept.exists():
        CACHE.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=CACHE) as scratch:
            npm_install(Path(scratch, "new"), package)
            with contextlib.suppress(OSError):  # Another test process was faster.
                Path(scratch, "new").rename(kept)
    (folder / "node_modules").symlink_to(kept / "node_modules")
    command, env = [node, shutil.copy(script, folder), *arguments], os.environ | NO_TELEMETRY
    done = await asyncio.to_thread(
        subprocess.run, command, capture_output=True, text=True, env=env, timeout=120
    )
    assert (done.returncode, done.stderr) == (0, ""), done.stderr
    return done.stdout
