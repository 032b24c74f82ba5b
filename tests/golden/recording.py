"""Runs a scenario and writes what happened as lines of text that are the same on every run.

A recording has each session's commits, then the model's requests, the runs of tools and handlers, and what
callers got. Random ids become `t1` (turns), `m1` (messages), `c1` (a provider's call ids) and `x1` (others).
"""

import asyncio
import json
import re
from collections import Counter
from itertools import takewhile
from pathlib import Path

from tests.golden.world import World, command

RECORDED = Path(__file__).parent / "recorded"

_RANDOM = re.compile(r"call_[0-9a-f]{20,24}|(?<![0-9a-f])[0-9a-f]{20}(?![0-9a-f])")
_FIELDS = ("author", "turn", "first_slot", "messages", "changes", "note", "key")


def record(scenario, folder, prepare=lambda commit: commit):
    """Return the scenario's recording. `prepare` gets each exported commit before it is normalised."""
    world = asyncio.run(_play(scenario, str(Path(folder) / f"{scenario.__name__}.db")))
    exported = command("export", "--format", "log", "--store", world.location)
    log = [json.loads(line) for line in exported.splitlines()][1:-1]
    log = [prepare(line) if "version" in line else line for line in _by_session(log)]
    names = _Names(log)
    lines = [_log_line(line, names) for line in log]
    lines += [f"request {names.replace(_dump(_request(request)))}" for request in world.requests]
    lines += [f"effect {names.replace(_dump(_effect(effect, names)))}" for effect in world.effects]
    lines += [f"result {names.replace(_dump(result))}" for result in world.results]
    return "".join(f"{line}\n" for line in lines)


async def _play(scenario, location):
    async with World(location) as world, asyncio.timeout(30):
        await scenario(world)
    return world


def _by_session(log):
    """An export lists sessions by their last write, which is not part of a recording."""
    sessions = {}
    for line in log:
        if "session" in line:
            lines = sessions[line["session"]] = []
        lines.append(line)
    return [line for id in sorted(sessions) for line in sessions[id]]


def _log_line(line, names):
    if "version" not in line:
        return _dump({key: value for key, value in line.items() if key != "crc"})
    fields = {key: line[key] for key in _FIELDS if line.get(key) or key == "first_slot"}
    fields |= {key: line[key] for key in line.keys() - {*_FIELDS, "version", "time", "nonce", "crc"}}
    if "changes" in fields:
        # Sort before ids are named, so that their names do not depend on the order of the changes.
        changes = sorted(fields["changes"], key=lambda change: _order(change, names))
        fields["changes"] = [_without_times(change) for change in changes]
    text = " ".join(f"{key}={_dump(value)}" for key, value in fields.items())
    return f"{line['version']} {names.replace(text)}"


def _order(change, names):
    """Changes are sorted by path, except where order has meaning: in a list, and among new table rows."""
    op, path, _ = change
    if op == "set" and len(path) == 2 and path[0] in ("calls", "queue"):
        return [path[0], "~"]
    return [names.known(key) for key in takewhile(lambda key: isinstance(key, str), path)]


def _without_times(change):
    op, path, value = change
    if path[0] == "calls" and op == "set":
        if path[-1] == "expires":
            value = "<time>"
        elif isinstance(value, dict) and "expires" in value:
            value = value | {"expires": "<time>"}
    if path[0] == "merged":  # Its keys are the random ids of branches.
        path, value = json.loads(re.sub(r'"\d{10,}"', '"<branch>"', json.dumps([path, value])))
    return [op, path] if op == "remove" and value is None else [op, path, value]


def _request(request):
    return {
        "instructions": request.instructions,
        "messages": [_message(message) for message in request.messages],
        "tools": " ".join(tool.name for tool in request.tools),
        "typed": request.output is not None,
    }


def _message(message):
    calls = "".join(f" [{call.id} {call.name} {call.arguments}]" for call in message.tool_calls)
    speaker = " ".join(filter(None, [message.role, message.tool_call_id, message.name]))
    return f"{speaker}:{f' {message.text}' if message.text else ''}{calls}"


def _effect(effect, names):
    """An executor's idempotency key is a digest of the branch's random id."""
    return [names.name(part) if re.fullmatch("[0-9a-f]{16}", str(part)) else part for part in effect]


def _dump(value):
    return json.dumps(value, sort_keys=True, separators=(",", ":"))


class _Names:
    """Stable names for random ids, numbered in the order in which the ids first appear."""

    def __init__(self, log):
        self._names, self._counts, self._kinds = {}, Counter(), {}
        for line in log:
            self._kinds |= {line.get("turn"): "t", line.get("note", {}).get("queued"): "t"}
            self._kinds |= {m["id"]: "m" for _, m in line.get("messages", ()) if isinstance(m, dict)}

    def name(self, id):
        if id not in self._names:
            kind = "c" if id.startswith("call_") else self._kinds.get(id, "x")
            self._counts[kind] += 1
            self._names[id] = f"{kind}{self._counts[kind]}"
        return self._names[id]

    def replace(self, text):
        return _RANDOM.sub(lambda found: self.name(found[0]), text)

    def known(self, text):
        """Like `replace`, but it gives no new name."""
        return _RANDOM.sub(lambda found: self._names.get(found[0], "~"), text)
