"""Which type a CSV column has, judged from every one of its cells.

Spark's own inference drops the zeros of 007, rounds long ids, and makes text of 12,5 without a word.
"""

import re
import shlex
import warnings
from collections import Counter
from dataclasses import dataclass, field
from datetime import date
from functools import reduce

import pyarrow as pa
import pyarrow.compute as pc

from rarecut.errors import RarecutError, RarecutWarning

MISSING = r"(?i:na|n/a|#n/a|null|none|nan|\\n|\?|-)"
DAY = r"\d{4}-\d\d-\d\d"
CLOCK = r"[T ]([01]?\d|2[0-3]):[0-5]\d(:[0-5]\d(\.\d{1,9})?)?"
ZONE = r" ?(Z|UTC|[+-](0\d|1[0-4])(:?[0-5]\d)?)"
MONTHS = "jan(?:uary)? feb(?:ruary)? mar(?:ch)? apr(?:il)? may june? july? aug(?:ust)? sep(?:t|tember)? oct(?:ober)? "
MONTHS += "nov(?:ember)? dec(?:ember)?"
MONTH = f"(?i:{MONTHS.replace(' ', '|')})"
# Dates that can mean only one day, and the steps that make them ISO. Arrow and Spark both take these patterns.
CLEAR_DATE = rf"(\d{{4}}[-/.]\d\d?[-/.]\d\d?|\d\d?[- ]{MONTH}[- ]\d{{4}}|{MONTH} \d\d?,? \d{{4}})({CLOCK}({ZONE})?)?"
TO_ISO = (
    (rf"^({MONTH}) (\d\d?),? (\d{{4}})", r"\2 \1 \3"),
    *((rf"^(\d\d?)[- ](?i:{name})[- ](\d{{4}})", rf"\2-{n}-\1") for n, name in enumerate(MONTHS.split(), 1)),
    (r"^(\d{4})[-/.](\d\d?)[-/.](\d\d?)", r"\1-0\2-0\3"),
    (r"^(\d{4})-0?(\d\d)-0?(\d\d)", r"\1-\2-\3"),
)
OTHER_DATE = (
    rf"(\d\d?[-/.]\d\d?[-/.]\d{{4}}|\d{{4}}[-/.]\d\d?[-/.]\d\d?|\d\d?/\d\d?/\d\d"
    rf"|\d\d?[- ]{MONTH}[- ]\d{{2,4}}|{MONTH} \d\d?,? \d{{4}})([T ,]+\d\d?:\d\d.*)?"
)
CURRENCY = r"[$€£¥₹]"
NUMBERS = {"whole", "long", "padded", "huge", "pointed", "fraction", "grouped"}
TIMES = {"date", "timestamp_ntz", "timestamp"}
NOT_A_RECORD = re.compile(r"(grand |sub)?totals?:?|sum:?|#[a-z/0]+[!?]", re.IGNORECASE)


def group_marks(decimal: str) -> str:
    """A pattern for what may stand between thousands."""
    return "[" + ("," if decimal == "." else ".") + " '\u00a0\u202f]"


def _forms(decimal: str | None) -> dict[str, str]:
    """A cell has the first form that it matches. Thousands are read only where the user has given a locale."""
    point = re.escape(decimal or ".")
    grouped = {"grouped": rf"[+-]?[1-9]\d{{0,2}}({group_marks(decimal)}\d{{3}})+({point}\d*)?"} if decimal else {}
    return {
        "whole": r"[+-]?(0|[1-9]\d{0,14})",
        "padded": r"[+-]?0\d+",
        "long": rf"[+-]?[1-9]\d{{15,18}}({point}0+)?",
        "huge": r"\d+",
        "pointed": rf"[+-]?\d{{1,15}}{point}0+",
        "fraction": rf"[+-]?((\d+{point}?\d*|{point}\d+)([eE][+-]?\d+)?|(?i:inf|infinity))",
        **grouped,
        "missing": MISSING,
        "boolean": "(?i:true|false)",
        "date": DAY,
        "timestamp_ntz": DAY + CLOCK,
        "timestamp": DAY + CLOCK + ZONE,
        "respelt": CLEAR_DATE,
        "other_date": OTHER_DATE,
        "comma_decimal": r"[+-]?(\d+|\d{1,3}([. '\x{a0}\x{202f}]\d{3})+),\d+([eE][+-]?\d+)?",
        "point_decimal": r"[+-]?(\d{1,3}([,'\x{a0}\x{202f}]\d{3})+(\.\d+)?|\d+\.\d+)",
        "dressed": rf"[-−(]?{CURRENCY} ?-?[\d.,]+\)?|[-−]?[\d.,]+\s?({CURRENCY}|%)|\([\d.,]+\)|−[\d.,]+|[\d.,]+-"
        r"|-?[\d,]+\.\d+ ?\pL{1,4}",
        "undecoded": r"(?s).*\x{fffd}.*",
        "closing_quote": '([^"]|"")*"',
    }


@dataclass
class CellForms:
    """How many cells of a column have each form, and the least cell of each form as an example."""

    counts: Counter[str] = field(default_factory=Counter)
    examples: dict[str, str] = field(default_factory=dict)

    def note(self, form: str, count: int, example: str) -> None:
        self.counts[form] += count
        self.examples[form] = min(example, self.examples.get(form, example))

    def add(self, cells: pa.Array, decimal: str | None) -> None:
        rest = pc.utf8_trim(cells.drop_null(), " ")
        rest = rest.filter(pc.not_equal(rest, ""))
        for form, pattern in {**_forms(decimal), "text": "(?s).*"}.items():
            if not len(rest):
                return
            matches = pc.match_substring_regex(rest, f"^(?:{pattern})$")
            found, rest = rest.filter(matches), rest.filter(pc.invert(matches))
            if form == "respelt" and len(found):
                self.add(reduce(lambda text, step: pc.replace_substring_regex(text, *step), TO_ISO, found), decimal)
            if form in TIMES and (wrong := _impossible_days(found)):
                self.note("text", 1, min(wrong))
            if len(found):
                overflows = form == "long" and not _fits_64_bits(found)
                self.note("huge" if overflows else form, len(found), pc.min(found).as_py()[:200])

    @property
    def forms(self) -> set[str]:
        """Those of the cells that hold a value. A respelt date is also counted in its ISO form."""
        return set(self.counts) - {"missing", "respelt"}

    def among(self, forms: set[str]) -> int:
        return sum(self.counts[form] for form in forms)


def _fits_64_bits(cells: pa.Array) -> bool:
    try:
        pc.replace_substring_regex(cells, r"^\+|[.,]0+$", "").cast(pa.int64())
    except pa.ArrowInvalid:
        return False
    return True


def _impossible_days(cells: pa.Array) -> list[str]:
    wrong = []
    for day in pc.utf8_slice_codeunits(cells, 0, 10).unique().to_pylist():
        try:
            date.fromisoformat(day)
        except ValueError:
            wrong.append(day)
    return wrong


def column_type(cell_forms: CellForms, name: str, uri: str, known: str | None = None) -> str:
    """The Spark type that holds every cell exactly, or an error where text would be a misreading.

    `known` is the model's type for the column, or "day" for the time column of a night, whose stray cells become null.
    """
    forms = cell_forms.forms
    if known == "day" and forms & TIMES and not forms <= TIMES | {"other_date"}:
        forms &= TIMES
    if known == "number" and forms <= NUMBERS | {"boolean"} and forms & {"padded", "huge", "boolean"}:
        return "boolean" if forms == {"boolean"} else "double"
    if not forms:
        return "double"
    if forms <= NUMBERS:
        # 12.0 is a double, unless a double would round the long ids beside it.
        if forms & {"fraction", "grouped"} or ("pointed" in forms and not forms & {"long", "huge"}):
            return "double"
        return "string" if forms & {"padded", "huge"} else "bigint"
    if forms <= TIMES:
        return next(form for form in ("timestamp", "timestamp_ntz", "date") if form in forms)
    if forms == {"boolean"}:
        return "boolean"
    if known != "ignored":
        _refuse_misreading(cell_forms, forms, name, uri, known)
    return "string"


def _refuse_misreading(cell_forms: CellForms, forms: set[str], name: str, uri: str, known: str | None) -> None:
    is_typed = known in ("number", "time")

    def message(form: str, problem: str) -> str:
        as_text = f" If the column really is text, add --csv-option {shlex.quote('text=' + name)}."
        return f"Column {name!r} of {uri} holds {cell_forms.examples[form]!r}, {problem}.{'' if is_typed else as_text}"

    if "other_date" in forms and forms <= TIMES | {"other_date"}:
        way_out = "--csv-option dateFormat=d/M/yyyy or --csv-option 'timestampFormat=d/M/yyyy H:mm:ss'"
        raise RarecutError(message("other_date", f"a date that is not ISO. Give its pattern, as in {way_out}"))
    spelt = forms - NUMBERS
    if spelt <= {"comma_decimal", "point_decimal"}:
        form = "point_decimal" if "point_decimal" in spelt else "comma_decimal"
        commas = "--csv-option locale=de-DE if commas mark decimals"
        points = "--csv-option locale=en-US if points mark decimals"
        ways = [points, commas] if form == "point_decimal" else [commas, points]
        raise RarecutError(message(form, f"a number in a local style. Use {', or '.join(ways)}, and one style only"))
    if spelt <= {"comma_decimal", "point_decimal", "dressed"}:
        raise RarecutError(message("dressed", "a number with a unit or an unusual sign. Write it plainly, as -12.5"))
    usual, what = max((NUMBERS, "numbers"), (TIMES, "dates"), key=lambda family: cell_forms.among(family[0]))
    if is_typed:
        usual, what = (NUMBERS | {"boolean"}, "numbers") if known == "number" else (TIMES, "dates")
    elif cell_forms.among(usual) < cell_forms.among(forms - usual):
        return
    stray = min(forms - usual)
    advice = message(stray, f"among {what}. Mend the cell, or delete its row if that is a total, units or a header")
    # Whole numbers beside a few words are often codes, such as seat 12 and seat 12A.
    example = cell_forms.examples[stray]
    no_codes = is_typed or what == "dates" or forms & {"pointed", "fraction"}
    if no_codes or example == name or NOT_A_RECORD.fullmatch(example):
        raise RarecutError(advice + " If it stands for a gap, add --csv-option nullValue= and the word.")
    warnings.warn(advice + " It is read as text.", RarecutWarning, stacklevel=2)
