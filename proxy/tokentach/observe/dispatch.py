"""Decides how each request is followed."""

from collections.abc import Mapping

from tokentach.config.routes import Route
from tokentach.observe.http_call import HttpCall
from tokentach.observe.parts import MeasuringParts
from tokentach.observe.phases import Phases
from tokentach.observe.unparsed_request import UnparsedRequest
from tokentach.observe.websocket_connection import WebSocketConnection
from tokentach.wire.endpoints import find_endpoint


def follow_request(
    parts: MeasuringParts,
    route: Route | None,
    method: str,
    target: str,
    headers: Mapping[str, str],
    started_at: float,
) -> Phases:
    path = target.partition("?")[0]
    endpoint = find_endpoint(method, path) if route else None
    dialect = endpoint.dialect.name if endpoint else None
    opened = parts.recorder.open(
        route, endpoint.operation if endpoint else "other", dialect, headers, started_at
    )
    try:
        if endpoint:
            return HttpCall(parts, opened, endpoint, headers)
        if "websocket" in headers.get("upgrade", "").lower():
            return WebSocketConnection(parts, opened, path, headers)
        return UnparsedRequest(parts, opened)
    except Exception:
        parts.recorder.abandon(opened)
        raise
