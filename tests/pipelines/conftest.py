import asyncio
from importlib import import_module
from importlib.util import find_spec

import pytest

from tests.conftest import unavailable


@pytest.fixture
def rig(monkeypatch):
    """Pipecat is imported only here, since that is slow, and on Python 3.11 replaces `asyncio.wait_for`."""
    if not find_spec("pipecat"):
        unavailable("needs the pipecat extra")
    patched = import_module("wait_for2") if find_spec("wait_for2") else asyncio
    monkeypatch.setattr(asyncio, "wait_for", patched.wait_for)
    return import_module("tests.pipelines.rig")
