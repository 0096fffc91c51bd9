"""Which requests may be sent a second time, when a pooled connection turns out dead."""

import re
from typing import Final

from tokentach.config.routes import Route
from tokentach.wire.endpoints import find_endpoint

# A connection that was already closed fails within a round trip. A later failure may have been billed.
RESEND_WITHIN_S: Final = 0.25

_IDEMPOTENT: Final = frozenset({"GET", "HEAD", "OPTIONS", "TRACE", "PUT", "DELETE"})  # RFC 9110, 9.2.2
_COUNTS_TOKENS: Final = re.compile(
    r"(?:/count[_-]tokens(?:(?::|%3[Aa])rawPredict)?|(?::|%3[Aa])(?:count|compute)Tokens"
    r"|/responses/input_tokens|/(?:de)?tokenize)/?\Z"
)


def may_resend(route: Route, method: str, target: str) -> bool:
    """A repeated call to a model costs its tokens at worst. Another POST could start a second job."""
    if not route.settings.resend:
        return False
    path = target.partition("?")[0]
    return method in _IDEMPOTENT or bool(
        find_endpoint(method, path) or (method == "POST" and _COUNTS_TOKENS.search(path))
    )
