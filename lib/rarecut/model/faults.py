"""Signs of a broken feed. Each is a warning, or under --strict a reason to change nothing."""

import warnings
from collections.abc import Mapping, Sequence
from typing import Any, Literal, NamedTuple

from rarecut.errors import DriftError, RarecutWarning

Kind = Literal[
    "columns", "empty_days", "past", "repeated_ids", "rerun", "stale_labels", "no_join", "segment", "repeated_flag"
]


class Fault(NamedTuple):
    kind: Kind
    message: str


class WithheldError(DriftError):
    """Carries the summary of the run that changed nothing."""

    def __init__(self, message: str, summary: Mapping[str, Any]) -> None:
        super().__init__(message)
        self.summary = dict(summary)


def report_faults(
    faults: Sequence[Fault], strict: bool = False, summary: Mapping[str, Any] | None = None
) -> dict[str, Any]:
    """Warn of each fault, and give the entry for the summary. `summary` is what a strict run's error carries."""
    for fault in faults:
        warnings.warn(fault.message, RarecutWarning, stacklevel=3)
    entry = {"faults": [fault._asdict() for fault in faults]}
    if strict and faults:
        others = f" It found {len(faults) - 1} more." if faults[1:] else ""
        message = f"Nothing was changed, as --strict stops at a fault. {faults[0].message}{others}"
        raise WithheldError(message, {**(summary or {}), **entry})
    return entry
