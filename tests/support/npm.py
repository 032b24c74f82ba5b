"""Real packages from the npm registry."""

import os
import shutil
import subprocess

from tests.conftest import unavailable


def npm_install(folder, *packages):
    npm = shutil.which("npm") or unavailable("needs npm")
    # A laptop that is offline skips at once. CI would fail, so there it tries again.
    retries = 3 if os.environ.get("STATELINE_TEST_ALL") else 0
    options = f"--ignore-scripts --no-audit --no-fund --prefer-offline --fetch-retries={retries}".split()
    done = subprocess.run([npm, "install", "--prefix", folder, *options, *packages], capture_output=True)
    if done.returncode:
        unavailable(f"needs the npm registry: {done.stderr.decode(errors='replace')[:300]}")
