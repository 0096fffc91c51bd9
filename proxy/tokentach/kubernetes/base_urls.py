"""The variables that SDKs take their base URL from, and how a URL becomes a route."""

import re
import zlib
from typing import Final, NamedTuple
from urllib.parse import urlsplit

from tokentach.config.builtin import BUILTIN_ROUTES

OPENAI_VARIABLES: Final = ("OPENAI_BASE_URL", "OPENAI_API_BASE")
ANTHROPIC_VARIABLES: Final = ("ANTHROPIC_BASE_URL", "ANTHROPIC_API_BASE", "ANTHROPIC_API_URL")
BASE_URL_VARIABLES: Final = frozenset(
    {
        *(route.variable for route in BUILTIN_ROUTES.values()),
        *OPENAI_VARIABLES,
        *ANTHROPIC_VARIABLES,
        "ANTHROPIC_FOUNDRY_BASE_URL",
        "ANTHROPIC_VERTEX_BASE_URL",
        "AZURE_API_BASE",
        "AZURE_OPENAI_ENDPOINT",
        "GOOGLE_VERTEX_BASE_URL",
        "OLLAMA_API_BASE",
        "OLLAMA_BASE_URL",
        "OLLAMA_HOST",
    }
)
# A signature covers the host, so these cannot simply be pointed elsewhere.
SIGNED_VARIABLES: Final = frozenset({"AWS_ENDPOINT_URL_BEDROCK_RUNTIME", "ANTHROPIC_BEDROCK_BASE_URL"})

_DEFAULT_PORTS: Final = {"http": 80, "https": 443}
_OLLAMA_PORT: Final = 11434
_MAX_NAME_LENGTH: Final = 56


class BaseUrl(NamedTuple):
    scheme: str
    host: str
    port: int | None  # None for the scheme's own
    path: str

    @property
    def origin(self) -> str:
        host = f"[{self.host}]" if ":" in self.host else self.host
        return f"{self.scheme}://{host}" + (f":{self.port}" if self.port else "")

    def __str__(self) -> str:
        return self.origin + self.path

    def path_below(self, upstream: str) -> str | None:
        """What is left of this URL after `upstream`, or None if it does not lie there."""
        url = str(self)
        return url.removeprefix(upstream) if f"{url}/".startswith(f"{upstream}/") else None

    def route_name(self) -> str:
        """The same for every workload, and different for every server: dashboards add up by route."""
        for name, route in BUILTIN_ROUTES.items():
            if route.upstream == self.origin:
                return name
        host = re.sub(r"\.svc(\.cluster\.local)?\.?$", "", self.host)
        name = "-".join(re.findall(r"[a-z0-9]+", f"{host} {self.port or ''}"))
        if len(name) > _MAX_NAME_LENGTH:
            return f"{name[: _MAX_NAME_LENGTH - 9]}-{zlib.crc32(name.encode()):08x}"
        return f"{name}-{self.scheme}" if name in BUILTIN_ROUTES or not name else name


def parse_base_url(text: str, variable: str = "") -> BaseUrl:
    """Raises ValueError with the end of a sentence about the URL, which itself may hold a password."""
    text = text.strip()
    is_bare_ollama = variable == "OLLAMA_HOST" and "://" not in text
    try:
        parts = urlsplit(f"http://{text}" if is_bare_ollama else text)
        port = parts.port or (_OLLAMA_PORT if is_bare_ollama else None)
    except ValueError:
        raise ValueError("has a host or port that cannot be read") from None
    if parts.scheme not in _DEFAULT_PORTS or not parts.hostname or re.search(r"[\s${}]", text):
        raise ValueError("is not a URL such as http://host:8000/v1")
    if parts.username is not None:
        raise ValueError("holds credentials")
    if parts.query or parts.fragment:
        raise ValueError("has a query or a fragment")
    if parts.hostname in ("0.0.0.0", "::"):
        raise ValueError("is an address to listen on")
    own_port = None if port == _DEFAULT_PORTS[parts.scheme] else port
    return BaseUrl(parts.scheme, parts.hostname, own_port, parts.path)
