"""Single requests reach a server just as the load generator's do."""

import ssl

import pytest
import trustme

from chiptrial.http_client import Client
from support.scripted import TOKEN, scripted

PATIENCE_S = 20


def echoes(call):
    call.reply(call.json)


def test_a_server_on_this_host_is_reached_through_no_proxy(monkeypatch):
    with scripted(echoes) as server, scripted(echoes) as proxy:
        for name in ("http_proxy", "HTTP_PROXY", "all_proxy", "ALL_PROXY"):
            monkeypatch.setenv(name, proxy.url)
        for name in ("no_proxy", "NO_PROXY"):
            monkeypatch.delenv(name, raising=False)
        assert Client(server.url).send("/", b"[1]", PATIENCE_S).body == b"[1]"
    assert (len(server.seen), proxy.seen) == (1, [])


def test_a_private_authority_is_trusted_only_through_ssl_cert_file(tmp_path, monkeypatch):
    authority, context = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    with scripted(echoes, tls=context) as server:
        with pytest.raises(OSError, match="CERTIFICATE_VERIFY_FAILED"):
            Client(server.url).send("/", b"[1]", PATIENCE_S)
        monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "ca.pem"))
        assert Client(server.url).send("/", b"[1]", PATIENCE_S).status == 200


@pytest.mark.parametrize(
    ("script", "timeout_s", "error"),
    [
        (lambda call: call.stall(), 0.05, TimeoutError),
        (lambda call: call.stream([TOKEN], ends=False), PATIENCE_S, ConnectionError),
    ],
)
def test_a_late_or_broken_answer_is_no_answer(script, timeout_s, error):
    with scripted(script) as server, pytest.raises(error):
        Client(server.url).send("/", b"{}", timeout_s)
