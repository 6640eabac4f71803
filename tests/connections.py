"""Network-log-like rows: most are repeats, the rest lie on a coarse grid, so ties are everywhere."""

import numpy as np
import pandas as pd

FEATURES = ["duration", "sent", "received"]


def connections(rows, seed=0, first_id=0):
    random = np.random.default_rng(seed)
    values = np.round(random.lognormal(2, 0.6, (rows, 3)))
    values[random.random(rows) < 0.45] = (5, 7, 7)
    chance = 0.02 + 0.5 * (values[:, 0] > 18) + 0.3 * (values[:, 1] < 3)
    attack = np.where(values[:, 1] < 4, "probe", "flood")
    frame = pd.DataFrame(values, columns=FEATURES)
    frame["id"] = np.arange(rows) + first_id
    frame["kind"] = np.where(random.random(rows) < chance, attack, "normal")
    frame["label"] = (frame["kind"] != "normal").astype(int)
    frame["host"] = random.integers(0, 300, rows)
    frame["second"] = random.integers(0, 10_000, rows)
    frame["weight"] = random.choice([0.5, 1.0, 3.0], rows)
    return frame


def by_id(frame):
    return frame.toPandas().sort_values("id", ignore_index=True)
