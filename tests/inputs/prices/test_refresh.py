"""Every test gives `--url`, which names a server of its own on loopback."""

import datetime
import http.server
import json
import ssl
import sys
import threading
import urllib.parse

import pytest
import trustme

from chiptrial.inputs.prices import refresh
from support.price_lists import (
    SKYPILOT,
    azure_page,
    ec2_csv,
    ec2_row,
    meter,
    offers_in,
    plan_row,
    plans_csv,
    refusal,
    saved,
)

CATALOG = SKYPILOT + "gpu_1x_a10,A10,1,30,200,0.75,,us-east-1,\n"
PLAN_INDEX = json.dumps({"regions": [{"regionCode": "eu-west-1", "versionUrl": "/p/1/index.json"}]})


class Vendor(http.server.HTTPServer):
    """Gives its answers in turn, then repeats the last."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.answers, self.asked = [], []

    def answer(self, body, status=200, headers=None):
        self.answers.append((body.encode(), status, headers or {}))


class Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        answers, asked = self.server.answers, self.server.asked
        body, status, headers = answers[min(len(asked), len(answers) - 1)]
        asked.append(urllib.parse.unquote(self.path))
        self.send_response(status)
        for name, value in ({"Content-Length": len(body)} | headers).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


def serving():
    with Vendor() as server:
        threading.Thread(target=server.serve_forever, args=(0.005,), daemon=True).start()
        yield server
        server.shutdown()


vendor = pytest.fixture(serving, name="vendor")
bystander = pytest.fixture(serving, name="bystander")


@pytest.fixture(autouse=True)
def waits(monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    slept = []
    monkeypatch.setattr(refresh, "sleep", slept.append)
    return slept


def refreshed(vendor, *args):
    return offers_in(*args, "--url", vendor.url, command="refresh")


def refused(vendor, *args):
    return refusal(*args, "--url", vendor.url, command="refresh")


def test_a_catalog_is_dated_by_its_server_and_sourced_to_its_address(vendor):
    vendor.answer(CATALOG, headers={"Last-Modified": "Mon, 02 Mar 2026 10:00:00 GMT"})
    (offer,) = refreshed(vendor, "skypilot-lambda").values()
    assert (offer["as_of"], offer["rent"]) == ("2026-03-02", {"hourly": 0.75})
    assert offer["source"] == f"SkyPilot catalog, {vendor.url}/lambda/vms.csv"
    assert "as_of_guessed" not in offer


def test_aws_joins_a_regions_rates_and_its_savings_plans(vendor):
    for body in (PLAN_INDEX, ec2_csv(ec2_row(0.9)), plans_csv(plan_row(0.6))):
        vendor.answer(body)
    (offer,) = refreshed(vendor, "aws", "--region", "eu-west-1").values()
    assert offer["rent"].pop("commitments") == [{"months": 12, "hourly": 0.6}]
    assert offer["rent"] == {"hourly": 0.9, "reserved_1y_hourly": 0.6}
    assert vendor.asked[1:] == [
        "/offers/v1.0/aws/AmazonEC2/current/eu-west-1/index.csv",
        "/p/1/index.csv",
    ]


def test_a_mistyped_aws_region_downloads_no_list(vendor):
    vendor.answer(PLAN_INDEX)
    assert "Did you mean eu-west-1?" in refused(vendor, "aws", "--region", "eu-west1")
    assert len(vendor.asked) == 1


def test_azure_is_paged_to_its_end_on_the_host_that_was_asked(vendor, bystander):
    since = {"effectiveStartDate": "2020-01-01T00:00:00Z"}
    vendor.answer(azure_page(meter(0.4, **since), next_page=f"{bystander.url}/next?$skip=1000"))
    vendor.answer(azure_page(meter(0.1, skuName="D8s v5 Spot", **since)))
    started = datetime.date.today().isoformat()
    (offer,) = refreshed(vendor, "azure", "--region", "westeurope").values()
    assert offer["rent"] == {"hourly": 0.4, "spot_hourly": 0.1}
    assert offer["as_of"] >= started
    assert "armRegionName eq 'westeurope'" in vendor.asked[0]
    assert (vendor.asked[1:], bystander.asked) == (["/api/retail/prices?$skip=1000"], [])


def test_pages_that_loop_are_refused(vendor):
    vendor.answer(azure_page(meter(0.4), next_page=f"{vendor.url}/?$skip=1"))
    assert "never end" in refused(vendor, "azure", "--region", "westeurope")


@pytest.mark.parametrize("header", ["Retry-After", "x-ms-ratelimit-retailPrices-retry-after"])
def test_a_busy_server_is_asked_again_when_it_says(vendor, waits, header):
    vendor.answer("", 429, {header: "7"})
    vendor.answer("", 503)
    vendor.answer(CATALOG)
    assert len(refreshed(vendor, "skypilot-lambda")) == 1
    assert waits == [7, 1]


@pytest.mark.parametrize(
    ("answer", "message", "requests"),
    [
        (("", 404), "HTTP 404", 1),
        (("", 500), "HTTP 500", 3),
        (
            (CATALOG, 200, {"Content-Length": len(CATALOG) + 40}),
            "without sending complete message body",
            3,
        ),
        (("<html>Sign in</html>",), "/lambda/vms.csv:1: this is not a known layout", 1),
        ((CATALOG.replace("0.75", "-1"),), "/lambda/vms.csv:2: Price '-1' is negative", 1),
    ],
    ids=["missing", "broken", "cut short", "a sign-in page", "a negative price"],
)
def test_a_failed_refresh_changes_nothing(vendor, tmp_path, answer, message, requests):
    vendor.answer(*answer)
    out = saved(tmp_path, "prices.yaml", "offers: []\n")
    problem = refused(vendor, "skypilot-lambda", "--out", out)
    assert problem.startswith(vendor.url)
    assert message in problem
    assert (len(vendor.asked), out.read_text()) == (requests, "offers: []\n")


@pytest.mark.parametrize("source", ["aws", "azure"])
@pytest.mark.parametrize("body", ["<html></html>", "[]", '{"error": "no"}'])
def test_an_answer_of_another_shape_is_refused(vendor, source, body):
    vendor.answer(body)
    assert "is not a price list" in refused(vendor, source, "--region", "eu-west-1")


def test_bad_arguments_ask_nothing_of_the_server(vendor, tmp_path):
    assert "Did you mean azure?" in refused(vendor, "azur")
    assert "Add --region" in refused(vendor, "aws")
    for url in (tmp_path.as_uri(), vendor.url.replace("//", "//name:word@")):
        assert "not a plain web" in refusal("skypilot-gcp", "--url", url, command="refresh")
    assert vendor.asked == []


def test_a_mirror_is_trusted_if_the_system_trusts_its_authority(monkeypatch):
    authority, tls = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("127.0.0.1").configure_cert(tls)
    for name in ("SSL_CERT_FILE", "SSL_CERT_DIR"):
        monkeypatch.delenv(name, raising=False)
    with Vendor() as mirror:
        mirror.socket = tls.wrap_socket(mirror.socket, server_side=True)
        mirror.url = mirror.url.replace("http:", "https:")
        mirror.answer(CATALOG)
        threading.Thread(target=mirror.serve_forever, args=(0.005,), daemon=True).start()
        try:
            assert "CERTIFICATE_VERIFY_FAILED" in refused(mirror, "skypilot-lambda")
            monkeypatch.setattr(
                ssl.SSLContext, "load_default_certs", lambda c, *_: authority.configure_trust(c)
            )
            assert len(refreshed(mirror, "skypilot-lambda")) == 1
        finally:
            mirror.shutdown()


def test_a_socks_proxy_that_cannot_be_used_is_explained(vendor, bystander, monkeypatch):
    monkeypatch.setenv("all_proxy", bystander.url.replace("http:", "socks5:"))
    monkeypatch.setitem(sys.modules, "socksio", None)
    assert "'socksio' package is not installed" in refused(vendor, "skypilot-lambda")
