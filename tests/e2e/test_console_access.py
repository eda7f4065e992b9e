"""The console on a phone, with a keyboard, and under axe-core."""

import pytest
from harness import Mqtt, Tcp
from harness.console import (
    MARKUP,
    PHONE,
    accessibility_faults,
    await_refreshes,
    bodies,
    button,
    link,
    log_in,
    out_of_reach,
    row,
    rows,
    segment,
    told,
    visit,
)
from harness.users import ADMIN, ROOT, put, put_user
from playwright.sync_api import expect

pytest_plugins = ["harness.console"]

NAME = MARKUP.ljust(200, "x")


def fill_every_page(broker):
    """Gives each page's address, and a text that is there once it has loaded."""
    name = segment(NAME)
    Mqtt(broker, NAME, login=ROOT).subscribe(NAME).publish(NAME, MARKUP, retain=True)
    client, message = Tcp(broker, ROOT), {"body": f"{MARKUP}\x1b\u202e", "group": NAME, "properties": {NAME: NAME}}
    client.send_all(NAME, [message] * 3 + [message | {"delay_ms": 3_600_000}])
    client.settle(client.subscribe(NAME, credit=1).one(), "reject")
    put_user(broker, NAME)
    put(broker, f"roles/{name}")
    put(broker, f"exchanges/{name}", type="topic")
    broker.api("bindings", "POST", {"exchange": NAME, "queue": NAME, "key": NAME}, login=ROOT)
    waiting = broker.api(f"queues/{name}/messages", login=ROOT)["items"][-1]["id"]
    named = [
        "",
        *(f"queues/{name}{tab}" for tab in ("", "/messages", "/delayed")),
        "dead-letters",
        "exchanges",
        *(f"clients/{tab}" for tab in ("connections", "sessions", "subscriptions", "retained")),
        "users/users",
        "users/roles",
    ]
    return dict.fromkeys(named, f"td:has-text('{NAME}')") | {
        f"queues/{name}/settings": "text=max_deliveries",
        f"messages/{name}/{waiting}": rf"pre:text-is('{MARKUP}\\u{{1b}}\\u{{202e}}')",
        f"retained/{name}": f"pre:text-is('{MARKUP}')",
        f"users/users/{name}": "text=New password",
        "clients/transactions": "text=No XA transaction",
        "send": "text=Time to live",
        "bridges": "text=There is no bridge",
        "cluster": "text=This broker runs alone",
        "queues/missing": "role=alert",
        "missing": "text=There is no such page",
    }


@pytest.mark.parametrize(
    ("size", "colors"), [({"width": 1280, "height": 720}, "light"), (PHONE, "dark")], ids=["desktop", "phone"]
)
def test_every_page_and_dialog_passes_axe_fits_the_window_and_shows_long_names_whole_as_text(start, page, size, colors):
    broker = start(ADMIN)
    page.set_viewport_size(size)
    page.emulate_media(color_scheme=colors)
    faults = {}

    def check(where):
        assert page.locator("main img, dialog img").count() == 0
        faults[where] = accessibility_faults(page) + out_of_reach(page)

    visit(page, broker, "trace")
    button(page, "Log in").wait_for()
    check("log in")
    log_in(page, *ROOT)
    button(page, "Start").click()
    told(page, "Tracing.")
    pages = fill_every_page(broker) | {"trace": "text=dead-lettered"}
    for address, loaded in pages.items():
        earlier = page.locator(".page").element_handle()
        visit(page, broker, address)
        earlier.wait_for_element_state("hidden")
        page.locator(loaded).first.wait_for()
        check(address)

    visit(page, broker, f"queues/{segment(NAME)}/messages")
    for label in ("Move", "Delete"):
        button(rows(page), label).click()
        page.get_by_role("dialog").wait_for()
        check(label)
        page.keyboard.press("Escape")
    assert {where: found for where, found in faults.items() if found} == {}


def tab_to(page, target, key="Tab"):
    target.wait_for()
    for _ in range(60):
        if target.evaluate("(element) => element === document.activeElement"):
            return
        page.keyboard.press(key)
    raise AssertionError(f"the Tab key does not reach {target}")


def test_the_keyboard_alone_moves_a_message_and_focus_follows_its_row(broker, page):
    client = Tcp(broker)
    client.send_all("orders", ({"body": f"{group}'s", "group": group} for group in ("one", "two", "three")))
    broker.api("queues/held", "PUT")
    visit(page, broker)
    tab_to(page, link(page, "orders"))
    page.keyboard.press("Enter")
    park = button(row(page, "two"), "Park")
    tab_to(page, park)
    broker.post("queues/orders/groups/three/park")
    client.send("orders", "more", group="one")
    expect(rows(page).first).to_contain_text("three")
    expect(park).to_be_focused()
    page.keyboard.press("Enter")
    expect(button(row(page, "two"), "Resume")).to_be_focused()

    tab_to(page, link(page, "Messages"), "Shift+Tab")
    page.keyboard.press("Enter")
    tab_to(page, page.get_by_label("Text in the body"))
    page.keyboard.type("tw")
    await_refreshes(page, "/messages?")
    page.keyboard.type("o\n")
    expect(rows(page)).to_have_count(1)
    tab_to(page, button(rows(page), "Move"))
    page.keyboard.press("Enter")
    expect(page.get_by_label("To the queue")).to_be_focused()
    page.keyboard.type("held\n")
    told(page, "Moved 1 message")
    assert bodies(broker, "held") == ["two's"]
    expect(page.get_by_role("region", name="Messages")).to_be_focused()
