"""A CSV file's options, and where its header is. DuckDB finds the separator."""

import csv
import gzip
import io
import re
import tempfile
import unicodedata
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path
from statistics import mode

from rarecut.errors import RarecutError, suggestion
from rarecut.filesystem import files

HEAD_LINES = 100
MOST_TITLE_LINES = 20
VALUE = re.compile(r"[-+]?\d[\d.,:/ -]*")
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
        f"The first line of {uri} does not look like its header: {evidence}. Give each column a name, quote "
        "any value that holds the separator, and delete any title above the names."
    )


@dataclass(frozen=True)
class Layout:
    """A name is '' where the header has none. `above` holds the titles, and after them the header itself."""

    sep: str
    names: list[str]
    above: list[list[str]] = field(default_factory=list, compare=False)


def read_layout(uri: str, options: Mapping[str, str], asked: Sequence[str] = ()) -> Layout | None:
    """None for an empty file. `asked` are names that the header is expected to hold."""
    with _lines(uri, options) as all_lines:
        lines = list(islice(filter(str.strip, all_lines), HEAD_LINES))
    declared = re.fullmatch(r'"?sep=(.)"?[,;\t]*\n?', lines[0]) if lines else None
    given, top = options.get("sep") or (declared and declared[1]), int(bool(declared))
    if given and lines[top:] and given not in lines[top] and (other := _sniff(lines[top:], options)) != given:
        header, *rows = _rows(lines[top:], other, options) or [[""]]
        if 1 < len(header) == _usual(rows, len):
            shown = other.replace("\t", "\\t")
            raise RarecutError(f"{uri} has no {given!r} in its first line. Use --csv-option 'sep={shown}'.")
    for start in range(top, min(len(lines), MOST_TITLE_LINES)):
        sep = given or _sniff(lines[start:], options)
        header, *rows = _rows(lines[start:], sep, options) or [[""]]
        if options["header"] == "false":
            return Layout(sep, [f"_c{position}" for position in range(len(header))])
        if len(header) == 1 and not given:  # a title has no separator to sniff
            rows = _rows(lines[start + 1 :], _sniff(lines[start + 1 :], options), options)
        names = [unicodedata.normalize("NFC", name.strip()) for name in header]
        if _is_title(names, rows, asked):
            continue
        if start > top and any(map(VALUE.fullmatch, names)) and not _matches(names, asked):
            break  # the rows have begun
        return Layout(sep, names, [*_rows(lines[:start], sep, options), header] if start else [])
    if not any(line.strip(",;|\t \n") for line in lines[top:]):
        return None
    raise header_error(uri, f"{lines[top].strip()[:80]!r} names fewer columns than most rows have")


def quoted_line_breaks(uri: str, options: Mapping[str, str]) -> int:
    """How many rows of a file span lines. Raises csv.Error at a quote that does not close as it should."""
    with _lines(uri, options) as lines:
        return sum("\n" in "".join(row) for row in _reader(lines, options["sep"], options, strict=True))


def _is_title(names: list[str], rows: list[list[str]], asked: Sequence[str]) -> bool:
    if not any(names) or (not _matches(names, asked) and any(_matches(row, asked) > 1 for row in rows)):
        return True
    if _matches(names, asked) > 1:
        return False
    width = _usual(rows, len)
    # Rows that are only a little wider than the header are more likely to hold unquoted separators.
    is_narrow = width > len(names) and (len(names) <= 2 or width >= 2 * len(names))
    # A spreadsheet pads a title to the width of its table, and pandas leaves its index unnamed.
    is_padded = not names[-1] and _filled(names) <= 2 and _usual(rows, _filled) > _filled(names) + (not names[0])
    is_note = bool(rows) and names[0].startswith("# ") and (width != len(names) or ":" in names[0])
    return is_narrow or is_padded or is_note


def _matches(row: list[str], asked: Sequence[str]) -> int:
    return len({cell.strip().lower() for cell in row} & {name.lower() for name in asked})


def _filled(row: list[str]) -> int:
    return sum(bool(cell.strip()) for cell in row)


def _usual(rows: list[list[str]], measure: Callable[[list[str]], int]) -> int:
    return mode([measure(row) for row in rows if _filled(row)] or [0])


def _sniff(lines: list[str], options: Mapping[str, str]) -> str:
    import duckdb  # here, so that workers need not have it

    # Left to find titles, comments and quotes too, it drops the header of a file with decimal commas as a title,
    # and reads a file with one stray quote as one column.
    query = (
        "SELECT Delimiter, len(Columns) FROM sniff_csv(?, quote = '', escape = '', comment = '', skip = 0, "
        "header = true, all_varchar = true, ignore_errors = ?)"
    )
    quote = re.escape(options.get("quote") or '"')
    with tempfile.TemporaryDirectory() as folder, duckdb.connect() as database:
        head = Path(folder, "head.csv")
        head.write_text(re.sub(rf"(?<![^,;|\s]){quote}.*?{quote}(?![^,;|\s])", "text", "".join(lines)), "utf-8")
        for allows_ragged_rows in (False, True):
            with suppress(duckdb.InvalidInputException):
                ((sep, width),) = database.execute(query, [str(head), allows_ragged_rows]).fetchall()
                if width > 1:
                    return sep
    return ","


@contextmanager
def _lines(uri: str, options: Mapping[str, str]) -> Iterator[Iterator[str]]:
    """Without comments, and each ending in a line feed."""
    system, path = files.locate(uri)
    encoding, comment, end = options.get("encoding", "UTF-8"), options.get("comment"), options.get("lineSep") or "\n"
    try:
        with system.open(path, "rt", compression="infer", encoding=encoding, newline=None) as file:
            lines = (line for text in file for line in io.StringIO(text.removeprefix("\ufeff").replace(end, "\n")))
            yield (line for line in lines if not (comment and line.startswith(comment)))
    except LookupError:
        raise encoding_error(uri, f"no encoding is called {encoding!r}") from None
    except UnicodeError as error:
        raise encoding_error(uri, str(error)) from None
    except (EOFError, gzip.BadGzipFile) as error:
        raise RarecutError(f"{uri} cannot be unpacked: {error}. Export it again.") from None


def _reader(lines: Iterable[str], sep: str, options: Mapping[str, str], strict: bool = False) -> Iterator[list[str]]:
    # The csv module takes one character for a separator, and Spark takes several.
    quote, escape = options.get("quote", '"') or None, options["escape"] if options["escape"] == "\\" else None
    marked = (line.replace(sep, "\x1f") for line in lines)
    return csv.reader(
        marked, delimiter="\x1f", quotechar=quote, escapechar=escape, skipinitialspace=True, strict=strict
    )


def _rows(lines: list[str], sep: str, options: Mapping[str, str]) -> list[list[str]]:
    rows: list[list[str]] = []
    with suppress(csv.Error):  # a quote that never closes: the rows before it are enough
        rows.extend([cell.replace("\x1f", sep) for cell in row] for row in _reader(lines, sep, options))
    return rows
