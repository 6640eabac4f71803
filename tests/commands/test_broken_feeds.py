"""Ordinary upstream failures: a warning by default, and under --strict status 4 with nothing changed."""

import shutil
from pathlib import Path

import pandas as pd
import pytest

from command_line import contents, rarecut, succeeds
from rarecut.store import Store

NIGHT = "score", "--config=cards.toml", "--date=2025-01-09"
LISTED = "--label-table=./chargebacks.parquet", "--positives-only", "--label-delay=1", "--as-of=2025-01-15"

pytestmark = pytest.mark.slow


def warns_or_stops(kind, *arguments):
    """The summary of the run that only warns, after the strict one has changed nothing."""
    before = contents(".")
    strict = rarecut(*arguments, "--strict")
    assert (strict.status, [fault["kind"] for fault in strict.summary["faults"]]) == (4, [kind]), strict.summary
    assert contents(".") == before
    summary = succeeds(*arguments).summary
    assert summary["faults"] == strict.summary["faults"]
    assert summary["faults"][0]["message"] in summary["warnings"]
    return summary, summary["faults"][0]["message"]


@pytest.fixture(scope="module")
def week(first_night, tmp_path_factory):
    """The days after training, scored without their labels."""
    folder, output = first_night[0], tmp_path_factory.mktemp("week") / "week"
    places = f"--input={folder}/payments.parquet", f"--model={folder}/model", f"--output={output}"
    succeeds("score", *places, "--where=time >= '2025-01-09 00:00:00Z'", "--keep=channel", "--max-alerts=40")
    return output


def list_frauds(payments, until="2026", written=lambda ids: ids):
    frauds = payments[(payments.fraud == 1) & (payments.time < until)]
    written(frauds[["id"]]).to_parquet("chargebacks.parquet", index=False)
    return len(frauds)


def test_the_same_job_again_says_what_it_replaces_and_passes_strict(lake, first_night):
    first, again = first_night[2].summary, succeeds(*NIGHT, "--strict", "--max-column-drift=0.25").summary
    assert (first["replaced"], first["faults"], again["faults"]) == (None, [], [])
    assert again["replaced"] == {
        "rows": first["rows"],
        "alerts": first["flagged"],
        "capped": 0,
        "version": 1,
        "dropped": 0,
    }


def test_a_broken_feature_is_named_and_a_later_report_shows_it(lake, payments):
    payments.assign(km_from_home=payments.km_from_home * 1000).to_parquet("payments.parquet")
    assert rarecut(*NIGHT, "--max-column-drift=5").status == 4
    _, message = warns_or_stops("columns", *NIGHT)
    assert "'km_from_home' is about" in message
    succeeds("evaluate", "--input=./scored", "--model=./model", "--report=report.html")
    assert "Check the features of 2025-01-09" in Path("report.html").read_text()

    payments.to_parquet("payments.parquet")
    succeeds(*NIGHT)
    assert succeeds("evaluate", "--input=./scored", "--model=./model").summary["nights"] == []


def test_a_model_of_the_first_format_says_that_values_cannot_be_checked(spark, tmp_path):
    stored = Path(__file__).parents[1] / "store/format_1"
    places = f"--input={stored}/input.parquet", f"--model={shutil.copytree(stored / 'store', tmp_path / 'store')}"
    flags = f"--output={tmp_path}/out", "--date=2025-02-01", "--version=1", "--max-column-drift=0.25"
    summary = succeeds("score", *places, *flags).summary
    assert not summary["drift"]["values_checked"]
    assert "cannot check the features' values" in " ".join(summary["warnings"])


def test_a_day_loaded_twice_is_counted_and_an_id_takes_one_place_under_a_cap(lake, payments):
    once = pd.read_parquet("scored")
    pd.concat([payments, payments]).to_parquet("payments.parquet")
    flags = *NIGHT, "--output=./twice", "--max-alerts=4"
    summary, _ = warns_or_stops("repeated_ids", *flags)
    alerts = pd.read_parquet("twice").query("flagged")
    assert (summary["repeated_ids"], summary["flagged"], alerts.id.nunique()) == (len(once), 4, 4)
    assert sorted(alerts.score) == sorted(once.score.nlargest(4))
    payments.to_parquet("payments.parquet")
    assert succeeds(*flags, "--strict").summary["faults"] == []


def test_a_second_segment_says_how_many_rows_it_drops(lake):
    dropped = (
        len(pd.read_parquet("scored"))
        - succeeds(*NIGHT, "--where=channel = 'online'", "--output=./own").summary["rows"]
    )
    summary, message = warns_or_stops("rerun", *NIGHT, "--where=channel = 'online'")
    assert (summary["replaced"]["dropped"], f"drops {dropped:,} of" in message) == (dropped, True)


def test_a_rerun_names_a_forgotten_cap_and_a_version_that_was_never_promoted(lake):
    Store("model").add(Store("model").load())
    assert "capped at 2" in succeeds(*NIGHT, "--max-alerts=2").summary["faults"][0]["message"]
    _, message = warns_or_stops("rerun", *NIGHT, "--version=2")
    assert "version 2, which was never promoted, replaces version 1" in message
    assert "capped at 2 alerts, and this run has no --max-alerts" in message


def test_a_repeated_date_is_not_passed_over(lake):
    summary, message = warns_or_stops("repeated_flag", *NIGHT, "--date=2025-01-10")
    assert (summary["date"], "only the last, '2025-01-10'" in message) == ("2025-01-10", True)


def test_stale_labels_are_named_and_retune_does_not_promote(lake, payments, week):
    listed = list_frauds(payments, until="2025-01-12")
    summary, message = warns_or_stops("stale_labels", "retune", f"--input={week}", "--model=./model", *LISTED)
    assert (summary["reason"], summary["promoted"]) == ("stale_labels", False)
    assert (summary["stale_days"][0], "2025-01-12 to 2025-01-14" in message) == ("2025-01-12", True)
    joined = int(payments.fraud[payments.time.between("2025-01-09", "2025-01-12")].sum())
    assert summary["label_table"] == {"name": "./chargebacks.parquet", "rows": listed, "joined": joined}

    succeeds("evaluate", f"--input={week}", "--model=./model", *LISTED, "--report=report.html")
    assert "Bring the labels up to date" in Path("report.html").read_text()
    strict = rarecut("train", "--config=cards.toml", "--where=true", *LISTED, "--strict")
    assert (strict.status, strict.summary["stale_days"]) == (4, summary["stale_days"])


def test_ids_that_do_not_join_are_shown_one_of_each(lake, payments, week):
    list_frauds(payments, written=lambda ids: "TX" + ids.astype(str))
    shown = f"'TX{min(map(str, payments.id[payments.fraud == 1]))}' in ./chargebacks.parquet"
    assert shown in succeeds("retune", f"--input={week}", "--model=./model", *LISTED).summary["warnings"][0]
    for command in (("train", "--config=cards.toml"), ("evaluate", f"--input={week}", "--model=./model")):
        ran = rarecut(*command, *LISTED)
        assert (ran.status, shown in ran.summary["error"]) == (2, True), ran.summary


def test_a_list_of_frauds_needs_no_label_and_evaluate_inherits_it_with_the_group(lake, payments):
    list_frauds(payments)
    payments.drop(columns="fraud").to_parquet("bare.parquet")
    bare, cut = ("--input=bare.parquet", "--model=./listed"), "'2025-01-09 00:00:00Z'"
    fixed = "--id=id", "--time=time", "--group=card", "--scorer=knn", "--k=5", "--scaling=standard"
    succeeds("train", *bare, *fixed, *LISTED, f"--where=time < {cut}")
    succeeds("score", *bare, "--output=./later", f"--where=time >= {cut}")
    summary = succeeds("evaluate", "--input=./later", "--model=./listed").summary
    assert (summary["positives"], summary["group"]) == (payments.fraud[payments.time >= "2025-01-09"].sum(), "card")


def test_retuning_on_a_segment_is_a_fault_and_models_shows_the_filter(lake, payments, week):
    list_frauds(payments)
    retune = "retune", f"--input={week}", "--model=./model", *LISTED
    assert succeeds(*retune, "--dry-run", "--where=time > '2025-01-10'").summary["faults"] == []
    warns_or_stops("segment", *retune, "--where=channel <> 'phone'")
    filters = [each["where"] for each in succeeds("models", "--model=./model").summary["versions"]]
    assert filters == ["time < '2025-01-09 00:00:00Z'", "channel <> 'phone'"]


def test_the_report_and_retune_give_one_verdict_and_name_the_cap(lake, payments):
    list_frauds(payments)
    where = "--where=time >= '2025-01-09 00:00:00Z'"
    payments.assign(times_usual=payments.times_usual * 3).to_parquet("payments.parquet")
    assert succeeds("score", "--config=cards.toml", where, "--output=./capped", "--max-alerts=42").summary["capped"]
    rows = "--input=./capped", "--model=./model"
    evaluated = succeeds("evaluate", *rows, "--report=report.html").summary
    assert evaluated["alerts_per_day"] == 7
    assert evaluated["comparison"] == succeeds("retune", *rows, "--dry-run").summary["comparison"]
    assert evaluated["comparison"]["verdict"] == "constraint_restored"
    page = Path("report.html").read_text()
    assert "Restore the constraint" in page and "Keep the cut" not in page
    assert f"before --max-alerts, which held back {evaluated['capped']:,}" in page
