"""The HTTP of our two servers with the OpenAI API, which hold a thread for each request."""

import contextlib
import socket
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import orjson


class OpenAiServer(ThreadingHTTPServer):
    request_queue_size = 4096

    def __init__(self, port: int, handler: type["OpenAiHandler"], host: str) -> None:
        super().__init__((host, port), handler)

    def server_bind(self) -> None:
        self.socket.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        self.socket.bind(self.server_address)  # the inherited one also asks DNS for our name


class OpenAiHandler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle(self) -> None:
        # A peer that hangs up is ordinary under load, and is recorded by the generator.
        with contextlib.suppress(ConnectionError):
            super().handle()

    def read_body(self) -> bytes:
        return self.rfile.read(int(self.headers.get("Content-Length", 0)))

    def answer(self, status: int, body: bytes, content_type: str = "application/json") -> None:
        self._send_head(status, content_type, "Content-Length", len(body))
        self.wfile.write(body)

    def refuse(self, status: int, problem: object) -> None:
        self.answer(status, error_body(problem))

    def begin_stream(self) -> None:
        self._send_head(200, "text/event-stream", "Transfer-Encoding", "chunked")

    def send_event(self, data: bytes) -> None:
        self.send_chunk(b"data: %b\n\n" % data)

    def send_chunk(self, data: bytes) -> None:
        """An empty one ends the stream."""
        self.wfile.write(b"%x\r\n%b\r\n" % (len(data), data))

    def _send_head(self, status: int, content_type: str, framing: str, value: object) -> None:
        self.send_response_only(status)
        self.send_header("Content-Type", content_type)
        self.send_header(framing, str(value))
        self.end_headers()


def error_body(problem: object) -> bytes:
    return orjson.dumps({"error": {"message": str(problem)}})
