"""The hash families. Each places centres so that a vector's hash is its nearest centre.

That one interface gives all three the same multi-probe: buckets are tried in order of the query's distance to them.
"""

from collections.abc import Callable

import numpy as np
from scipy import sparse

from rarecut.arrays import Floats, Vectors
from rarecut.errors import RarecutError, suggestion
from rarecut.neighbors.centres import assign, tiled

Family = Callable[[Vectors, int, np.random.Generator], Vectors]

LLOYD_ROUNDS = 8
BULK = 0.95


def learned(sample: Vectors, count: int, random: np.random.Generator) -> Vectors:
    """k-means hashing. scikit-learn's k-means varies with its thread count, and a model must not."""
    centres = sample[random.choice(len(sample), count, replace=False)]
    rows, precise = np.arange(len(sample) + 1), sample.astype(np.float64)
    for _ in range(LLOYD_ROUNDS):
        nearest = assign(sample, tiled(centres))
        sizes = np.bincount(nearest, minlength=len(centres))
        sums = sparse.csc_array((np.ones(len(sample)), nearest, rows), shape=(len(centres), len(sample))) @ precise
        centres = (sums[sizes > 0] / sizes[sizes > 0, None]).astype(np.float32)
    return centres


def pstable(sample: Vectors, count: int, random: np.random.Generator) -> Vectors:
    """Gaussian projections cut into equal steps: the middles of the `count` fullest boxes, which hold the bulk.

    Steps wide enough to give every outlier a box would put the bulk in a few huge ones.
    """
    middle, directions, projected = _project(sample, count, random)
    offsets = random.random(len(directions))
    width = max(np.median(np.abs(projected)), np.finfo(np.float32).tiny)
    while True:
        boxes, sizes = np.unique(np.floor(projected / width + offsets), axis=0, return_counts=True)
        fullest = np.argsort(-sizes, kind="stable")[:count]
        if sizes[fullest].sum() >= BULK * len(sample):
            middles = (boxes[fullest] + 0.5 - offsets) * width
            return (middle + np.einsum("bp,pd->bd", middles, directions)).astype(np.float32)
        width *= 1.25


def hyperplane(sample: Vectors, count: int, random: np.random.Generator) -> Vectors:
    """The signs of Gaussian projections: one corner of a cube for each sign pattern that occurs."""
    middle, directions, projected = _project(sample, count, random)
    corners = np.unique(np.where(projected > 0, 1.0, -1.0), axis=0) * np.abs(projected).mean()
    return (middle + np.einsum("bp,pd->bd", corners, directions)).astype(np.float32)


def _project(sample: Vectors, count: int, random: np.random.Generator) -> tuple[Floats, Floats, Floats]:
    # At right angles, the boxes that the projections cut are exactly the regions nearest to their middles.
    width = sample.shape[1]
    directions = np.linalg.qr(random.normal(size=(width, min(width, int(np.log2(count))))))[0].T
    middle = sample.mean(axis=0, dtype=np.float64)
    return middle, directions, np.einsum("nd,pd->np", sample - middle, directions)


FAMILIES: dict[str, Family] = {"learned": learned, "pstable": pstable, "hyperplane": hyperplane}


def check_family(name: str) -> None:
    if name not in FAMILIES:
        raise RarecutError(f"There is no hash family {name!r}. {suggestion(name, FAMILIES)}")


def place_centres(family: str, sample: Vectors, count: int, seed: int) -> Vectors:
    """At most `count` centres for distinct vectors, of which a few hundred a centre are enough to learn from."""
    check_family(family)
    if (count := min(count, len(sample))) <= 1:
        return sample[:1].copy()
    random = np.random.default_rng(seed % 2**64)
    if len(sample) > 256 * count:
        sample = sample[random.choice(len(sample), 256 * count, replace=False)]
    return FAMILIES[family](sample, count, random)
