"""CSV files as typed frames: Spark splits them into text, one pass surveys it, and casts do the rest."""

import csv
import logging
import re
import warnings
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence

import pyarrow as pa
from pyspark.sql import Column, DataFrame, SparkSession
from pyspark.sql import functions as F
from pyspark.sql.types import StringType, StructField

from rarecut.errors import DataNotReadyError, RarecutError, RarecutWarning, suggestion
from rarecut.lake.csv_cells import (
    CLOCK,
    DAY,
    MISSING,
    OTHER_DATE,
    TIMES,
    TO_ISO,
    ZONE,
    CellForms,
    column_type,
    group_marks,
)
from rarecut.lake.csv_layout import (
    Layout,
    checked_options,
    encoding_error,
    header_error,
    quoted_line_breaks,
    read_layout,
)
from rarecut.lake.listing import Listing
from rarecut.lake.names import column, explained, literal_path
from rarecut.lake.wanted import Wanted

RAGGED = "_rarecut_ragged"  # the text of a row with too many or too few fields


def read_csv(spark: SparkSession, listing: Listing, given: Mapping[str, object], wanted: Wanted) -> DataFrame:
    """The listed files, as one table."""
    uri, options = listing.uri, checked_options(given)
    layout = _shared_layout(listing, options, wanted)
    options["sep"], names = layout.sep, layout.names
    logging.getLogger(__name__).info("Checking the CSV")
    with explained(f"read {uri}", "Check each --csv-option."):
        decimal = _decimal_mark(spark, options["locale"]) if "locale" in options else None
        text = _as_text(spark, listing, layout, options)
        forms_by_column = _survey(text, decimal)
        # Spark cannot split a file whose values span lines among tasks, so it is told of those only on evidence.
        is_torn = forms_by_column[RAGGED].counts or any(
            "closing_quote" in cell_forms.counts for cell_forms in forms_by_column.values()
        )
        if is_torn and "multiLine" not in options and _break_lines(listing.parts, options):
            text = _as_text(spark, listing, layout, options | {"multiLine": "true"})
            forms_by_column = _survey(text, decimal)
    if (ragged := forms_by_column[RAGGED]).counts and "mode" not in options:
        raise RarecutError(
            f"{ragged.counts.total()} row(s) of {uri} do not have the header's {len(names)} fields, such as "
            f"{min(ragged.examples.values())!r}. Delete notes and totals, quote any value that holds "
            f"{options['sep']!r}, and close every quote. For quotes written as \\\", add --csv-option 'escape=\\'."
        )
    # pandas leaves the first column, its index, unnamed.
    if unnamed := [n for n, name in enumerate(names) if n and not name and forms_by_column[f"_c{n}"].counts]:
        raise header_error(uri, f"column {unnamed[0] + 1} has values and no name")
    as_text = (
        _text_columns(names, options) if any(cell_forms.counts for cell_forms in forms_by_column.values()) else names
    )
    columns = []
    for position, name in enumerate(names):
        source = f"_c{position}"
        cell_forms, known = forms_by_column[source], wanted.type_of(name or source)
        if "undecoded" in cell_forms.counts and "encoding" not in options and known != "ignored":
            raise encoding_error(uri, f"column {name!r} holds {cell_forms.examples['undecoded']!r}")
        if not name and not cell_forms.counts:
            continue  # a separator at the end of each line
        if wanted.gives_days(name) and known in (None, "time", "ignored"):
            known = "day"
        if known == "text" or (name in as_text and known not in ("number", "time")):
            typed = F.col(source)
        elif (
            known != "number"
            and (dates := _patterned_dates(text, source, cell_forms, options, name, known)) is not None
        ):
            typed = dates
        else:
            kind = column_type(cell_forms, name or source, uri, known)
            typed = _cast(F.col(source), cell_forms, kind, decimal, wanted.timezone)
        columns.append(typed.alias(name or source))
    own = {name.lower() for name in names}
    return text.select(*columns, *(column(f.name) for f in listing.partitions if f.name.lower() not in own))


def _shared_layout(listing: Listing, options: Mapping[str, str], wanted: Wanted) -> Layout:
    """The first file's, with the titles of all."""
    first, shared = None, None
    for part in listing.parts:
        # Most folders need one sniff.
        known = {**options, "sep": shared.sep} if shared and len(shared.names) > 1 else options
        try:
            layout = read_layout(part, known, wanted.columns)
        except RarecutError:
            layout = read_layout(part, options, wanted.columns)
        if layout and not shared:
            first, shared = part, layout
        elif layout and shared:
            if layout != shared:
                raise RarecutError(f"{part} and {first} have different headers. Give all files the same, in one order.")
            shared.above.extend(layout.above)
    if not shared:
        raise DataNotReadyError(f"{listing.uri} is empty: it has not even a header. Export it again.")
    lowercase = [name.lower() for name in shared.names]
    if repeated := [name for name in shared.names if name and lowercase.count(name.lower()) > 1]:
        raise header_error(listing.uri, f"it names {repeated[0]!r} more than once")
    return shared


def _break_lines(parts: Sequence[str], options: Mapping[str, str]) -> bool:
    """Whether values span lines, with every quote closed as it should be: one left open would swallow rows."""
    try:
        return sum(quoted_line_breaks(part, options) for part in parts) > 0
    except csv.Error:
        return False


def _as_text(spark: SparkSession, listing: Listing, layout: Layout, options: Mapping[str, str]) -> DataFrame:
    """The columns _c0 and onwards, RAGGED, then any partition columns. Titles and empty rows are left out."""
    cells = [f"_c{position}" for position in range(len(layout.names))]
    own = {"mode": "PERMISSIVE", "inferSchema": "false", "columnNameOfCorruptRecord": RAGGED}
    reader = listing.reader(spark, [StructField(name, StringType()) for name in [*cells, RAGGED]])
    text = reader.options(**{**options, **own}).csv([literal_path(part) for part in listing.parts])
    if options.get("mode", "").upper() == "DROPMALFORMED":
        text = text.where(F.col(RAGGED).isNull())
    # Spark skips one line and no more, so the others are known by their content.
    above = {re.sub(r'[\s"]', "", "".join(row[: len(cells)]), flags=re.ASCII) for row in layout.above}
    content = F.concat_ws("", *cells)
    if above:
        text = text.where(~F.regexp_replace(content, r'[\s"]', "").isin(sorted(above)))
    return text.where(F.trim(content) != "")


def _decimal_mark(spark: SparkSession, locale: str) -> str:
    probe = F.from_csv(F.lit("1,5"), "x decimal(3,1)", {"sep": ";", "locale": locale})["x"] == 1.5
    return "," if spark.range(1).select(probe).collect()[0][0] else "."


def _survey(text: DataFrame, decimal: str | None) -> dict[str, CellForms]:
    names = text.columns[: text.columns.index(RAGGED) + 1]

    def survey_partition(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        forms_by_column = {name: CellForms() for name in names}
        for batch in batches:
            for name, cell_forms in forms_by_column.items():
                cell_forms.add(batch[name], decimal)
        found = [
            (name, form, n, t.examples[form]) for name, t in forms_by_column.items() for form, n in t.counts.items()
        ]
        if found:
            yield pa.record_batch(list(map(list, zip(*found, strict=True))), ["name", "form", "cells", "example"])

    partial = text.select(names).mapInArrow(survey_partition, "name string, form string, cells long, example string")
    forms_by_column: dict[str, CellForms] = defaultdict(CellForms)
    for name, *finding in partial.groupBy("name", "form").agg(F.sum("cells"), F.min("example")).collect():
        forms_by_column[name].note(*finding)
    return forms_by_column


def _text_columns(names: list[str], options: Mapping[str, str]) -> list[str]:
    if options.get("inferSchema") == "false":
        return names
    given = options.get("text", "")
    # One setting serves the input and its label table, so only a near miss is a mistake.
    wanted = [given] if given in names else [name.strip() for name in given.split(",") if name]
    for name in set(wanted) - set(names):
        if (hint := suggestion(name, names)).startswith("Did"):
            warnings.warn(f"--csv-option text={name} names no column. {hint}", RarecutWarning, stacklevel=2)
    return wanted


def _patterned_dates(
    text: DataFrame, source: str, cell_forms: CellForms, options: Mapping[str, str], name: str, known: str | None
) -> Column | None:
    """The column as dates or times, if its cells follow the user's dateFormat or timestampFormat."""
    forms = set(cell_forms.counts) - {"missing"}
    patterns = {key: options[key] for key in ("dateFormat", "timestampFormat") if key in options}
    if not patterns or not forms or forms <= TIMES:
        return None
    cell = _filled(F.col(source))
    # A night's time column may hold stray words, which leave their rows undated.
    is_lenient = known == "day" and forms & {"other_date", "respelt"}
    must_fit = cell.rlike(f"^{OTHER_DATE}$") if is_lenient else cell.isNotNull()
    misfit = None
    for key, pattern in patterns.items():
        zoned = bool(re.search(r"[VzOXxZ]", re.sub(r"'[^']*'", "", pattern)))
        kind = "date" if key == "dateFormat" else "timestamp" if zoned else "timestamp_ntz"
        reading = {"sep": "\x1f", "dateFormat": pattern, "timestampFormat": pattern, "timestampNTZFormat": pattern}
        parsed = F.from_csv(cell, f"x {kind}", {**reading, "enableDateTimeParsingFallback": "false"})["x"]
        with explained(f"use --csv-option {key}={pattern}", "Give a pattern such as d/M/yyyy H:mm:ss."):
            misfit = text.where(must_fit & parsed.isNull()).select(cell).first()
        if misfit is None:
            return parsed
    if misfit and known != "ignored" and "other_date" in forms and cell_forms.forms <= TIMES | {"other_date"}:
        tried = " or ".join(f"{key}={pattern}" for key, pattern in patterns.items())
        raise RarecutError(f"Column {name!r} holds {misfit[0]!r}, which does not fit {tried}. Mend that --csv-option.")
    return None


def _filled(cell: Column) -> Column:
    return F.when(~F.trim(cell).rlike(f"^({MISSING})?$"), F.trim(cell))


def _cast(cell: Column, cell_forms: CellForms, kind: str, decimal: str | None, zone: str) -> Column:
    if kind == "string":
        return cell
    value = _filled(cell)
    if kind == "double" and "boolean" in cell_forms.forms:
        value = F.when(F.lower(value) == "true", "1").when(F.lower(value) == "false", "0").otherwise(value)
    if kind in TIMES and "respelt" in cell_forms.counts:
        for pattern, replacement in TO_ISO:
            value = F.regexp_replace(value, pattern, replacement.replace("\\", "$"))
    if kind in TIMES and cell_forms.forms - TIMES:
        value = F.regexp_extract(value, f"^{DAY}({CLOCK}({ZONE})?)?$", 0)
        value = F.when(F.try_to_timestamp(F.substring(value, 1, 10)).isNotNull(), value)
    if kind in ("bigint", "double") and decimal:
        value = F.translate(F.regexp_replace(value, group_marks(decimal), ""), ",", ".")
    if kind == "bigint":
        value = F.substring_index(value, ".", 1)
    if kind.startswith("timestamp"):
        # Spark takes a zone only after seconds.
        value = F.regexp_replace(F.regexp_replace(value, r"^(.{10})$", "$1 00:00"), r"^(.{11}\d+:\d\d)(?!:)", "$1:00")
    if kind == "timestamp":
        value = F.when(value.rlike(rf":\d\d(\.\d+)?{ZONE}$"), value).otherwise(F.concat(value, F.lit(" " + zone)))
    return value.cast(kind)
