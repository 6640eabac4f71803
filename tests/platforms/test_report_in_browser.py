"""The report in headless Chromium, on a desk and on a phone."""

import shutil
from datetime import date

import pytest
from playwright.sync_api import sync_playwright

from rarecut.report import write_report
from rarecut.thresholds import Goal
from reports import MARKUP, evaluated, scored_rows, tuned

pytestmark = pytest.mark.platform

# Each chart's box, and the box and height on screen of each of its labels.
CHARTS = """() => [...document.querySelectorAll('figure svg')].map(svg => ({
    box: svg.getBoundingClientRect().toJSON(),
    labels: [...svg.querySelectorAll('text')].map(text => ({
        text: text.textContent,
        box: text.getBoundingClientRect().toJSON(),
        pixels: parseFloat(getComputedStyle(text).fontSize) * svg.getScreenCTM().a,
    })),
}))"""


@pytest.fixture(scope="module")
def browser():
    program = next(filter(None, map(shutil.which, ["chromium", "chromium-browser", "google-chrome"])), None)
    if program is None:
        pytest.skip("needs Chromium or Chrome on PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, args=["--disable-gpu", "--disable-quic"])


@pytest.fixture(scope="module")
def report(tmp_path_factory):
    model = tuned(*scored_rows(0), goal=Goal(constraints=["alerts_per_day <= 40"]), label=MARKUP + "_" * 80)["model"]
    path = tmp_path_factory.mktemp("report") / "report.html"
    write_report(path, **evaluated(model, *scored_rows(1, first_day=date(2025, 2, 1))))
    return path


@pytest.mark.parametrize(("width", "columns"), [(1280, 2), (360, 1)])
def test_the_page_fits_the_screen_and_every_chart_can_be_read(browser, report, width, columns):
    page = browser.new_page(viewport={"width": width, "height": 800})
    page.goto(report.as_uri())
    for summary in page.locator("section > details > summary").all():
        summary.click()
    assert page.locator("#days tbody tr:visible").count() == 10
    assert page.evaluate("document.documentElement.scrollWidth") <= width

    charts = page.evaluate(CHARTS)
    assert (len(charts), len({chart["box"]["left"] for chart in charts})) == (6, columns)
    for chart in charts:
        assert len(chart["labels"]) > 5
        for label in chart["labels"]:
            assert label["pixels"] >= 9, label
            assert all(label["box"][side] >= chart["box"][side] - 1 for side in ("left", "top")), label
            assert all(label["box"][side] <= chart["box"][side] + 1 for side in ("right", "bottom")), label


def test_the_page_needs_no_other_file_and_shows_users_text_as_text(browser, report):
    # Without the page's own policy, which would hide a failure to escape.
    page, requests, messages = browser.new_page(bypass_csp=True), [], []
    page.on("request", lambda request: requests.append(request.url))
    page.on("console", lambda message: messages.append(message.text))
    page.goto(report.as_uri())
    assert (requests, messages) == ([report.as_uri()], [])
    assert MARKUP in page.title()
    assert MARKUP in page.inner_text("header")
    assert page.locator("img, script").count() == 0
