"""A base URL as an application holds it in a variable."""

import re
from typing import Final, NamedTuple
from urllib.parse import urlsplit

from tokentach.config.sdks import OLLAMA

# Some applications, such as Open WebUI, keep several base URLs in one variable.
LIST_SEPARATOR: Final = re.compile(r"([;,][;,\s]*)")

_DEFAULT_PORTS: Final = {"http": 80, "https": 443}
_OLLAMA_PORT: Final = 11434


class BaseUrl(NamedTuple):
    scheme: str
    host: str
    port: int | None  # None for the scheme's own
    path: str

    @property
    def origin(self) -> str:
        host = f"[{self.host}]" if ":" in self.host else self.host
        return f"{self.scheme}://{host}" + (f":{self.port}" if self.port else "")

    @property
    def is_loopback(self) -> bool:
        return self.host in ("127.0.0.1", "localhost", "::1")

    def __str__(self) -> str:
        return self.origin + self.path

    def path_below(self, upstream: str) -> str | None:
        """What is left of this URL after `upstream`, or None if it does not lie there."""
        url = str(self)
        return url.removeprefix(upstream) if f"{url}/".startswith(f"{upstream}/") else None


def parse_base_url(text: str, variable: str = "") -> BaseUrl:
    """Raises ValueError with the end of a sentence about the URL, which is not quoted: it may be secret."""
    text = text.strip()
    # A sidecar gets its copy of the application's variable under a name with a prefix.
    is_bare_ollama = variable.endswith(OLLAMA.variable) and "://" not in text
    if re.search(r"[;,]\s*\w+://|://[^/]*[;,]", text):
        raise ValueError("holds several URLs")
    try:
        parts = urlsplit(f"http://{text}" if is_bare_ollama else text)
        port = parts.port or (_OLLAMA_PORT if is_bare_ollama else None)
        # The resolver encodes the host like this, and refuses an empty or overlong label.
        (parts.hostname or "").encode("idna")
    except ValueError:
        raise ValueError("has a host or port that cannot be read") from None
    if parts.scheme not in _DEFAULT_PORTS or not parts.hostname or re.search(r'[\s${}"\\]', text):
        raise ValueError("is not a URL such as http://host:8000/v1")
    if parts.username is not None:
        raise ValueError("holds credentials")
    if parts.query or parts.fragment:
        raise ValueError("has a query or a fragment")
    if parts.hostname in ("0.0.0.0", "::"):
        raise ValueError("is an address to listen on")
    own_port = None if port == _DEFAULT_PORTS[parts.scheme] else port
    return BaseUrl(parts.scheme, parts.hostname, own_port, parts.path)


def base_url_or_none(value: object, variable: str = "") -> BaseUrl | None:
    try:
        return parse_base_url(value, variable) if isinstance(value, str) else None
    except ValueError:
        return None
