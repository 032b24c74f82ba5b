import asyncio
import os
import signal
import subprocess
import sys

import pytest

from stateline import SchemaError, StateValidationError
from stateline.flowise import state_from_code
from stateline.flowise.sandbox.pool import POOL
from tests.flowise.helpers import evaluate, memory
from tests.support import processes

posix = pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork and signals")
SUM = "{n: {value: (x, y) => x + y, default: () => 0}}"


def pids():
    return {process._child.pid for process in POOL._all}


def test_the_host_is_out_of_reach():
    names = ["process", "fetch", "XMLHttpRequest", "WebSocket", "std", "os", "load", "Buffer", "setTimeout"]
    found = evaluate(
        "$vars.names.filter(name => Function('return this')()[name])", variables={"names": names}
    )
    assert found == []


async def test_no_call_sees_what_another_left(start):
    leaky = """(() => { let calls = 0; return {seen: {default: () => [], value() {
        const seen = [calls++, globalThis.left ?? null, [].left ?? null, $vars.left ?? null];
        globalThis.left = Array.prototype.left = $vars.left = 1;
        return seen;
    }}}})()"""
    schema = state_from_code(leaky)
    for _ in range(2):
        assert await memory(await start(schema), seen=1) == {"seen": [0, None, None, None]}


async def test_an_endless_loop_is_stopped_and_the_next_write_works(start, monkeypatch):
    monkeypatch.setenv("SANDBOX_TIMEOUT", "500")
    call = POOL.call

    def patiently(request, serve, seconds):
        """For the calls that must succeed, which a slow machine could keep past the limit."""
        assert seconds == 0.5
        return call(request, serve, 60)

    monkeypatch.setattr(POOL, "call", patiently)
    schema = state_from_code("{n: {value: (x, y) => { while (y < 0); return y }, default: () => 0}}")
    session = await start(schema)
    monkeypatch.setattr(POOL, "call", call)
    with pytest.raises(StateValidationError, match="memory.n.*time limit is 500 ms"):
        await session.update(memory={"n": -1})
    monkeypatch.setattr(POOL, "call", patiently)
    state = await session.update(memory={"n": 1})
    assert (state.version, state.memory) == (2, {"n": 1})


def test_the_time_limit_also_covers_the_declaration_and_regexes(monkeypatch):
    monkeypatch.setenv("SANDBOX_TIMEOUT", "100")
    with pytest.raises(SchemaError, match="timed out"):
        state_from_code("/(a+)+b/.test('a'.repeat(60))")


@pytest.mark.parametrize("value", ["0", "-1", "5s"])
def test_a_bad_time_limit_is_refused(monkeypatch, value):
    monkeypatch.setenv("SANDBOX_TIMEOUT", value)
    with pytest.raises(SchemaError, match="SANDBOX_TIMEOUT"):
        state_from_code(SUM)


def test_runaway_allocation_is_stopped():
    with pytest.raises(SchemaError, match="key 'it'.*out of memory"):
        evaluate("() => { for (const all = []; ; ) all.push(new ArrayBuffer(1e7)) })(")
    assert evaluate("1 + 1") == 2


async def test_concurrent_writers_get_their_own_results(start):
    schema = state_from_code(SUM)
    sessions = [await start(schema) for _ in range(6)]
    await asyncio.gather(*(s.update(memory={"n": n}) for n, s in enumerate(sessions) for _ in range(5)))
    assert [(await session.get()).memory["n"] for session in sessions] == [0, 5, 10, 15, 20, 25]


@posix
def test_a_process_is_reused_and_replaced_when_killed():
    add = state_from_code(SUM).keys["n"].reducer
    before = pids()
    assert (add(1, 2), pids()) == (3, before)
    for pid in before:
        os.kill(pid, signal.SIGKILL)
    assert add(2, 3) == 5
    assert pids().isdisjoint(before)


@posix
def test_a_fork_during_calls_gets_processes_of_its_own():
    code = """
        import os, threading
        from stateline.flowise import state_from_code

        add = state_from_code(source).keys["n"].reducer
        right = lambda base: all(add(base, n) == base + n for n in range(100))
        result = []
        thread = threading.Thread(target=lambda: result.append(right(1000)))
        thread.start()
        if not (pid := os.fork()):
            os._exit(0 if right(2000) else 1)
        result += [right(3000), os.waitpid(pid, 0)[1] == 0]
        thread.join()
    """
    assert processes.run(code, source=SUM) == [True, True, True]


# Its sandbox inherits a pipe, whose other end reads as closed only once both processes are gone.
PARENT = """
import functools, os, subprocess, sys, threading
from stateline.flowise import state_from_code
from stateline.flowise.sandbox.pool import Process

subprocess.Popen = functools.partial(subprocess.Popen, pass_fds=[int(sys.argv[1])])
spin = state_from_code("{n: {value() { for (;;); }}}").keys["n"].reducer
sent, send = threading.Event(), Process._send
Process._send = lambda *args: (send(*args), sent.set())
threading.Thread(target=spin, args=(1, 2), daemon=True).start()
sent.wait()
if sys.argv[2] == "killed":
    if not os.fork():  # A fork that lives on must not keep the sandbox alive.
        os.close(int(sys.argv[1]))
        sys.stdin.read()
        os._exit(0)
    os.kill(os.getpid(), 9)
"""


@posix
@pytest.mark.parametrize(("end", "code"), [("exits", 0), ("killed", -9)])
def test_a_busy_sandbox_ends_with_its_parent(monkeypatch, end, code):
    monkeypatch.setenv("SANDBOX_TIMEOUT", "600000")
    watched, held = os.pipe()
    command = [sys.executable, "-c", PARENT, str(held), end]
    with subprocess.Popen(command, stdin=subprocess.PIPE, pass_fds=[held]) as parent, open(watched) as pipe:
        os.close(held)
        assert (parent.wait(), pipe.read()) == (code, "")
