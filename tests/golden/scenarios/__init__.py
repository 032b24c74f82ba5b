"""The scenarios by name. Each is a public async function of a `World`, in one of these modules.

A scenario asserts nothing itself, because its recording is the assertion. It must go the same way on every
run, so it orders concurrent work with `start`, `send` and `release`, and never with a sleep.
"""

import inspect

from tests.golden.scenarios import approvals, busy, executor, flows, history, takeover, turns, voice

SCENARIOS = {
    name: function
    for module in (turns, approvals, busy, takeover, flows, voice, executor, history)
    for name, function in inspect.getmembers(module, inspect.iscoroutinefunction)
    if function.__module__ == module.__name__ and not name.startswith("_")
}
