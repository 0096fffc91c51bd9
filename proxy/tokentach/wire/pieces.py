"""What an event says about the output, in terms that are the same for every dialect."""

from enum import IntEnum, auto
from typing import Final


class PieceKind(IntEnum):
    TEXT = auto()
    OTHER_ANSWER = auto()  # a refusal or an audio transcript
    TOOL_NAME = auto()
    TOOL_ARGUMENTS = auto()  # with the name in front, where the two arrive together
    REASONING = auto()
    # The rest carry no text.
    MEDIA = auto()  # audio or image data
    TEXTLESS_TOKEN = auto()  # one token, shown only by its id or its probability
    EMPTY_DELTA = auto()  # a token without text, or a keep-alive: only the final count can tell
    HIDDEN_REASONING = auto()  # a sign that the model reasons out of sight
    ENCRYPTED_REASONING = auto()  # the result of such reasoning
    SERVER_TOOL = auto()  # the provider ran a tool since the previous content
    NOTICES_END = auto()  # all content so far was a gateway's notices, and none of it the model's
    UNREADABLE = auto()  # an event too large or too broken to read


# Module constants, because looking up an enum member costs more than the rest of handling a piece.
TEXT: Final = PieceKind.TEXT
OTHER_ANSWER: Final = PieceKind.OTHER_ANSWER
TOOL_NAME: Final = PieceKind.TOOL_NAME
TOOL_ARGUMENTS: Final = PieceKind.TOOL_ARGUMENTS
REASONING: Final = PieceKind.REASONING
MEDIA: Final = PieceKind.MEDIA
TEXTLESS_TOKEN: Final = PieceKind.TEXTLESS_TOKEN
EMPTY_DELTA: Final = PieceKind.EMPTY_DELTA
HIDDEN_REASONING: Final = PieceKind.HIDDEN_REASONING
ENCRYPTED_REASONING: Final = PieceKind.ENCRYPTED_REASONING
SERVER_TOOL: Final = PieceKind.SERVER_TOOL
NOTICES_END: Final = PieceKind.NOTICES_END
UNREADABLE: Final = PieceKind.UNREADABLE

# Kind, choice index, text. A plain tuple, as one is made for every token.
Piece = tuple[PieceKind, int, str]


def texts(choice: int, *candidates: tuple[PieceKind, str | None]) -> list[Piece]:
    """A piece for each candidate that has text."""
    pieces = []  # a comprehension would be one more call for every token
    for kind, text in candidates:
        if text:
            pieces.append((kind, choice, text))
    return pieces


def tool_call(choice: int, name: str | None, arguments: str | None) -> list[Piece]:
    if arguments:
        return [(TOOL_ARGUMENTS, choice, (name or "") + arguments)]
    return texts(choice, (TOOL_NAME, name))
