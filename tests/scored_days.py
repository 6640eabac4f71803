"""Small scored frames, and what every format of output must do with them."""

from datetime import date
from pathlib import Path

import pytest
from pyspark.sql import functions as F

from rarecut import RarecutError, RarecutWarning
from rarecut.filesystem import files
from rarecut.lake import Days, Output, read_table

DAY_1, DAY_2, DAY_3 = (date(2025, 3, day) for day in (1, 2, 3))
BIG = 2**53 + 1


def scored(spark, count=2, version=1, **extra):
    """`extra` maps more columns to SQL expressions."""
    columns = {
        "id": f"id + {BIG}",
        "score": "0.5D",
        "flag_probability": "1D",
        "flagged": "true",
        "score_status": "'ok'",
        "model_version": str(version),
        "scorer_version": "1",
        **extra,
    }
    return spark.range(0, count, 1, 2).select(*(F.expr(sql).alias(name) for name, sql in columns.items()))


def failing(spark):
    return scored(spark, 4, score="IF(id < 3, 0.5D, raise_error('a task failed'))")


def contents(spark, name, *columns):
    return sorted(map(tuple, read_table(spark, name).select(*columns).collect()), key=str)


def check_nightly_promises(spark, name, format):
    """Reruns, failures, a forgotten date, and days whose columns and types differ."""
    Output(spark, name, format=format, date=DAY_2).publish(scored(spark, 3, amount="7L"))
    neighbors = "array(named_struct('id', 'a', 'distance', 0.5D))"
    later = Output(spark, name, date=DAY_3)
    assert later.version_of_day() is None
    later.publish(scored(spark, 1, version=2, neighbors=neighbors))

    rerun = Output(spark, name, date=DAY_2)
    assert rerun.version_of_day() == 1
    rerun.publish(scored(spark, 2, amount="8D"))
    assert rerun.published().count() == 2
    with pytest.raises(Exception, match="a task failed"):
        rerun.publish(failing(spark))
    with pytest.raises(RarecutError, match="Add `date` DAY"):
        Output(spark, name)
    columns = ("score_date", "id", "amount", F.col("neighbors")[0]["id"])
    expected = [(DAY_2, BIG, 8, None), (DAY_2, BIG + 1, 8, None), (DAY_3, BIG, None, "a")]
    assert contents(spark, name, *columns) == expected

    with pytest.warns(RarecutWarning, match="wider type for amount"):
        Output(spark, name, date=DAY_1).publish(scored(spark, 1, amount="2.5D"))
    assert contents(spark, name, *columns) == [(DAY_1, BIG, 2.5, None), *expected]

    odd_name = scored(spark, 1, **{"${x}": "'kept'"})
    if format == "delta":  # which takes such a name only in a table that was created with one
        with pytest.raises(RarecutError, match="invalid character"):
            Output(spark, name, date=DAY_1).publish(odd_name)
        assert contents(spark, name, *columns) == [(DAY_1, BIG, 2.5, None), *expected]
    else:
        Output(spark, name, date=DAY_1).publish(odd_name)
        assert contents(spark, name, "`${x}`") == [("kept",), (None,), (None,), (None,)]

    Output(spark, name, overwrite=True).publish(scored(spark, 2, version=2))
    Output(spark, name).publish(scored(spark, 1, version=3))
    assert contents(spark, name, "id", "model_version") == [(BIG, 3)]
    assert "score_date" not in read_table(spark, name).columns


def check_date_partition(spark, name, format):
    """With every spelling of a day, a night reads on though the other days' files are broken."""
    for number, day in enumerate(["date(time)", "string(date(time))", "int(date_format(time, 'yyyyMMdd'))"]):
        rows = spark.range(1, 4).selectExpr("id", "make_timestamp_ntz(2025, 3, id, 12, 0, 0) AS time", f"{day} AS day")
        rows.write.saveAsTable(table := f"{name}_{number}", format, partitionBy="day")
        # A row with no time keeps statistics from ruling its file out.
        spark.table(table).withColumn("time", F.lit(None)).write.insertInto(table)
        for row in spark.table(table).where("id != 2").select(F.input_file_name()).collect():
            Path(files.absolute(row[0])).write_bytes(b"broken")
        assert [
            row.id for row in read_table(spark, table, days=Days("time", DAY_2, DAY_2, "UTC", "day")).collect()
        ] == [2, 2]
