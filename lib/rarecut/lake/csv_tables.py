"""CSV files as typed frames: Spark splits them into text, one pass surveys it, and casts do the rest."""

import logging
import re
import warnings
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence

import pyarrow as pa
from pyspark.sql import Column, DataFrame, SparkSession
from pyspark.sql import functions as F
from pyspark.sql.types import StringType, StructField, StructType

from rarecut.errors import DataNotReadyError, RarecutError, RarecutWarning, suggestion
from rarecut.lake.csv_cells import MISSING, TIMES, ZONE, CellForms, column_type, group_marks
from rarecut.lake.csv_layout import checked_options, encoding_error, header_error, read_layout
from rarecut.lake.names import column, explained, literal_path, spark_path

RAGGED = "_rarecut_ragged"  # the text of a row with too many or too few fields


def read_csv(spark: SparkSession, uri: str, parts: Sequence[str], given: Mapping[str, object], zone: str) -> DataFrame:
    """Read the files `parts`, which make up the table `uri`."""
    options = checked_options(given)
    options["sep"], names = _shared_layout(uri, parts, options)
    logging.getLogger(__name__).info("Checking the CSV")
    with explained(f"read {uri}", "Check each --csv-option."):
        text = _as_text(spark, uri, parts, len(names), options)
        decimal = _decimal_mark(spark, options["locale"]) if "locale" in options else None
        tallies = _survey(text, decimal)
    if (ragged := tallies[RAGGED]).counts and "mode" not in options:
        raise RarecutError(
            f"{ragged.counts.total()} row(s) of {uri} do not have the header's {len(names)} fields, such as "
            f"{min(ragged.examples.values())!r}. Delete titles and notes, and quote any value that holds "
            f"{options['sep']!r}. For line breaks inside quotes, add --csv-option multiLine=true; for quotes written "
            "as \\\", --csv-option 'escape=\\'."
        )
    # pandas leaves the first column, its index, unnamed.
    if unnamed := [n for n, name in enumerate(names) if n and not name and tallies[f"_c{n}"].counts]:
        raise header_error(uri, f"column {unnamed[0] + 1} has values and no name")
    as_text = _text_columns(names, options) if any(tally.counts for tally in tallies.values()) else names
    columns = []
    for position, name in enumerate(names):
        source = f"_c{position}"
        tally = tallies[source]
        if "undecoded" in tally.counts and "encoding" not in options:
            raise encoding_error(uri, f"column {name!r} holds {tally.examples['undecoded']!r}")
        if not name and not tally.counts:
            continue  # a separator at the end of each line
        if name in as_text:
            typed = F.col(source)
        elif (dates := _patterned_dates(text, source, tally, options, name)) is not None:
            typed = dates
        else:
            typed = _cast(F.col(source), column_type(tally, name or source, uri), decimal, zone)
        columns.append(typed.alias(name or source))
    return text.select(*columns, *map(column, text.columns[len(names) + 1 :]))


def _shared_layout(uri: str, parts: Sequence[str], options: Mapping[str, str]) -> tuple[str, list[str]]:
    layouts = {part: layout for part in parts if (layout := read_layout(part, options))[1]}
    if not layouts:
        raise DataNotReadyError(f"{uri} is empty: it has not even a header. Export it again.")
    first = next(iter(layouts))
    sep, names = layouts[first]
    for part, layout in layouts.items():
        if layout != (sep, names):
            raise RarecutError(f"{part} and {first} have different headers. Give all files the same, in one order.")
    lowercase = [name.lower() for name in names]
    if repeated := [name for name in names if name and lowercase.count(name.lower()) > 1]:
        raise header_error(uri, f"it names {repeated[0]!r} more than once")
    return sep, names


def _as_text(spark: SparkSession, uri: str, parts: Sequence[str], width: int, options: Mapping[str, str]) -> DataFrame:
    """The columns _c0 and onwards, RAGGED, then any partition columns. Empty rows are left out."""
    cells = [f"_c{position}" for position in range(width)]
    schema = StructType([StructField(name, StringType()) for name in [*cells, RAGGED]])
    own = {"mode": "PERMISSIVE", "inferSchema": "false", "columnNameOfCorruptRecord": RAGGED}
    if all(part.startswith(uri + "/") for part in parts):
        own["basePath"] = spark_path(uri)
    text = spark.read.options(**{**options, **own}).csv([literal_path(part) for part in parts], schema=schema)
    if options.get("mode", "").upper() == "DROPMALFORMED":
        text = text.where(F.col(RAGGED).isNull())
    return text.where(F.trim(F.concat_ws("", *cells)) != "")


def _decimal_mark(spark: SparkSession, locale: str) -> str:
    probe = F.from_csv(F.lit("1,5"), "x decimal(3,1)", {"sep": ";", "locale": locale})["x"] == 1.5
    return "," if spark.range(1).select(probe).collect()[0][0] else "."


def _survey(text: DataFrame, decimal: str | None) -> dict[str, CellForms]:
    names = text.columns[: text.columns.index(RAGGED) + 1]

    def survey_partition(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        tallies = {name: CellForms() for name in names}
        for batch in batches:
            for name, tally in tallies.items():
                tally.add(batch[name], decimal)
        found = [(name, form, n, t.examples[form]) for name, t in tallies.items() for form, n in t.counts.items()]
        if found:
            yield pa.record_batch(list(map(list, zip(*found, strict=True))), ["name", "form", "cells", "example"])

    partial = text.select(names).mapInArrow(survey_partition, "name string, form string, cells long, example string")
    tallies: dict[str, CellForms] = defaultdict(CellForms)
    for name, *finding in partial.groupBy("name", "form").agg(F.sum("cells"), F.min("example")).collect():
        tallies[name].note(*finding)
    return tallies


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
    text: DataFrame, source: str, tally: CellForms, options: Mapping[str, str], name: str
) -> Column | None:
    """The column as dates or times, if its cells follow the user's dateFormat or timestampFormat."""
    forms = set(tally.counts) - {"missing"}
    patterns = {key: options[key] for key in ("dateFormat", "timestampFormat") if key in options}
    if not patterns or not forms or forms <= TIMES:
        return None
    cell = _filled(F.col(source))
    misfit = None
    for key, pattern in patterns.items():
        zoned = bool(re.search(r"[VzOXxZ]", re.sub(r"'[^']*'", "", pattern)))
        kind = "date" if key == "dateFormat" else "timestamp" if zoned else "timestamp_ntz"
        reading = {"sep": "\x1f", "dateFormat": pattern, "timestampFormat": pattern, "timestampNTZFormat": pattern}
        parsed = F.from_csv(cell, f"x {kind}", {**reading, "enableDateTimeParsingFallback": "false"})["x"]
        with explained(f"use --csv-option {key}={pattern}", "Give a pattern such as d/M/yyyy H:mm:ss."):
            misfit = text.where(cell.isNotNull() & parsed.isNull()).select(cell).first()
        if misfit is None:
            return parsed
    if misfit and "other_date" in forms and forms <= TIMES | {"other_date"}:
        tried = " or ".join(f"{key}={pattern}" for key, pattern in patterns.items())
        raise RarecutError(f"Column {name!r} holds {misfit[0]!r}, which does not fit {tried}. Mend that --csv-option.")
    return None


def _filled(cell: Column) -> Column:
    return F.when(~F.trim(cell).rlike(f"^({MISSING})?$"), F.trim(cell))


def _cast(cell: Column, kind: str, decimal: str | None, zone: str) -> Column:
    if kind == "string":
        return cell
    value = _filled(cell)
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
