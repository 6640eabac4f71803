"""The pages in headless Firefox, on a desk and on a phone. `make test` installs the browser."""

import os
import re
import threading
import time
from datetime import date
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from selenium import webdriver
from selenium.webdriver.common.by import By
from selenium.webdriver.common.keys import Keys
from selenium.webdriver.support.select import Select

import rarecut.spark as rs
from queues import made_up_page
from rarecut.report.page import write_report
from rarecut.thresholds import Goal
from reports import MARKUP, evaluated, scored_rows, tuned

pytestmark = pytest.mark.platform
INSTALLED = Path(__file__).parents[2] / ".tools/browser"

# Each chart's box, and the box and height on screen of each of its labels.
CHARTS = """return [...document.querySelectorAll('figure svg')].map(svg => ({
    box: svg.getBoundingClientRect().toJSON(),
    labels: [...svg.querySelectorAll('text')].map(text => ({
        text: text.textContent,
        box: text.getBoundingClientRect().toJSON(),
        pixels: parseFloat(getComputedStyle(text).fontSize) * svg.getScreenCTM().a,
    })),
}))"""


@pytest.fixture(scope="module")
def browser(tmp_path_factory):
    programs = [path for path in INSTALLED.glob("bin/FirefoxApp/**/firefox") if path.is_file()]
    assert programs, "There is no browser in .tools. Run: make browser"
    options = webdriver.FirefoxOptions()
    options.binary_location, options.enable_bidi = str(programs[0]), True
    options.add_argument("-headless")
    options.set_preference("network.dns.disabled", True)  # so it reaches nothing but the test's own server
    options.set_preference("network.proxy.type", 0)
    variables = {"LD_LIBRARY_PATH": str(INSTALLED / "lib"), "HOME": str(tmp_path_factory.mktemp("home"))}
    service = webdriver.FirefoxService(str(INSTALLED / "bin/geckodriver"), env=os.environ | variables)
    with webdriver.Firefox(options, service) as browser:
        yield browser


@pytest.fixture(scope="module")
def report(tmp_path_factory):
    model = tuned(*scored_rows(0), goal=Goal(constraints=["alerts_per_day <= 40"]), label=MARKUP + "_" * 80)["model"]
    path = tmp_path_factory.mktemp("report") / "report.html"
    write_report(path, **evaluated(model, *scored_rows(1, first_day=date(2025, 2, 1))))
    return path


@pytest.fixture(scope="module")
def pages(spark, report):
    """With MARKUP in the label, a feature, a category, the ids, the case and the rival."""
    random, (label, feature, case, rival) = np.random.default_rng(0), (MARKUP + name for name in "abcd")
    rows = pd.DataFrame({"id": [f"{MARKUP}{number}" for number in range(1200)], rival: random.random(1200)})
    rows["day"] = np.repeat(pd.date_range("2025-01-01", periods=6).date, 200)
    rows[label], rows[case] = rows.index % 10 == 9, rows.index % 70
    rows[feature], rows["size"] = np.where(rows[label], MARKUP, "plain"), random.random(1200)
    rows.to_parquet(table := report.with_name("rows.parquet"))
    settings = {"id": "id", "time": "day", "label": label, "label_delay": 0, "case": case, "scorer": "knn", "k": 5}
    model = rs.train(table, where="day < '2025-01-05'", scaling="standard", exclude=rival, accept="leak", **settings)
    backtest, decision = report.with_name("backtest.html"), report.with_name("decision.html")
    rs.backtest(table, date="2025-01-05..2025-01-06", model=model, against=rival, report=backtest, accept="leak")
    rs.explain(table, model, row=f"{MARKUP}1199", report=decision)
    model.save(report.with_name("model"))
    queue = report.with_name("queue.html")
    rs.score_to_table(table, model, report.with_name("scored"), date="2025-01-06", report=queue)
    return {"report": report, "backtest": backtest, "decision": decision, "queue": queue}


@pytest.mark.parametrize(
    ("name", "section", "times"),
    [
        ("backtest", "rival", 1),
        *(("decision", *shown) for shown in (("reasons", 2), ("similar", 12), ("payment", 4), ("timeline", 10))),
        ("queue", "queue", 7),
    ],
)
def test_a_backtest_a_decision_and_a_queue_fit_a_phone_and_show_users_text(browser, pages, name, section, times):
    browser.get(pages[name].as_uri())
    browser.browsing_context.set_viewport(browser.current_window_handle, viewport={"width": 360, "height": 800})
    assert browser.execute_script("return document.documentElement.scrollWidth") <= 360
    assert browser.find_element(By.ID, section).get_property("innerText").count(MARKUP) >= times


@pytest.mark.parametrize(("width", "columns"), [(1280, 2), (360, 1)])
def test_the_page_fits_the_screen_and_every_chart_can_be_read(browser, report, width, columns):
    browser.get(report.as_uri())
    browser.browsing_context.set_viewport(browser.current_window_handle, viewport={"width": width, "height": 800})
    assert browser.execute_script("return innerWidth") == width
    for summary in browser.find_elements(By.CSS_SELECTOR, "section > details > summary"):
        summary.click()
    assert sum(row.is_displayed() for row in browser.find_elements(By.CSS_SELECTOR, "#days tbody tr")) == 10
    assert browser.execute_script("return document.documentElement.scrollWidth") <= width

    charts = browser.execute_script(CHARTS)
    assert (len(charts), len({chart["box"]["left"] for chart in charts})) == (6, columns)
    for chart in charts:
        assert len(chart["labels"]) > 5
        for label in chart["labels"]:
            assert label["pixels"] >= 9, label
            assert all(label["box"][side] >= chart["box"][side] - 1 for side in ("left", "top")), label
            assert all(label["box"][side] <= chart["box"][side] + 1 for side in ("right", "bottom")), label


@pytest.mark.parametrize("name", ["report", "backtest", "decision", "queue"])
def test_the_page_needs_no_other_file_and_shows_users_text_as_text(browser, pages, name):
    # Without the page's own policy, which would hide a failure to escape.
    page, policies = re.subn(rb'<meta http-equiv="Content-Security-Policy".*?>', b"", pages[name].read_bytes())
    requests, messages = set(), []

    class Page(BaseHTTPRequestHandler):
        def do_GET(self):
            requests.add(self.path)
            self.send_response(200)
            self.send_header("Content-Type", "text/html")
            self.end_headers()
            self.wfile.write(page)

    browser.script.add_console_message_handler(messages.append)
    browser.script.add_javascript_error_handler(messages.append)
    with ThreadingHTTPServer(("127.0.0.1", 0), Page) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        browser.get(f"http://127.0.0.1:{server.server_port}/report.html")
        server.shutdown()
    fetched = browser.execute_script("return performance.getEntriesByType('resource').map(entry => entry.name)")
    assert (policies, requests - {"/favicon.ico"}, messages) == (1, {"/report.html"}, [])
    assert [name for name in fetched if not name.endswith("/favicon.ico")] == []
    assert browser.title.endswith("alerts for 2025-01-06") if name == "queue" else MARKUP in browser.title
    assert MARKUP in browser.find_element(By.TAG_NAME, "header").text
    assert browser.find_elements(By.CSS_SELECTOR, "img") == []
    assert len(browser.find_elements(By.TAG_NAME, "script")) == (name == "queue")


def listed(browser):
    return browser.execute_script("return [...document.querySelectorAll('#queue .who b')].map(b => b.textContent)")


@pytest.mark.parametrize("width", [1280, 360])
def test_5000_alerts_are_sorted_filtered_and_opened_quickly_by_keyboard(browser, tmp_path, width):
    entries, page = made_up_page(5000)
    (path := tmp_path / "queue.html").write_text(page, "utf-8")
    browser.browsing_context.set_viewport(browser.current_window_handle, viewport={"width": width, "height": 800})
    started = time.monotonic()
    browser.get(path.as_uri())
    assert listed(browser) == [entry.owner for entry in entries[:100]]
    loaded = time.monotonic()
    Select(browser.find_element(By.ID, "order")).select_by_value("money")
    by_money = sorted(entries, key=lambda entry: -entry.money)
    assert listed(browser) == [entry.owner for entry in by_money[:100]]
    ordered = time.monotonic()
    browser.find_element(By.ID, "words").send_keys("CARD-12")
    matching = [entry for entry in by_money if "card-12" in entry.owner]
    assert listed(browser) == [entry.owner for entry in matching]
    seconds = np.diff([started, loaded, ordered, time.monotonic()]).round(2)
    print(f"{len(page):,} bytes; seconds to load, sort and filter: {seconds}")
    assert seconds.sum() < 20

    Select(browser.find_element(By.ID, "action")).select_by_value("block")
    assert listed(browser) == [entry.owner for entry in matching if entry.action == "block"]
    browser.find_element(By.ID, "order").send_keys(Keys.TAB)
    browser.switch_to.active_element.send_keys(Keys.ENTER)
    assert browser.find_element(By.CSS_SELECTOR, "#queue table").is_displayed()
    assert browser.execute_script("return document.documentElement.scrollWidth") <= width
    browser.find_element(By.ID, "words").send_keys(Keys.BACKSPACE * 7)
    browser.find_element(By.ID, "more").send_keys(Keys.ENTER)
    assert listed(browser) == [entry.owner for entry in by_money if entry.action == "block"][:300]
