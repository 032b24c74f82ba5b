"""Cutting text into words. Indexes keep the outcome, so after a change here each must be rebuilt."""

import contextlib
import json
import re
import unicodedata
from collections import Counter
from collections.abc import Iterator
from functools import cache, lru_cache
from itertools import chain

from stateline.state.messages import Message

QUERY_WORDS = 64
_LONGEST_WORD = 100
_MOST_PARTS = 4
_STOP = "!"
"""Marks a stop word, which counts only in a query that has no other."""

_STOP_WORDS = frozenset(
    re.findall(
        r"\w+",
        """a about after again all also am an and any are as at be because been before being both but by can
        could d did didn do does doesn doing don during each for from had has have having he her here hers him
        his how i if in into is isn it its just ll m me more most my no nor not of on once only or other our
        ours out over own re s same she should so some such t than that the their theirs them then there these
        they this those through to too until up ve very was wasn we were what when where which while who whom
        why will with would you your yours""",
    )
)
# Chinese characters, the two kana, Hangul, and Thai with its neighbours. Spaces do not mark their words.
_UNSPACED = (
    "\u3005\u3007\u3400-\u4dbf\u4e00-\u9fff\U00020000-\U000323af",
    "\u3041-\u3096\u309d-\u309f",
    "\u30a1-\u30fa\u30fc-\u30ff",
    "\uac00-\ud7a3",
    "\u0e01-\u0eff\u1000-\u109f\u1780-\u17ff",
)
_ACCENTS = "[\u0300-\u036f\u0591-\u05bd\u064b-\u065f\xad\u200c\u200d]"
_PLAIN_LETTERS = str.maketrans({"ø": "o", "ł": "l", "đ": "d", "ı": "i", "æ": "ae", "œ": "oe"})
_ASCII_TOKEN = r"[a-z0-9]+(?:(?:-|_+)[a-z0-9]+)*"
_JSON_ESCAPES = r'(?:\\u[0-9a-fA-F]{4}|\\[nrtbf"\\/])+'


def of_message(message: Message) -> Counter[str]:
    """How often a message has each word, in its text and its tool calls."""
    parts = message.content if isinstance(message.content, list) else [{"text": message.text}]
    texts = [part["text"] for part in parts if isinstance(part.get("text"), str)]
    texts += [text for call in message.tool_calls for text in (call.name, call.arguments)]
    tokens = _tokens(" ".join(map(_unescaped, texts)))
    return Counter(
        chain.from_iterable((_known_words if len(t) <= _LONGEST_WORD else _words)(t) for t in tokens)
    )


def length(words: Counter[str]) -> int:
    return sum(count for word, count in words.items() if word[0] != _STOP)


def of_query(text: str) -> list[str]:
    """The distinct words to look for. An id counts only as a whole, and unspaced text as pairs."""
    words: list[str] = []
    for token in _tokens(text):
        if _is_unspaced(token):
            words += _pairs(token) or [_word(token)]
        else:
            parts = _parts(token)
            words += map(_word, ["-".join(parts)] if _is_id(token) else parts)
    telling = [word for word in words if word[0] != _STOP]
    return list(dict.fromkeys(telling or words))[:QUERY_WORDS]


def position(text: str, words: list[str]) -> int:
    """Where the first of these words is in a text, roughly. It is 0 if there is none."""
    pieces = re.finditer(r"[\w-]{1,100}", text)
    matching = (p for p in pieces if any(word in words for t in _tokens(p[0]) for word in _known_words(t)))
    return next((piece.start() for piece in matching), 0)


def _unescaped(text: str) -> str:
    r"""In JSON, `\u00e9` is a letter, and the `n` of `\n` is not."""
    if "\\" in text and text.lstrip().startswith(("{", "[", '"')):
        with contextlib.suppress(ValueError):
            return re.sub(_JSON_ESCAPES, lambda escapes: json.loads(f'"{escapes[0]}"'), text)
    return text


def _tokens(text: str) -> list[str]:
    if text.isascii():
        return re.findall(_ASCII_TOKEN, text.lower())
    text = unicodedata.normalize("NFKD", text.replace("™", " ")).casefold()
    text = unicodedata.normalize("NFC", re.sub(_ACCENTS, "", text)).translate(_PLAIN_LETTERS)
    return _any_token().findall(text)


@cache
def _any_token() -> re.Pattern[str]:
    """This is slow to compile. The vowel signs of India's scripts are named, since `\\w` lacks them."""
    part = f"(?:[^\\W_{''.join(_UNSPACED)}]|[\u0900-\u0963\u0966-\u0dff])++"
    return re.compile("|".join([*(f"[{script}]+" for script in _UNSPACED), f"{part}(?:(?:-|_+){part})*"]))


def _words(token: str) -> Iterator[str]:
    if _is_unspaced(token):
        yield from map(_word, token)
        yield from _pairs(token)
        return
    parts = _parts(token)
    yield from map(_word, parts)
    if len(parts) > _MOST_PARTS and _is_id(token):
        yield _word("-".join(parts))
    elif _is_id(token):  # Each run of its parts counts, so that `ord_17` finds `ord_17-b`.
        for end in range(2, len(parts) + 1):
            yield from (_word("-".join(parts[start:end])) for start in range(end - 1))


@lru_cache(2**16)
def _known_words(token: str) -> tuple[str, ...]:
    return tuple(_words(token))


def _parts(token: str) -> list[str]:
    return re.split("-|_+", token)


def _is_id(token: str) -> bool:
    return not token.replace("-", "").isalpha()


def _is_unspaced(token: str) -> bool:
    return token[0] > "\u0e00" and re.match(f"[{''.join(_UNSPACED)}]", token) is not None


def _pairs(token: str) -> list[str]:
    return [_word(token[start : start + 2]) for start in range(len(token) - 1)]


def _word(text: str) -> str:
    if text in _STOP_WORDS or (len(text) == 1 and "\u3041" <= text <= "\u309f"):  # Japanese particles.
        return _STOP + text
    if text.isascii() and text.isalpha() and 2 < len(text) <= _LONGEST_WORD:
        from snowballstemmer import stemmer  # This import is slow.

        # Porter's algorithm is frozen, so an upgrade outdates no index. Threads cannot share a stemmer.
        return str(stemmer("porter").stemWord(text))
    return text[:_LONGEST_WORD]
