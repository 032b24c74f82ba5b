"""Run Python code in real child processes.

The code may use top-level `await`. It sees everything that `stateline` exports, and each keyword as a
variable. Values travel as JSON, and the child's outcome is whatever it leaves in `result`.
"""

import contextlib
import json
import subprocess
import sys
import textwrap
from pathlib import Path

_ROOT = Path(__file__).parents[2]
_CHILD = """
import ast, asyncio, json, sys
import stateline

report, sys.stdout = sys.stdout, sys.stderr
code, names = json.loads(sys.stdin.readline())
names |= {name: getattr(stateline, name) for name in stateline.__all__} | {"__name__": "child"}
code = compile(code, "<child>", "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT)
print("ready", file=report, flush=True)
sys.stdin.read()
if awaitable := eval(code, names):
    asyncio.run(awaitable)
json.dump(names.get("result"), report)
"""


def run(code, **names):
    """The `result` of the code in one new process."""
    return race(code, 1, **names)[0]


def race(code, count, **names):
    """The `result` of the code in each of `count` processes, which start together and know their `index`."""
    with contextlib.ExitStack() as stack:
        children = []
        for index in range(count):
            child = subprocess.Popen(
                [sys.executable, "-c", _CHILD],
                cwd=_ROOT,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                text=True,
            )
            children.append(stack.enter_context(child))
            stack.callback(child.kill)
            request = json.dumps([textwrap.dedent(code), names | {"index": index}])
            print(request, file=child.stdin, flush=True)
        for child in children:
            assert child.stdout.readline() == "ready\n", "a child did not start: see its stderr"
        for child in children:  # Imports are done, so this is the starting gun.
            child.stdin.close()
        outputs = [child.stdout.read() for child in children]
        assert [child.wait() for child in children] == [0] * count, "a child failed: see its stderr"
        return [json.loads(output) for output in outputs]
