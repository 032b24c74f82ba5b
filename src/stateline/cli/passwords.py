"""Keeping a database's password out of what is printed."""

import re

_PARAMETER = re.compile(r"\b(?:ssl)?password=(?:'[^']*'|[^&\s]*)&?", re.IGNORECASE)
# Up to the last "@", since people leave "@", "/" and spaces unescaped. A URL taken for a path has one slash.
_IN_URL = re.compile(r"(postgres[\w+]*:/+[^:/\s]*):.*@|(\w:/+[^:/\s]*):\S*@", re.IGNORECASE)


def without_password(text: str) -> str:
    """Left out and not masked, so that the URL still works with PGPASSWORD or ~/.pgpass."""
    return _IN_URL.sub(r"\1\2@", _PARAMETER.sub("", text))
