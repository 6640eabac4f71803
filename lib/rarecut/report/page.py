"""Results as HTML. The templates escape every value, and the only markup put into them is a chart or a script."""

import html
from collections.abc import Mapping
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from rarecut.checks.evaluation import EvaluationFigures
from rarecut.filesystem.files import write_bytes
from rarecut.filesystem.uris import Location
from rarecut.model.version import Model
from rarecut.policies.policy import PREVENTING, UNUSUAL
from rarecut.report.advice import advise
from rarecut.report.charts import Curve, charts_of, figure
from rarecut.report.wording import (
    UNDEFINED,
    Facts,
    cut,
    number,
    origin_facts,
    outcome,
    percent,
    reference_facts,
    training_facts,
)
from rarecut.thresholds import ScoreHistogram

TEMPLATES = Environment(
    loader=PackageLoader("rarecut.report"),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
TEMPLATES.filters |= {"number": number, "percent": percent, "cut": cut, "outcome": outcome, "money": "{:,.2f}".format}
TEMPLATES.filters["tone"] = lambda action: "stop" if action in PREVENTING else "odd" if action == UNUSUAL else "look"
TEMPLATES.filters["svg"] = lambda chart: figure([chart])._repr_html_()
TEMPLATES.globals["UNDEFINED"] = UNDEFINED


def write_report(
    uri: Location, *, model: Model | None, histogram: ScoreHistogram, evaluation: EvaluationFigures | None = None
) -> None:
    """As one self-contained HTML page. Without an `evaluation` the scores are taken to be those of tuning."""
    threshold = model.threshold if model else None
    curve = Curve.of(histogram, threshold)
    page = TEMPLATES.get_template("report.html").render(
        model=model,
        threshold=threshold,
        evaluation=evaluation,
        in_use=curve.in_use(threshold, evaluation),
        drift=evaluation and evaluation.drift,
        curve=curve,
        advice=advise(model, evaluation),
        facts=_model_facts(model) if model else (),
        charts=charts_of(histogram, curve, threshold, evaluation),
    )
    write_bytes(uri, page.encode())


def _model_facts(model: Model) -> Facts:
    yield from training_facts(model.evidence)
    yield from reference_facts(model.evidence | {"is_dated": model.trained_days is not None})
    yield from origin_facts([origin.model_dump() for origin in model.origins])


def framed(page: str) -> str:
    """A whole page inside a notebook, whose own styles it must not touch."""
    return f'<iframe sandbox srcdoc="{html.escape(page)}" style="width:100%;height:720px;border:0"></iframe>'


def summary_html(title: str, mapping: Mapping[str, Any]) -> str:
    """A summary as a table for a notebook, with nested parts folded. A model's is told in words first."""
    return TEMPLATES.get_template("summary.html").render(
        title=title, summary=mapping, facts=list(training_facts(mapping))
    )
