"""What rarecut raises and warns. Each message gives the value, the reason and the way out."""

import difflib
import shlex
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager

from rarecut.credentials import redacted

_on_command_line = False  # for the whole process, as a job's threads write messages too
SINGULAR_FLAGS = {"bands", "constraints", "segment_constraints", "csv_options", "rules", "lists"}  # one value each


@contextmanager
def on_command_line() -> Iterator[None]:
    """Within this, messages name a setting by its flag and not by its keyword."""
    global _on_command_line
    before, _on_command_line = _on_command_line, True
    try:
        yield
    finally:
        _on_command_line = before


def flag_of(field: str) -> str:
    return "--" + (field.removesuffix("s") if field in SINGULAR_FLAGS else field).replace("_", "-")


def option(field: str, value: object = None) -> str:
    """A setting as its user would write it: `--max-alerts 5` on the command line, `max_alerts=5` in Python."""
    if not _on_command_line:
        return f"`{field}`" if value is None else f"`{field}={value!r}`"
    if isinstance(value, Mapping):
        value = [f"{key}={entry}" for key, entry in value.items()]
    if value is False:
        return flag_of(f"no_{field}")
    if value is None or value is True:
        return flag_of(field)
    values = value if isinstance(value, list | tuple) else [value]
    return " ".join(f"{flag_of(field)} {shlex.quote(str(entry))}" for entry in values)


class _Message(Exception):
    """Its text holds no credential."""

    def __init__(self, *parts: object) -> None:
        super().__init__(*(redacted(part) if isinstance(part, str) else part for part in parts))


class RarecutError(_Message, ValueError):
    """A mistake in the data or the settings, which a retry will not mend. A command ends with status 2.

    Attributes
    ----------
    field : str or None
        The keyword of the option whose value was refused, if that is the mistake.

    Examples
    --------
    >>> import rarecut
    >>> try:
    ...     rarecut.tune_threshold([0.1, 0.9], [0, 1], "recal")
    ... except rarecut.RarecutError as error:
    ...     print(error)
    The measure 'recal' cannot be used: 'recal' is not a known name. Did you mean 'recall'?
    """

    exit_status = 2

    def __init__(self, *parts: object, field: str | None = None) -> None:
        super().__init__(*parts)
        self.field = field


class KeywordError(RarecutError, TypeError):
    """A keyword that is unknown or missing."""


class DataNotReadyError(RarecutError):
    """The data is not there yet; a later retry may succeed. A command ends with status 3.

    Examples
    --------
    Catch it before `RarecutError`, of which it is a kind:

    >>> issubclass(DataNotReadyError, RarecutError), DataNotReadyError.exit_status
    (True, 3)
    """

    exit_status = 3


class DriftError(RarecutError):
    """A check stopped the run: a broken feed, a rerun that would lose rows, an unsound model, or drift past a limit.

    A command ends with status 4. The error's `summary` lists the "faults".

    Examples
    --------
    Catch it before `RarecutError`, of which it is a kind:

    >>> issubclass(DriftError, RarecutError), DriftError.exit_status
    (True, 4)
    """

    exit_status = 4


class DamagedFileError(RarecutError):
    """A file of a model store is not what was written."""


class RarecutWarning(_Message, UserWarning):
    """The result stands, but the user should know why it may mislead.

    Examples
    --------
    >>> import warnings, rarecut
    >>> with warnings.catch_warnings(record=True, action="always", category=rarecut.RarecutWarning) as caught:
    ...     cut = rarecut.tune_threshold([0.1, 0.9], [0, 1])
    >>> print(caught[0].message)
    Few positives decide this cut: it flags 1 of 1. ...
    """


def suggestion(name: str, known: Iterable[str]) -> str:
    """A sentence that names the known name nearest to a mistyped one, or else the first few."""
    by_lowercase = {candidate.lower(): candidate for candidate in known}
    if nearest := difflib.get_close_matches(name.lower(), by_lowercase, n=1):
        return f"Did you mean {by_lowercase[nearest[0]]!r}?"
    names = [repr(candidate) for candidate in by_lowercase.values()]
    return f"Choose from {', '.join(names[:12])}{', ...' if len(names) > 12 else ''}."
