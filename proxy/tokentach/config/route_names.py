"""The names of the routes that base URLs become. Dashboards add up by route, so a name must be stable."""

import re
import zlib
from typing import Final

from tokentach.config.base_url import BaseUrl
from tokentach.config.builtin import BUILTIN_ROUTES

_MAX_NAME_LENGTH: Final = 56


def name_for_url(url: BaseUrl) -> str:
    """The same for every workload, and different for every server."""
    for name, route in BUILTIN_ROUTES.items():
        if route.upstream == url.origin:
            return name
    host = re.sub(r"\.svc(\.cluster\.local)?\.?$", "", url.host)
    name = _slug(f"{host} {url.port or ''}")
    return f"{name}-{url.scheme}" if name in BUILTIN_ROUTES or not name else name


def name_for_reference(source: str, key: str) -> str:
    """For a URL that lies under `key` in the Secret or ConfigMap `source`, where it cannot be read."""
    name = _slug(f"{source} {key}")
    return f"{name}-url" if name in BUILTIN_ROUTES else name or "url"


def _slug(text: str) -> str:
    name = "-".join(re.findall(r"[a-z0-9]+", text.lower()))
    if len(name) > _MAX_NAME_LENGTH:
        return f"{name[: _MAX_NAME_LENGTH - 9]}-{zlib.crc32(name.encode()):08x}"
    return name
