"""How a label's value is read, on Spark and off it."""

import difflib
import re
from collections.abc import Iterable

from rarecut.errors import RarecutError
from rarecut.model.roles import LabelRules

NO, YES = ("0", "false", "no"), ("1", "true", "yes")
ZERO_FRACTION = r"(?<=\d)\.0+$"  # a whole-number column with gaps is often saved as 1.0 and 0.0


def plain_label(value: object) -> str:
    """A label as it is compared."""
    return re.sub(ZERO_FRACTION, "", str(value).strip().lower())


def lists_bare_ids(columns: Iterable[str], label: str | None, rules: LabelRules) -> bool:
    """Whether a label table is a list of positives' ids. A column of nearly the label's name is a mistyped one."""
    has_label = label and difflib.get_close_matches(label.lower(), [name.lower() for name in columns], cutoff=0.8)
    return rules.positives_only and not has_label and not rules.positive


def unreadable_label(label: str, value: object) -> RarecutError:
    return RarecutError(
        f"The label {label!r} holds {value!r}, but labels are 0/1, true/false or yes/no. "
        "Name the rare values with --positive; all others then count as negative."
    )
