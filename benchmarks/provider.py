"""A Chat Completions server on loopback. It parses no request, so the time that grows is the client's."""

import contextlib
import itertools
import threading
from collections.abc import Iterator
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from benchmarks import workload
from tests.support.openai_server import calls, streamed


@contextlib.contextmanager
def serve() -> Iterator[tuple[str, list[int]]]:
    """Its URL, and how many messages each request held. It calls the tool and replies, by turns."""
    sizes: list[int] = []
    requests = itertools.count(2)

    class Handler(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"
        disable_nagle_algorithm = True

        def do_POST(self) -> None:
            request = self.rfile.read(int(self.headers["content-length"]))
            turn, replying = divmod(next(requests), 2)
            message = (
                {"content": workload.reply(turn)} if replying else calls(("lookup", f'{{"turn": {turn}}}'))
            )
            body = "".join(streamed(message).pieces).encode()
            self.send_response(200)
            self.send_header("content-type", "text/event-stream")
            self.send_header("content-length", str(len(body)))
            self.end_headers()
            sizes.append(request.count(b'"role"'))
            self.wfile.write(body)

        def log_message(self, *_: object) -> None:
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}/v1", sizes
        finally:
            server.shutdown()
