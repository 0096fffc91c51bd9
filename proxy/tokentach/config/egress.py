"""The forward proxy through which an upstream is reached, by the usual environment variables."""

from collections.abc import Mapping
from contextlib import suppress
from ipaddress import ip_address, ip_network

from yarl import URL

from tokentach.errors import UserError


def egress_proxy(upstream: URL, environment: Mapping[str, str]) -> URL | None:
    def read(name: str) -> str:
        return (environment.get(name.lower()) or environment.get(name) or "").strip()

    variable = f"{upstream.scheme.upper()}_PROXY"
    address = read(variable)
    exemptions = read("NO_PROXY").lower().replace(",", " ").split()
    if not address or any(_exempts(entry, upstream) for entry in exemptions):
        return None
    with suppress(ValueError):
        proxy = URL(address if "://" in address else f"http://{address}")
        if proxy.scheme in ("http", "https") and proxy.host:
            return proxy
    # The value is not shown, as it may hold a password.
    raise UserError(f"{variable}: expected a URL such as http://proxy.example:3128")


def _exempts(entry: str, upstream: URL) -> bool:
    host = (upstream.host or "").lower()
    with suppress(ValueError):
        return ip_address(host) in ip_network(entry.strip("[]"), strict=False)
    name = entry.removesuffix(f":{upstream.port}").lstrip("*.").strip("[]")
    return entry == "*" or host == name or host.endswith(f".{name}")
