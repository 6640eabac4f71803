"""Singh and Khim's Experiment 1: the regret of kNN with and without the coin, and of a random forest.

x is uniform on [0, 1], the chance of the rare class is 0, 1/2 and 1 on its thirds, and the measure is tp * tn.
"""

import warnings
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from sklearn.ensemble import RandomForestClassifier

from harness import parser, print_table
from rarecut import RarecutWarning, tune_threshold
from rarecut.sklearn import KNNClassifier

MEASURE, BEST = "tp * tn", 25 / 144
GRID = (np.arange(6000)[:, None] + 0.5) / 6000


def chance(x):
    return np.floor(3 * x[:, 0]) / 2


def regret(flag_probability):
    """Against the true distribution, by the midpoint rule, so that no test sample adds noise."""
    return BEST - np.mean(flag_probability * chance(GRID)) * np.mean((1 - flag_probability) * (1 - chance(GRID)))


def trial(rows, seed):
    random = np.random.default_rng([rows, seed])
    x = random.random((rows, 1))
    y = random.random(rows) < chance(x)
    knn = KNNClassifier(n_neighbors=int(rows ** (2 / 3) + 1e-9), scaling="none", search="exact").fit(x, y)
    scores = {
        "kNN": (knn.predict_proba(x)[:, 1], knn.predict_proba(GRID)[:, 1]),
        "true chance": (chance(x), chance(GRID)),
    }
    regrets = {}
    for name, (tuning, new) in scores.items():
        for coin in (True, False):
            cut = tune_threshold(tuning, y, MEASURE, coin=coin)
            regrets[f"{name}, {'coin' if coin else 'no coin'}"] = regret(cut.flag_probability(new))
    forest = RandomForestClassifier(n_estimators=25, random_state=seed).fit(x, y)
    return regrets | {"random forest": regret(forest.predict(GRID))}


def plot(sizes, means, errors, names, path):
    figure = Figure(figsize=(7.5, 4.2), layout="constrained")
    axes = figure.subplots()
    for name, mean, error, style in zip(names, means.T, errors.T, ["o-", "x--", "s-", "+--", "^:"], strict=True):
        axes.errorbar(sizes, mean, 1.96 * error, fmt=style, label=name, capsize=2, markersize=5)
    axes.set(xscale="log", yscale="log", xlabel="training rows", ylabel="mean regret in tp · tn, with 95% interval")
    axes.legend(frameon=False)
    figure.savefig(path, dpi=110)


if __name__ == "__main__":
    arguments = parser(__doc__, data=False)
    arguments.add_argument("--repeats", type=int, default=100)
    arguments.add_argument("--plot", type=Path, default=Path("docs/images/experiment-1.png"))
    settings = arguments.parse_args()
    warnings.simplefilter("ignore", RarecutWarning)
    sizes = np.geomspace(100, 10_000, 10).round().astype(int)
    trials = [[trial(rows, seed) for seed in range(settings.repeats)] for rows in sizes]
    names, regrets = list(trials[0][0]), np.array([[list(each.values()) for each in size] for size in trials])
    means, errors = regrets.mean(axis=1), regrets.std(axis=1) / np.sqrt(settings.repeats)
    print_table(
        [
            {"rows": rows} | {name: f"{value:.5f}" for name, value in zip(names, mean, strict=True)}
            for rows, mean in zip(sizes, means, strict=True)
        ]
    )
    plot(sizes, means, errors, names, settings.plot)
