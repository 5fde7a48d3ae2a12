"""An outside server, reached through a proxy. Both are on loopback, and only the proxy knows it."""

import base64
import select
import socket
import socketserver
import ssl
import threading

import pytest
import trustme

from chiptrial import http_client
from chiptrial.errors import InputError
from chiptrial.http_client import Client
from chiptrial.load.service import Pattern, Service, measure
from support.scripted import answers, scripted

HOST = "models.test"
LOGIN = b"Proxy-Authorization: Basic " + base64.b64encode(b"me:p/w")


class Relay(socketserver.BaseRequestHandler):
    def handle(self):
        if not (first := self.request.recv(2**16)):
            return
        self.server.asked.append(first.partition(b"\r")[0].decode())
        if LOGIN not in first:
            self.request.sendall(b"HTTP/1.1 407 Login Required\r\nContent-Length: 0\r\n\r\n")
            return
        with socket.create_connection(self.server.upstream) as upstream:
            if first.startswith(b"CONNECT"):
                self.request.sendall(b"HTTP/1.1 200 Connection established\r\n\r\n")
                first = b""
            other, data, to = {self.request: upstream, upstream: self.request}, first, upstream
            while True:
                to.sendall(data.replace(f" http://{HOST}/".encode(), b" /"))
                source = select.select(list(other), [], [])[0][0]
                if not (data := source.recv(2**16)):
                    return
                to = other[source]


@pytest.fixture
def names(monkeypatch):
    """What a name resolves to. Any other is unknown, and no resolver is asked."""
    known, real = {"127.0.0.1": "127.0.0.1"}, socket.getaddrinfo

    def look_up(host, *args, **keys):
        if host not in known:
            raise socket.gaierror
        return real(known[host], *args, **keys)

    monkeypatch.setattr(socket, "getaddrinfo", look_up)
    for name in ("no_proxy", "NO_PROXY"):
        monkeypatch.delenv(name, raising=False)
    http_client._is_private.cache_clear()
    return known


@pytest.fixture(params=["http", "https"])
def behind(request, names, tmp_path, monkeypatch):
    authority, context = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert(HOST).configure_cert(context)
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "ca.pem"))
    with (
        scripted(answers, tls=context if request.param == "https" else None) as server,
        socketserver.ThreadingTCPServer(("127.0.0.1", 0), Relay) as proxy,
    ):
        proxy.asked, proxy.upstream, proxy.daemon_threads = [], server.server_address, True
        threading.Thread(target=proxy.serve_forever, args=(0.01,), daemon=True).start()
        port = proxy.server_address[1]
        monkeypatch.setenv(f"{request.param}_proxy", f"http://me:p%2Fw@127.0.0.1:{port}")
        yield f"{request.param}://{HOST}", server, proxy
        proxy.shutdown()


def load(url):
    service = Service(url=url, api="openai-chat", model="m")
    return measure(service, Pattern(rate_rps=100, duration_s=0.05))


def test_load_and_single_requests_go_through_it_with_a_user_agent(behind):
    url, server, proxy = behind
    rows = load(url).rows
    assert rows.succeeded.all()
    assert Client(url).send("/v1/chat/completions", b'{"stream": true}', 30).status == 200
    assert len(server.seen) > len(rows.succeeded) > 0
    assert {headers["User-Agent"] for _, headers, _ in server.seen} == {"chiptrial"}
    first = f"CONNECT {HOST}:443" if url.startswith("https") else f"POST {url}/v1/chat/completions"
    assert f"{first} HTTP/1.1" in proxy.asked
    assert "proxy" in http_client.proxy_notes(url)[0]


@pytest.mark.parametrize("behind", ["https"], indirect=True)
def test_its_refusal_is_named(behind, monkeypatch):
    url, _, proxy = behind
    monkeypatch.setenv("https_proxy", f"127.0.0.1:{proxy.server_address[1]}")
    with pytest.raises(InputError, match=r"the proxy answered HTTP/1\.1 407 .* HTTPS_PROXY"):
        load(url)


def test_a_private_server_and_one_that_no_proxy_names_are_reached_directly(names, monkeypatch):
    names["inside.test"] = "10.1.2.3"
    monkeypatch.setenv("https_proxy", "http://127.0.0.1:1")
    monkeypatch.setenv("no_proxy", ".spared.test")
    hosts = ["inside.test", "127.0.0.1:8000", "a.spared.test", HOST]
    assert [host for host in hosts if http_client.proxy_for(f"https://{host}/v1")] == [HOST]
    monkeypatch.setenv("https_proxy", "socks5://127.0.0.1:1")
    with pytest.raises(InputError, match="Write it as http://HOST:PORT"):
        http_client.proxy_for(f"https://{HOST}")
