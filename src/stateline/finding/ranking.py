"""Ranking messages by BM25F, in which a message's two neighbours are fields of half its weight."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from stateline.finding.terms import counts_in
from stateline.stores.index import IndexEntry

_SATURATION, _LENGTH_WEIGHT = 1.2, 0.75  # BM25's usual k1 and b.
_NEIGHBOUR_WEIGHT = 0.5


class Corpus(NamedTuple):
    """The size of what was searched."""

    messages: int
    words: int
    frequencies: Mapping[str, int] | None = None
    """How many messages have each term. It is None if all of those are among the entries to rank."""


def ranked(
    entries: Sequence[IndexEntry], terms: Sequence[str], corpus: Corpus
) -> list[tuple[float, IndexEntry]]:
    """Score the entries that have one of the terms. The best come first, and of equals the newest."""
    mean_length = max(corpus.words, 1) / max(corpus.messages, 1)
    weights: dict[tuple[int, int], dict[str, float]] = {}
    for entry in entries:
        scale = 1 - _LENGTH_WEIGHT + _LENGTH_WEIGHT * entry.length / mean_length
        weights[entry.branch, entry.slot] = {t: count / scale for t, count in counts_in(entry, terms).items()}
    frequencies = corpus.frequencies or Counter(term for own in weights.values() for term in own)
    rarities = {
        term: math.log(1 + (max(corpus.messages - count, 0) + 0.5) / (count + 0.5))
        for term, count in frequencies.items()
    }

    def score(entry: IndexEntry) -> float:
        near = dict(weights[entry.branch, entry.slot])
        for slot in (entry.slot - 1, entry.slot + 1):
            for term, weight in weights.get((entry.branch, slot), {}).items():
                near[term] = near.get(term, 0) + _NEIGHBOUR_WEIGHT * weight
        return math.fsum(rarities[t] * w * (_SATURATION + 1) / (w + _SATURATION) for t, w in near.items())

    scored = [(score(entry), entry) for entry in entries if weights[entry.branch, entry.slot]]
    return sorted(scored, key=lambda pair: (-pair[0], -pair[1].time, pair[1].slot))
