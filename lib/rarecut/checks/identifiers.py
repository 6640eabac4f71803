"""Columns that identify a row or a person, which a store must not keep, and codes that are stored as numbers."""

import re
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rarecut.arrays import Floats
from rarecut.errors import RarecutError, RarecutWarning, option

SAMPLE_ROWS = 2_000
ENOUGH_ROWS, UNIQUE_SHARE = 100, 0.95
MOST_VALUES = 0.9  # the share that must have a personal form
FEW_VALUES, MANY_VALUES = 3, 20  # fewer than the first is a flag, and fewer than the second may be a brand or a type

# Patterns for a name's lower-case words, joined by "_". They match its end: "billing_email", but not "email_domain".
_NUMBER = r"_?(id|key|no|nr|num|nbr|number|ref|token|uuid|guid)"
_PERSON = r"(customer|cust|client|user|member|person|patient|employee|(card_?|account_?)?holder|owner|payer|sender)"
_ACCOUNT = r"(account|acct|acc|card|cc|credit_?card)"
PERSONAL_TEXT = {
    "a person's name": rf"^(first|last|name)|(first|last|middle|full|given|family|maiden|sur|nick|f|l|{_PERSON})_?name"
    r"|name_(first|last|on_card)|forename",
    "an address": r"(street(_?name)?|address|addr)(_?line)?(_?\d)?|e_?mail|ip(_?v[46])?",
}
PERSONAL_NUMBERS = {
    "a person's number": rf"(ssn|social_?security|passport|nino|(tele|cell_?|mobile_?)?phone|mobile|tel|fax|msisdn|imei"
    rf"|drivers?_?licen[cs]e|national_?insurance)({_NUMBER})?|(national|tax|licen[cs]e){_NUMBER}",
    "an account or card number": rf"(iban|pan)({_NUMBER})?",
    "a date of birth": r"dob|birth_?(date|day)|date_?of_?birth",
}
PERSONAL_KEY = rf"({_PERSON}|{_ACCOUNT}|device){_NUMBER}"
BARE_PERSON = rf"^({_PERSON}|{_ACCOUNT}|login)"
ROW_KEY = r"id|key|uuid|guid|index|idx|ref|reference|no|nr|num|nbr|number|row|seq|serial|^unnamed_\d+|^c_?0|^"
# A name with one of these words is of a business, or of something that was measured about a person.
NOT_PERSONAL = re.compile(
    r"merchant|merch|shop|store|terminal|branch|atm|product|item|category|is|has|same|new|n|nb|count|per|since|age"
    r"|amount|amt|total|sum|balance|limit|price|cents|bytes|distance|score|(second|minute|hour|day|week|month|year)s"
    r"|time|timestamp|zip|(zip|post)code|postal"
)
PERSONAL_FORMS = {
    "an e-mail address": r"[^@\s]+@[^@\s]+\.\w+",
    "a person's number": r"\d{3}-\d\d-\d{4}|\+\d[\d ().-]{7,}|\(?\d{3}\)?[ .-]\d{3}[ .-]\d{4}",
    "an account or card number": r"[A-Z]{2}\d\d( ?[A-Z\d]){11,30}|\d{4}([ -][\d*Xx]{4}){3}",
    "an address": r"(\d{1,3}\.){3}\d{1,3}|\d+ .+ (?i:st|street|rd|road|ave|avenue|lane|ln|drive|dr|blvd|way)\b.*",
}
LONGEST_FORM = 200  # characters
LONG_NUMBER = 9  # digits, as in a social security number
TIME_DIGITS = re.compile(r"1\d{9}(\d{3}){0,3}|20\d\d[01]\d[0-3]\d(\d\d){1,3}")  # since the epoch, or as 202501311200
# The last word of a code's name, and words that make any name a quantity's.
CODE_WORD = re.compile(
    r"id|key|code|type|category|class|zip|(zip|post|pin)code|mcc|bin|sku"
    r"|terminal|merchant|store|shop|branch|device|card|account|customer|country|region|currency|channel"
)
QUANTITY_WORD = re.compile(
    r"n|nb|num|count|per|by|since|to|sum|total|mean|avg|min|max|amount|amt|price|cents|balance|limit|distance|score"
    r"|age|(second|minute|hour|day|week|month|year)s?|time|\d+[smhdw]"
)
LEAST_VALUES, LEAST_PEAK = 20, 200  # below these only a name can tell: ages and hours are uneven too
UNEVEN = 1.5  # the median of a chi-squared statistic that chance puts at 0.45


def identifiers(sample: pa.Table, unique_share: Callable[[str], float]) -> dict[str, str]:
    """What each identifying column holds, from up to SAMPLE_ROWS random rows.

    `unique_share` gives a column's distinct values over its known ones in the whole table, where a sample of a
    million merchants would show no repeat.
    """
    reasons = {}
    for name, column in zip(sample.column_names, sample.columns, strict=True):
        words, values = name_words(name), _as_texts(column)
        if len(set(values)) < FEW_VALUES or any(map(NOT_PERSONAL.fullmatch, words)):
            continue
        ending, is_text = _ending(words), _is_text(column.type)
        if reason := _by_name(ending, values, is_text) or _by_form(values):
            reasons[name] = reason
        elif (is_text or _ends(ROW_KEY, ending)) and _is_unique(values) and unique_share(name) >= UNIQUE_SHARE:
            reasons[name] = "a row's id"
    return reasons


def without_identifiers(features: Sequence[str], left_out: dict[str, str]) -> tuple[list[str], dict[str, Any]]:
    """The other features, and the entry for the summary."""
    kept = [name for name in features if name not in left_out]
    if not left_out:
        return kept, {}
    listed = ", ".join(f"{name!r} ({reason})" for name, reason in left_out.items())
    message = (
        f"Left out, as they identify a row or a person: {listed}. To use one, name it among {option('features')}; "
        f"{option('exclude')} leaves it out without this warning."
    )
    if not kept:
        raise RarecutError(f"No column is left to be a feature. {message}")
    warnings.warn(message, RarecutWarning, stacklevel=3)
    return kept, {"identifiers": left_out}


def may_identify(name: str, is_fractional: bool) -> bool:
    """Whether a column is worth a look. Whole numbers with gaps are often saved as floats, but keep their name."""
    patterns = (*PERSONAL_NUMBERS.values(), PERSONAL_KEY, BARE_PERSON, ROW_KEY)
    return not is_fractional or any(_ends(pattern, "_".join(name_words(name))) for pattern in patterns)


def identifiers_in_memory(table: pa.Table) -> dict[str, str]:
    names = [field.name for field in table.schema if may_identify(field.name, pa.types.is_floating(field.type))]
    drawn = np.random.default_rng(0).choice(len(table), min(len(table), SAMPLE_ROWS), replace=False)

    def unique_share(name: str) -> float:
        known = table[name].drop_null()
        return len(known.unique()) / len(known)

    return identifiers(table.select(names).take(drawn), unique_share) if names else {}


def named_as_personal(name: str) -> str | None:
    """What a column holds if its name alone is believed."""
    if any(map(NOT_PERSONAL.fullmatch, words := name_words(name))):
        return None
    patterns = (
        PERSONAL_TEXT | PERSONAL_NUMBERS | {"the id of a person, card or account": f"{PERSONAL_KEY}|{BARE_PERSON}"}
    )
    return next((reason for reason, pattern in patterns.items() if _ends(pattern, _ending(words))), None)


def holds_personal_number(word: str) -> bool:
    """By its form alone."""
    runs = (re.sub(r"\D", "", run) for run in re.findall(r"\d{12,}|\d{4}(?:[ -]\d{4,6}){2,3}", word))
    is_card = any(_is_card_number(digits) and not TIME_DIGITS.fullmatch(digits) for digits in runs)
    return is_card or any(re.fullmatch(form, word[:LONGEST_FORM]) for form in PERSONAL_FORMS.values())


def _ending(words: list[str]) -> str:
    return re.sub(r"_(hash|hashed|masked|sha\d*|md5)$", "", "_".join(words))


def _by_name(ending: str, values: list[str], is_text: bool) -> str | None:
    is_varied, is_long = len(set(values)) >= MANY_VALUES, np.median([len(value) for value in values]) >= 7
    for reason, pattern in PERSONAL_TEXT.items():
        if _ends(pattern, ending) and (is_text or is_long):
            return reason
    for reason, pattern in PERSONAL_NUMBERS.items():
        if _ends(pattern, ending) and ((is_varied and is_text) or (is_long and any(map(str.isdigit, values[0])))):
            return reason
    if _ends(PERSONAL_KEY, ending) or (is_varied and _ends(BARE_PERSON, ending)):
        return "the id of a person, card or account"
    return None


def _by_form(values: list[str]) -> str | None:
    distinct = set(values)
    for reason, form in PERSONAL_FORMS.items():
        if np.mean([bool(re.fullmatch(form, value[:LONGEST_FORM].strip())) for value in distinct]) >= MOST_VALUES:
            return reason
    # A quantity varies in its number of digits, or is round. An account's number does neither.
    numbers = [value for value in distinct if value.isdecimal() and not TIME_DIGITS.fullmatch(value)]
    if len(numbers) < max(MANY_VALUES, len(distinct) / 2) or np.mean([value[-1] == "0" for value in numbers]) > 0.5:
        return None
    widths = np.bincount([len(value) for value in numbers])
    is_one_width = widths.argmax() >= LONG_NUMBER and widths.max() >= 0.85 * len(numbers)
    if is_one_width or np.mean([_is_card_number(value) for value in numbers]) >= MOST_VALUES:
        return "an account or card number"
    return None


def _is_card_number(digits: str) -> bool:
    """By Luhn's check digit."""
    doubled = (sum(divmod(int(digit) * (1 + place % 2), 10)) for place, digit in enumerate(reversed(digits)))
    return 12 <= len(digits) <= 19 and sum(doubled) % 10 == 0


def _is_unique(values: list[str]) -> bool:
    return len(values) >= ENOUGH_ROWS and len(set(values)) >= UNIQUE_SHARE * len(values)


def _ends(pattern: str, name: str) -> bool:
    return bool(re.search(rf"(^|_)({pattern})$", name))


def _is_text(held: pa.DataType) -> bool:
    if pa.types.is_dictionary(held):
        return _is_text(held.value_type)
    return str(held) in ("string", "large_string", "string_view")


def _as_texts(column: pa.ChunkedArray) -> list[str]:
    """The known values. Fractions and arrays identify nobody, and give none."""
    if pa.types.is_nested(column.type):
        return []
    values = column.filter(pc.invert(pc.is_null(column, nan_is_null=True))).to_pylist()
    if pa.types.is_floating(column.type) or pa.types.is_decimal(column.type):
        return [str(int(value)) for value in values] if all(float(value).is_integer() for value in values) else []
    return [text for text in map(str, values) if text]


def name_words(name: str) -> list[str]:
    """In lower case, from snake case or camel case."""
    return re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name).lower())


def looks_like_code(name: str, values: Floats) -> bool:
    """Whole numbers with a code's name, or whose frequencies have nothing to do with their order."""
    values = values[~np.isnan(values)]
    words = name_words(name)
    if any(map(QUANTITY_WORD.fullmatch, words)) or (values != values.round()).any() or (np.abs(values) > 2**53).any():
        return False
    distinct, counts = np.unique(values, return_counts=True)
    last_word = next((word for word in reversed(words) if word not in ("no", "nr", "number")), "")
    if CODE_WORD.fullmatch(last_word):
        return len(distinct) > 2
    if len(distinct) < LEAST_VALUES or distinct[-1] < LEAST_PEAK or distinct[0] < -1:
        return False
    # Counts and amounts bunch at one end of their range, and prices at round numbers.
    middle = (np.median(values) - distinct[0]) / np.ptp(distinct)
    if not 0.15 < middle < 0.85 or np.mean((values % 5 == 0) | (values % 10 == 9)) > 0.7:
        return False
    # A quantity's next value is about as frequent as this one, to within chance and a gentle slope.
    pairs = counts[1:] + counts[:-1]
    return bool(np.median(np.diff(counts) ** 2 / (pairs + (0.1 * pairs) ** 2)) > UNEVEN)
