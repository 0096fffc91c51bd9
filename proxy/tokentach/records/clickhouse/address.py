"""What --clickhouse takes. No message repeats the URL, since a password may have been typed into it."""

import os
from dataclasses import dataclass
from typing import Final
from urllib.parse import parse_qsl, unquote, urlsplit

from tokentach.errors import UserError

PASSWORD_VARIABLE: Final = "CLICKHOUSE_PASSWORD"

_PORTS: Final = {"http": 8123, "https": 8443}
_FORM: Final = "http[s]://[USER@]HOST[:PORT][/DATABASE[/TABLE]]"


@dataclass(frozen=True)
class Address:
    scheme: str
    host: str
    port: int
    user: str
    database: str | None
    table: str | None

    @property
    def server(self) -> str:
        return f"{self.scheme}://{f'[{self.host}]' if ':' in self.host else self.host}:{self.port}"


def parse_address(text: str) -> Address:
    try:
        url = urlsplit(text.strip())
        port, options = url.port, dict(parse_qsl(url.query, keep_blank_values=True))
    except ValueError:
        raise UserError(f"--clickhouse needs a URL like {_FORM}.") from None
    if url.password or "password" in options:
        raise UserError(
            f"Put the password in {PASSWORD_VARIABLE}, and not in --clickhouse, where other users of this "
            "machine can see it."
        )
    if url.scheme not in _PORTS or not url.hostname:
        raise UserError(
            f"--clickhouse needs the URL of ClickHouse's HTTP interface, usually on port 8123: {_FORM}."
        )
    path = url.path.strip("/")
    names = [unquote(name) for name in path.split("/" if "/" in path else ".", 1)]
    database, table = options.pop("database", names[0]), options.pop("table", "".join(names[1:]))
    user = options.pop("user", unquote(url.username or "")) or os.environ.get("CLICKHOUSE_USER") or "default"
    # An @ that is left over was part of a password, as in https://me:12/34@host.
    if options or url.fragment or "@" in path:
        raise UserError(f"--clickhouse has more in it than {_FORM}.")
    return Address(
        url.scheme, url.hostname, port or _PORTS[url.scheme], user, database or None, table or None
    )
