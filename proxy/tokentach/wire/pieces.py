"""What an event says about the output, in terms that are the same for every dialect."""

from enum import Enum, auto
from typing import Final


class Kind(Enum):
    TEXT = auto()
    OTHER_ANSWER = auto()  # a refusal or an audio transcript
    TOOL_NAME = auto()
    TOOL_ARGUMENTS = auto()  # with the name in front, where the two arrive together
    REASONING = auto()
    # The rest carry no text.
    MEDIA = auto()  # audio or image data
    HIDDEN_REASONING = auto()
    SERVER_TOOL = auto()  # the provider ran a tool since the content before
    LOST = auto()  # an event too large or too broken to read


# Looking up an enum member costs more than the rest of handling a piece.
TEXT: Final = Kind.TEXT
OTHER_ANSWER: Final = Kind.OTHER_ANSWER
TOOL_NAME: Final = Kind.TOOL_NAME
TOOL_ARGUMENTS: Final = Kind.TOOL_ARGUMENTS
REASONING: Final = Kind.REASONING
MEDIA: Final = Kind.MEDIA
HIDDEN_REASONING: Final = Kind.HIDDEN_REASONING
SERVER_TOOL: Final = Kind.SERVER_TOOL
LOST: Final = Kind.LOST

# Kind, choice index, text. A plain tuple, as one is made for every token.
Piece = tuple[Kind, int, str]


def texts(choice: int, *candidates: tuple[Kind, str | None]) -> list[Piece]:
    """A piece for each candidate that has text."""
    return [(kind, choice, text) for kind, text in candidates if text]


def tool_call(choice: int, name: str | None, arguments: str | None) -> list[Piece]:
    if arguments:
        return [(TOOL_ARGUMENTS, choice, (name or "") + arguments)]
    return texts(choice, (TOOL_NAME, name))
