"""Singh and Khim's Experiment 2: kNN under uniform and non-uniform class imbalance."""

import warnings
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from harness import parser, print_table
from rarecut import RarecutWarning, tune_threshold
from rarecut.sklearn import KNNClassifier

GRID = (np.arange(5000) + 0.5) / 5000  # the population, on which errors are measured
CASES = {
    "uniform: r(1 − x)": lambda x, r: r * (1 - x),
    "non-uniform: max(0, 1 − x/r)": lambda x, r: np.maximum(0, 1 - x / r),
}
FIGURES = ("uniform error", "mean error", "F1 regret")


def f1(flagged, chance):
    return 2 * (flagged @ chance) / (flagged.sum() + chance.sum())


def trial(probability, n, rng):
    """The figures of one sample. The cut is tuned on the training rows' own scores."""
    r = n**-0.5
    rare = np.zeros(n, dtype=bool)
    while not rare.any():
        x = rng.random(n)
        rare = rng.random(n) < probability(x, r)
    model = KNNClassifier(n_neighbors=int(n ** (2 / 3) * r ** (-1 / 3)), scaling="none", search="exact")
    scores, estimate = np.split(model.fit(x[:, None], rare).predict_proba(np.append(x, GRID)[:, None])[:, 1], [n])
    cut, chance = tune_threshold(scores, rare, "f1"), probability(GRID, r)
    # The probability falls with x, so the best rule flags everything up to some x.
    best = (2 * chance.cumsum() / (np.arange(1, len(GRID) + 1) + chance.sum())).max()
    errors = np.abs(estimate - chance)
    return errors.max(), errors.mean(), best - f1((estimate > cut.t) + cut.p * (estimate == cut.t), chance)


def main():
    arguments = parser(__doc__, data=False)
    arguments.add_argument("--repeats", type=int, default=100)
    arguments.add_argument("--plot", type=Path, default=Path("experiment-2.png"))
    options = arguments.parse_args()
    warnings.simplefilter("ignore", RarecutWarning)  # few positives are the point here
    rng, sizes = np.random.default_rng(0), np.geomspace(100, 10_000, 10).round().astype(int)
    figure = Figure(figsize=(11, 3.4), layout="constrained")
    panels = figure.subplots(1, len(FIGURES))
    lines = []
    for case, probability in CASES.items():
        results = np.array([[trial(probability, n, rng) for _ in range(options.repeats)] for n in sizes])
        means, margins = results.mean(axis=1), 1.96 * results.std(axis=1) / np.sqrt(options.repeats)
        for panel, name, mean, margin in zip(panels, FIGURES, means.T, margins.T, strict=True):
            panel.errorbar(sizes, mean, margin, marker="o", markersize=3, label=case)
            panel.set(xscale="log", yscale="log", xlabel="training rows", title=name)
        for place in (0, len(sizes) // 2, -1):
            lines.append({"case": case, "n": sizes[place]} | dict(zip(FIGURES, means[place].round(4), strict=True)))
    panels[0].legend()
    figure.savefig(options.plot, dpi=100)
    print_table(lines)


if __name__ == "__main__":
    main()
