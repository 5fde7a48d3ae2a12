"""Single HTTP requests to a server under test, outside the load generator's hot path."""

import contextlib
import email.utils
import functools
import ipaddress
import logging
import os
import re
import socket
import ssl
import time
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING
from urllib.parse import SplitResult, urlsplit

from chiptrial.errors import CandidateError, InputError
from chiptrial.masking import quoted

if TYPE_CHECKING:
    import httpx

log = logging.getLogger(__name__)

_MAX_BODY_BYTES = 64 * 2**20
RATE_LIMITED = 429
_MOST_WAIT_S = 300.0  # for one request, in all
_LONGEST_BACKOFF_S = 60.0

_OPERATION = re.compile(r"/((chat/)?completions|embeddings|audio/transcriptions)$")
# What a service has in place of OpenAI's /v1: /v3, /v1beta/openai, Azure's and Vertex AI's.
_API_ROOT = re.compile(
    r"(/v\d+((alpha|beta)\d*)?(/openai)?|/openai/deployments/[^/]+|/endpoints/openapi)$"
)
USER_AGENT = "chiptrial"

# Loading the system's authorities takes tens of milliseconds, which plain HTTP is spared.
_TRUSTS_NOBODY = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)


def url_at(url: str, path: str) -> str:
    """A path of an API, under a URL that may hold the API's own root, or one of its operations."""
    parts = urlsplit(url)
    base = parts.path.rstrip("/")
    if path.startswith("/v1/") and (_OPERATION.search(base) or _API_ROOT.search(base)):
        whole = _OPERATION.sub("", base) + path.removeprefix("/v1")
    else:
        cuts = [len(path), *(cut for cut in reversed(range(len(path))) if path[cut] == "/")]
        whole = base + path[next(cut for cut in cuts if base.endswith(path[:cut])) :]
    return parts._replace(path=whole, fragment="").geturl()


def proxy_for(url: str) -> SplitResult | None:
    """The company's proxy, as HTTPS_PROXY, HTTP_PROXY and NO_PROXY name it.

    A server on this host or a private network is reached directly, so as not to time a detour.
    """
    from urllib.request import getproxies_environment, proxy_bypass

    parts = urlsplit(url)
    stated = getproxies_environment().get(parts.scheme)
    if not stated or proxy_bypass(parts.netloc) or _is_private(parts.hostname or ""):
        return None
    with contextlib.suppress(ValueError):
        proxy = urlsplit(stated if "://" in stated else f"http://{stated}")
        if proxy.scheme == "http" and proxy.hostname and proxy.port != 0:
            return proxy
    raise InputError(
        f"{parts.scheme.upper()}_PROXY is not a proxy that chiptrial can use. Write it as "
        f"http://HOST:PORT, or add {parts.hostname} to NO_PROXY."
    )


@functools.cache
def _is_private(host: str) -> bool:
    try:
        found = socket.getaddrinfo(host, None)
    except (OSError, UnicodeError):  # behind a proxy, outside names are often unknown
        return False
    return not any(ipaddress.ip_address(each[4][0]).is_global for each in found)


def proxy_notes(url: str) -> list[str]:
    """What must be said of a server's timings."""
    return ["Requests went through a proxy, whose time is counted."] if proxy_for(url) else []


def import_httpx() -> None:
    """With its transport. That takes over 0.1 s, which must not fall in a server's timings."""
    import httpx

    httpx.HTTPTransport(verify=_TRUSTS_NOBODY).close()


@contextlib.contextmanager
def direct_request(
    url: str, body: bytes | None, headers: Mapping[str, str], timeout_s: float | None
) -> Iterator["httpx.Response"]:
    """A POST of the body, or else a GET. Raises TimeoutError or ConnectionError.

    It goes as the generator's requests do: by the same way, trusting the system's authorities,
    uncompressed, and following no redirect, which would take a key to another address.
    """
    import httpx  # a candidate's interpreter lacks it

    proxy = proxy_for(url)
    try:
        with httpx.stream(
            "GET" if body is None else "POST",
            url,
            content=body,
            headers={"User-Agent": USER_AGENT, **headers, "Accept-Encoding": "identity"},
            timeout=timeout_s,
            verify=ssl.create_default_context() if url.startswith("https:") else _TRUSTS_NOBODY,
            trust_env=False,
            proxy=proxy.geturl() if proxy else None,
        ) as response:
            yield response
    except httpx.TimeoutException:
        raise TimeoutError("timed out") from None
    except (httpx.HTTPError, httpx.InvalidURL) as error:
        raise ConnectionError(str(error)) from None


@contextlib.contextmanager
def patient_request(
    url: str, body: bytes | None, headers: Mapping[str, str], timeout_s: float
) -> Iterator["httpx.Response"]:
    """A direct request that waits out a rate limit, and so must be in no measured window."""
    left_s, backoff_s = _MOST_WAIT_S, 1.0
    while True:
        with direct_request(url, body, headers, timeout_s) as response:
            stated_s = _retry_after_s(response.headers)
            # A server that keeps saying "at once" must still use up our patience.
            wait_s = backoff_s if stated_s is None else max(stated_s, backoff_s / 10)
            if response.status_code != RATE_LIMITED or wait_s > left_s:
                yield response
                return
        log.info("The server's rate limit was reached. Waiting %.3g s.", wait_s)
        time.sleep(wait_s)
        left_s, backoff_s = left_s - wait_s, min(2 * backoff_s, _LONGEST_BACKOFF_S)


def _retry_after_s(headers: Mapping[str, str]) -> float | None:
    for name, unit_s in (("retry-after-ms", 0.001), ("retry-after", 1)):
        if re.fullmatch(r"[0-9]+(\.[0-9]+)?", stated := headers.get(name, "")):
            return float(stated) * unit_s
    date = email.utils.parsedate_tz(stated)
    return email.utils.mktime_tz(date) - time.time() if date else None


@dataclass(frozen=True)
class Reply:
    status: int
    body: bytes
    headers: Mapping[str, str]


@dataclass(frozen=True)
class Client:
    """For single requests, outside any timed run."""

    url: str
    key: str = field(default="", repr=False)
    key_header: str = "Authorization"
    content_type: str = "application/json"  # of what it posts

    @property
    def headers(self) -> dict[str, str]:
        scheme = "Bearer " if self.key_header.lower() == "authorization" else ""
        return {self.key_header: scheme + self.key} if self.key else {}

    def send(self, path: str, body: bytes | None, timeout_s: float) -> Reply:
        """Raises OSError if there is no answer."""
        headers = self.headers | ({} if body is None else {"Content-Type": self.content_type})
        with patient_request(url_at(self.url, path), body, headers, timeout_s) as response:
            answer = bytearray()
            for piece in response.iter_raw():
                answer += piece
                if len(answer) >= _MAX_BODY_BYTES:
                    break
            return Reply(response.status_code, bytes(answer), response.headers)

    def quoted(self, text: str) -> str:
        return quoted(text, self.key)


def api_key_in(variable: str | None) -> str:
    key = os.environ.get(variable, "").strip() if variable else ""
    if variable and not re.fullmatch(r"[ -~]+", key):
        problem = "holds characters that no header can" if key else "is not set"
        raise CandidateError(f"The variable {variable} {problem}. Put the server's key in it.")
    return key
