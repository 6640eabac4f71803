"""A night's older past, spilled by either reader, against the same night shuffled whole by Spark."""

import logging
from datetime import date

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pyspark.sql import functions as F

from history_rows import awkward_rows, bits, recipe_with
from rarecut import RarecutError
from rarecut.columns.working import KIND
from rarecut.history import exchange, parquet_past, spill
from rarecut.history.events import ARRIVAL, MICROS
from rarecut.lake import Days, read_table
from rarecut.lake.reading import parquet_files
from rarecut.model.roles import LabelRules, StoredHistory
from rarecut.spark.history import spilling
from rarecut.spark.history.past import with_past
from rarecut.spark.inputs.days import time_column
from rarecut.spark.inputs.prevented import decisions_in
from rarecut.spark.workspace import collect_table

NIGHT, ZONE = date(2025, 1, 12), "Asia/Kolkata"
RECIPE = recipe_with(label_delay=1, label_time="seen")
NO_RISKS = RECIPE.narrowed(name for name in RECIPE.names if "risk" not in name)


def payments():
    rows, instant = awkward_rows(1, count=1500), pa.timestamp("us", "UTC")
    ids = np.arange(len(rows))
    fraud = pa.array(["no", "yes", "YES"]).take(rows[KIND])
    added = {"id": ids, "ts": rows[MICROS].cast(instant), "seen": rows[ARRIVAL].cast(instant), "fraud": fraud}
    table = pa.table({name: rows[name] for name in ("card", "shop", "amount", "channel")} | added)
    on_the_ninth = np.flatnonzero(rows[MICROS].fill_null(0).to_numpy() // 86_400_000_000 == 20_097)
    return table.take(np.append(ids, on_the_ninth[:5]))  # loaded twice


def write(folder, table, **options):
    folder.mkdir(exist_ok=True)
    for part, start in enumerate(range(0, len(table), 600)):
        pq.write_table(table[start : start + 600], folder / f"{part}.parquet", row_group_size=250, **options)
    return str(folder)


def night(spark, table, scratch, recipe=RECIPE, where="true", direct=True, labels=LabelRules(), **given):  # noqa: B008
    history = StoredHistory(recipe=recipe, label="fraud", labels=labels)
    whole = read_table(spark, table, timezone=ZONE)
    rows = whole.where(time_column(whole, "ts", ZONE).within(NIGHT, NIGHT)).where(where)
    spark_read = []

    def read_past(*span):
        spark_read.append(span)
        return whole

    def read_parquet(*span):
        return parquet_files(spark, table, Days("ts", *span, ZONE), history.columns) if direct else None

    given |= {"counted": {NIGHT: rows.count()}, "scratch": scratch and str(scratch), "read_parquet": read_parquet}
    featured = with_past(rows, read_past, history, "id", has_unique_ids=True, **given)
    features = collect_table(featured.rows.select("id", *recipe.names)).sort_by("id")
    return bits(features.drop(["id"])).tolist(), featured.counts, bool(spark_read)


@pytest.fixture(autouse=True)
def several_buckets(monkeypatch):
    monkeypatch.setattr(exchange, "MOST_BUCKET_ROWS", 400)


@pytest.fixture(scope="module")
def table(tmp_path_factory):
    return write(tmp_path_factory.mktemp("spill") / "payments", payments())


@pytest.fixture(scope="module")
def shuffled(spark, table):
    features, counts, _ = night(spark, table, None)
    assert len(features) > 50 and any(count.repeated for count in counts.values())
    return features, counts


def test_workers_read_the_files_and_risks_still_pass_between_keys(spark, table, shuffled, tmp_path):
    assert RECIPE.carried_risks
    assert night(spark, table, tmp_path)[:2] == shuffled
    assert list(tmp_path.iterdir())


def test_spark_spills_a_table_that_only_it_can_read(spark, table, shuffled, tmp_path, monkeypatch):
    monkeypatch.setattr(spilling, "FEWEST_ROWS", 0)
    assert night(spark, table, tmp_path, direct=False)[:2] == shuffled
    assert list(tmp_path.iterdir())


def test_spark_reads_none_of_the_past_unless_the_day_has_other_rows(spark, shuffled, tmp_path):
    as_spark_writes = write(tmp_path / "int96", payments(), use_deprecated_int96_timestamps=True)
    expected = np.array(shuffled[0])[:, [RECIPE.names.index(name) for name in NO_RISKS.names]]
    assert night(spark, as_spark_writes, tmp_path / "a", NO_RISKS) == (expected.tolist(), shuffled[1], False)
    some, _, spark_read = night(spark, as_spark_writes, tmp_path / "b", NO_RISKS, where="id < 700")
    assert spark_read and 10 < len(some) < len(expected) and some == expected[: len(some)].tolist()


def test_a_label_table_and_prevented_outcomes_reach_the_workers(spark, table, shuffled, tmp_path):
    rows = spark.read.parquet(table)
    reports = rows.where("fraud != 'no' AND id % 3 > 0").select(F.format_string("%05d", "id").alias("id"), "seen")
    blocked = decisions_in(rows.where("id % 4 = 0").select("id", F.lit("block").alias("action")), rows, "id", ())
    given = {"label_table": reports, "decisions": blocked, "labels": LabelRules(positives_only=True, label_delay=1)}
    features, counts, spark_read = night(spark, table, tmp_path, NO_RISKS, **given)
    assert (features, counts) == night(spark, table, None, NO_RISKS, **given)[:2]
    assert not spark_read and counts != shuffled[1]


def test_a_bad_label_and_a_folder_that_workers_cannot_write_are_left_to_spark(spark, table, shuffled, tmp_path, caplog):
    (in_the_way := tmp_path / "a file").touch()
    with caplog.at_level(logging.INFO, spilling.log.name):
        assert night(spark, table, in_the_way)[:2] == shuffled
    assert "Spark does more of the work" in caplog.text
    rows = payments()
    unsure = rows.set_column(rows.column_names.index("fraud"), "fraud", pa.repeat("maybe", len(rows)))
    with pytest.raises(RarecutError, match="is not 0/1"):
        night(spark, write(tmp_path / "unsure", unsure), tmp_path / "scratch")


@pytest.mark.parametrize("unit", ["ms", "ns"])
def test_many_files_give_each_bucket_its_events_by_the_wall_clock(tmp_path, monkeypatch, unit):
    monkeypatch.setattr(spill, "FILE_BYTES", 5000)
    monkeypatch.setattr(parquet_past, "ROWS_AT_ONCE", 100)
    rows = payments()
    times = rows["ts"].cast(pa.int64()).fill_null(0).to_numpy()
    wall = pa.array(times + 19_800_000_000, pa.timestamp("us"), mask=times == 0).cast(pa.timestamp(unit))
    pq.write_table(rows.set_column(rows.column_names.index("ts"), "ts", wall), path := str(tmp_path / "rows.parquet"))
    first, until = np.quantile(times, [0.2, 0.9]).astype(int).tolist()
    past = parquet_past.ParquetPast(parquet_past.KnownLabels(RECIPE, False), "id", "fraud", (), first, 2**62, 1)
    written = past.spilled(
        [parquet_past.RowGroup(path, 0, len(rows))], spill.Spill(RECIPE, 3, str(tmp_path), until)
    ).spill
    assert len(written.files) > 5 and written.later == (times >= until).sum()
    for key in RECIPE.passes:
        buckets = [np.frombuffer(b"".join(written.read(key, n)), exchange.event_type(RECIPE)) for n in range(3)]
        is_spilled = (times >= first) & (times < until) & np.asarray(rows[key[0]].is_valid())
        assert sorted(np.concatenate([events["time"] for events in buckets])) == sorted(times[is_spilled])
