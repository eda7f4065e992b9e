"""Headless Chromium for the console's tests, which load this as a plugin. PYTEST_DONT_REWRITE"""

import contextlib
import re
import shutil
from urllib.parse import quote

import pytest
from playwright.sync_api import expect, sync_playwright

from .broker import PROJECT
from .ports import ReservedPorts
from .waiting import PATIENCE

MARKUP = "<img src=x onerror=alert(1)>"
PHONE = {"width": 360, "height": 700}
QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--no-proxy-server"]

expect.set_options(timeout=PATIENCE * 1000)


@pytest.fixture(scope="module")
def chromium():
    """It ends with the module, because Playwright's event loop would be in the way of tests that run their own."""
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium") or "chromium", args=QUIET)
        yield browser
        browser.close()


@pytest.fixture
def page(chromium):
    """A tab with no cookies. A script's error, or a request to elsewhere, fails the test."""
    context = chromium.new_context()
    page, faults = context.new_page(), []
    page.on("pageerror", lambda error: faults.append(error))
    page.on("console", lambda line: faults.extend(re.findall(".*Content Security Policy.*", line.text)))
    page.on("request", lambda request: faults.extend([request.url] * ("127.0.0.1" not in request.url)))
    page.on("dialog", lambda dialog: (faults.append(dialog), dialog.dismiss()))
    yield page
    context.close()
    assert not faults, faults


@pytest.fixture
def lasting_broker(start):
    """A broker whose console has the same address after a restart."""
    with contextlib.closing(ReservedPorts(1)) as ports:
        binds = {"http": ports.numbers[0], "mqtt": 0, "tcp": 0}
        entries = (f'[[listeners]]\nprotocol = "{name}"\nbind = "127.0.0.1:{port}"\n' for name, port in binds.items())
        yield start("".join(entries), listeners=False)


def segment(name):
    return quote(name, safe="")


def visit(page, broker, address=""):
    page.goto(f"{broker.api_url}/#/{address}")


def log_in(page, user, password):
    page.get_by_label("User", exact=True).fill(user)
    page.get_by_label("Password").fill(password)
    page.get_by_role("button", name="Log in").click()


def button(within, name):
    return within.get_by_role("button", name=name, exact=True)


def link(within, name):
    return within.get_by_role("link", name=name, exact=True)


def region(page, name):
    return page.get_by_role("region", name=name, exact=True)


def rows(within):
    return within.locator("tbody tr")


def row(within, text):
    return rows(within).filter(has_text=text)


def first_cells(within):
    return within.locator("td.name")


def confirm(page):
    page.get_by_role("dialog").locator("button.main").click()


def told(page, text):
    expect(page.get_by_role("status")).to_contain_text(text)


def search(page, label, text):
    page.get_by_label(label, exact=True).fill(text)
    page.keyboard.press("Enter")


def move_to(page, queue):
    page.get_by_label("To the queue").fill(queue)
    confirm(page)


def await_refreshes(page, route, count=2):
    for _ in range(count):
        page.wait_for_event("response", lambda response: route in response.url)


def bodies(broker, queue):
    return [message["body"] for message in broker.items(f"queues/{segment(queue)}/messages")]


def accessibility_faults(page):
    """What axe-core finds with its default rules, and with the one for the size of targets."""
    if not page.evaluate("'axe' in window"):
        page.evaluate((PROJECT / "tests/node_modules/axe-core/axe.min.js").read_text())
    found = page.evaluate("axe.run({resultTypes: ['violations'], rules: {'target-size': {enabled: true}}})")
    assert found["passes"], "axe-core has checked nothing"
    return [
        (rule["id"], node["html"], node["failureSummary"]) for rule in found["violations"] for node in rule["nodes"]
    ]


def out_of_reach(page):
    """The cells and controls that are cut off, or lie beyond the window's right edge."""
    return page.evaluate("""() => [...document.querySelectorAll("html, h1, td, a, button, input, select, dd")]
        .filter((each) => each.checkVisibility() && !each.matches(".skip"))
        .filter((each) => each.getBoundingClientRect().right > innerWidth + 1
            || (each.matches("html, h1, td, dd") && each.scrollWidth > each.clientWidth + 1))
        .map((each) => each.outerHTML.slice(0, 200))""")
