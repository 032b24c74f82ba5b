"""Tells from an error whether the request was too long for the model.

Each server has its own sentence for that, but all say the same three things: that the input, by some measure
of size, is over a limit.
"""

import re

_INPUT = re.compile(r"\b(prompts?|inputs?|messages?|conversation)\b")
_WHOLE = re.compile(r"\b(context|request|sequence|model len(gth)?)\b")
_SIZE = re.compile(r"\b(tokens?|length|len|size|window|long|longer|context)\b")
_EXCESS = re.compile(
    r"exceed|overflow|too (long|large|many|big)|(longer|greater|larger|more|less) than"
    r"|\b(maximum|range|reduce)\b|\bover the\b|[<>]=? ?\d"
)

_RATE = re.compile(r"rate.?limit|\bper (min|minute|hour|day)\b|\b[tr]p[md]\b|quota")
_ONE_FIELD = re.compile(r"\w(\[\d+\]|\.\d+)\.[a-z]|'loc'|\b(images?|schema)\b")
_OUTPUT_LIMIT = re.compile(r"\bmax ?(new |output |completion )?tokens|\b(output|completion) tokens")
_CONTEXT_TOKENS = re.compile(r"context \w+ (?:is|of) (?:only )?(\d+)|\d \+ \d+ > (\d+)")
_OUTPUT_TOKENS = re.compile(
    r"too large: (\d+)|(\d+) (?:(?:in|for) the (?:completion|output)|output tokens)|\d \+ (\d+) >"
)


def says_rate_limit(text: str) -> bool:
    return bool(_RATE.search(text.lower()))


def says_too_long(text: str) -> bool:
    # The words "input should" are pydantic's, for any wrong value.
    text = text[:2000].lower().replace("_", " ").replace("input should", "")
    if _RATE.search(text) or _ONE_FIELD.search(text) or _output_leaves_no_room(text):
        return False
    # An error about `max_tokens` may mention the context too, but not the input.
    is_about_input = _INPUT.search(text) or (_WHOLE.search(text) and not _OUTPUT_LIMIT.search(text))
    return bool(is_about_input and _SIZE.search(text) and _EXCESS.search(text))


def _output_leaves_no_room(text: str) -> bool:
    """Whether `max_tokens` fills the context by itself, so that no shorter input would fit."""
    context, output = _CONTEXT_TOKENS.search(text), _OUTPUT_TOKENS.search(text)
    return bool(context and output and _number(output) >= _number(context))


def _number(match: re.Match[str]) -> int:
    return int(next(filter(None, match.groups())))
