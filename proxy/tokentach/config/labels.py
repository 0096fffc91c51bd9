"""Checks the user's labels."""

import re
from collections.abc import Mapping
from typing import Final

from msgspec.structs import replace

from tokentach.config.convert import BadSetting, KeyPath
from tokentach.config.schema import LabelSettings

RESERVED_NAMES: Final = frozenset(
    (
        # Labels of our own metrics. A name that is added here stops a running configuration from starting,
        # so `priced`, `part` and `cause` are not: on the one metric that has each, ours replaces the user's.
        *("provider", "route", "model", "response_model", "operation", "outcome", "status", "estimated"),
        *("prompt_size", "stream", "reason", "met", "retry", "limit", "stage", "what", "result"),
        # Labels that Prometheus or its operator adds
        *("le", "quantile", "job", "instance", "namespace", "workload", "pod", "container", "endpoint"),
    )
)

# Prometheus keeps a leading `_` for itself, and its OTLP receiver turns `__` into `_`.
_NAME: Final = re.compile(r"[A-Za-z][A-Za-z0-9]*(_[A-Za-z0-9]+)*")
_HTTP_TOKEN: Final = re.compile(r"[A-Za-z0-9!#$%&'*+.^_`|~-]+")
# Providers and gateways each have their own header for a key, so these go by the words in a name.
_CREDENTIAL: Final = re.compile(
    r"authoriz|authentic|cookie|secret|passw|credential|signature|api.?key|assertion|sec-websocket-protocol"
    r"|(^|[-_.])(auth|oauth2?|key|jwt|bearer|oidc|dpop|pwd)($|[-_.])|token($|[-_.])"
    r"|(access|auth|id|session|refresh)(key|token)|(app|client|licen[cs]e|master|private|subscription|virtual)key"
)
# Removing one of these would change how the request is framed or understood.
_NEVER_STRIPPED: Final = re.compile(r"host|connection|upgrade|transfer-encoding|content-.*|sec-websocket-.*")


def resolve_labels(labels: Mapping[str, LabelSettings]) -> dict[str, LabelSettings]:
    """The same labels, with the names of headers in lower case."""
    for name, label in labels.items():
        _check(name, label, ("labels", name))
    return {
        name: replace(label, header=label.header and label.header.lower()) for name, label in labels.items()
    }


def _check(name: str, label: LabelSettings, path: KeyPath) -> None:
    if not _NAME.fullmatch(name):
        raise BadSetting(
            path, "expected a name of letters, digits and single underscores, such as cost_center"
        )
    if name in RESERVED_NAMES:
        raise BadSetting(path, f"the metrics already have a label named {name}; choose another name")
    sources = {"header": label.header, "baggage": label.baggage, "value": label.value}
    given = [(key, text) for key, text in sources.items() if text is not None]
    if len(given) != 1:
        raise BadSetting(
            path, "expected exactly one of header, baggage and value, such as {header: x-feature}"
        )
    [(key, text)] = given
    if key == "value":
        if not text:
            raise BadSetting((*path, key), "expected some text")
        if label.strip:
            raise BadSetting((*path, "strip"), "a fixed value has no header to strip")
        return
    check_recorded_name(text, (*path, key))
    if key == "header" and label.strip and _NEVER_STRIPPED.fullmatch(text.lower()):
        raise BadSetting((*path, "strip"), f"the upstream needs {text}, so it cannot be stripped")


def check_recorded_name(name: str, path: KeyPath) -> None:
    """Of a header or a baggage member whose value goes into records."""
    if not _HTTP_TOKEN.fullmatch(name):
        raise BadSetting(path, "expected a name with no spaces or colons, such as x-feature")
    if _CREDENTIAL.search(name.lower()):
        raise BadSetting(path, f"{name} looks like a credential, which must not reach metrics or logs")
