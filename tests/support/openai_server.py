"""A Chat Completions server on loopback, which refuses what a strict provider refuses.

    with OpenAIServer(["Hello.", calls(("find_order", '{"id": 7}')), fails(500)]) as server:
        model = OpenAIChat("gpt-test", base_url=server.url)

The script is a list of answers, played in order, or a function from the request's body to an answer.
An answer is text, an OpenAI assistant dict, or a `Raw` response.
"""

import contextlib
import json
import re
import socket
import threading
import time
from collections.abc import Iterable
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import count
from typing import Literal

USAGE = {"prompt_tokens": 10, "completion_tokens": 5, "prompt_tokens_details": {"cached_tokens": 2}}
DONE = "[DONE]"

TOOL_NAME = re.compile(r"[a-zA-Z0-9_-]{1,64}")
_KEYS = {
    "system": {"role", "content", "name"},
    "developer": {"role", "content", "name"},
    "user": {"role", "content", "name"},
    "assistant": {
        "role",
        "content",
        "name",
        "tool_calls",
        "refusal",
        "reasoning_content",
        "reasoning_details",
    },
    "tool": {"role", "content", "name", "tool_call_id"},
}
_PARTS = {"user": {"text", "image_url", "file", "input_audio"}, "assistant": {"text", "refusal"}}
_call_numbers = count(1)


def complaint(messages, tools=None):
    """Why a strict provider would refuse these OpenAI dicts, or None."""
    if not messages:
        return "messages: must not be empty"
    if tools == []:
        return "tools: must not be an empty list"
    names = [tool["function"]["name"] for tool in tools or ()]
    for name in names:
        if not TOOL_NAME.fullmatch(name) or names.count(name) > 1:
            return f"tools: bad or repeated tool name {name!r}"
    for tool in tools or ():
        if problem := schema_complaint(tool["function"].get("parameters", {})):
            return problem
    seen, waiting = set(), set()
    for index, message in enumerate(messages):
        if problem := _malformed(message) or _unpaired(message, seen, waiting):
            return f"messages[{index}]: {problem}"
    return f"messages: unanswered calls {sorted(waiting)}" if waiting else None


def schema_complaint(parameters):
    def arrays(value):
        if isinstance(value, dict) and value.get("type") in ("array", ["array", "null"]):
            yield value
        for child in value.values() if isinstance(value, dict) else value if isinstance(value, list) else ():
            yield from arrays(child)

    if parameters.keys() & {"oneOf", "anyOf", "allOf", "enum", "not"}:
        return (
            "Invalid schema for function: must not have 'oneOf'/'anyOf'/'allOf'/'enum'/'not' at the top level"
        )
    if not all(isinstance(array.get("items"), dict | bool) for array in arrays(parameters)):
        return "Invalid schema for function: array schema missing items"
    return None


def _malformed(message):
    role, content = message.get("role"), message.get("content")
    if role not in _KEYS:
        return f"unknown role {role!r}"
    if unknown := message.keys() - _KEYS[role]:
        return f"unknown keys {sorted(unknown)}"
    if role == "assistant" and not (content or message.get("tool_calls")):
        return "empty assistant message"
    if content == [] or (content is None and role != "assistant"):
        return "no content"
    if message.get("tool_calls") == []:
        return "tool_calls must not be an empty list"
    for part in content if isinstance(content, list) else ():
        if part["type"] not in _PARTS.get(role, {"text"}):
            return f"{role} messages cannot hold {part['type']} parts"
    for call in message.get("tool_calls") or ():
        if not TOOL_NAME.fullmatch(call["function"]["name"]):
            return f"bad tool name {call['function']['name']!r}"
        if not call["id"] or not isinstance(call["function"]["arguments"], str):
            return "a call needs an id, and its arguments as text"
    return None


def _unpaired(message, seen, waiting):
    if message["role"] == "tool":
        if message.get("tool_call_id") not in waiting:
            return f"result {message.get('tool_call_id')!r} does not directly follow its call"
        waiting.remove(message["tool_call_id"])
    elif waiting:
        return f"unanswered calls {sorted(waiting)}"
    for call in message.get("tool_calls") or ():
        if call["id"] in seen:
            return f"duplicate call id {call['id']!r}"
        seen.add(call["id"])
        waiting.add(call["id"])
    return None


@dataclass
class Raw:
    """A response exactly as given. Each piece is sent as soon as it is produced."""

    pieces: Iterable[str]
    status: int = 200
    content_type: str = "text/event-stream"
    headers: dict[str, str] = field(default_factory=dict)
    then: Literal["end", "drop", "hang"] = "end"
    """Finish the response, cut the connection, or send nothing more until the client leaves."""


def fails(status, message="It failed.", *, code=None, headers=None):
    """An HTTP error, which asks for any retry to come at once."""
    body = json.dumps({"error": {"message": message, "code": code}})
    return Raw([body], status, "application/json", {"retry-after-ms": "1"} if headers is None else headers)


def events(*items, then="end"):
    """A stream of exactly these events, such as `chunk(content="Hi")` and `DONE`."""
    return Raw([f"data: {i if isinstance(i, str) else json.dumps(i)}\n\n" for i in items], then=then)


def named_events(items, then="end"):
    """A stream whose events are named by their `type`, sent in one piece."""
    return Raw(["".join(f"event: {i['type']}\ndata: {json.dumps(i)}\n\n" for i in items)], then=then)


def chunk(finish=None, **delta):
    choice = {"index": 0, "delta": delta, "finish_reason": finish}
    return {"id": "chatcmpl-1", "object": "chat.completion.chunk", "choices": [choice]}


def calls(*pairs, content=None):
    """An assistant dict that calls tools, each given as its name and its argument text."""
    made = [
        {"id": f"call_{next(_call_numbers)}", "type": "function", "function": {"name": n, "arguments": a}}
        for n, a in pairs
    ]
    return {"role": "assistant", "content": content, "tool_calls": made}


def whole(message, finish=None):
    """An assistant dict as one JSON body, not a stream."""
    choice = {"index": 0, "message": message, "finish_reason": finish or _finish(message)}
    body = {"id": "chatcmpl-1", "object": "chat.completion", "choices": [choice], "usage": USAGE}
    return Raw([json.dumps(body)], content_type="application/json")


def streamed(message, finish=None, *, usage=True):
    """An assistant dict as OpenAI streams it, with its text and arguments in up to four pieces each."""
    items = [chunk(role="assistant", content="")]
    for key in ("reasoning_content", "content", "refusal"):
        items += [chunk(**{key: piece}) for piece in split(message.get(key) or "")]
    for index, call in enumerate(message.get("tool_calls") or ()):
        deltas = [call | {"function": call["function"] | {"arguments": ""}}]
        deltas += [{"function": {"arguments": piece}} for piece in split(call["function"]["arguments"])]
        items += [chunk(tool_calls=[{"index": index, **delta}]) for delta in deltas]
    items.append(chunk(finish or _finish(message)))
    if usage:
        items.append({"choices": [], "usage": USAGE})
    return Raw(["".join(events(*items, DONE).pieces)])


def _finish(message):
    return "tool_calls" if message.get("tool_calls") else "stop"


def split(text):
    size = len(text) // 4 + 1
    return [text[start : start + size] for start in range(0, len(text), size)]


class OpenAIServer:
    """`requests` holds each body, `headers` each request's headers, and `refused` each complaint."""

    prefix, path = "/v1", "/v1/chat/completions"

    def __init__(self, script):
        if not callable(script):
            answers = iter(script)
            script = lambda _: next(answers, fails(400, "The script has no more answers."))  # noqa: E731
        self.script = script
        self.requests, self.headers, self.refused = [], [], []
        self.connections = 0
        self._open, self._errors = set(), []

    def __enter__(self):
        self._http = _Listener(("127.0.0.1", 0), _Handler)
        self._http.owner = self
        self.url = f"http://127.0.0.1:{self._http.server_port}{self.prefix}"
        threading.Thread(target=self._http.serve_forever, args=[0.01], daemon=True).start()
        return self

    def __exit__(self, *_):
        self._http.shutdown()
        self._http.server_close()
        for connection in list(self._open):
            with contextlib.suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)
        if self._errors:  # Such as a failed assertion in the script, which the client saw only as a 400.
            raise self._errors[0]

    def all_closed(self):
        """Whether the client has closed every connection, allowing time for the news to arrive."""
        deadline = time.monotonic() + 20
        while self._open and time.monotonic() < deadline:
            time.sleep(0.002)
        return not self._open

    def _answer(self, body, headers):
        self.requests.append(body)
        self.headers.append({name.lower(): value for name, value in headers.items()})
        try:
            if problem := self._complaint(body):
                self.refused.append(problem)
                return self._fails(400, problem)
            answer = self.script(body)
            if isinstance(answer, Raw):
                return answer
            message = {"role": "assistant", "content": answer} if isinstance(answer, str) else answer
            return self._render(message, body)
        except Exception as error:
            self._errors.append(error)
            return fails(400, f"The script raised {error!r}")

    # A server of another wire format replaces these three.
    _fails = staticmethod(fails)

    def _complaint(self, body):
        return complaint(body.get("messages"), body.get("tools"))

    def _render(self, message, body):
        usage = (body.get("stream_options") or {}).get("include_usage")
        return streamed(message, usage=usage) if body.get("stream") else whole(message)


class _Listener(ThreadingHTTPServer):
    request_queue_size = 1024


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle(self):
        owner = self.server.owner
        owner.connections += 1
        owner._open.add(self.connection)
        try:
            with contextlib.suppress(ConnectionError):  # A client may leave at any point.
                super().handle()
        finally:
            owner._open.remove(self.connection)

    def do_POST(self):
        length = int(self.headers["content-length"])
        data = self.rfile.read(length)
        if len(data) < length:
            raise ConnectionError
        if self.path.partition("?")[0] == self.server.owner.path:
            self._send(self.server.owner._answer(json.loads(data), self.headers))
        else:
            self._send(Raw(["404 page not found"], 404, "text/plain"))

    def _send(self, raw):
        self.send_response(raw.status)
        for header in {
            "content-type": raw.content_type,
            "transfer-encoding": "chunked",
            **raw.headers,
        }.items():
            self.send_header(*header)
        self.end_headers()
        for piece in filter(None, raw.pieces):
            data = piece.encode()
            self.wfile.write(b"%x\r\n%b\r\n" % (len(data), data))
        if raw.then == "end":
            self.wfile.write(b"0\r\n\r\n")
            return
        if raw.then == "hang":
            self.rfile.read()
        self.close_connection = True

    def log_message(self, *_):
        pass
