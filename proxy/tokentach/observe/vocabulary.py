"""The cached copy of tiktoken's `o200k_base` vocabulary."""

import hashlib
import os
import urllib.request
from http.client import HTTPException
from pathlib import Path
from typing import Final

import yarl

from tokentach.config.egress import egress_proxy
from tokentach.config.trust import system_trust
from tokentach.errors import UserError

URL: Final = "https://openaipublic.blob.core.windows.net/encodings/o200k_base.tiktoken"
_SHA256: Final = "446a9538cb6c348e3516120d7c08b09f57c36495e2acfffe59a5bf8b0cfb1a2d"
_DOWNLOAD_TIMEOUT_S: Final = 15
_MAX_BYTES: Final = 8 * 1024 * 1024


def cache_path() -> Path:
    """Named as tiktoken names it, so that a cache it filled will do."""
    user_cache = Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"))  # noqa: PTH111 (no home is no error)
    folder = Path(os.environ.get("TIKTOKEN_CACHE_DIR") or user_cache / "tokentach")
    return folder / hashlib.sha1(URL.encode(), usedforsecurity=False).hexdigest()


def read_cached() -> bytes | None:
    try:
        content = cache_path().read_bytes()
    except OSError:
        return None
    return content if _is_genuine(content) else None


def is_cached() -> bool:
    return read_cached() is not None


def download(url: str = URL) -> bytes:
    source = yarl.URL(url)
    proxy = egress_proxy(source, os.environ)
    opener = urllib.request.build_opener(
        urllib.request.ProxyHandler(
            {source.scheme: f"{proxy.scheme}://{proxy.raw_authority}"} if proxy else {}
        ),
        urllib.request.HTTPSHandler(context=system_trust()),
    )
    try:
        with opener.open(url, timeout=_DOWNLOAD_TIMEOUT_S) as reply:
            return bytes(reply.read(_MAX_BYTES))
    except (OSError, HTTPException) as error:
        raise UserError(
            f"Cannot download {url}: {getattr(error, 'reason', error)}\n"
            "Fetch it on another machine, then run `tokentach vocabulary --from FILE`."
        ) from None


def store(content: bytes, source: str) -> None:
    if not _is_genuine(content):
        raise UserError(f"{source} is not the o200k_base vocabulary: expected the SHA-256 hash {_SHA256}")
    path = cache_path()
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        partial = path.with_suffix(f".{os.getpid()}.tmp")
        partial.write_bytes(content)
        partial.replace(path)
    except OSError as error:
        raise UserError(f"Cannot write to {path.parent}: {error.strerror}; set TIKTOKEN_CACHE_DIR") from None


def _is_genuine(content: bytes) -> bool:
    return hashlib.sha256(content).hexdigest() == _SHA256
