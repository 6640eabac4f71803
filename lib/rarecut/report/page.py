"""Results as HTML. The templates escape every value, and the only markup put into them is a chart."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from rarecut.filesystem.files import Location, write_bytes
from rarecut.report.advice import advise
from rarecut.report.charts import charts_of, figure
from rarecut.report.curve import Curve, figures_at_cut
from rarecut.report.numbers import UNDEFINED, cut, number, percent
from rarecut.thresholds import ScoreHistogram

if TYPE_CHECKING:
    from rarecut.model.version import Model

TEMPLATES = Environment(
    loader=PackageLoader("rarecut.report"),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
TEMPLATES.filters |= {"number": number, "percent": percent, "cut": cut}
TEMPLATES.globals["UNDEFINED"] = UNDEFINED


def write_report(
    uri: Location,
    *,
    model: "Model | None",
    histogram: ScoreHistogram,
    evaluation: Mapping[str, Any] | None = None,
    drift: Mapping[str, Any] | None = None,
) -> None:
    """Write one self-contained page. `evaluation` is evaluate's summary; without it the scores are those of tuning."""
    threshold = model.threshold if model else None
    curve = Curve.of(histogram, threshold)
    figures = figures_at_cut(curve, threshold, evaluation) | ({"drift": drift} if drift else {})
    charts = charts_of(histogram, curve, threshold, figures)
    page = TEMPLATES.get_template("report.html").render(
        model=model,
        threshold=threshold,
        evaluation=evaluation,
        figures=figures,
        curve=curve,
        alternatives=curve.alternatives(figures),
        advice=advise(model, histogram, figures, evaluation is not None),
        charts={name: figure([chart])._repr_html_() for name, chart in charts.items()},
    )
    write_bytes(uri, page.encode())


def summary_html(title: str, mapping: Mapping[str, Any]) -> str:
    """A summary as a table for a notebook, with nested parts folded."""
    return TEMPLATES.get_template("summary.html").render(title=title, summary=mapping)
