"""An address to listen on."""

from ipaddress import ip_address
from typing import NamedTuple

from tokentach.config.convert import BadSetting


class Address(NamedTuple):
    host: str
    port: int

    @classmethod
    def parse(cls, text: str, key: str) -> "Address":
        host, _, port = text.rpartition(":")
        if not (host and port.isascii() and port.isdigit() and int(port) < 65536) or "/" in host:
            raise BadSetting((key,), f"expected HOST:PORT, such as 127.0.0.1:8642, got {text!r}")
        return cls(host.removeprefix("[").removesuffix("]"), int(port))

    @property
    def is_loopback(self) -> bool:
        try:
            return ip_address(self.host).is_loopback
        except ValueError:
            return self.host == "localhost"

    def url(self, scheme: str = "http") -> str:
        """Where a client on this machine connects."""
        host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(self.host, self.host)
        return f"{scheme}://{Address(host, self.port)}"

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"
