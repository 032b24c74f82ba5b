"""The keys that the current code stores and the first release (da6b9c8) did not.

`test_logs.py` removes these from a log before it compares the log with its recording. Every other difference
fails. To store a new key, list it here with a comment that says what it is for, and do not record again.
Listing a key that the first release wrote hides nothing, because the recordings still have it.
"""

RECORD_KEYS = {
    "turn": [
        "steps",  # The steps that count against `max_steps`.
        "steps_at_goto",  # Tells a `goto` that follows a `goto`, which counts as a step.
        "orphaned",  # The turn was taken over only to make way for newer input.
        "wants_text",  # The caller passed `output=str`.
    ],
    "failed": [],
    "queue": [],
    "calls": ["invalid"],  # What is wrong with the arguments of a call that is held back.
}
"""New keys of the document's `turn` and `failed` records, and of each record in its `queue` and `calls`.

A key of `turn` is also removed from `failed` and from a queued input's `about`, which hold a turn's record.
"""

DOCUMENT_KEYS = ["gaps"]  # The long runs of slots that rewinds emptied, which readers skip.
"""New keys of the document itself."""

MESSAGE_KEYS = ["status"]  # The status of a tool's result.
"""New keys of a stored message, whether it is in a commit or in a queued input."""

NOTE_KEYS = ["model"]  # The model that the tokens in `usage` were spent on.
"""New keys of a commit's note."""

CORRECTED = {
    "input_beside_an_approval": "Approving a call whose tool was disabled raises, and it stays pending.",
    "rewind_to_a_call_that_has_ended": "A fork does not say that a call was not run, if it has run since.",
}
"""The scenarios in which the first release was wrong. `corrected/` has what they must give instead."""


def without_additions(commit):
    """Return an exported commit without the listed keys. A commit that becomes empty still counts."""
    added = [("changes", *path) for path in _document_paths()]
    added += [("messages", "*", "*", key) for key in MESSAGE_KEYS] + [("note", key) for key in NOTE_KEYS]
    changes = [
        [op, path, _pruned(value, ("changes", *path), added)]
        for op, path, value in commit.get("changes", ())
        if not _is_added(("changes", *path), added)
    ]
    return _pruned(commit | {"changes": []}, (), added) | {"changes": changes}


def _document_paths():
    """The paths of the listed keys in the document. A `*` stands for any key or index."""
    yield from ((key,) for key in DOCUMENT_KEYS)
    for key in RECORD_KEYS["turn"]:
        yield from [("turn", key), ("failed", key), ("queue", "*", "about", key)]
    yield from (("failed", key) for key in RECORD_KEYS["failed"])
    yield from ((table, "*", key) for table in ("queue", "calls") for key in RECORD_KEYS[table])
    yield from (("queue", "*", "update", "messages", "*", key) for key in MESSAGE_KEYS)


def _is_added(path, added):
    return any(
        len(path) >= len(pattern)
        and all(want in ("*", got) for want, got in zip(pattern, path, strict=False))
        for pattern in added
    )


def _pruned(value, path, added):
    if isinstance(value, dict):
        kept = (key for key in value if not _is_added((*path, key), added))
        return {key: _pruned(value[key], (*path, key), added) for key in kept}
    if isinstance(value, list):
        return [_pruned(item, (*path, index), added) for index, item in enumerate(value)]
    return value
