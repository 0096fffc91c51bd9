"""The forward proxy through which an outgoing connection goes, by the usual environment variables."""

import re
from collections.abc import Mapping
from contextlib import suppress
from ipaddress import ip_address, ip_network
from typing import Final

from yarl import URL

from tokentach.errors import UserError

# A sidecar gets ENV_FROM_1_HTTPS_PROXY and so on from each `envFrom` source of its pod that may hold a proxy
# variable. The lowest number that is set is the value that the application has.
INHERITED: Final = "ENV_FROM_"


def egress_proxy(upstream: URL, environment: Mapping[str, str]) -> URL | None:
    """None for a direct connection. Raises UserError for a proxy that we cannot use."""
    inherited = _inherited(environment)
    environment = {**inherited, **environment}

    def read(name: str, values: Mapping[str, str] = environment) -> str:
        return (values.get(name.lower()) or "").strip() or (values.get(name) or "").strip()

    variable = f"{upstream.scheme.upper()}_PROXY"
    if not read(variable):
        variable = "ALL_PROXY"
    address = read(variable)
    exemptions = f"{read('NO_PROXY')},{read('NO_PROXY', inherited)}".lower().replace(",", " ").split()
    if not address or any(_exempts(entry, upstream) for entry in exemptions):
        return None
    if address.lower().startswith(("socks:", "socks4:", "socks4a:", "socks5:", "socks5h:")):
        raise UserError(
            f"{variable}: tokentach cannot use a SOCKS proxy, and will not go around it to {upstream.host}. "
            f"Give it an HTTP proxy in {upstream.scheme.upper()}_PROXY, or list the host in NO_PROXY."
        )
    with suppress(ValueError):
        proxy = URL(address if "://" in address else f"http://{address}")
        if proxy.scheme in ("http", "https") and proxy.host:
            return proxy
    # The value is not shown, as it may hold a password.
    raise UserError(f"{variable}: expected a URL such as http://proxy.example:3128")


def _inherited(environment: Mapping[str, str]) -> dict[str, str]:
    matches = filter(None, (re.fullmatch(rf"{INHERITED}(\d+)_(\w+)", name) for name in environment))
    return {each[2]: environment[each[0]] for each in sorted(matches, key=lambda each: -int(each[1]))}


def _exempts(entry: str, upstream: URL) -> bool:
    host = (upstream.host or "").lower()
    with suppress(ValueError):
        return ip_address(host) in ip_network(entry.strip("[]"), strict=False)
    name = entry.removesuffix(f":{upstream.port}").lstrip("*.").strip("[]")
    return entry == "*" or host == name or host.endswith(f".{name}")
