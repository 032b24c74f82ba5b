"""Builds the OpenAPI document, in which the memory has the user's schema."""

import json
import re

from fastapi import FastAPI
from fastapi.openapi.utils import get_openapi

from stateline.server.problems import MEDIA_TYPE
from stateline.server.replies import Problem
from stateline.state.schema import Schema
from stateline.state.values import Json

_COMPONENTS = "#/components/schemas/"


def document(app: FastAPI, schema: Schema) -> Json:
    api = get_openapi(title=app.title, version=app.version, routes=app.routes)
    components, memory = api["components"]["schemas"], schema.json_schema()
    for name in ("HTTPValidationError", "ValidationError"):
        components.pop(name, None)
    components["Problem"] = Problem.model_json_schema()
    components |= _as_components(memory, "Memory")
    for name, part in _as_components(memory, "MemoryPatch").items():
        components[name] = {key: value for key, value in part.items() if key != "required"}
    failure = {
        "description": "A problem",
        "content": {MEDIA_TYPE: {"schema": {"$ref": f"{_COMPONENTS}Problem"}}},
    }
    for path in api["paths"].values():
        for operation in path.values():
            operation["responses"].pop("422", None)
            operation["responses"]["default"] = failure
    api["components"]["securitySchemes"] = {"token": {"type": "http", "scheme": "bearer"}}
    return api | {"security": [{"token": []}, {}]}


def _as_components(schema: Json, name: str) -> dict[str, Json]:
    """Split a JSON Schema into components. Its definitions get a prefix, so that none clashes with ours."""
    root = json.loads(re.sub(r'(?<!\\)"#/\$defs/', f'"{_COMPONENTS}{name}.', json.dumps(schema)))
    parts = {f"{name}.{key}": part for key, part in root.pop("$defs", {}).items()}
    return {name: root, **parts}
