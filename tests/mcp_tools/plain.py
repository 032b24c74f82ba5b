"""A stdio server on the older protocol with no SDK: it starts fast, and can send what the SDK would not.

`plain.py TOOLS` lists that JSON. A call returns its `result` argument, or else describes itself.
"""

import json
import os
import signal
import sys
import time

MODE = sys.argv[2] if len(sys.argv) > 2 else None


def answer(method, params):
    if method == "initialize":
        about = {"capabilities": {"tools": {}}, "serverInfo": {"name": "plain", "version": "1"}}
        return {"result": {"protocolVersion": "2025-06-18", **about}}
    if method == "tools/list":
        return {
            "result": {"tools": json.loads(sys.argv[1]), "nextCursor": "more" if MODE == "endless" else ""}
        }
    if method == "tools/call":
        if last_words := params["arguments"].get("exit"):
            sys.exit(last_words)
        text = json.dumps({"name": params["name"], "arguments": params["arguments"], "pid": os.getpid()})
        return {"result": params["arguments"].get("result", {"content": [{"type": "text", "text": text}]})}
    if MODE == "brittle":
        sys.exit(f"unknown method {method}")
    return {"error": {"code": -32601, "message": "Method not found"}}


if MODE == "stubborn":
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
for request in map(json.loads, sys.stdin):
    if "id" in request:
        reply = answer(request["method"], request.get("params"))
        print(json.dumps({"jsonrpc": "2.0", "id": request["id"], **reply}), flush=True)
if MODE == "stubborn":
    time.sleep(180)
