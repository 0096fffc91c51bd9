"""Text from a log is shown, never obeyed."""


def printable(text: str) -> str:
    """Spells out control and direction characters, so that they cannot move a cursor or reorder a line."""
    if text.isprintable():
        return text
    return "".join(each if each.isprintable() else each.encode("unicode_escape").decode() for each in text)
