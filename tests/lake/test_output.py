from datetime import UTC, datetime

import pandas as pd
import pytest

from rarecut import RarecutError, RarecutWarning
from rarecut.filesystem import files
from rarecut.lake import Output
from scored_days import DAY_1, DAY_2, DAY_3, check_nightly_promises, contents, failing, scored


def test_a_parquet_folder_keeps_the_nightly_promises(spark, tmp_path):
    check_nightly_promises(spark, str(tmp_path / "scored [eu] 100%"), None)
    assert files.names(tmp_path) == ["scored [eu] 100%"]


def test_a_catalog_table_keeps_the_nightly_promises(spark):
    check_nightly_promises(spark, "default.nightly", None)
    assert [table.name for table in spark.catalog.listTables(pattern="nightly*")] == ["nightly"]
    with pytest.raises(RarecutError, match="overlaps"):
        Output(spark, "NIGHTLY", inputs=["spark_catalog.default.nightly"])


def test_spark_and_pandas_see_the_columns_of_every_day(spark, tmp_path):
    out = tmp_path / "scored"
    Output(spark, out, date=DAY_1).publish(scored(spark, 1))
    Output(spark, out, date=DAY_2).publish(scored(spark, 1, **{"shop.name": "'a'"}))
    Output(spark, out, date=DAY_3).publish(scored(spark, 1, amount="2.5D"))
    for table in (pd.read_parquet(out), spark.read.parquet(str(out)).toPandas()):
        table = table.astype({"score_date": str}).sort_values("score_date")
        assert list(table.score_date) == ["2025-03-01", "2025-03-02", "2025-03-03"]
        assert list(table["shop.name"].fillna("")) == ["", "a", ""]
        assert list(table.amount.fillna(0)) == [0, 0, 2.5]


def test_days_of_other_types_keep_their_values_or_are_refused(spark, tmp_path):
    out = tmp_path / "scored"
    first = scored(spark, 1, id="12L", time="TIMESTAMP '2025-03-01 10:00:00Z'", amount="2.5D", note="double(null)")
    Output(spark, out, date=DAY_1).publish(first)
    second = scored(spark, 1, id="'0012'", time="TIMESTAMP_NTZ '2025-03-02 19:00:00'", amount="3", note="true")
    with pytest.warns(RarecutWarning, match="wider type for id, note"):
        Output(spark, out, date=DAY_2).publish(second, "Asia/Tokyo")
    for amount in ("'lots'", "9007199254740993L"):
        with pytest.raises(RarecutError, match=r"'amount'.*no type holds both"):
            Output(spark, out, date=DAY_3).publish(scored(spark, 1, amount=amount))
    rows = [(*row[:3], row[3].astimezone(UTC)) for row in contents(spark, out, "id", "amount", "note", "time")]
    assert rows == [
        ("0012", 3.0, True, datetime(2025, 3, 2, 10, tzinfo=UTC)),
        ("12", 2.5, None, datetime(2025, 3, 1, 10, tzinfo=UTC)),
    ]


def test_a_first_run_that_fails_leaves_nothing(spark, tmp_path):
    with pytest.raises(Exception, match="a task failed"):
        Output(spark, tmp_path / "scored").publish(failing(spark))
    assert files.names(tmp_path) == []


@pytest.fixture(scope="module")
def lake(spark, tmp_path_factory):
    lake = tmp_path_factory.mktemp("lake")
    spark.range(2).write.parquet(str(lake / "payments"))
    Output(spark, lake / "undated").publish(scored(spark))
    Output(spark, lake / "dated", date=DAY_1).publish(scored(spark))
    Output(spark, lake / "shared").publish(scored(spark))
    pd.DataFrame({"id": [1]}).to_parquet(lake / "shared" / "mine.parquet")
    files.write_bytes(lake / "notes" / "plan.txt", b"mine")
    files.write_bytes(lake / "repository" / ".git" / "HEAD", b"mine")
    (lake / "link").symlink_to(lake / "undated")
    return lake


@pytest.mark.parametrize(
    ("name", "settings", "message"),
    [
        ("payments", {"overwrite": True}, "not a scored table"),
        ("notes", {"overwrite": True}, "not a scored table: it holds 'plan.txt'"),
        ("notes", {"format": "delta"}, "not a scored table"),
        ("notes/plan.txt", {"overwrite": True}, "it is a file"),
        ("notes/plan.txt/scored", {}, "is a file"),
        ("repository", {"overwrite": True}, "not a scored table"),
        ("shared", {"overwrite": True}, "it holds 'mine.parquet'"),
        (".", {"overwrite": True}, "not a scored table"),
        ("undated", {"inputs": ["link"], "overwrite": True}, "overlaps"),
        ("payments/scored", {"inputs": ["payments"]}, "overlaps"),
        ("dated", {"inputs": ["dated/score_date=2025-03-01"], "date": DAY_2}, "overlaps"),
        ("dated/score_date=2025-03-01", {}, "one day of a table"),
        ("dated", {"date": DAY_2, "prefix": "knn_"}, "`prefix` ''"),
        ("dated", {"prefix": "knn_"}, "Add `date` DAY"),
        ("dated", {"date": DAY_2, "format": "delta"}, "is parquet, not delta"),
        ("undated", {"date": DAY_1}, "scored without `date`"),
        ("new", {"format": "csv"}, "no output format 'csv'"),
    ],
)
def test_what_must_not_be_overwritten_is_refused_at_once(spark, lake, name, settings, message):
    before = files.sizes(lake)
    inputs = [lake / path for path in settings.get("inputs", [])]
    with pytest.raises(RarecutError, match=message):
        Output(spark, lake / name, **{**settings, "inputs": inputs})
    assert files.sizes(lake) == before


@pytest.mark.parametrize("format", ["delta", "iceberg"])
def test_a_format_without_its_jars_is_refused_before_any_scoring(spark, tmp_path, format):
    with pytest.raises(RarecutError, match="jars"):
        Output(spark, tmp_path / "scored", format=format)
