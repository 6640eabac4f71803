"""A backtest's report and its two charts."""

from functools import partial

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from rarecut.model.origin import InputTable
from rarecut.report.charts import BLUE, GREY, INK, ORANGE, PALE, Chart, day_axis, figure
from rarecut.report.facts import Summary, step_outcome
from rarecut.report.numbers import count, number
from rarecut.report.page import TEMPLATES
from rarecut.report.verdicts import alert_load, rival_verdict


def plot_backtest(summary: Summary) -> Figure:
    return figure(list(_charts(summary).values()))


def backtest_page(summary: Summary) -> str:
    cautions = [fault["message"] for fault in summary["faults"]]
    if faulty := [day for day in summary["by_day"] if day["faults"]]:
        first = f"The first, {faulty[0]['day']}: {faulty[0]['faults'][0]['message']}"
        cautions.append(f"{count(len(faulty), 'night')} would have warned of the feed. {first}")
    if unscored := summary.get("against", {}).get("unscored"):
        cautions.append(f"The rival has no score for {unscored:,} rows or cases, so it could not alert on them.")
    return TEMPLATES.get_template("backtest.html").render(
        summary=summary,
        verdict=rival_verdict(summary) if "against" in summary else "",
        load=alert_load(summary["rarecut"], summary["budget"]),
        cautions=cautions,
        steps=[(step, step_outcome(step)) for step in summary["steps"]],
        table=summary["input"] and InputTable(**summary["input"]),
        charts={name: figure([chart])._repr_html_() for name, chart in _charts(summary).items()},
    )


def _charts(summary: Summary) -> dict[str, Chart]:
    return {"caught": partial(_caught, summary), "alerts": partial(_alerts, summary)}


def _caught(summary: Summary, axes: Axes) -> None:
    days = day_axis(summary["by_day"], axes)
    for side, name, colour in (
        ("total", "in all", GREY),
        ("rarecut", "rarecut", BLUE),
        ("against", "the rival", ORANGE),
    ):
        if side in summary:
            so_far = np.cumsum([day[side]["frauds"] for day in summary["by_day"]])
            axes.plot(days, so_far, color=colour, label=name, marker="." if len(days) < 10 else "")
    axes.set_ylabel("frauds")
    axes.set_ylim(bottom=0)
    axes.yaxis.set_major_formatter(lambda value, _: number(value))


def _alerts(summary: Summary, axes: Axes) -> None:
    alerts = [day["rarecut"]["alerts"] for day in summary["by_day"]]
    axes.bar(day_axis(summary["by_day"], axes), alerts, color=PALE, label="alerts")
    axes.axhline(summary["budget"], color=INK, linewidth=1, linestyle=":", label="the budget")
    axes.set_ylabel("alerts a day")
    axes.yaxis.set_major_formatter(lambda value, _: number(value))
