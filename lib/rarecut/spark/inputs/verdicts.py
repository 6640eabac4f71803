"""A queue's CSV, with the verdicts that people typed into it, as a label table."""

from collections.abc import Sequence

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from rarecut.columns.keys import NO, QUEUE_KEY, SCIENTIFIC, VERDICT, YES, ZERO_FRACTION, lost_digits, plain_label
from rarecut.errors import RarecutError
from rarecut.lake.csv_cells import MISSING, SPACES
from rarecut.lake.names import column, respelt
from rarecut.spark.inputs.columns import require_columns

FRAUD, HONEST = (*YES, "y", "fraud"), (*NO, "n", "not fraud", "honest", "genuine", "legit", "ok")
_ROUNDED = rf"{SCIENTIFIC}|^\d{{15}}0+$"  # a spreadsheet keeps 15 digits


def with_verdicts_as_labels(table: DataFrame, names: Sequence[str | None], positive: Sequence[str]) -> DataFrame:
    """Any other table is left as it is. `names` are those of the id, the label and any label time.

    A verdict is on the row that raised the alert, and an empty one is unknown. It arrives by the end of the next day,
    unless the table has the label time's column.
    """
    id, label, time = (*names, None)[:3]
    spelt = respelt(table.columns, [VERDICT, QUEUE_KEY])
    if not id or VERDICT not in spelt or (label in table.columns and QUEUE_KEY not in spelt):
        return table
    table = table.toDF(*spelt)
    require_columns(table, [None if QUEUE_KEY in spelt else id], "The label table")

    def text(name: str) -> Column:
        return F.btrim(column(name).cast("string"), F.lit(SPACES)) if name in spelt else F.lit(None).cast("string")

    # A spreadsheet changes ids, but not the key. A line that someone added has only its id.
    parts = (
        F.nullif(F.regexp_extract(text(QUEUE_KEY), r"^(?:([\d-]{10})|undated)#(.*)", n), F.lit("")) for n in (1, 2)
    )
    day, quoted_id = parts
    row = F.coalesce(F.url_decode(quoted_id), F.nullif(text(id), F.lit("")))
    word = F.regexp_replace(F.lower(text(VERDICT)), ZERO_FRACTION, "")
    word = F.when(~word.rlike(f"^'?({MISSING})?$"), word)
    kinds = [plain_label(name) for name in positive] or ["1"]
    meanings = dict.fromkeys(HONEST, "not " + " ".join(kinds) if positive else "0")
    meanings |= ({} if kinds[1:] else dict.fromkeys(FRAUD, kinds[0])) | dict(zip(kinds, kinds, strict=True))
    meaning = F.coalesce(*(F.when(word == typed, meant) for typed, meant in meanings.items()))

    faults = {
        "word": F.min(F.when(meaning.isNull(), text(VERDICT))),
        "rounded": F.min(F.when(quoted_id.isNull() & row.rlike(_ROUNDED) & F.lit("place" in spelt), row)),
    }
    by_row = table.where(word.isNotNull()).groupBy(row.alias("row"))
    found = by_row.agg(*(fault.alias(name) for name, fault in faults.items()), F.count_distinct(text(id)).alias("ids"))
    is_copied = (F.col("ids") > 1) & F.lit(QUEUE_KEY in spelt)
    for fault in found.where(F.coalesce(*faults).isNotNull() | is_copied).orderBy("row").take(1):
        if fault.word is not None:
            raise RarecutError(
                f"The verdict on {id} {fault.row} is {fault.word!r}. Type {' or '.join(kinds) if kinds[1:] else 'yes'} "
                "for a fraud and no for an honest one, or leave it empty."
            )
        if fault.rounded is not None:
            raise lost_digits(id, fault.rounded)
        raise RarecutError(
            f"Lines with different {id!r} have the same {QUEUE_KEY!r}, which names {fault.row}. Empty that cell in "
            "the line that was added."
        )
    columns = {id: row, label or VERDICT: meaning}
    if time:
        columns[time] = F.coalesce(F.nullif(text(time), F.lit("")), F.date_add(day.cast("date"), 1).cast("string"))
    return table.where(row.isNotNull() | word.isNotNull()).select(*(value.alias(n) for n, value in columns.items()))
