"""The page's pure logic, tested in Node."""

import shutil
import subprocess
from pathlib import Path

from tests.conftest import unavailable


def test_the_pages_logic():
    node = shutil.which("node") or unavailable("needs `node` on PATH")
    done = subprocess.run([node, Path(__file__).with_name("logic.test.mjs")], capture_output=True, text=True)
    assert done.returncode == 0 and "pass 6" in done.stdout, done.stdout + done.stderr
