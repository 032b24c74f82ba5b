"""An app on a loopback port, in a thread, since Playwright's sync API takes this one."""

import asyncio
import threading

import httpx2 as httpx
import uvicorn
from starlette.applications import Starlette
from starlette.responses import Response
from starlette.routing import Route

from stateline.server import listen
from tests.support.ports import reserve_port


class Host:
    """Within `with`, the app is at `url`. `stop()` and `start()` make an outage."""

    def __init__(self, app):
        self._app, self._port = app, reserve_port()

    def start(self):
        listener = listen.bind("127.0.0.1", self._port, guarded=False)
        self.url = listen.url_of(listener)
        self._server = uvicorn.Server(uvicorn.Config(self._app, log_config=None, timeout_graceful_shutdown=0))
        self._thread = threading.Thread(
            target=asyncio.run, args=[self._server.serve([listener])], daemon=True
        )
        self._thread.start()
        return self

    def stop(self, *_):
        self._server.should_exit = True
        self._thread.join()

    __enter__, __exit__ = start, stop


def proxy(prefix, upstream):
    """An app that takes the prefix off each path and passes the request on, and buffers each response."""

    async def forward(request):
        path = request.scope["raw_path"].decode().removeprefix(prefix)
        async with httpx.AsyncClient(trust_env=False, verify=False, timeout=60) as client:
            url, body = f"{upstream}{path}?{request.url.query}", await request.body()
            answer = await client.request(request.method, url, headers=request.headers.raw, content=body)
        return Response(answer.content, answer.status_code, dict(answer.headers))

    return Starlette(
        routes=[Route(prefix + "/{path:path}", forward, methods=["GET", "POST", "PUT", "DELETE"])]
    )
