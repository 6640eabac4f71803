"""A model in a notebook: what `train` returns and `load` reads."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from rarecut.errors import RarecutError
from rarecut.filesystem.files import Location
from rarecut.model.version import Model
from rarecut.store import Store
from rarecut.thresholds import ScoreHistogram, Threshold

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@dataclass(repr=False)
class TrainedModel:
    """`histogram` holds the tuning scores, and is None once loaded. `store` is where it was last saved or loaded."""

    model: Model
    histogram: ScoreHistogram | None = None
    store: str | None = None

    @property
    def threshold(self) -> Threshold:
        return self.model.threshold

    @property
    def version(self) -> int | None:
        return self.model.version

    @property
    def summary(self) -> dict[str, Any]:
        """The threshold, and what training chose and measured."""
        return {"threshold": self.threshold.summary(), **self.model.evidence}

    def save(self, path: Location, promote: bool = False) -> dict[str, Any]:
        """Add a version to a store, and return its "version", "promoted" and "reason".

        A store's first version becomes current; a later one only with `promote`.
        """
        self.model.goal.require_storable()
        store = Store(path)
        self.model, outcome = store.publish(self.model, promote)
        self.store = store.uri
        return outcome

    def plot(self) -> "Figure":
        """The measure against the cut, with the chosen point."""
        from rarecut.report import plot_cut

        if self.histogram is None:
            raise RarecutError("A loaded model has no tuning scores to plot. Score some rows and plot rs.evaluate.")
        return plot_cut(self.histogram, self.threshold)

    def __repr__(self) -> str:
        cut = self.threshold
        return f"TrainedModel(version={self.version}, t={cut.t:.6g}, p={cut.p:.6g}, {cut.measure}={cut.value:.4g})"

    def _repr_html_(self) -> str:
        from rarecut.report import summary_html

        return summary_html(f"Model version {self.version}" if self.version else "Model, not yet saved", self.summary)


def load(path: Location, version: int | None = None) -> TrainedModel:
    """A store's current version, or the one named."""
    store = Store(path)
    return TrainedModel(store.load(version), store=store.uri)


def as_trained(model: TrainedModel | Model | Location, version: int | None = None) -> TrainedModel:
    if not isinstance(model, TrainedModel | Model):
        return load(model, version)
    trained = TrainedModel(model) if isinstance(model, Model) else model
    if version not in (None, trained.version):
        raise RarecutError(f"version={version} was asked of a model that is not it. Pass the store's path instead.")
    return trained
