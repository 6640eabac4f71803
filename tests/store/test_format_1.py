"""format_1/ was written by the first release, and every later one must open it. Never write it again.

Its store holds a kNN version, its retune, an SNN version and one for outside scores. Version N scored the Nth of
February of input.parquet, which is generated data.
"""

import shutil
from datetime import date
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from command_line import succeeds
from rarecut.store import Store

STORED = Path(__file__).parent / "format_1"


def day_of(table, day):
    rows = pd.read_parquet(table, filters=[("score_date", "=", str(day))])
    # Format 1 wrote INT96, which pandas reads as UTC without saying so.
    rows["time"] = pd.to_datetime(rows["time"], utc=True).dt.as_unit("us")
    return rows.drop(columns="score_date").dropna(axis="columns", how="all").sort_values("id", ignore_index=True)


def test_the_store_opens_with_its_versions_and_its_history():
    store = Store(STORED / "store")
    models = [store.load(version) for version in store.versions()]
    assert [model.scorer_version for model in models] == [1, 1, 3, 4]
    assert [model.scorer and model.scorer.snn is not None for model in models] == [False, False, True, None]
    assert models[1].goal.constraints == ("alert_rate <= 0.03",)
    assert [event.action for event in store.history()][-2:] == ["promote", "roll_back"]
    assert store.held()


@pytest.mark.parametrize("version", [1, 2, 3, 4])
def test_a_rerun_of_a_stored_day_gives_the_stored_scores(spark, tmp_path, version):
    day = date(2025, 2, version)
    output = shutil.copytree(STORED / "scored", tmp_path / "scored")
    places = f"--input={STORED / 'input.parquet'}", f"--model={STORED / 'store'}", f"--output={output}"
    explain = ["--explain=2"] if version == 2 else []
    assert succeeds("score", *places, f"--date={day}", "--keep=kind", *explain).summary["version"] == version

    stored, rescored = day_of(STORED / "scored", day), day_of(output, day)
    assert 0 < stored.flagged.sum() < len(stored)
    if explain:
        was, now = (pd.DataFrame(list(rows.pop("neighbors").dropna().explode())) for rows in (stored, rescored))
        pd.testing.assert_frame_equal(now, was, rtol=1e-5)
    # Distances are float32 sums, which another processor may round otherwise.
    np.testing.assert_allclose(rescored.pop("score"), stored.pop("score"), rtol=1e-5)
    pd.testing.assert_frame_equal(rescored[stored.columns], stored, check_exact=True)


def test_the_store_takes_a_retune_and_a_new_version_and_keeps_its_own(spark, tmp_path):
    path = shutil.copytree(STORED / "store", tmp_path / "store")
    store, rows = Store(path), f"--input={STORED / 'input.parquet'}"
    before = [store.load(version) for version in store.versions()]
    current = store.load()
    label = current.roles.label
    succeeds("score", rows, f"--model={path}", f"--output={tmp_path}/all", f"--keep={label}", "--allow-in-sample")
    retuned = store.load(store.add(current.model_copy(update={"where": "true"})).version)
    assert (retuned.version, retuned.scorer_version, retuned.scorer) == (5, current.scorer_version, current.scorer)
    assert (
        succeeds("retune", f"--input={tmp_path}/all", f"--model={path}").summary["previous_version"] == current.version
    )
    assert [store.load(version) for version in (1, 2, 3, 4)] == before
