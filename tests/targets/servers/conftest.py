import contextlib
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from support.llm_servers import llama_server


@pytest.fixture(scope="session")
def llama_cpp():
    """A candidate for llama.cpp's own server."""
    if not (program := llama_server()):
        pytest.skip("llama-server is not on PATH, and there is no micromamba to install it")
    return {"target": "llama.cpp", "settings": {"program": program}}


@pytest.fixture
def answering():
    """Starts a server on loopback that answers with `reply(body)`: a status, JSON and headers."""
    with contextlib.ExitStack() as stack:

        def start(reply):
            class Handler(BaseHTTPRequestHandler):
                def do_POST(self):
                    body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
                    status, document, *headers = reply(json.loads(body or "{}"))
                    self.send_response(status)
                    for header in [("Content-Type", "application/json"), *headers]:
                        self.send_header(*header)
                    self.end_headers()
                    self.wfile.write(json.dumps(document).encode())

                do_GET = do_HEAD = do_POST

                def log_message(self, *_):
                    pass

            server = stack.enter_context(ThreadingHTTPServer(("127.0.0.1", 0), Handler))
            threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
            stack.callback(server.shutdown)
            return f"http://127.0.0.1:{server.server_port}"

        yield start
