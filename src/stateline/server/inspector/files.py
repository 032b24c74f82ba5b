"""Serves the inspector's page and its files. They hold no data, so they need no token."""

from hashlib import blake2b
from pathlib import Path

from fastapi import APIRouter, HTTPException, Request, Response

router = APIRouter()

STATIC = Path(__file__).with_name("static")

# The types are listed here because on Windows `mimetypes` may report a script as plain text.
_TYPES = {
    ".html": "text/html",
    ".css": "text/css",
    ".js": "text/javascript",
    ".mjs": "text/javascript",
    ".svg": "image/svg+xml",
}
_FILES = {file.relative_to(STATIC).as_posix(): file for file in STATIC.rglob("*") if file.suffix in _TYPES}
_POLICY = (
    "default-src 'none'",
    "script-src 'self'",
    "style-src 'self'",
    "connect-src 'self'",
    "img-src 'self' data:",
    "base-uri 'none'",
    "form-action 'none'",
    "frame-ancestors 'none'",
    "require-trusted-types-for 'script'",  # This and the next line let only the sanitiser parse HTML.
    "trusted-types dompurify",
)
_HEADERS = {
    "Content-Security-Policy": "; ".join(_POLICY),
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
    "Cache-Control": "no-cache",
}


@router.api_route("/", methods=["GET", "HEAD"])
def inspector_page(request: Request) -> Response:
    return inspector_file(request, "index.html")


@router.api_route("/static/{name:path}", methods=["GET", "HEAD"])
def inspector_file(request: Request, name: str) -> Response:
    if name not in _FILES:
        raise HTTPException(404, f"The inspector has no file {name!r:.100}.")
    content = _FILES[name].read_bytes()
    headers = _HEADERS | {"ETag": f'"{blake2b(content, digest_size=8).hexdigest()}"'}
    if request.headers.get("if-none-match") == headers["ETag"]:
        return Response(None, 304, headers)
    return Response(content, 200, headers, _TYPES[_FILES[name].suffix])
