"""Folders whose files differ, and reading some days of many."""

from datetime import date, datetime

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from rarecut import DataNotReadyError, RarecutError
from rarecut.lake import Days, parquet_tables, read_table
from scored_days import check_date_partition

DAY = date(2026, 1, 3)
HOURS = pd.date_range("2026-01-01", periods=5 * 24, freq="h")


def write(path, **columns):
    path.parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(pa.table(columns), path)


def ids(frame):
    return sorted(row.id for row in frame.select("id").collect())


@pytest.mark.parametrize("footers_per_task", [2, 100])
def test_files_that_differ_give_their_own_values(spark, tmp_path, monkeypatch, footers_per_task):
    monkeypatch.setattr(parquet_tables, "FOOTERS_PER_TASK", footers_per_task)
    noons = [datetime(2026, 1, day, 12) for day in (1, 2, 3)]
    write(
        tmp_path / "day=1/a.parquet", time=pa.array(noons[:1], pa.timestamp("ns")), x=pa.array([1], "int32"), y=[None]
    )
    write(tmp_path / "day=2/a.parquet", time=pa.array(noons[1:2], pa.timestamp("us")), x=[2.5], y=["b"], late=[True])
    write(tmp_path / "day=3/a.parquet", X=[3], time=pa.array(noons[2:], pa.timestamp("ms", "UTC")))
    frame = read_table(spark, tmp_path, timezone="Asia/Tokyo")
    assert sorted(frame.selectExpr("day", "unix_seconds(time) % 86400 / 3600", "x", "y", "late").collect()) == [
        (1, 3, 1, None, None),
        (2, 3, 2.5, "b", True),
        (3, 12, 3, None, None),
    ]


def test_files_that_no_type_unites_are_named_unless_one_is_not_needed(spark, tmp_path):
    write(tmp_path / "day=1/a.parquet", id=[1], x=[2**53 + 1])
    write(tmp_path / "day=2/b.parquet", id=[2], x=[0.5])
    write(tmp_path / "backup/c.parquet", id=[3], x=[0.5])
    with pytest.raises(RarecutError, match=r"'x' is bigint in .*day=1/a.parquet and double in .*day=2/b.parquet"):
        read_table(spark, tmp_path)
    assert ids(read_table(spark, tmp_path, types={"id": "number", "x": "ignored"})) == [1, 2]
    (tmp_path / "day=1/a.parquet").write_bytes(b"PAR1")
    assert ids(read_table(spark, tmp_path, where="day = 2")) == [2]
    assert ids(read_table(spark, tmp_path, where="day = 2 AND x > 0")) == [2]


@pytest.mark.parametrize(
    "kind",
    [pa.date32(), pa.timestamp("us"), pa.timestamp("ns"), pa.timestamp("us", "UTC"), pa.timestamp("ns", "UTC")],
    ids=str,
)
def test_a_day_costs_its_own_row_groups_and_brings_the_undated(spark, tmp_path, kind):
    zone = "Asia/Tokyo"
    hours = HOURS.tz_localize(zone) if getattr(kind, "tz", None) else HOURS
    rows = pa.table({"id": range(120), "TIME": pa.array(hours).cast(kind), "shop": pd.Categorical(["a"] * 120)})
    (tmp_path / "lot=7").mkdir()
    pq.write_table(rows, tmp_path / "lot=7/a.parquet", row_group_size=24)
    pq.write_table(rows.slice(0, 1).set_column(1, "TIME", pa.nulls(1, kind)), tmp_path / "lot=7/b.parquet")
    # Rows that are never read can be damaged.
    with (tmp_path / "lot=7/a.parquet").open("r+b") as file:
        for group in (1, 3):
            chunk = pq.read_metadata(file).row_group(group).column(1)
            file.seek(chunk.dictionary_page_offset)
            file.write(b"\xff" * chunk.total_compressed_size)
    frame = read_table(spark, tmp_path, days=Days("time", DAY, DAY, zone))
    assert sorted(frame.select("id", "shop", "lot").collect()) == [(id, "a", 7) for id in (0, *range(48, 72))]


@pytest.mark.parametrize(("spelling", "format"), [("%Y-%m-%d", "parquet"), ("%Y%m%d", "csv")])
@pytest.mark.parametrize("cut", ["UTC", "America/New_York"])
def test_a_date_partition_leaves_other_days_unopened(spark, tmp_path, spelling, format, cut):
    rows = pd.DataFrame({"id": range(120), "time": HOURS.tz_localize("America/New_York")})
    for day, part in rows.groupby(rows.time.dt.tz_convert(cut).dt.date):
        path = tmp_path / "shop=a" / day.strftime(f"DAY={spelling}") / f"rows.{format}"
        path.parent.mkdir(parents=True)
        with_undated = part.reindex([*part.index, -day.day]).assign(id=lambda frame: frame.index)
        getattr(with_undated, f"to_{format}")(path, index=False)
        if day.day not in (3, 4):
            path.write_bytes(b"\xff broken")

    def read(day=DAY, partition="day"):
        return read_table(spark, tmp_path, days=Days("time", day, day, "America/New_York", partition))

    assert ids(read()) == [-3, *range(48, 72)]
    with pytest.raises(DataNotReadyError, match="no rows for 2026-02-01"):
        read(day=date(2026, 2, 1))
    with pytest.raises(RarecutError, match=r"'dya' is not a partition column.*'DAY'"):
        read(partition="dya")
    with pytest.raises(RarecutError, match="shop=a names no day"):
        read(partition="shop")


def test_a_date_partition_prunes_a_catalog_table(spark):
    check_date_partition(spark, "by_day", "parquet")
