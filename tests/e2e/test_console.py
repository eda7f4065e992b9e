"""The console, in headless Chromium."""

import re
import shutil
from urllib.parse import quote

import pytest
from harness import PATIENCE, Amqp, Mqtt, Tcp, until
from harness.bridges import bridge
from harness.openwire import openwire_listener, stopped_at, url_of
from harness.users import ADMIN, ROOT
from playwright.sync_api import expect, sync_playwright

MARKUP = "<img src=x onerror=alert(1)>"
QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--no-proxy-server"]

expect.set_options(timeout=PATIENCE * 1000)


@pytest.fixture
def page():
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium") or "chromium", args=QUIET)
        page, faults = browser.new_page(), []
        page.on("pageerror", lambda error: faults.append(error))
        page.on("console", lambda line: faults.extend(re.findall(".*Content Security Policy.*", line.text)))
        page.on("request", lambda request: faults.extend([request.url] * ("127.0.0.1" not in request.url)))
        page.on("dialog", lambda dialog: dialog.accept() if dialog.type == "confirm" else faults.append(dialog))
        yield page
        browser.close()
    assert not faults


def test_an_operator_finds_a_parked_group_reads_why_and_replays_it_by_keyboard(start, page):
    broker = start('[queue_defaults]\non_dead_letter = "park"\ngroup_in_flight = 1')
    Tcp(broker).send_all("orders", ({"body": f"{group}{n}", "group": group} for n in (1, 2) for group in "ab"))
    worker = Amqp(broker).receiver("orders")
    worker.one().reject().client.sync()

    page.goto(broker.api_url)
    page.get_by_role("row").filter(has_text="1 parked").get_by_role("link").press("Enter")
    lane = page.get_by_role("row").filter(has=page.get_by_role("link", name="a", exact=True))
    expect(lane).to_contain_text("Parked by 1 dead letter")
    lane.get_by_role("button", name="Replay").focus()
    for _ in range(2):
        page.wait_for_event("response", lambda response: "/groups?" in response.url)
    page.keyboard.press("Enter")
    expect(page.get_by_role("status")).to_contain_text("Replayed 1 dead letter")
    assert [body for _ in range(4) if (body := worker.one().accept().body)[0] == "a"] == ["a1", "a2"]
    worker.client.sync()
    expect(lane).to_contain_text("it is empty")


def test_a_newcomer_is_told_what_to_do_and_can_send_and_trace(start, page):
    broker = start('users = [{ name = "root", password = "secret", admin = true }]')
    page.goto(broker.api_url.replace("//", "//root:secret@"))
    page.get_by_role("link", name="send one from here").click()
    page.get_by_label("To:").fill("orders")
    page.get_by_label("Body").fill("buy 5")
    page.get_by_label("Group").fill("IBM")
    page.keyboard.press("Enter")
    expect(page.get_by_role("status")).to_have_text("Sent to orders.")

    page.get_by_role("link", name="Trace").click()
    page.get_by_role("button", name="Start").click()
    expect(page.get_by_text("No message has matched yet")).to_be_visible()
    worker = Tcp(broker, ("root", "secret")).subscribe("orders")
    worker.settle(worker.one(), "reject")
    expect(page.get_by_role("row").filter(has_text="dead-lettered")).to_contain_text("IBM")

    page.get_by_role("link", name="Dead letters").click()
    page.get_by_role("button", name="Replay all").click()
    assert worker.one()["body"] == "buy 5"
    broker.kill()
    expect(page.get_by_role("alert")).to_contain_text("does not answer")


def test_a_queue_is_created_changed_and_deleted(broker, page):
    page.goto(broker.api_url)
    page.get_by_label("Name").fill("a/b c")
    page.keyboard.press("Enter")
    for text, outcome in [('{"ttl": 5}', "Not done: ttl"), ('{"ttl": "5m"}', "saved")]:
        page.get_by_label("The keys of").fill(text)
        page.get_by_role("button", name="Save").click()
        expect(page.get_by_role("status")).to_contain_text(outcome)
    assert broker.api("queues/a%2Fb%20c/settings")["ttl"] == "5m"
    page.get_by_role("button", name="Delete").click()
    expect(page.get_by_text("There are no queues yet")).to_be_visible()


def test_an_exchange_is_declared_bound_and_deleted(broker, page):
    broker.api("queues/orders", "PUT")
    page.goto(f"{broker.api_url}/#/exchanges")
    page.get_by_label("Name").fill(MARKUP)
    page.get_by_label("Type").select_option("topic")
    page.get_by_role("button", name="Declare").click()
    expect(page.get_by_role("row").filter(has_text=MARKUP)).to_contain_text("topic")
    for label, text in [("Exchange", MARKUP), ("Key", "a.#"), ("Queue", "orders")]:
        page.get_by_role("textbox", name=label).fill(text)
    page.get_by_role("button", name="Bind", exact=True).click()
    expect(page.get_by_role("row").filter(has_text="a.#").get_by_role("link")).to_have_text("orders")
    page.get_by_role("button", name="Delete").click()
    expect(page.get_by_text("Nothing is bound")).to_be_visible()


def test_an_operator_commits_a_prepared_transaction(start, page):
    broker = start(openwire_listener())
    Tcp(broker).send("in", "a1", group="a")
    with stopped_at(broker, "prepared", "prepare", url_of(broker)):
        page.goto(f"{broker.api_url}/#/clients/transactions")
    page.get_by_role("row").filter(has_text="in, out").get_by_role("button", name="Commit").click()
    page.get_by_role("row").filter(has_text="committed").get_by_role("button", name="Forget").click()
    expect(page.get_by_text("No XA transaction awaits")).to_be_visible()
    assert (broker.queue("in")["in_flight"], broker.queue("out")["ready"]) == (0, 1)


def test_users_text_stays_text_and_every_page_fits_a_narrow_screen(broker, page):
    Mqtt(broker, MARKUP).subscribe(MARKUP).publish(MARKUP, MARKUP, retain=True)
    client = Tcp(broker)
    client.send_all(MARKUP, [{"body": f"{MARKUP}\x1b\u202e", "group": MARKUP, "properties": {MARKUP: MARKUP}}] * 2)
    client.settle(client.subscribe(MARKUP, credit=1).one(), "reject")
    name = quote(MARKUP, safe="")
    message = broker.items(f"queues/{name}/messages")[0]["id"]
    lists = [f"clients/{each}" for each in ("connections", "sessions", "subscriptions", "retained")]
    page.set_viewport_size({"width": 360, "height": 700})
    for address in [
        "",
        f"queues/{name}",
        f"queues/{name}/messages",
        "dead-letters",
        *lists,
        f"messages/{name}/{message}",
    ]:
        page.goto(f"{broker.api_url}/#/{address}")
        expect(page.locator("td, pre").filter(has_text=MARKUP).first).to_be_visible()
        assert page.locator("main img").count() == 0
        assert page.evaluate("document.documentElement.scrollWidth") <= 360, address
    expect(page.locator("pre")).to_have_text(MARKUP + r"\u{1b}\u{202e}")


def test_an_operator_moves_the_leader_and_sees_a_lost_majority(cluster, page):
    leader, follower, heir = cluster.roles()
    page.goto(f"{follower.api_url}/#/cluster")
    row = page.get_by_role("row").filter(has=page.get_by_role("cell", name=heir.name, exact=True))
    row.get_by_role("button", name="Make leader").click()
    expect(row.get_by_role("cell", name="leader", exact=True)).to_be_visible()
    leader.kill()
    heir.kill()
    expect(row).to_contain_text("out of reach")
    expect(page.get_by_role("main")).to_contain_text("only 1 of 3 members are in reach")


def test_a_bridge_shows_its_last_error(start, page):
    remote = start()
    site = start(bridge(f"amqp://127.0.0.1:{remote.port('http')}", "out", MARKUP, "plant"))
    page.goto(f"{site.api_url}/#/bridges")
    expect(page.get_by_role("row").filter(has_text=MARKUP)).to_contain_text("does not speak AMQP")


def test_an_operator_adds_a_role_and_a_user_changes_it_and_shuts_it_out(start, page):
    broker = start(ADMIN)
    page.goto(broker.api_url.replace("//", "//root:secret@") + "/#/users/roles")
    page.get_by_label("Name", exact=True).fill("device")
    page.get_by_label("send, one to a line").fill("topic://d/{user}\n")
    page.get_by_role("button", name="Add").click()
    expect(page.get_by_role("row").filter(has_text="device")).to_contain_text("topic://d/{user}")

    page.get_by_role("navigation", name="Users and roles").get_by_role("link", name="Users").click()
    for label, text in [("Name", MARKUP), ("Password", "pw"), ("roles, one to a line", "device")]:
        page.get_by_label(label, exact=label == "Name").fill(text)
    page.get_by_role("button", name="Add").click()
    page.get_by_role("link", name=MARKUP).click()
    page.get_by_role("button", name="Save").wait_for()
    page.get_by_label("max_connections").fill("1")
    page.get_by_role("button", name="Save").click()
    until(lambda: broker.api(f"users/{quote(MARKUP)}", login=ROOT).get("max_connections") == 1)
    device = Mqtt(broker, login=(MARKUP, "pw"))
    device.publish(f"d/{MARKUP}")

    page.go_back()
    page.get_by_role("row").filter(has_text=MARKUP).get_by_role("button", name="Disable").click()
    device.until_disconnected()
    expect(page.get_by_role("row").filter(has_text=MARKUP)).to_contain_text("disabled")
    expect(page.get_by_role("row").filter(has_text="root").get_by_role("button")).to_have_count(0)


def test_the_switch_shows_each_namespace_and_its_links_stay_there(start, page):
    broker = start('[[namespaces]]\nname = "shop"')
    Tcp(broker).send("plain", "x")
    broker.api("messages?namespace=shop", "POST", {"to": "orders", "body": "in the shop"})
    page.goto(broker.api_url)
    expect(page.get_by_role("link", name="plain")).to_be_visible()
    page.get_by_label("Namespace").select_option("shop")
    page.get_by_role("link", name="orders").click()
    expect(page.get_by_role("heading", name="orders")).to_be_visible()
    page.reload()
    expect(page.get_by_label("Namespace")).to_have_value("shop")
    page.get_by_label("Namespace").select_option("default")
    expect(page.get_by_role("link", name="plain")).to_be_visible()
    expect(page.get_by_role("link", name="orders")).to_have_count(0)
