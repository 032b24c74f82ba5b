"""Applying queued input, which code with a newer schema may have accepted."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from stateline.log.transaction import Transaction
from stateline.log.update import Patch, Update
from stateline.state.errors import StateValidationError
from stateline.state.schema import MEMORY
from stateline.state.shape import Shape
from stateline.state.unknown import NOTHING, UnknownMerge, split
from stateline.state.values import Json, Path, plain_key


def apply_queued(tx: Transaction, update: Update) -> None:
    """Like `tx.update`. The code that queued it has validated it, so an unknown key is a newer field."""
    try:
        tx.update(update)
        return
    except StateValidationError:
        if not update.memory or tx.mismatch:
            raise
        schema, before, later = tx.versions.schema, tx.split(), dict[Path, object]()
        try:
            patch = _known_part(update.memory, before.known, schema.shape, (), later)
            given = split(schema, tx.patched(before.known, patch))
            if not (later or given.has_unknown):
                raise
            tx.check(rest := replace(update, memory=None))
            tx.carry(UnknownMerge(schema.shape).merge(NOTHING, tx.carried or NOTHING, given, given.known))
            tx.set_memory(given.known)
        except StateValidationError:
            tx.carry(before)
            raise
    tx.update(rest)
    if later:
        tx.defer_patches(later)


def _known_part(patch: Patch, memory: Json, shape: Shape, path: Path, later: dict[Path, object]) -> Patch:
    """Move the patches of unknown fields to `later`. A value that is stored as it is needs no such care."""
    memory, known = memory if isinstance(memory, dict) else {}, dict[str, Any]()
    shape = shape.variant(memory, patch)
    for key, item in patch.items():
        name = shape.name(plain_key(key, MEMORY))
        if not shape.open and name not in shape.fields:
            later[*path, name] = item
        elif isinstance(item, Mapping) and not shape.child(name).reducer:
            known[name] = _known_part(item, memory.get(name), shape.child(name), (*path, name), later)
        else:
            known[name] = item
    return known
