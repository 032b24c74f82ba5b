"""The terms of the index. Each is a short hash, so the index has no text and needs no query syntax.

Two things may share a term, so whatever the index finds is checked against the log.
"""

from base64 import b32encode
from collections.abc import Iterator, Sequence
from functools import lru_cache
from hashlib import blake2b

from stateline.finding import words
from stateline.state.messages import Message
from stateline.state.values import Json, Path
from stateline.stores import Branch
from stateline.stores.index import IndexEntry

_WIDTH = 9
"""The characters of a term, with the space after it."""


def term(namespace: str, *parts: object) -> str:
    digest = blake2b(ascii((namespace, *parts)).encode(), digest_size=5).digest()
    return b32encode(digest).decode().lower()


of_word = lru_cache(2**16)(term)


def owner_tag(namespace: str, owner: str | None, kind: str) -> list[str]:
    """The term that all of an owner's "messages" have, or all their "values". Without an owner, none."""
    return [] if owner is None else [of_word(namespace, kind, owner)]


def of_values(namespace: str, value: Json, path: Path) -> list[str]:
    """A term for each leaf and its path. A list's items have the path of the list."""
    return list(dict.fromkeys(term(namespace, *leaf) for leaf in leaves(value, path)))


def leaves(value: Json, path: Path = ()) -> Iterator[tuple[Path, Json]]:
    if value and isinstance(value, dict):
        for key, item in value.items():
            yield from leaves(item, (*path, key))
    elif value and isinstance(value, list):
        for item in value:
            yield from leaves(item, path)
    else:
        yield path, int(value) if isinstance(value, float) and value.is_integer() else value


def entry_of(branch: Branch, slot: int, version: int, time: float, message: Message) -> IndexEntry:
    found = words.of_message(message)
    counts = {of_word(branch.namespace, word): min(count, 255) for word, count in found.items()}
    terms = sorted(counts)  # The order of the words is not kept.
    return IndexEntry(
        branch.id,
        slot,
        " ".join(terms + owner_tag(branch.namespace, branch.owner, "messages")),
        bytes(map(counts.__getitem__, terms)),
        words.length(found),
        version,
        time,
        message.role not in ("user", "assistant") or bool(message.tool_calls),
    )


def counts_in(entry: IndexEntry, terms: Sequence[str]) -> dict[str, int]:
    """How often a message's entry has each of these terms, if it does."""
    places = ((term, entry.terms.find(term) // _WIDTH) for term in terms)
    return {term: entry.counts[place] for term, place in places if 0 <= place < len(entry.counts)}
