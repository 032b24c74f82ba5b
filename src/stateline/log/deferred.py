"""Changes to the memory that older code could not make, and has left in the document for newer code.

Like a migration, they apply whenever such code reads the session, and are stored with its next write.
"""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import NamedTuple

from stateline.log.commit import Doc
from stateline.log.head import Head
from stateline.log.update import pack, unpack
from stateline.state.changes import Change, apply, diff
from stateline.state.errors import ConflictError, Problem, SchemaError, StatelineError, StateValidationError
from stateline.state.merge import ThreeWay, patched
from stateline.state.schema import MEMORY, Schema
from stateline.state.unknown import Split
from stateline.state.values import Json, Path, at, dotted

Read = Callable[[Head], Split]


class Settled(NamedTuple):
    memory: Split
    waiting: list[Json]
    """The entries that are for still newer code."""
    dropped: list[tuple[Json, StatelineError]]


def last_readable(head: Head, stamp: Json) -> Head | None:
    """The newest version that has this schema, from before newer code migrated it. This reads the log."""
    head = replace(head, scopes=None)
    while head.doc["schema"]["version"] > stamp["version"]:
        version = head.version
        while not any(path[0] == "schema" for _, path, _ in head.log.entry(version).changes):
            version -= 1
        if version == 1:
            return None
        head = head.at(version - 1)
    return without_entries(head, head.doc["memory"]) if head.doc["schema"] == stamp else None


def tool_change(head: Head, call: str, base: Head, own: Json) -> Json:
    """The entry for a tool that turned the memory of `base`, without its shared fields, into `own`."""
    changes = [list(change) for change in diff(base.doc["memory"], own)]
    return _entry(head) | {"call": call, "base": base.version, "changes": changes}


def field_patches(head: Head, patches: Mapping[Path, object]) -> Json:
    """The entry for what queued input does to fields that this code lacks. They may have reducers."""
    fields = [[list(path), pack(patch, (*MEMORY, *path))] for path, patch in patches.items()]
    return _entry(head) | {"fields": fields}


def _entry(head: Head) -> Doc:
    return {"schema": head.doc["schema"]["version"], "in": [head.log.branch.session, head.log.branch.name]}


def without_entries(head: Head, memory: Json) -> Head:
    """A head with another stored memory, and with nothing deferred."""
    doc = {key: value for key, value in head.doc.items() if key != "deferred"}
    return replace(head, doc=doc | {"memory": memory}, checked=None)


def settle(head: Head, memory: Split, schema: Schema, version: int, read: Read) -> Settled:
    """Apply the head's entries to its memory. `version` is that of the schema, and `read` gives a memory."""
    settled = Settled(memory, [], [])
    for entry in head.doc["deferred"]:
        known, clashes = settled.memory.known, list[str]()
        try:
            if "call" in entry:
                known, clashes = _merged(head.at(entry["base"]), entry["changes"], known, schema, read)
            elif entry["schema"] != version:
                text = "was patched by queued input before the session was migrated"
                raise StateValidationError(
                    *(Problem(dotted((*MEMORY, *p)), text) for p, _ in entry["fields"])
                )
            else:
                later = [field for field in entry["fields"] if _is_for_newer_code(field[0], known, schema)]
                settled.waiting.extend([entry | {"fields": later}] if later else [])
                is_copy = entry["in"] != _entry(head)["in"]  # It must not repeat a change of shared memory.
                for path, patch in (field for field in entry["fields"] if field not in later):
                    if not (is_copy and _is_shared(path[0], schema)):
                        known = _patched(known, path, unpack(patch), schema)
                if known is settled.memory.known:
                    continue
            settled = settled._replace(memory=settled.memory.onto(schema.check(known), schema.shape))
            if clashes:
                raise ConflictError(
                    f"Conflict: another writer changed {', '.join(clashes)} meanwhile.", clashes
                )
        except (StateValidationError, SchemaError, ConflictError) as error:
            settled.dropped.append((entry, error))
    return settled


def _merged(base: Head, changes: Json, now: Json, schema: Schema, read: Read) -> tuple[Json, list[str]]:
    """Migrate the memory from before and after the tool, so that its change is in the new schema's terms."""
    stored, merge = base.doc["memory"], ThreeWay(equal_is_clash=True)
    edit = apply(stored, [Change(op, tuple(path), value) for op, path, value in changes])
    before, again, after = (read(without_entries(base, memory)).known for memory in (stored, stored, edit))
    merged = merge.merge(before, after, now, schema.shape)
    varying = {dotted(change.path) for change in diff(before, again)}  # These defaults are drawn each time.
    return merged, [path for path in merge.clashes if path not in varying]


def _is_for_newer_code(path: Path, memory: Json, schema: Schema) -> bool:
    shape = schema.shape
    for step in path:
        if not isinstance(memory, dict):  # The object that was to get the field is gone.
            return False
        shape = shape.variant(memory)
        if not shape.open and shape.name(str(step)) not in shape.fields:
            return True
        shape, memory = shape.child(step), memory.get(step)
    return False


def _is_shared(name: str, schema: Schema) -> bool:
    return any(schema.shape.name(name) in names for names in schema.shared.values())


def _patched(memory: Json, path: Path, patch: object, schema: Schema) -> Json:
    if not isinstance(at(memory, path[:-1]), dict):
        return memory
    for step in reversed(path):
        patch = {step: patch}
    return patched(memory, patch, MEMORY, schema.shape)
