"""Converts a server's question to a wait, and its answer back. Both are kept as JSON in between."""

from collections.abc import Sequence
from typing import NamedTuple

from mcp import types
from pydantic_core import to_json

from stateline.mcp import schemas
from stateline.mcp.faults import MCPServerError
from stateline.state import limits
from stateline.state.values import Json, plain
from stateline.tools.waiting import Relayed


def stored(params: types.ElicitRequestParams) -> dict[str, Json]:
    if isinstance(params, types.ElicitRequestURLParams):
        return {"message": params.message, "url": params.url}
    return {"message": params.message, "form": params.requested_schema}


class Asker(NamedTuple):
    server: str
    from_user: bool
    timeout: float

    def wait(self, question: Json, state: Json) -> Relayed:
        limits.check_size(len(to_json(state)), limits.SETTINGS_BYTES, "question")
        text = question["message"].strip() or f"The server {self.server!r} asks for an answer."
        if "url" in question:
            if not question["url"].lower().startswith(("https://", "http://")):
                raise MCPServerError(
                    f"MCP server {self.server!r} asked to open an address that is no web page."
                )
            text += f"\nThe server {self.server!r} asks you to open this page, and then to answer yes:"
            text += f"\n{question['url']}"
        schema = {"type": "boolean"}
        if _has_fields(question):
            schema = schemas.parameters(question["form"] | {"type": "object", "additionalProperties": False})
        state = plain(state, ("question",))
        return Relayed(text, timeout=self.timeout, from_user=self.from_user, schema=schema, state=state)


def response(question: Json, answer: Sequence[Json]) -> dict[str, Json]:
    """A page, or a form with no fields, was asked as a yes or no."""
    if not answer or answer[0] is False:
        return {"action": "decline"}
    if "url" in question:
        return {"action": "accept"}
    return {"action": "accept", "content": answer[0] if _has_fields(question) else {}}


def _has_fields(question: Json) -> bool:
    return bool(question.get("form", {}).get("properties"))
