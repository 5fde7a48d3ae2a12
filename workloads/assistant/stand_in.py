"""Stands in for a hosted API, so that the example needs no account: python3 stand_in.py PORT

It is no model. It answers by rule at a set speed, and counts four characters as a token.
"""

import contextlib
import json
import re
import sys
import threading
import time
from collections.abc import Iterator
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

FIRST_TOKEN_S, TOKEN_S = 0.15, 0.01
SLOTS = threading.Semaphore(8)
PREFIXES: set[int] = set()


def answer_to(request: dict[str, Any]) -> dict[str, Any]:
    last = request["messages"][-1]
    order = re.search(r"\d+", last["content"])
    if last["role"] != "user" or not (order and request.get("tools")):
        return {"role": "assistant", "content": "That is done."}
    name = "cancel" if "cancel" in last["content"].lower() else "track"
    function = {"name": name, "arguments": json.dumps({"order": int(order[0])})}
    call = {"index": 0, "id": "call", "type": "function", "function": function}
    return {"role": "assistant", "content": None, "tool_calls": [call]}


def usage_of(request: dict[str, Any], answer: dict[str, Any]) -> dict[str, Any]:
    """Its cache holds whole messages."""
    prefix, cached = json.dumps(request.get("tools")), 0
    for message in request["messages"]:
        prefix += json.dumps(message)
        cached = len(prefix) if hash(prefix) in PREFIXES else cached
        PREFIXES.add(hash(prefix))
    return {
        "prompt_tokens": len(prefix) // 4,
        "prompt_tokens_details": {"cached_tokens": cached // 4},
        "completion_tokens": len(list(pieces_of(answer))),
    }


def pieces_of(answer: dict[str, Any]) -> Iterator[dict[str, Any]]:
    yield from ({"content": piece} for piece in re.findall(".{1,4}", answer["content"] or ""))
    for call in answer.get("tool_calls", []):
        yield {"tool_calls": [call | {"function": {"name": call["function"]["name"]}}]}
        for piece in re.findall(".{1,4}", call["function"]["arguments"]):
            yield {"tool_calls": [{"index": 0, "function": {"arguments": piece}}]}


class Handler(BaseHTTPRequestHandler):
    disable_nagle_algorithm = True

    def do_GET(self) -> None:
        self.send_response(200 if self.path == "/health" else 404)
        self.end_headers()

    def do_POST(self) -> None:
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        usage = usage_of(request, answer := answer_to(request))
        with SLOTS, contextlib.suppress(ConnectionError):  # its client may have given up
            time.sleep(FIRST_TOKEN_S)
            self.send_response(200)
            self.end_headers()
            if not request.get("stream"):
                whole = {"choices": [{"message": answer, "finish_reason": "stop"}], "usage": usage}
                self.wfile.write(json.dumps(whole).encode())
                return
            for delta in pieces_of(answer):
                self.send_event({"choices": [{"delta": delta}]})
                time.sleep(TOKEN_S)
            self.send_event({"choices": [{"delta": {}, "finish_reason": "stop"}], "usage": usage})

    def send_event(self, event: dict[str, Any]) -> None:
        self.wfile.write(f"data: {json.dumps(event)}\n\n".encode())

    def log_message(self, *_: Any) -> None:
        pass


if __name__ == "__main__":
    ThreadingHTTPServer.request_queue_size = 1024
    ThreadingHTTPServer(("127.0.0.1", int(sys.argv[1])), Handler).serve_forever()
