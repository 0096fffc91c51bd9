"""From a request's target to the route and the upstream's target. The host only ever comes from the route."""

import re
from collections.abc import Mapping
from typing import Final
from urllib.parse import unquote

from yarl import URL

from tokentach.config.routes import Route
from tokentach.relay.failures import refusal

_ROUTE_NAME: Final = re.compile(r"/([^/?]*)")
_SEPARATOR: Final = re.compile(r"[/\\]")


def split_target(
    routes: Mapping[str, Route], only_route: Route | None, method: str, target: str
) -> tuple[Route, str]:
    """The route, and the rest of the raw target."""
    named = _ROUTE_NAME.match(target)
    if method == "CONNECT" or not named:
        raise refusal(400, "bad_target", "this is not a forward proxy; set the SDK's base URL to a route")
    if only_route:
        return only_route, target
    if route := routes.get(named[1]):
        return route, target[named.end() :]
    raise refusal(404, "unknown_route", f"the path must start with a route: /{', /'.join(routes)}")


def upstream_target(route: Route, rest: str) -> str:
    if _climbs_out(rest.partition("?")[0]):
        raise refusal(400, "bad_target", "the path leads out of the route")
    target = route.base_path + rest
    return target if target.startswith("/") else f"/{target}"


def upstream_url(route: Route, target: str) -> URL:
    # The query rides in the path, the one part that yarl leaves exactly as it is.
    return URL.build(
        scheme=route.upstream.scheme, authority=route.upstream.raw_authority, path=target, encoded=True
    )


def _climbs_out(path: str) -> bool:
    """Whether any server could resolve the path to above where it starts, however it decodes and splits."""
    if ".." not in path and "%" not in path:
        return False
    depth = 0
    for segment in path.split("/"):
        names = [name.partition(";")[0].strip() for name in _SEPARATOR.split(unquote(unquote(segment)))]
        if climbs := sum(name.partition("#")[0].partition("?")[0] == ".." for name in names):
            depth -= climbs
        elif any(name not in ("", ".") for name in names):
            depth += 1
        if depth < 0:
            return True
    return False
