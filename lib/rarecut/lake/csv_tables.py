"""CSV files as typed frames: Spark splits them into text, one pass surveys it, and casts do the rest."""

import logging
import re
import warnings
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping

import pyarrow as pa
from pyspark.sql import Column, DataFrame, SparkSession
from pyspark.sql import functions as F
from pyspark.sql.types import StringType, StructField

from rarecut.columns.keys import QUEUE_KEY
from rarecut.errors import RarecutError, RarecutWarning, option, suggestion
from rarecut.lake import csv_cells as cells
from rarecut.lake.csv_cells import COMMA, FORMS, POINT, SPACES, TIMES, CellForms, column_type, csv_option, style_of
from rarecut.lake.csv_layout import Layout, breaks_lines, checked_options, encoding_error, header_error, shared_layout
from rarecut.lake.listing import Listing, ReadRequest
from rarecut.lake.names import column, explained, literal_path
from rarecut.model.csv_reading import column_metadata

RAGGED = "_rarecut_ragged"  # the text of a row with too many or too few fields
DEFAULTS = {"header": "true", "escape": '"', "ignoreLeadingWhiteSpace": "true", "ignoreTrailingWhiteSpace": "true"}
ONE_STRICT_FIELD = {"sep": "\x1f", "enableDateTimeParsingFallback": "false"}


def read_csv(spark: SparkSession, listing: Listing, given: Mapping[str, object], request: ReadRequest) -> DataFrame:
    """The listed files, as one table."""
    uri, given = listing.uri, checked_options(given)
    options = DEFAULTS | request.trained.options | given
    layout = shared_layout(uri, listing.parts, options, request.columns)
    options["sep"], names = layout.sep, layout.names
    logging.getLogger(__name__).info("Checking the CSV")
    with explained(f"read {uri}", f"Check {option('csv_options')}."):
        mark = _decimal_mark(spark, options["locale"]) if "locale" in options else None
        surveyed = _survey(text := _as_text(spark, listing, layout, options))
        # Spark cannot split a file whose values span lines among tasks, so it is told of those only on evidence.
        is_torn = surveyed[RAGGED].counts or any("closing_quote" in forms.counts for forms in surveyed.values())
        if is_torn and "multiLine" not in options and breaks_lines(listing.parts, options):
            surveyed = _survey(text := _as_text(spark, listing, layout, options | {"multiLine": "true"}))
    if (ragged := surveyed[RAGGED]).counts and "mode" not in options:
        escape = csv_option("escape", "\\")
        raise RarecutError(
            f"{ragged.among({*FORMS})} row(s) of {uri} do not have the header's {len(names)} fields, such as "
            f"{min(ragged.examples.values())!r}. Delete notes and totals, quote any value that holds "
            f'{options["sep"]!r}, and close every quote. For quotes written as \\", add {escape}.'
        )
    # pandas leaves the first column, its index, unnamed.
    if unnamed := [n for n, name in enumerate(names) if n and not name and surveyed[f"_c{n}"].counts]:
        raise header_error(uri, f"column {unnamed[0] + 1} has values and no name")
    sources = {name or f"_c{n}": f"_c{n}" for n, name in enumerate(names) if name or surveyed[f"_c{n}"].counts}
    table = {name: surveyed[source] for name, source in sources.items()}
    as_text = _text_columns(names, options) if any(forms.counts for forms in table.values()) else names
    garbled = "" if "encoding" in given else "decoded_twice" if "encoding" in options else "undecoded"

    types, values, styles = {}, {}, {}
    for name, cell_forms in table.items():
        known = request.type_of(name)
        if garbled in cell_forms.counts and known != "ignored":
            raise encoding_error(uri, f"column {name!r} holds {cell_forms.examples[garbled]!r}")
        if request.gives_days(name) and known in (None, "time", "ignored"):
            known = "day"
        if known == "text" or (name in as_text and known not in ("number", "time")):
            continue
        if (dates := _patterned_dates(text, sources[name], cell_forms, options, name, known)) is not None:
            values[name] = dates
        else:
            is_number = cell_forms.forms == {"grouped"} and (mark or name.lower() in request.trained.styles)
            types[name] = column_type(cell_forms, name, uri, "number" if is_number else known)
    typed = {name: table[name] for name, held in types.items() if held != "string"}
    for name, cell_forms in typed.items():
        try:
            styles[name] = style_of(name, typed, request.trained.styles, mark, layout.sep, uri)
            values[name] = _cast(F.col(sources[name]), cell_forms, types[name], styles[name], request.timezone)
        except RarecutError:
            if request.type_of(name) != "ignored" or request.gives_days(name):  # else it may stay text
                raise
    columns = []  # those of a night are published, so only others carry notes for a model
    for name, source in sources.items():
        # Never the bare cell: for each column that is only renamed, Spark's constraint propagation would double its
        # copies of the condition that drops empty rows.
        value = values.get(name, F.when(F.btrim(source, F.lit(SPACES)) != "", F.col(source)))
        notes = {} if request.types else column_metadata(request.trained.options | given, styles.get(name))
        columns.append(value.alias(name, metadata=notes))
    partitions = [column(field.name) for field in listing.partitions if field.name.lower() not in map(str.lower, names)]
    return text.select(*columns, *partitions)


def _as_text(spark: SparkSession, listing: Listing, layout: Layout, options: Mapping[str, str]) -> DataFrame:
    """The columns _c0 and onwards, RAGGED, then any partition columns. Titles and empty rows are left out."""
    fields = [f"_c{position}" for position in range(len(layout.names))]
    fixed = {"mode": "PERMISSIVE", "inferSchema": "false", "columnNameOfCorruptRecord": RAGGED}
    reader = listing.reader(spark, [StructField(name, StringType()) for name in [*fields, RAGGED]])
    text = reader.options(**{**options, **fixed}).csv([literal_path(part) for part in listing.parts])
    if options.get("mode", "").upper() == "DROPMALFORMED":
        text = text.where(F.col(RAGGED).isNull())
    # Spark skips one line and no more, so the others are known by their content.
    above = {re.sub(r'[\s"]', "", "".join(row[: len(fields)]), flags=re.ASCII) for row in layout.above}
    content = F.concat_ws("", *fields)
    if above:
        text = text.where(~F.regexp_replace(content, r'[\s"]', "").isin(sorted(above)))
    return text.where(F.btrim(content, F.lit(SPACES)) != "")


def _decimal_mark(spark: SparkSession, locale: str) -> str:
    probe = F.from_csv(F.lit("1,5"), "x decimal(3,1)", {"sep": ";", "locale": locale})["x"] == 1.5
    return COMMA if spark.range(1).select(probe).collect()[0][0] else POINT


def _survey(text: DataFrame) -> dict[str, CellForms]:
    names = text.columns[: text.columns.index(RAGGED) + 1]

    def survey_partition(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        table = {name: CellForms() for name in names}
        for batch in batches:
            for name, cell_forms in table.items():
                cell_forms.add(batch[name])
        if rows := [(name, form, n, t.examples[form]) for name, t in table.items() for form, n in t.counts.items()]:
            yield pa.record_batch(list(map(list, zip(*rows, strict=True))), ["name", "form", "cells", "example"])

    partial = text.select(names).mapInArrow(survey_partition, "name string, form string, cells long, example string")
    surveyed: dict[str, CellForms] = defaultdict(CellForms)
    for name, form, count, example in partial.groupBy("name", "form").agg(F.sum("cells"), F.min("example")).collect():
        surveyed[name].counts[form], surveyed[name].examples[form] = count, example
    return surveyed


def _text_columns(names: list[str], options: Mapping[str, str]) -> list[str]:
    # A queue's dates and amounts are as some spreadsheet saved them, and nothing reads those.
    if options.get("inferSchema") == "false" or QUEUE_KEY in map(str.lower, names):
        return names
    given = options.get("text", "")
    # One setting serves the input and its label table, so only a near miss is a mistake.
    request = [given] if given in names else [name.strip() for name in given.split(",") if name]
    for name in set(request) - set(names):
        if (hint := suggestion(name, names)).startswith("Did"):
            warnings.warn(f"{csv_option('text', name)} names no column. {hint}", RarecutWarning, stacklevel=2)
    return request


def _patterned_dates(
    text: DataFrame, source: str, cell_forms: CellForms, options: Mapping[str, str], name: str, known: str | None
) -> Column | None:
    """The column as dates or times, if its cells follow the user's dateFormat or timestampFormat."""
    patterns = {key: options[key] for key in ("dateFormat", "timestampFormat") if key in options}
    if not patterns or known == "number" or cell_forms.counts.keys() <= TIMES | {"ISO", "missing"}:
        return None
    cell, needs_pattern = _filled(F.col(source)), cell_forms.among({"other_date", "either order", *cells.ORDERS})
    # A night's time column may hold stray words, which leave their rows undated.
    is_lenient = known == "day" and cell_forms.forms & {"other_date", *TIMES}
    must_fit = cell.rlike(f"^({cells.DAY_FORM}|{cells.OTHER_DATE})$") if is_lenient else cell.isNotNull()
    for key, pattern in patterns.items():
        zoned = bool(re.search(r"[VzOXxZ]", re.sub(r"'[^']*'", "", pattern)))
        held = "date" if key == "dateFormat" else "timestamp" if zoned else "timestamp_ntz"
        # Spark 3.5 raises at a misfit that its legacy parser would take. To that parser an empty [] is text to match.
        reading = dict.fromkeys(["dateFormat", "timestampFormat", "timestampNTZFormat"], pattern + "[]")
        parsed = F.from_csv(cell, f"x {held}", reading | ONE_STRICT_FIELD)["x"]
        with explained(f"use {csv_option(key, pattern)}", "Give a pattern such as d/M/yyyy H:mm:ss."):
            if (misfit := text.where(must_fit & parsed.isNull()).select(cell).first()) is None:
                return parsed
    if misfit and needs_pattern and known != "ignored" and (is_lenient or cell_forms.forms <= TIMES | {"other_date"}):
        tried = " or ".join(f"{key}={pattern}" for key, pattern in patterns.items())
        raise RarecutError(f"Column {name!r} holds {misfit[0]!r}, which does not fit {tried}. Mend that pattern.")
    return None


def _cast(cell: Column, cell_forms: CellForms, held: str, style: str | None, zone: str) -> Column:
    value = _filled(cell)
    if held in TIMES:
        return _as_iso(F.translate(value, SPACES, " " * len(SPACES)), cell_forms, held, style, zone).cast(held)
    if held == "double" and "boolean" in cell_forms.forms:
        value = F.when(F.lower(value) == "true", "1").when(F.lower(value) == "false", "0").otherwise(value)
    if "negative" in cell_forms.counts:
        value = F.regexp_replace(value, f"^(?:{FORMS['negative']})$", "-$1$2$3")
    if cell_forms.forms - {"whole", "boolean"}:
        value = F.translate(value, (",." if style == COMMA else ".,") + cells.GROUP_MARKS, ".")
    return (F.substring_index(value, ".", 1) if held == "bigint" else value).cast(held)


def _as_iso(value: Column, cell_forms: CellForms, held: str, order: str | None, zone: str) -> Column:
    patterns = cell_forms.counts.keys() & cells.DAY_PATTERNS.values() | ({order} if order else set())
    if patterns or cell_forms.forms - TIMES:
        day, clock = (
            F.regexp_extract(value, f"^({cells.DAY_FORM})({cells.CLOCK}({cells.ZONE})?)?$", n) for n in (1, 2)
        )
        day = F.regexp_replace(day, r"(?<=\pL{3})\pL*\W+|\W+", "-")
        parsed = F.coalesce(*(F.try_to_timestamp(day, F.lit(pattern)) for pattern in sorted({*patterns, "yyyy-M-d"})))
        value = F.concat(parsed.cast("date").cast("string"), clock)
    if held != "timestamp":
        return value
    # Spark takes a zone only after seconds.
    value = F.regexp_replace(F.regexp_replace(value, r"^(.{10})$", "$1 00:00"), r"^(.{11}\d+:\d\d)(?!:)", "$1:00")
    return F.regexp_replace(value, r"^(.{11}[\d:.]+)$", f"$1 {zone}")


def _filled(cell: Column) -> Column:
    value = F.btrim(cell, F.lit(SPACES))
    return F.when(~value.rlike(f"^({cells.MISSING})?$"), value)
