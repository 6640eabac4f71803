"""What rarecut raises and warns. Each message gives the value, the reason and the way out."""

import difflib
from collections.abc import Iterable


class RarecutError(ValueError):
    """A mistake in the data or the settings, which a retry will not mend."""

    exit_status = 2


class DataNotReadyError(RarecutError):
    """The data is not there yet; a later retry may succeed."""

    exit_status = 3


class DriftError(RarecutError):
    """The rows differ from those of training by more than the user's limit."""

    exit_status = 4


class RarecutWarning(UserWarning):
    """The result stands, but the user should know why it may mislead."""


def suggestion(name: str, known: Iterable[str]) -> str:
    """A sentence that names the known name nearest to a mistyped one, or else the first few."""
    by_lowercase = {candidate.lower(): candidate for candidate in known}
    if nearest := difflib.get_close_matches(name.lower(), by_lowercase, n=1):
        return f"Did you mean {by_lowercase[nearest[0]]!r}?"
    names = [repr(candidate) for candidate in by_lowercase.values()]
    return f"Choose from {', '.join(names[:12])}{', ...' if len(names) > 12 else ''}."
