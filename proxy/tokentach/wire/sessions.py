"""Finds the id that a client gives its session, and the agent within that."""

import re
from collections.abc import Mapping
from typing import Final, NamedTuple
from urllib.parse import unquote

import msgspec
from msgspec import Raw

from tokentach.wire.decoding import DECODE_ERRORS
from tokentach.wire.prompt import Prompt

_SESSION_HEADERS: Final = (
    "x-claude-code-session-id",
    "session-id",  # Codex, which formerly wrote it as the next
    "session_id",
    "x-session-id",
    "x-opencode-session-id",
    "x-opencode-session",
    "x-session-affinity",
    "x-task-id",  # Cline
    "x-roo-task-id",
    "x-litellm-session-id",
    "x-litellm-trace-id",
    "helicone-session-id",
)
_AGENT_HEADERS: Final = ("x-claude-code-agent-id", "thread-id", "thread_id")
# Any other session id is the caller's choice, and may cover a user's visit or a whole batch.
_CONVERSATION_HEADERS: Final = (
    *_AGENT_HEADERS,
    *(
        "x-claude-code-session-id",
        "x-opencode-session-id",
        "x-opencode-session",
        "x-task-id",
        "x-roo-task-id",
    ),
)
_IN_BAGGAGE: Final = re.compile(r"(?:^|,)\s*(?:gen_ai\.conversation|session)\.id\s*=\s*([^,;\s]+)")
# Claude Code's `metadata.user_id` also names a device and an account, and other clients' names a person.
_IN_USER_ID: Final = re.compile(r'(?:"session_id"\s*:\s*"|_account_[\w-]*_session_)([\w-]+)', re.ASCII)
_MAX_ID_CHARS: Final = 256


class Caller(NamedTuple):
    """What a request's headers say about who sent it."""

    session_id: str | None = None
    agent_id: str | None = None
    counts_attempts: bool = False  # the client would mark a retry
    names_conversation: bool = False


def read_caller(headers: Mapping[str, str]) -> Caller:
    """`headers` must find names in lower case."""
    session_id = next(filter(None, map(headers.get, _SESSION_HEADERS)), None)
    if not session_id and "baggage" in headers and (member := _IN_BAGGAGE.search(headers["baggage"])):
        session_id = unquote(member[1])
    return Caller(
        _usable(session_id),
        _usable(next(filter(None, map(headers.get, _AGENT_HEADERS)), None)),
        "x-stainless-retry-count" in headers or "amz-sdk-request" in headers,
        bool(session_id) and any(map(headers.get, _CONVERSATION_HEADERS)),
    )


def session_in(prompt: Prompt) -> str | None:
    found = _text(prompt.session_id) or _text(prompt.litellm_session_id)
    if prompt.metadata and not found:
        in_user_id = _IN_USER_ID.search(_text(prompt.metadata.user_id))
        found = _text(prompt.metadata.session_id) or (in_user_id[1] if in_user_id else "")
    return _usable(found or prompt.conversation_id)


def _text(raw: Raw) -> str:
    if not 0 < len(raw) <= 4 * _MAX_ID_CHARS:
        return ""
    try:
        return msgspec.json.decode(raw, type=str)
    except DECODE_ERRORS:
        return ""


def _usable(sent: str | None) -> str | None:
    """Cutting an id short could make two equal, so an odd one is dropped."""
    return sent if sent and len(sent) <= _MAX_ID_CHARS and sent.isprintable() else None
