from datetime import UTC, datetime

import pandas as pd
import pytest

from rarecut import DataNotReadyError, RarecutError
from rarecut.lake import read_table


def test_a_name_may_be_a_file_a_pattern_or_a_catalog_table(spark, tmp_path):
    for number in (1, 2):
        pd.DataFrame({"a.b": [number]}).to_parquet(tmp_path / f"day[{number}]")
    spark.range(3).createOrReplaceTempView("payments")
    assert read_table(spark, tmp_path / "day[2]").collect() == [(2,)]
    assert read_table(spark, f"file:{tmp_path}/day*", where="`a.b` < 2").collect() == [(1,)]
    assert read_table(spark, "payments").count() == 3


def test_the_nanosecond_times_of_pandas_are_times(spark, tmp_path):
    times = pd.to_datetime(["2025-03-09 02:30:00.000001"])
    pd.DataFrame({"wall": times, "zoned": times.tz_localize("UTC")}).to_parquet(tmp_path / "t.parquet")
    frame = read_table(spark, tmp_path / "t.parquet")
    assert frame.dtypes == [("wall", "timestamp_ntz"), ("zoned", "timestamp")]
    wall, zoned = frame.first()
    assert wall == zoned.astimezone(UTC).replace(tzinfo=None) == datetime(2025, 3, 9, 2, 30, 0, 1)


@pytest.mark.parametrize("name", ["absent", "absent.csv", "*.parquet", "."])
def test_a_path_without_data_is_not_ready(spark, tmp_path, name):
    (tmp_path / "_SUCCESS").touch()
    with pytest.raises(DataNotReadyError):
        read_table(spark, tmp_path / name)


@pytest.mark.parametrize(
    ("name", "where", "message"),
    [
        ("no_such_table", None, "Cannot read the table no_such_table"),
        ("t; DROP TABLE t", None, "neither a catalog name nor a path"),
        ("{}/t.parquet", "idd > 0", "`where`.*`idd`"),
        ("{}/t.parquet", "id >", "`where`"),
        ("{}/cut.parquet", None, "not a whole Parquet file"),
        ("{}/t.xlsx", None, "Save it as one of those"),
        ("nowhere://bucket/t", None, "Cannot open nowhere://"),
    ],
)
def test_a_mistake_is_named_and_is_not_taken_for_late_data(spark, tmp_path, name, where, message):
    pd.DataFrame({"id": [1]}).to_parquet(tmp_path / "t.parquet")
    (tmp_path / "cut.parquet").write_bytes((tmp_path / "t.parquet").read_bytes()[:-9])
    (tmp_path / "t.xlsx").write_bytes(b"PK")
    with pytest.raises(RarecutError, match=message) as raised:
        read_table(spark, name.format(tmp_path), where=where)
    assert raised.value.exit_status == 2
