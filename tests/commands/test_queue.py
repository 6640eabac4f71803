import shutil
from pathlib import Path

import pandas as pd
import pytest

import rarecut.spark as rs
from command_line import contents, succeeds
from command_line import rarecut as run
from rarecut import RarecutError, datasets
from rarecut.commands.parser import read_settings
from rarecut.model.roles import LabelRules
from rarecut.spark.inputs.label_join import listed_kind, read_label_table

pytestmark = pytest.mark.filterwarnings("ignore::rarecut.RarecutWarning")
SCORE = ["score", "--input=rows.parquet", "--model=./model", "--output=./scored", "--report=queue.html"]
FIRST_CARD, FIRST_ID = 4_000_123_456_780_000, 10**17


def lines(path="queue.csv"):
    return pd.read_csv(path, dtype=str, keep_default_na=False)


@pytest.fixture(scope="module")
def queued(spark, tmp_path_factory):
    """Long ids and card numbers; cases, quiet days, rules, unusual rows and a cap; and two days queued."""
    folder, rows = tmp_path_factory.mktemp("queue"), datasets.payments(days=14, per_day=400, cards=120).to_pandas()
    rows = rows.assign(id=rows.id + FIRST_ID, card=(rows.card.str[5:].astype(int) + FIRST_CARD).astype(str))
    rows.to_parquet(table := folder / "rows.parquet", coerce_timestamps="us")
    roles = {"id": "id", "time": "time", "label": "fraud", "amount": "amount", "history": "card", "windows": "1h,2d"}
    rules = ["block: amount > 700", f"review: card = '{rows.card.mode()[0]}'"]
    policy = {"case": "card", "quiet_days": 2, "rules": rules, "unusual": 2, "constraints": "alerts_per_day <= 12"}
    quick = {"scorer": "knn", "k": 20, "scaling": "standard", "exclude": "merchant", "accept": "chance"}
    rs.train(table, model=folder / "model", where="time < '2025-01-11 00:00:00Z'", **roles, **policy, **quick)
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        succeeds(*SCORE, "--date=2025-01-11..2025-01-12", "--max-alerts=9")
    return folder, rows, pd.read_parquet(folder / "scored")


@pytest.fixture
def work(queued, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(queued[0], tmp_path / "work"))
    return queued[1:]


def test_the_queue_is_what_was_published_with_each_cases_money(work):
    (_, scored), queue, page = work, lines(), Path("queue.html").read_text("utf-8")
    alerts = scored[scored.flagged].set_index("id").loc[queue.id.astype(int)]
    assert len(queue) == scored.flagged.sum() and {"quiet", "same_case"} <= {*scored.score_status}
    assert not {"reasons", "neighbors"} & {*scored.columns}
    order = (
        alerts.action.map({"block": 0, "review": 1, "unusual": 2}),
        alerts.rule.isna(),
        -alerts.novelty.fillna(alerts.score),
    )
    assert sorted(urgency := list(zip(*order, strict=True))) == urgency and "unusual" in {*queue.action}
    reached = scored[scored.flagged | (scored.score_status == "same_case")]
    money = [
        reached.amount[(reached.card == row.card) & (reached.score_date == row.score_date)].sum()
        for row in alerts.itertuples()
    ]
    assert queue.money.astype(float).tolist() == pytest.approx(money)
    assert queue.card.tolist() == ("****" + alerts.card.str[-4:]).tolist()
    assert queue.reasons.str.contains("this card").any() and queue.similar_frauds.str.count(r"\d{18}").eq(3).all()
    assert str(FIRST_CARD)[:12] not in page + Path("queue.csv").read_text("utf-8")
    assert all(str(id) in page for id in scored.merge(alerts[["card", "score_date"]]).id)


def test_explain_shows_the_payment_its_timeline_and_the_alert_that_kept_it_quiet(work):
    rows, scored = work
    quiet = scored[scored.score_status == "quiet"].iloc[0]
    ran = succeeds("explain", *SCORE[1:3], "--scored=./scored", f"--row={quiet.id}", "--report=row.html")
    told, (raised,) = ran.summary, scored.id[scored.flagged & (scored.card == quiet.card)]
    assert told["alert"]["id"] == str(raised) and f"raised by row {raised}" in " ".join(ran.said.split())
    assert (told["payment"]["amount"], told["payment"]["card"]) == (f"{quiet.amount:,.2f}", "****" + quiet.card[-4:])
    own = rows[(rows.card == quiet.card) & (rows.time < "2025-01-13")]
    assert {int(one["id"]) for one in told["timeline"]} <= {*own.id} and len(told["timeline"]) == min(len(own), 15)
    published = {int(one["id"]): (one["score"], one["flagged"]) for one in told["timeline"] if one["is_published"]}
    assert published == {row.id: (row.score, row.flagged) for row in scored.itertuples() if row.id in published} != {}
    assert [*told["features"]] == [*rs.load("model").model.scorer.space.columns]
    assert quiet.card not in Path("row.html").read_text("utf-8") + ran.said


def test_verdicts_come_back_from_a_spreadsheet_and_outlast_a_rerun(work):
    queue = lines()
    queue.loc[:2, "verdict"] = ["Yes", "fraud ", "no"]
    mangled = queue.assign(id="1E+17", time="1/11/2025 9:30", money=queue.money.str.replace(".", ","))
    mangled.to_csv("queue.csv", sep=";", index=False, lineterminator="\r\n")
    labels = ["--model=./model", "--label-table=queue.csv"]
    figures = succeeds("evaluate", "--input=./scored", *labels).summary
    assert (figures["positives"], figures["negatives"]) == (2, 1)
    assert succeeds("update", "--input=rows.parquet", *labels, "--dry-run").summary["frauds"] == 2
    retuned = succeeds("retune", "--input=./scored", *labels, "--positives-only", "--label-delay=0", "--dry-run")
    assert (retuned.summary["labels"]["positives"], retuned.summary["label_table"]["joined"]) == (2, len(queue))

    succeeds(*SCORE, "--date=2025-01-13", "--max-alerts=0", "--unusual=0")
    assert lines()[["verdict", "rarecut_alert"]].equals(queue[["verdict", "rarecut_alert"]][:3])
    assert "No alerts for 2025-01-13" in Path("queue.html").read_text("utf-8")


def test_a_verdict_has_a_kind_and_an_arrival_or_is_refused(spark, tmp_path):
    def read(text, **rules):
        (path := tmp_path / "queue.csv").write_text("place,verdict,id,rarecut_alert\n" + text)
        rules = LabelRules(label_table=str(path), **rules)
        table = read_label_table(spark.range(1), ["id", "kind", "seen"], rules, None)
        return sorted(map(tuple, table.select("id", listed_kind(table, "kind", rules), "seen").collect()))

    typed = "1,Stolen,x,2025-01-31#%3Da%2Bb\n2,no,7,undated#007\n3,,9,2025-01-31#9\n,copied,5,\n"
    assert read(typed, positive=("copied", "stolen")) == [
        ("007", 0, None),
        ("5", 1, None),
        ("9", None, "2025-02-01"),
        ("=a+b", 2, "2025-02-01"),
    ]
    refused = {"1,maybe,7,undated#7": "is 'maybe'", ",yes,1.23457E+17,": "lost digits"}
    for text, message in (refused | {"1,no,7,undated#7\n,yes,8,undated#7": "Empty that cell"}).items():
        with pytest.raises(RarecutError, match=message):
            read(text)


def test_late_rows_join_the_queue_and_a_withheld_night_has_none(work):
    rows, _ = work
    late = rows[rows.time.dt.day == 12][-1:].assign(id=1, card="5500005555555559", amount=900.0)
    pd.concat([rows, late]).to_parquet("rows.parquet", coerce_timestamps="us")
    succeeds(*SCORE, "--date=2025-01-13", "--unmask")
    night, queue = pd.read_parquet("scored/score_date=2025-01-13"), lines().set_index("id")
    assert ({*queue.index.astype(int)}, queue.card["1"]) == ({1, *night.id[night.flagged]}, "5500005555555559")

    before, ran = (
        Path("queue.csv").read_bytes(),
        run(
            *SCORE, "--date=2025-01-14", "--late-days=0", "--max-alert-ratio=1", "--max-drift=0", "--where=amount > 60"
        ),
    )
    page = Path("queue.html").read_text("utf-8")
    assert (ran.status, Path("queue.csv").read_bytes()) == (4, before)
    assert "Nothing was published for 2025-01-14" in page and 'id="queue"' not in page


def test_a_day_that_grows_is_queued_whole(work, monkeypatch):
    rows = work[0].assign(
        time=work[0].time + (pd.Timestamp.now("UTC").normalize() - pd.Timestamp("2025-01-14", tz="UTC"))
    )
    for hourly in (rows[:-100], rows):
        hourly.to_parquet("rows.parquet", coerce_timestamps="us")
        succeeds(*SCORE, "--output=./today", "--date=today", "--late-days=0", "--reasons=3", "--unusual=0")
    alerts = pd.read_parquet("today").query("flagged")
    published = {str(row.id): " | ".join(reason["text"] for reason in row.reasons) for row in alerts.itertuples()}
    assert dict(lines()[["id", "reasons"]].to_numpy()) == published and alerts.id.min() < rows.id.iloc[-100]


def test_an_outside_score_with_no_id_or_days_is_queued_up_to_the_limit(spark, tmp_path, monkeypatch):
    monkeypatch.setattr("rarecut.spark.nights.queue.MOST_ALERTS", 30)
    rows = spark.range(400).selectExpr("id / 400 AS `p.x`", "id >= 360 AS fraud")
    rs.tune(rows, score="p.x", label="fraud", model=tmp_path / "model")
    summary = rs.score_to_table(rows, tmp_path / "model", tmp_path / "scored", report=tmp_path / "queue.html")
    assert lines(summary["verdicts"]).score.astype(float).tolist() == [n / 400 for n in range(399, 369, -1)]
    assert "The other 10 are flagged" in (tmp_path / "queue.html").read_text("utf-8")


@pytest.mark.parametrize(
    "report", ["queue.txt", "model/queue.html", "scored/queue.html", "other.html", "rows.parquet/q.html"]
)
def test_a_bad_report_path_stops_before_any_work(work, report):
    Path("other.csv").write_text("id,amount\n1,2\n")
    before, ran = contents("."), run(*SCORE, "--date=2025-01-13", f"--report={report}")
    assert (ran.status, ran.steps, contents(".")) == (2, [], before)


def test_a_top_level_report_is_not_the_queue(tmp_path):
    (path := tmp_path / "cards.toml").write_text('input = "a/"\nmodel = "b"\noutput = "c/"\nreport = "train.html"\n')
    assert [read_settings([name, f"--config={path}"]).report for name in ("train", "score")] == ["train.html", None]


def test_a_version_with_no_examples_still_has_a_queue(spark, tmp_path):
    stored = shutil.copytree(Path(__file__).parents[1] / "store/format_2", tmp_path / "old")
    night = {"date": "2025-01-21", "version": 1, "report": tmp_path / "queue.html"}
    summary = rs.score_to_table(stored / "input.parquet", stored / "store", tmp_path / "scored", **night)
    assert len(lines(summary["verdicts"])) == summary["flagged"] > 0
    assert "Train again" in (tmp_path / "queue.html").read_text("utf-8")
