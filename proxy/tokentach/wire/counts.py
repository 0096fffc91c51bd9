"""A count of tokens, as a reply writes it."""

from typing import Annotated, Final

from msgspec import Meta

# A value outside these bounds is a field of the wrong type, and is dropped as one.
# Some servers write counts as 12.0, hence the float.
MAX_COUNT: Final = 20_000_000
Count = Annotated[float, Meta(ge=0, le=MAX_COUNT, multiple_of=1)] | None


def first_given(*counts: Count) -> Count:
    """Of several names for one count, the first that is above zero, or else zero if any is given."""
    return next(filter(None, counts), 0 if 0 in counts else None)
