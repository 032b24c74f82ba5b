import asyncio
import contextvars
import gc
import itertools
import subprocess
import sys
import textwrap
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from stateline.blocking import iter_sync, run_sync
from stateline.threads import Workers, call

offload = Workers(32).run
request = contextvars.ContextVar("request", default="none")


async def echo(value):
    await asyncio.sleep(0)
    return value


def script(code):
    """What a script prints. It must end by itself, with no error or warning."""
    head = "import asyncio, os, signal, threading\nfrom stateline.blocking import *\n"
    head += "from stateline.threads import *\noffload = Workers(32).run\n"
    command = [sys.executable, "-W", "ignore::DeprecationWarning", "-c", head + textwrap.dedent(code)]
    done = subprocess.run(command, capture_output=True, text=True, timeout=60)
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout.split()


def test_run_sync_works_from_many_threads_at_once():
    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(lambda n: run_sync(echo(n)), range(100))) == list(range(100))


async def test_run_sync_works_inside_a_running_loop():
    assert run_sync(echo(1)) == 1


@pytest.mark.parametrize("kind", [KeyError, SystemExit, KeyboardInterrupt, asyncio.CancelledError])
def test_run_sync_raises_what_the_call_raised_and_works_afterwards(kind):
    async def fail():
        raise kind

    with pytest.raises(kind):
        run_sync(fail())
    assert run_sync(echo(1)) == 1


def test_run_sync_nests_through_async_and_blocking_code():
    async def descend(depth):
        return run_sync(call(lambda: run_sync(descend(depth - 1)))) + 1 if depth else 0

    assert run_sync(descend(3)) == 3


def test_context_variables_go_in_and_changes_stay_in():
    async def read_and_change():
        seen = [request.get(), await call(request.get), await offload(request.get)]
        request.set("inner")
        return seen

    token = request.set("outer")
    assert run_sync(read_and_change()) == ["outer"] * 3
    assert request.get() == "outer"
    request.reset(token)


def test_the_steps_of_iter_sync_share_one_context():
    async def steps():
        token = request.set("inner")
        yield request.get()
        yield request.get()
        request.reset(token)

    assert list(iter_sync(steps())) == ["inner", "inner"]


def test_iter_sync_is_lazy_and_leaving_early_closes_the_iterator():
    events = []

    async def count():
        try:
            for number in range(9):
                events.append(number)
                yield number
        finally:
            events.append(await echo("closed"))

    for number in iter_sync(count()):
        if number == 1:
            break
    assert events == [0, 1, "closed"]


def test_iter_sync_raises_what_the_iterator_raised():
    async def fail():
        yield 1
        raise KeyError

    iterator = iter_sync(fail())
    assert next(iterator) == 1
    with pytest.raises(KeyError):
        next(iterator)


def test_an_iterator_that_is_dropped_on_its_own_loop_is_still_closed():
    closed = threading.Event()

    async def forever():
        try:
            yield
        finally:
            closed.set()

    async def drop():
        held.clear()

    held = [iter_sync(forever())]
    next(held[0])
    run_sync(drop())
    assert closed.wait(60)


def test_both_sides_of_a_fork_go_on_working():
    code = """
        async def twice():
            yield await offload(int, "1")
            yield await call(int, "2")

        begun = iter_sync(twice())
        next(begun)
        if os.fork():
            print(os.wait()[1], *begun)
        else:
            del begun
            print(*iter_sync(twice()), flush=True)
    """
    assert script(code) == ["1", "2", "0", "2"]


def test_a_finished_script_exits_despite_a_stuck_tool_and_an_open_iterator():
    code = """
        async def stuck():
            task = asyncio.ensure_future(call(threading.Event().wait))
            yield await offload(str, "done")
            await task

        iterator = iter_sync(stuck())
        print(next(iterator))
    """
    assert script(code) == ["done"]


def test_ctrl_c_lets_the_call_clean_up_first():
    code = """
        async def slow():
            try:
                await asyncio.sleep(0.1)
                signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
                await asyncio.Event().wait()
            finally:
                print(await offload(str, "cleaned"))

        signal.signal(signal.SIGINT, signal.default_int_handler)
        try:
            run_sync(slow())
        except KeyboardInterrupt:
            print("interrupted")
    """
    assert script(code) == ["cleaned", "interrupted"]


def interrupted(work, at):
    """Run `work`, and raise KeyboardInterrupt as its `at`-th call starts or ends, as a signal would.

    Returns whether there was such a call.
    """
    left = [at]

    def profile(frame, event, arg):
        if event in ("call", "c_return"):
            left[0] -= 1
            if left[0] == 0:
                raise KeyboardInterrupt

    gc.disable()  # Python drops an interrupt that lands in a finaliser, and other tests leave garbage.
    try:
        sys.setprofile(profile)
        work()
    except KeyboardInterrupt:
        return True
    finally:
        sys.setprofile(None)
        gc.enable()
    assert left[0] > 0, "The interrupt was swallowed."
    return False


def test_ctrl_c_at_any_moment_of_a_step_closes_the_iterator_before_the_caller_goes_on():
    async def steps(events):
        try:
            yield
            await asyncio.sleep(0.002)
            yield
        finally:
            events.append(await offload(str, "closed"))

    for moment in itertools.count(1):
        iterator = iter_sync(steps(events := []))
        next(iterator)
        landed = interrupted(iterator.__next__, moment)
        iterator.close()
        assert events == ["closed"]
        if not landed:
            break
    assert moment > 10


def test_a_second_ctrl_c_leaves_a_slow_clean_up_without_another_error():
    code = """
        def ctrl_c():
            signal.raise_signal(signal.SIGINT)  # On this thread, so it does not end the caller's wait.

        async def stubborn():
            try:
                yield
                ctrl_c()
                await asyncio.sleep(600)
            finally:
                ctrl_c()
                await asyncio.sleep(600)

        signal.signal(signal.SIGINT, signal.default_int_handler)
        try:
            list(iter_sync(stubborn()))
        except KeyboardInterrupt:
            print("interrupted")
    """
    assert script(code) == ["interrupted"]


async def test_call_keeps_blocking_functions_off_the_loop():
    assert await call(threading.get_ident) != threading.get_ident()
    assert await call(echo, value=1) == await call(lambda: echo(1)) == 1
    with pytest.raises(RuntimeError, match="StopIteration"):
        await call(next, iter(()))


async def test_a_cancel_waits_for_store_work_to_end():
    release, events = threading.Event(), []
    task = asyncio.create_task(asyncio.wait_for(offload(lambda: events.append(release.wait())), None))
    for _ in range(3):
        await asyncio.sleep(0)
        task.cancel()
    assert not task.done()
    release.set()
    with pytest.raises(asyncio.CancelledError):
        await task
    assert events == [True]


async def test_work_past_the_limit_waits_for_a_thread():
    workers = Workers(limit=2)
    threads = await asyncio.gather(*(workers.run(threading.get_ident) for _ in range(50)))
    assert len(set(threads)) <= 2
