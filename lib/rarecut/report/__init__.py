"""Charts, the HTML report, and how results show themselves in a notebook."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from rarecut.report.charts import plot_cut, plot_evaluation
    from rarecut.report.page import summary_html, write_report

__all__ = ["plot_cut", "plot_evaluation", "summary_html", "write_report"]


def __getattr__(name: str) -> Any:
    # Imported on first use, so that a command which only words its numbers does not wait for matplotlib.
    if name in __all__:
        return getattr(import_module(f"{__name__}.{'charts' if name.startswith('plot') else 'page'}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
