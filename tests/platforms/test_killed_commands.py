"""train, score and retune, killed before each rename that they make. A Connect server spares each a JVM's start."""

import itertools

import numpy as np
import pandas as pd
import pytest

from crashes import killed_at, pool
from lake_jobs import run_remotely
from rarecut.filesystem import files
from rarecut.lake import swap
from rarecut.store import Store

pytestmark = pytest.mark.platform


def after_each_kill(server, folder, *command):
    """Yields after each kill, and once more after the run that is left to end."""
    for step in itertools.count(1):
        killed = killed_at(step, folder, run_remotely, server, *command, changes={"os.rename"})
        yield killed
        if not killed:
            return


def test_every_kill_leaves_the_old_state_or_the_new_and_a_rerun_completes_it(connect_server, tmp_path):
    random = np.random.default_rng(0)
    x = random.normal(size=1600)
    times = pd.Timestamp("2025-03-01") + pd.to_timedelta(np.arange(1600) // 800, "D")
    table = pd.DataFrame({"id": range(1600), "time": times, "x": x, "fraud": x + random.normal(size=1600) > 1})
    table.to_parquet(tmp_path / "payments.parquet")
    store, scored = Store(tmp_path / "model"), str(tmp_path / "scored")
    places = f"--input={tmp_path}/payments.parquet", f"--model={store.uri}"
    train = "train", *places, "--id=id", "--label=fraud", "--time=time", "--where=id < 800", "--promote"
    train += "--scorer=knn", "--k=9", "--scaling=none"
    score = "score", *places, f"--output={scored}", "--date=2025-03-02", "--keep=fraud"
    retune = "retune", f"--input={scored}", f"--model={store.uri}", "--constraint=alert_rate <= 0.05"

    def state():
        """Loading checks each version's files."""
        return [store.load(version).version for version in store.versions()], store.current()

    with pool(1) as process:
        process.submit(run_remotely, connect_server, *train).result()
        process.submit(run_remotely, connect_server, *score).result()
    first_night = pd.read_parquet(scored).sort_values("id", ignore_index=True)

    for killed in after_each_kill(connect_server, tmp_path, *retune):
        versions, current = state()
        assert current == (1 if killed else versions[-1])
    assert len(versions) > 2

    for killed in after_each_kill(connect_server, tmp_path, *train):
        assert state()[1] == (current if killed else store.versions()[-1])
    store.prune(99)
    assert files.names(files.join(store.uri, "staging")) == []

    gaps = 0
    for _ in after_each_kill(connect_server, tmp_path, *score):
        if swap.is_interrupted(scored):
            gaps += 1
            assert not [name for name in files.sizes(scored) if not name.startswith(".")]
        else:  # with version 1 still, though another is current
            pd.testing.assert_frame_equal(pd.read_parquet(scored).sort_values("id", ignore_index=True), first_night)
    assert gaps  # some kill fell between the two renames
    assert not swap.is_interrupted(scored)
    assert not files.exists(swap.staging_folder(scored))
