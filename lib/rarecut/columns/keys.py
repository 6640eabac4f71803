"""When two ids, history keys, categories, cases or segments are the same value: when their key texts are equal.

The rule ignores what readers and spreadsheets change. A whole number is its digits, however it is stored or padded;
a no-break space is a space, and spaces at the ends do not count; true and false have no letter case; blank is null.
spark/inputs/keys.py applies the same patterns, so they use only what Java and RE2 share. Labels are compared more
loosely, in any letter case.
"""

import difflib
import re
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rarecut.columns.arrays import count_true, is_text, plain
from rarecut.errors import RarecutError, option

_NO_BREAK = "\u00a0\u2007\u202f"
_SPACE = rf" \t\r\n{_NO_BREAK}"
_TRUE, _FALSE = "[Tt][Rr][Uu][Ee]", "[Ff][Aa][Ll][Ss][Ee]"
NOT_BLANK = f"[^{_SPACE}]"
TIDYING = (
    (f"[{_NO_BREAK}]", " "),
    (rf"^[{_SPACE}]+|[{_SPACE}]+\z", ""),
    (r"^\+?(-?)0*([0-9]+)(?:\.0+)?\z", r"\1\2"),
    (rf"^{_TRUE}\z", "true"),
    (rf"^{_FALSE}\z", "false"),
)
# Matches all the text that is blank or that TIDYING may change, so that the rest costs one match.
UNTIDY = rf"^(?:[{_SPACE}+]|-?0|(?:{_TRUE}|{_FALSE})?\z)|[{_NO_BREAK}]|(?:[{_SPACE}]|\.0+)\z"
# How a spreadsheet, pandas or Spark writes a long number that it held as a float.
SCIENTIFIC = r"^\s*-?[1-9]\.[0-9]+[Ee]\+?(?:0?[7-9]|[1-3][0-9])\s*\z"
# From here on, a float stands for several whole numbers.
INEXACT_DOUBLE, INEXACT_FLOAT = 2**53, 2**24
FEW = 200  # Python is done with so many values before Arrow has compiled its patterns
_UNTIDY = re.compile(UNTIDY.replace(r"\z", r"\Z"))
_TIDYING = [(re.compile(pattern.replace(r"\z", r"\Z")), replacement) for pattern, replacement in TIDYING]
NO, YES = ("0", "false", "no"), ("1", "true", "yes")
# In a queue's CSV: what people type, and each alert's day and id in a form that no spreadsheet changes.
VERDICT, QUEUE_KEY = "verdict", "rarecut_alert"
ZERO_FRACTION = r"(?<=\d)\.0+$"  # a whole-number column with gaps is often saved as 1.0 and 0.0


def key_texts(name: str, column: pa.Array | pa.ChunkedArray) -> pa.Array:
    """Each value of the column `name` in the one spelling by which it is compared; null where there is none."""
    values = plain(column)
    texts = written_texts(name, values)
    if not (is_text(values.type) or pa.types.is_decimal(values.type)):
        return texts
    if len(texts) <= FEW:
        return pa.array([key_text(text or "") for text in texts.to_pylist()], pa.string())
    # Most keys are plain letters and digits, and a pattern costs ten times as much as these tests.
    may_be_boolean = pc.or_(*(pc.ends_with(texts, ending) for ending in "eE"))
    untidy = pc.or_(pc.or_(pc.invert(pc.ascii_is_alnum(texts)), pc.starts_with(texts, "0")), may_be_boolean)
    untidy = untidy.fill_null(False)
    untidy = pc.replace_with_mask(untidy, untidy, pc.match_substring_regex(texts.filter(untidy), UNTIDY))
    if not count_true(untidy):
        return texts
    distinct = texts.filter(untidy).dictionary_encode()
    tidied = distinct.dictionary
    for pattern, replacement in TIDYING:
        tidied = pc.replace_substring_regex(tidied, pattern, replacement)
    tidied = pc.if_else(pc.equal(tidied, ""), None, tidied)
    return pc.replace_with_mask(texts, untidy, tidied.take(distinct.indices))


def written_texts(name: str, column: pa.Array | pa.ChunkedArray) -> pa.Array:
    """Text as it is, and a whole float as its digits: pandas stores whole numbers so once one of them is missing."""
    values = plain(column)
    if not pa.types.is_floating(values.type):
        return values if values.type == pa.string() else values.cast(pa.string())
    require_exact(name, values)
    numbers = values.cast(pa.float64()).to_numpy(zero_copy_only=False)
    is_whole = numbers == np.floor(numbers)
    digits = pa.array(np.where(is_whole, numbers, 0).astype(np.int64), mask=~is_whole).cast(pa.string())
    return pc.if_else(is_whole | np.isnan(numbers), digits, values.cast(pa.string()))


def key_text(text: str) -> str | None:
    if _UNTIDY.search(text):
        for pattern, replacement in _TIDYING:
            text = pattern.sub(replacement, text)
    return text or None


def places_among(texts: pa.Array, names: Sequence[str]) -> pa.Array:
    """Each text's place among the names, or null. Of several names for one value, the one spelt as the text counts."""
    known = pa.array(names, pa.string())
    as_written = pc.index_in(texts, known.cast(texts.type))
    if as_written.null_count == texts.null_count:
        return as_written
    return pc.coalesce(as_written, pc.index_in(key_texts("", texts), key_texts("", known), skip_nulls=True))


def require_exact(name: str, column: pa.Array | pa.ChunkedArray) -> None:
    """Raise if a key may have lost digits: it is a large float, or the text that such a float is written as."""
    values = plain(column)
    if pa.types.is_floating(values.type):
        limit = INEXACT_DOUBLE if values.type == pa.float64() else INEXACT_FLOAT
        rounded = values.filter(pc.greater_equal(pc.abs(values.cast(pa.float64())), float(limit)))
    elif is_text(values.type) and (len(values) > FEW or any("." in (text or "") for text in values.to_pylist())):
        pointed = values.filter(pc.match_substring(values, "."))
        rounded = pointed.filter(pc.match_substring_regex(pointed, SCIENTIFIC)) if len(pointed) else pointed
    else:
        return
    if len(rounded):
        raise lost_digits(name, rounded[0].as_py())


def lost_digits(name: str, example: object) -> RarecutError:
    return RarecutError(
        f"Column {name!r} holds {example!r}, a floating-point number that may have lost digits, so different values "
        "could count as one. One empty cell makes pandas round them, and a spreadsheet always does. Read or export "
        f"the column again as text, as with pandas.read_csv(..., dtype={{{name!r}: str}})."
    )


def plain_label(value: object) -> str:
    """A label as it is compared."""
    return re.sub(ZERO_FRACTION, "", str(value).strip().lower())


def rare_or_normal(label: str, values: pa.Array, positive: Sequence[str]) -> pa.Array:
    """1 for any rare kind, 0 for a normal row, and null where the label is unknown."""
    rare = [plain_label(name) for name in positive]

    def read(value: Any) -> int | None:
        if value != value or not (text := plain_label(value)):
            return None
        if not rare and text not in (*NO, *YES):
            raise unreadable_label(label, value)
        return int(text in (rare or YES))

    if len(values) <= FEW:
        return pa.array([None if value is None else read(value) for value in values.to_pylist()], pa.int64())
    distinct = values.drop_null().unique()
    return pa.array(map(read, distinct.to_pylist()), pa.int64()).take(pc.index_in(values, distinct))


def lists_bare_ids(columns: Iterable[str], label: str | None, positives_only: bool, positive: Sequence[str]) -> bool:
    """Whether a label table is a list of rare rows' ids. A column of nearly the label's name is a mistyped one."""
    names = [name.lower() for name in columns]
    has_label = (
        VERDICT in names
        or QUEUE_KEY in names
        or (label and difflib.get_close_matches(label.lower(), names, cutoff=0.8))
    )
    return positives_only and not has_label and not positive


def unreadable_label(label: str, value: object) -> RarecutError:
    return RarecutError(
        f"The label {label!r} holds {value!r}, but labels are 0/1, true/false or yes/no. "
        f"Name the rare values with {option('positive')}; all others then count as negative."
    )
