"""tune_threshold beside scikit-learn's precision_recall_curve, on continuous scores."""

import numpy as np
from sklearn.metrics import precision_recall_curve

from harness import parser, print_table, timed, verdict
from rarecut import tune_threshold


def best_f1(scores, labels):
    precision, recall, _ = precision_recall_curve(labels, scores)
    f1 = 2 * precision * recall / np.maximum(precision + recall, 1e-300)
    return f1[f1.argmax()]


def compare(name, scores, labels):
    ours, cut = timed(lambda: tune_threshold(scores, labels, "f1"), repeats=3)
    theirs, f1 = timed(lambda: best_f1(scores, labels), repeats=2)
    return {
        "scores": name,
        "rarecut, s": f"{ours:.2f}",
        "scikit-learn, s": f"{theirs:.2f}",
        "times as fast": verdict(theirs / ours, at_least=4),
        "F1": f"{cut.value:.6f}",
        "difference in F1": f"{abs(cut.value - f1):.0e}",
    }


if __name__ == "__main__":
    arguments = parser(__doc__, data=False)
    arguments.add_argument("--rows", type=int, default=10_000_000)
    rows = arguments.parse_args().rows
    random = np.random.default_rng(0)
    labels = (random.random(rows) < 0.01).astype(np.int64)
    logits = 1.5 * random.normal(size=rows) + 3.5 * labels - 5
    shapes = {
        "probabilities": 1 / (1 + np.exp(-logits)),
        "float32 probabilities": (1 / (1 + np.exp(-logits))).astype(np.float32),
        "logits": logits,
        "crowded against 1": 1 - 1e-9 * np.exp(-logits),
    }
    print_table([compare(name, scores, labels) for name, scores in shapes.items()])
