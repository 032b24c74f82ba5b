"""Parses `postgresql://` URLs. No error quotes the URL, because it may hold a password."""

import contextlib
import re
from typing import Any
from urllib.parse import unquote

import psycopg
from psycopg.conninfo import conninfo_to_dict

from stateline.state.errors import StoreError

_SCHEMA = re.compile(r"(?<=[?&])schema=([^&]*)&?")


def parse(url: str, schema: str | None) -> tuple[dict[str, Any], str]:
    """Return libpq's parameters and the schema, which is `schema`, else the URL's, else the default."""
    if schema is None:
        schema = unquote(found[1]) if (found := _SCHEMA.search(url)) else "stateline"
    # Postgres truncates longer names, and gives these prefixes a special meaning.
    if not (schema.isprintable() and 0 < len(schema.encode()) < 64) or schema.startswith(("pg_", "$")):
        raise StoreError(
            'A schema\'s name has 1 to 63 printable bytes, and starts with neither "pg_" nor "$".'
        )
    with contextlib.suppress(psycopg.Error, ValueError):
        params: dict[str, Any] = conninfo_to_dict(_SCHEMA.sub("", url))
        # An unescaped "@" or "/" in a password moves the rest of it into fields that errors show.
        leaked = "@" in params.get("host", "") + params.get("dbname", "")
        if not leaked and re.fullmatch(r"[\d,]*", params.get("port", "")):
            return params, schema
    raise StoreError(
        "The Postgres URL is not valid. Write postgresql://USER:PASSWORD@HOST:PORT/DATABASE, with only"
        " libpq's parameters and schema= after it, and percent-encode any @, / or % in the password."
    )


def describe(params: dict[str, Any]) -> str:
    user = f"{params['user']}@" if "user" in params else ""
    port = f":{params['port']}" if "port" in params else ""
    return f"postgresql://{user}{params.get('host', '')}{port}/{params.get('dbname', '')}"
