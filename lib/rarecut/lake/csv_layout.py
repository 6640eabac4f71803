"""A CSV file's options, and where its header is. DuckDB finds the separator."""

import csv
import gzip
import io
import re
import tempfile
import unicodedata
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping, Sequence
from contextlib import closing, suppress
from itertools import islice
from pathlib import Path
from statistics import mode
from typing import NamedTuple

from rarecut.errors import DataNotReadyError, RarecutError, suggestion
from rarecut.filesystem import files
from rarecut.lake.csv_cells import csv_option

HEAD_LINES = 100
MOST_TITLE_LINES = 20
VALUE = re.compile(r"[-+]?\d[\d.,:/ -]*")
SYNONYMS = {"delimiter": "sep", "charset": "encoding"}
# Spark's reader ignores an option that it does not know, so a typing slip would pass unseen. `text` is ours.
OPTIONS = (
    *("sep", "encoding", "quote", "escape", "comment", "header", "multiLine", "lineSep", "mode", "inferSchema", "text"),
    *("nullValue", "emptyValue", "locale", "dateFormat", "timestampFormat", "charToEscapeQuoteEscaping", "maxColumns"),
    *("ignoreLeadingWhiteSpace", "ignoreTrailingWhiteSpace", "unescapedQuoteHandling", "maxCharsPerColumn", *SYNONYMS),
)


def checked_options(given: Mapping[str, object]) -> dict[str, str]:
    """The user's options, under one spelling each."""
    spelling = {name.lower(): SYNONYMS.get(name, name) for name in OPTIONS}
    options = {}
    for key, value in given.items():
        if key.lower() not in spelling:
            hint = "For decimal commas, use locale=de-DE." if key == "decimal" else suggestion(key, OPTIONS)
            raise RarecutError(f"{csv_option(key, value)} is not an option that rarecut can use. {hint}")
        name, text = spelling[key.lower()], str(value)
        is_switch = name in ("header", "multiLine", "inferSchema") or name.startswith("ignore")
        if is_switch and (text := text.lower()) not in ("true", "false"):
            raise RarecutError(f"{csv_option(key, value)} is not a yes or no. Give true or false.")
        if (name in ("quote", "escape", "comment") and len(text) > 1) or (name == "sep" and not text):
            raise RarecutError(f"{csv_option(key, value)} has {len(text)} characters. Give one.")
        options[name] = text.replace("\\t", "\t").replace("\\x01", "\x01") if name == "sep" else text
    return options


def encoding_error(uri: str, evidence: str) -> RarecutError:
    return RarecutError(
        f"{uri} is not text in the expected encoding: {evidence}. Name its own, as in "
        f"{csv_option('encoding', 'UTF-8')} or {csv_option('encoding', 'ISO-8859-1')} (UTF-16 also needs "
        f"{csv_option('multiLine', 'true')})."
    )


def header_error(uri: str, evidence: str) -> RarecutError:
    return RarecutError(
        f"The first line of {uri} does not look like its header: {evidence}. Give each column a name, quote "
        "any value that holds the separator, and delete any title above the names."
    )


class Layout(NamedTuple):
    """A name is '' where the header has none. `above` holds the titles, and after them the header itself."""

    sep: str
    names: list[str]
    above: list[list[str]]


def shared_layout(uri: str, parts: Sequence[str], options: Mapping[str, str], asked: Sequence[str]) -> Layout:
    """The first file's, with the titles of all. `asked` are names that the header is expected to hold."""
    layouts: dict[str, Layout] = {}
    for part in parts:
        if layout := _read_layout(part, options, asked):
            layouts[part], options = layout, {**options, "sep": layout.sep}
    if not layouts:
        raise DataNotReadyError(f"{uri} is empty: it has not even a header. Export it again.")
    first, (sep, names, _) = next(iter(layouts.items()))
    if others := [part for part, layout in layouts.items() if layout.names != names]:
        raise RarecutError(f"{others[0]} and {first} have different headers. Give all files the same, in one order.")
    if repeated := [name for name in names if name and sum(name.lower() == other.lower() for other in names) > 1]:
        raise header_error(uri, f"it names {repeated[0]!r} more than once")
    return Layout(sep, names, [row for layout in layouts.values() for row in layout.above])


def _read_layout(uri: str, options: Mapping[str, str], asked: Sequence[str]) -> Layout | None:
    with closing(_lines(uri, options)) as all_lines:
        lines = list(islice(filter(str.strip, all_lines), HEAD_LINES))
    declared = re.fullmatch(r'"?sep=(.)"?[,;\t]*\n?', lines[0]) if lines else None
    given, top = options.get("sep") or (declared and declared[1]), int(bool(declared))
    if given and lines[top:] and given not in lines[top] and (other := _sniff(lines[top:], options)) != given:
        header, *rows = _rows(lines[top:], other, options) or [[""]]
        if 1 < len(header) == _usual(rows, len):
            way_out = csv_option("sep", repr(other)[1:-1])
            raise RarecutError(f"{uri} has no {given!r} in its first line. Use {way_out}.")
    for start in range(top, min(len(lines), MOST_TITLE_LINES)):
        sep = given or _sniff(lines[start:], options)
        header, *rows = _rows(lines[start:], sep, options) or [[""]]
        if options["header"] == "false":
            return Layout(sep, [f"_c{position}" for position in range(len(header))], [])
        if len(header) == 1 and not given:  # a title has no separator to sniff
            rows = _rows(lines[start + 1 :], _sniff(lines[start + 1 :], options), options)
        names = [unicodedata.normalize("NFC", name.strip()) for name in header]
        names = [name if name in asked else name.replace("\u00a0", " ") for name in names]
        if _is_title(names, rows, asked):
            continue
        if start > top and any(map(VALUE.fullmatch, names)) and not _matches(names, asked):
            break  # the rows have begun
        return Layout(sep, names, [*_rows(lines[:start], sep, options), header] if start else [])
    if not any(line.strip(",;|\t \n") for line in lines[top:]):
        return None
    raise header_error(uri, f"{lines[top].strip()[:80]!r} names fewer columns than most rows have")


def read_rows(uri: str, asked: Sequence[str]) -> list[list[str]]:
    """A small file's header and then its rows, as text. `asked` are names that the header is expected to hold."""
    options = {"header": "true", "escape": '"'}
    with suppress(DataNotReadyError):
        sep, names, above = shared_layout(uri, [uri], options, asked)
        rows = [row for row in _reader(_lines(uri, options), sep, options, strict=True) if _filled(row)]
        rows = [[cell.replace("\x1f", sep) for cell in row] for row in rows]
        return [names, *rows[max(sum(map(bool, map(_filled, above))), 1) :]]
    return []


def breaks_lines(parts: Sequence[str], options: Mapping[str, str]) -> bool:
    """Whether values span lines, with every quote closed as it should be: one left open would swallow rows."""
    with suppress(csv.Error):
        rows = (row for part in parts for row in _reader(_lines(part, options), options["sep"], options, strict=True))
        return sum("\n" in "".join(row) for row in rows) > 0
    return False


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
    if "\x01" in "".join(lines[:1]):  # Hive's, which DuckDB does not try
        return "\x01"
    import duckdb  # here, so that workers need not have it

    # Left to find titles and quotes too, it takes a header above decimal commas for a title, and trips on stray quotes.
    fixed = "quote = '', escape = '', comment = '', skip = 0, header = true, all_varchar = true"
    query = f"SELECT Delimiter, len(Columns) FROM sniff_csv(?, {fixed}, ignore_errors = ?)"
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


def _lines(uri: str, options: Mapping[str, str]) -> Generator[str, None, None]:
    """Without comments, and each ending in a line feed."""
    system, path = files.locate(uri)
    encoding, comment, end = options.get("encoding", "UTF-8"), options.get("comment"), options.get("lineSep") or "\n"
    try:
        with system.open(path, "rt", compression="infer", encoding=encoding, newline=None) as file:
            lines = (line for text in file for line in io.StringIO(text.removeprefix("\ufeff").replace(end, "\n")))
            yield from (line for line in lines if not (comment and line.startswith(comment)))
    except (LookupError, UnicodeError) as error:
        raise encoding_error(uri, str(error)) from None
    except (EOFError, gzip.BadGzipFile) as error:
        raise RarecutError(f"{uri} cannot be unpacked: {error}. Export it again.") from None


def _reader(lines: Iterable[str], sep: str, options: Mapping[str, str], strict: bool = False) -> Iterator[list[str]]:
    # The csv module takes one character for a separator, and Spark takes several.
    quote, escape = options.get("quote", '"') or None, options["escape"] if options["escape"] == "\\" else None
    text = (line.replace(sep, "\x1f") for line in lines)
    return csv.reader(text, delimiter="\x1f", quotechar=quote, escapechar=escape, skipinitialspace=True, strict=strict)


def _rows(lines: list[str], sep: str, options: Mapping[str, str]) -> list[list[str]]:
    rows: list[list[str]] = []
    with suppress(csv.Error):  # a quote that never closes: the rows before it are enough
        rows.extend([cell.replace("\x1f", sep) for cell in row] for row in _reader(lines, sep, options))
    return rows
