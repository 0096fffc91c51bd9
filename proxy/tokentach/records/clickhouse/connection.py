"""Queries through ClickHouse's own client, with every failure turned into a message."""

import logging
import os
import re
from collections.abc import Iterator
from contextlib import closing, contextmanager
from functools import partial
from typing import Any, Final, TypeVar

import clickhouse_connect
import msgspec
from clickhouse_connect.driver import Client
from clickhouse_connect.driver.exceptions import ClickHouseError, OperationalError
from urllib3.exceptions import HTTPError

from tokentach.errors import UserError
from tokentach.records.clickhouse.address import PASSWORD_VARIABLE, Address
from tokentach.records.text_safety import printable

Row = TypeVar("Row")

_CHUNK_BYTES: Final = 1 << 18
_LONGEST_SILENCE_S: Final = 900
_LONGEST_DETAIL: Final = 400
_REFUSED_LOGIN: Final = re.compile(r"Authentication failed|status 40[13]")  # the last is from a gateway


class Connection:
    def __init__(self, client: Client, address: Address) -> None:
        self._client, self.address = client, address
        # An account that is read-only already may not change the setting.
        setting = client.server_settings.get("readonly")
        self._settings = {"readonly": 1} if setting and setting.value == "0" and not setting.readonly else {}

    def chunks(self, query: str, parameters: dict[str, Any], form: str) -> Iterator[bytes]:
        stream: Any = self._client.raw_stream(query, parameters, self._settings, form)
        with closing(stream):
            yield from iter(partial(stream.read, _CHUNK_BYTES), b"")

    def rows(self, query: str, parameters: dict[str, Any], shape: type[Row]) -> list[Row]:
        """The format is one JSON document, so a reply that ends early is never taken for a whole one."""
        reply = b"".join(self.chunks(query, parameters, "JSON"))
        try:
            document = msgspec.json.decode(reply.decode(errors="replace"))
            if "exception" not in document:
                return msgspec.convert(document["data"], list[shape], strict=False)  # type: ignore[valid-type]
        except (msgspec.DecodeError, LookupError, TypeError):
            pass
        raise self.incomplete(reply)

    def incomplete(self, end: bytes) -> UserError:
        """An error in the middle of a reply is written at its end, after a status that said all was well."""
        _, found, error = end[-(1 << 16) :].rpartition(b"DB::Exception: ")
        why = _detail(error.decode(errors="replace")) if found else "it holds less than the server counted"
        return UserError(f"The reply from ClickHouse at {self.address.server} is incomplete: {why}")


@contextmanager
def connected(address: Address) -> Iterator[Connection]:
    logging.getLogger("clickhouse_connect").setLevel(logging.CRITICAL)  # it logs what it also raises
    where = f"ClickHouse at {address.server}"
    try:
        client = clickhouse_connect.get_client(
            interface=address.scheme,
            host=address.host,
            port=address.port,
            username=address.user,
            password=_password(),
            send_receive_timeout=_LONGEST_SILENCE_S,
            autogenerate_session_id=False,
        )
    except (ClickHouseError, HTTPError, ValueError) as error:
        if _REFUSED_LOGIN.search(str(error)):
            state = "set" if _password() else "not set"
            raise UserError(
                f"{where} refused the login of the user {printable(address.user)}. Name the user in the URL, "
                f"as in http://USER@HOST, and put the password in {PASSWORD_VARIABLE}, which is {state}."
            ) from None
        raise UserError(
            f"Cannot reach {where}. Is that its HTTP interface? {_detail(str(error.__cause__ or error))}"
        ) from None
    try:
        with closing(client):
            yield Connection(client, address)
    except (OperationalError, HTTPError) as error:
        raise UserError(f"The connection to {where} broke: {_detail(str(error))}") from None
    except ClickHouseError as error:
        raise UserError(f"{where} refused a query: {_detail(str(error))}") from None
    except UnicodeEncodeError:
        raise UserError("A name in --clickhouse, --by or --workload is not valid UTF-8.") from None


def _password() -> str:
    # A value read from a file or a Secret often ends in a line break.
    return os.environ.get(PASSWORD_VARIABLE, "").rstrip("\r\n")


def _detail(text: str) -> str:
    hidden = text.replace(_password(), "***") if _password() else text
    return printable(" ".join(hidden.split("DB::Exception: ", 1)[-1].split())[:_LONGEST_DETAIL])
