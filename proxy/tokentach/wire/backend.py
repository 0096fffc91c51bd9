"""Who served a call, where a gateway or a provider says so."""

import re
from collections.abc import Mapping
from typing import Final

# Each has few values. Other headers name a backend by its private address or its build.
_HEADERS: Final = (
    "x-inference-provider",  # Hugging Face
    "x-portkey-provider",
    "x-litellm-model-id",
    "x-ms-region",
    "x-groq-region",
)
_NAME: Final = re.compile(r"\w[\w .()-]{0,63}", re.ASCII)
_IP_ADDRESS_OR_AWS_ACCOUNT: Final = re.compile(r"\d+(?:\.\d+){3}|\b\d{12}\b")
_CREDENTIALS_OR_QUERY: Final = re.compile(r"(?<=//)[^/]*@|\?.*")
_MAX_CHARS: Final = 128


def plain_name(value: str | None) -> str | None:
    """None for anything that could be a URL, an address or an account."""
    is_plain = value and _NAME.fullmatch(value) and not _IP_ADDRESS_OR_AWS_ACCOUNT.search(value)
    return value if is_plain else None


def backend_in(headers: Mapping[str, str], chosen_header: str | None) -> str | None:
    """Names are looked up in lower case. A header that the user chose may hold an address."""
    if chosen_header and (value := headers.get(chosen_header.lower(), "").strip()):
        return _CREDENTIALS_OR_QUERY.sub("", value)[:_MAX_CHARS]
    return next(filter(None, map(plain_name, map(headers.get, _HEADERS))), None)
