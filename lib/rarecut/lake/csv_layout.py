"""A CSV file's options, separator and column names, from its first lines."""

import csv
import gzip
import io
import unicodedata
from collections import Counter
from collections.abc import Mapping
from contextlib import suppress
from itertools import islice

from rarecut.errors import RarecutError, suggestion
from rarecut.filesystem import files

HEAD_BYTES = 2**18
HEAD_ROWS = 50
SEPARATORS = (",", ";", "\t", "|")
SYNONYMS = {"delimiter": "sep", "charset": "encoding"}
# Spark's reader ignores an option that it does not know, so a typing slip would pass unseen. `text` is ours.
OPTIONS = (
    *("sep", "encoding", "quote", "escape", "comment", "header", "multiLine", "lineSep", "mode", "inferSchema"),
    *("nullValue", "emptyValue", "locale", "dateFormat", "timestampFormat", "text", "charToEscapeQuoteEscaping"),
    *("ignoreLeadingWhiteSpace", "ignoreTrailingWhiteSpace", "unescapedQuoteHandling", "maxColumns", *SYNONYMS),
    "maxCharsPerColumn",
)
DEFAULTS = {"header": "true", "escape": '"', "ignoreLeadingWhiteSpace": "true", "ignoreTrailingWhiteSpace": "true"}


def checked_options(given: Mapping[str, object]) -> dict[str, str]:
    """The defaults and the user's options, under one spelling each."""
    spelling = {name.lower(): SYNONYMS.get(name, name) for name in OPTIONS}
    options = dict(DEFAULTS)
    for key, value in given.items():
        if key.lower() not in spelling:
            hint = "For decimal commas, use locale=de-DE." if key == "decimal" else suggestion(key, OPTIONS)
            raise RarecutError(f"--csv-option {key} is not an option that rarecut can use. {hint}")
        name, text = spelling[key.lower()], str(value)
        if name in ("header", "multiLine", "inferSchema") or name.startswith("ignore"):
            text = text.lower()
            if text not in ("true", "false"):
                raise RarecutError(f"--csv-option {key}={value} is not a yes or no. Give true or false.")
        if (name in ("quote", "escape", "comment") and len(text) > 1) or (name == "sep" and not text):
            raise RarecutError(f"--csv-option {key}={value} has {len(text)} characters. Give one.")
        options[name] = text.replace("\\t", "\t") if name == "sep" else text
    return options


def encoding_error(uri: str, evidence: str) -> RarecutError:
    return RarecutError(
        f"{uri} is not text in the expected encoding: {evidence}. Save it as UTF-8, or name its encoding, as in "
        "--csv-option encoding=ISO-8859-1 (UTF-16 also needs --csv-option multiLine=true)."
    )


def header_error(uri: str, evidence: str) -> RarecutError:
    return RarecutError(
        f"The first line of {uri} does not look like its header: {evidence}. Delete any title above the column "
        "names, and give each column a name."
    )


def read_layout(uri: str, options: Mapping[str, str]) -> tuple[str, list[str]]:
    """The separator and the column names. A name is '' where the header has none, and an empty file has no names."""
    text = _head(uri, options)
    readings = {sep: _rows(text, sep, options) for sep in dict.fromkeys([options.get("sep", ","), *SEPARATORS])}
    if not all(readings.values()):
        return options.get("sep", ","), []

    def fit(sep: str) -> tuple[bool, int, int]:
        widths = [len(row) for row in readings[sep]]
        return widths[0] > 1, widths.count(widths[0]), widths[0]

    best = max(readings, key=fit)
    sep = options.get("sep", best)
    first = readings[sep][0]
    if len(first) == 1 and len(readings[best][0]) > 1:
        shown = best.replace("\t", "\\t")
        raise RarecutError(f"{uri} has no {sep!r} in its first line. Use --csv-option 'sep={shown}'.")
    if options["header"] == "false":
        return sep, [f"_c{position}" for position in range(len(first))]
    rivals = readings.values() if len(first) == 1 and "sep" not in options else [readings[sep]]
    usual = max(Counter(len(row) for row in rows[1:] or rows).most_common(1)[0][0] for rows in rivals)
    # Rows that are only a little wider than the header are more likely to hold unquoted separators.
    if usual > len(first) and (len(first) <= 2 or usual >= 2 * len(first)):
        raise header_error(uri, f"{sep.join(first)[:80]!r} has {len(first)} field(s) and most rows have {usual}")
    return sep, [unicodedata.normalize("NFC", name.strip()) for name in first]


def _head(uri: str, options: Mapping[str, str]) -> str:
    system, path = files.locate(uri)
    encoding = options.get("encoding", "UTF-8")
    try:
        with system.open(path, "rt", compression="infer", encoding=encoding, newline="") as file:
            lines = file.readlines(HEAD_BYTES)
    except LookupError:
        raise encoding_error(uri, f"no encoding is called {encoding!r}") from None
    except UnicodeError as error:
        raise encoding_error(uri, str(error)) from None
    except (EOFError, gzip.BadGzipFile) as error:
        raise RarecutError(f"{uri} cannot be unpacked: {error}. Export it again.") from None
    comment = options.get("comment")
    text = "".join(lines).removeprefix("\ufeff").replace(options.get("lineSep") or "\n", "\n")
    return "".join(line for line in io.StringIO(text, newline=None) if not (comment and line.startswith(comment)))


def _rows(text: str, sep: str, options: Mapping[str, str]) -> list[list[str]]:
    # The csv module takes one character for a separator, and Spark takes several.
    lines = io.StringIO(text.replace(sep, "\x1f"))
    quote = options.get("quote", '"') or None
    reader = csv.reader(lines, delimiter="\x1f", quotechar=quote, skipinitialspace=True)
    rows: list[list[str]] = []
    with suppress(csv.Error):  # a quote that never closes: the rows before it are enough
        filled = (row for row in reader if len(row) > 1 or "".join(row).strip())
        rows.extend([cell.replace("\x1f", sep) for cell in row] for row in islice(filled, HEAD_ROWS))
    return rows
