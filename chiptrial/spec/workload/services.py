"""How a workload names an outside service, without a secret that its record would keep."""

import re
from urllib.parse import urlsplit

_API_VERSION = re.compile(r"\?api-version=[\w.-]{1,32}$")  # Azure's
HEADER_NAME = r"^[A-Za-z0-9-]+$"


def plain_url(url: str) -> str:
    """No message may repeat a URL with a secret in it."""
    if re.search("[@?#]", _API_VERSION.sub("", url)):
        raise ValueError(
            "holds a password or a query, which the record would keep. Use api_key_env. "
            "Only ?api-version= may stay."
        )
    try:
        parts = urlsplit(url)
        is_usable = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        is_usable = False
    if not is_usable or not re.fullmatch(r"[!-~]+", url):
        raise ValueError("is not a URL. Write it as http://127.0.0.1:8000.")
    return url


def variable_name(name: str) -> str:
    if not re.fullmatch(r"[A-Z_][A-Z0-9_]*", name):
        raise ValueError("is not a variable's name. Give one such as API_KEY, never the key.")
    return name
