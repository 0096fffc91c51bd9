"""Leaves a reply's head with one plain statement of where its body ends (RFC 9112, section 6.3).

The parser refuses some framings that clients accept, and overlooks others, which leaves the client waiting
for an end that never comes. So every line that bears on framing is read here, before the parser sees it.
"""

import re
from typing import Final

# The name may have stray characters around it, and the value may be folded over several lines.
_FRAMING_LINE: Final = re.compile(
    rb"\n[^\w\s:-]*(content-length|transfer-encoding)[^\w:\n-]*:(.*(?:\n[ \t].*)*)", re.IGNORECASE
)
_SPACE_BEFORE_COLON: Final = re.compile(rb"(\n[^\s:]++)[ \t]+:")
_COMPRESSIONS: Final = frozenset({b"gzip", b"x-gzip", b"deflate", b"compress", b"br", b"zstd"})


def with_one_framing(head: bytes) -> tuple[bytes, bool]:
    """The head, and whether it gave both a length and a coding. Raises ValueError if the end is in doubt."""
    head = _SPACE_BEFORE_COLON.sub(rb"\1:", head)  # as a proxy must: RFC 9112, section 5.1
    lines = _FRAMING_LINE.findall(head)
    lengths: list[bytes] = []
    codings: list[bytes] = []
    for name, text in lines:
        values = lengths if name.lower() == b"content-length" else codings
        values += [value.strip() for value in text.lower().split(b",")]
    contradicts_itself = bool(lengths and codings)
    codings = [coding for coding in codings if coding not in (b"", b"identity")]
    if codings:
        ends_by_closing = not lengths and _COMPRESSIONS.issuperset(codings)
        if b"chunked" in codings[:-1] or not (codings[-1] == b"chunked" or ends_by_closing):
            raise ValueError("the transfer codings leave the end in doubt")
        framing = b"\nTransfer-Encoding: %b\r" % b", ".join(codings)
    elif lengths:
        if not all(map(bytes.isdigit, lengths)) or len(set(map(int, lengths))) > 1:
            raise ValueError("not one length")
        name = next(name for name, _ in lines if name.lower() == b"content-length")
        framing = b"\n%b: %b\r" % (name, lengths[0])
    else:
        framing = b""
    replacements = iter([framing])  # in the place of the first such line
    return _FRAMING_LINE.sub(lambda line: next(replacements, b""), head), contradicts_itself
