"""The console's pages, in headless Chromium."""

from urllib.parse import quote

from harness import Amqp, Mqtt, Tcp, until
from harness.bridges import bridge
from harness.console import (
    MARKUP,
    accessibility_faults,
    await_refreshes,
    button,
    confirm,
    link,
    log_in,
    row,
    told,
    visit,
)
from harness.openwire import openwire_listener, stopped_at, url_of
from harness.users import ADMIN, ROOT, user
from playwright.sync_api import expect

pytest_plugins = ["harness.console"]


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
    await_refreshes(page, "/groups?")
    page.keyboard.press("Enter")
    expect(page.get_by_role("status")).to_contain_text("Replayed 1 dead letter")
    assert [body for _ in range(4) if (body := worker.one().accept().body)[0] == "a"] == ["a1", "a2"]
    worker.client.sync()
    expect(lane).to_contain_text("it is empty")


def test_a_newcomer_is_told_what_to_do_and_can_send_and_trace(start, page):
    broker = start('users = [{ name = "root", password = "secret", admin = true }]')
    visit(page, broker)
    log_in(page, *ROOT)
    page.get_by_role("link", name="send one from here").click()
    page.get_by_label("To", exact=True).fill("orders")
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
    confirm(page)
    assert worker.one()["body"] == "buy 5"
    broker.kill()
    expect(page.get_by_role("alert")).to_contain_text("does not answer")


def test_a_queue_is_created_changed_and_deleted(broker, page):
    page.goto(broker.api_url)
    page.get_by_label("Name").fill("a/b c")
    page.keyboard.press("Enter")
    page.get_by_label("ttl").fill("5m")
    button(page, "Save").click()
    told(page, "Saved ttl.")
    assert broker.api("queues/a%2Fb%20c/settings")["ttl"] == "5m"
    page.go_back()
    page.get_by_label("Name").fill("a/b c")
    page.keyboard.press("Enter")
    expect(page.get_by_role("alert")).to_contain_text("exists already")
    assert broker.api("queues/a%2Fb%20c/settings")["ttl"] == "5m"

    link(page, "a/b c").click()
    button(page, "Delete queue").click()
    page.keyboard.press("Escape")
    expect(button(page, "Delete queue")).to_be_focused()
    assert broker.queue("a/b c")
    button(page, "Delete queue").click()
    confirm(page)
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
    confirm(page)
    expect(page.get_by_text("Nothing is bound")).to_be_visible()


def test_an_operator_commits_a_prepared_transaction(start, page):
    broker = start(openwire_listener())
    Tcp(broker).send("in", "a1", group="a")
    with stopped_at(broker, "prepared", "prepare", url_of(broker)):
        page.goto(f"{broker.api_url}/#/clients/transactions")
    page.get_by_role("row").filter(has_text="in, out").get_by_role("button", name="Commit").click()
    confirm(page)
    expect(button(page, "Forget")).to_be_visible()
    assert not accessibility_faults(page)
    page.get_by_role("row").filter(has_text="committed").get_by_role("button", name="Forget").click()
    confirm(page)
    expect(page.get_by_text("No XA transaction awaits")).to_be_visible()
    assert (broker.queue("in")["in_flight"], broker.queue("out")["ready"]) == (0, 1)


def test_an_operator_moves_the_leader_and_sees_a_lost_majority(cluster, page):
    leader, follower, heir = cluster.roles()
    page.goto(f"{follower.api_url}/#/cluster")
    member = page.get_by_role("row").filter(has=page.get_by_role("cell", name=heir.name, exact=True))
    member.get_by_role("button", name="Make leader").click()
    confirm(page)
    expect(member.get_by_role("cell", name="leader", exact=True)).to_be_visible()
    leader.kill()
    heir.kill()
    expect(member).to_contain_text("out of reach")
    expect(page.get_by_role("main")).to_contain_text("only 1 of 3 members are in reach")
    assert not accessibility_faults(page)


def test_a_bridge_shows_its_last_error(start, page):
    remote = start()
    site = start(bridge(f"amqp://127.0.0.1:{remote.port('http')}", "out", MARKUP, "plant"))
    page.goto(f"{site.api_url}/#/bridges")
    expect(page.get_by_role("row").filter(has_text=MARKUP)).to_contain_text("does not speak AMQP")
    assert not accessibility_faults(page)


def test_an_operator_adds_a_role_and_a_user_changes_it_and_shuts_it_out(start, page):
    broker = start(ADMIN)
    visit(page, broker, "users/roles")
    log_in(page, *ROOT)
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
    confirm(page)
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
    assert not accessibility_faults(page)
    page.get_by_label("Namespace").select_option("default")
    expect(page.get_by_role("link", name="plain")).to_be_visible()
    expect(page.get_by_role("link", name="orders")).to_have_count(0)


def test_the_log_in_page_says_what_is_wrong_and_the_header_who_is_in(start, page):
    broker = start(ADMIN + user("app") + user("eyes", monitor=True))
    Tcp(broker, ROOT).send("orders", "a secret", group="a")
    visit(page, broker, "queues/orders/messages")
    log_in(page, "root", "wrong")
    expect(page.get_by_role("alert")).to_have_text("The user or the password is wrong.")
    assert not accessibility_faults(page)
    log_in(page, "app", "pw")
    expect(page.get_by_role("alert")).to_contain_text("admin = true")

    log_in(page, *ROOT)
    expect(link(page, "a secret")).to_be_visible()
    page.reload()
    expect(page.get_by_role("banner")).to_contain_text("root")
    button(page, "Log out").click()
    expect(page.get_by_role("heading", name="Log in")).to_be_visible()
    assert page.evaluate("fetch('api/v1/queues', {headers: {'X-Requested-With': 'test'}}).then((r) => r.status)") == 401

    log_in(page, "eyes", "pw")
    expect(page.get_by_role("banner")).to_contain_text("read-only eyes")
    expect(row(page, "hidden")).to_be_visible()
    expect(page.get_by_role("main").get_by_role("button")).to_have_text(["Search"])

    page.context.clear_cookies()
    expect(page.get_by_text("Your login has ended")).to_be_visible()
    log_in(page, *ROOT)
    expect(link(page, "a secret")).to_be_visible()


def test_settings_are_checked_and_a_stale_save_undoes_nothing(broker, page):
    broker.api("queues/orders", "PUT", {"max_messages": 7})
    visit(page, broker, "queues/orders/settings")
    before = broker.api("queues/orders/settings")
    expect(page.locator("main form [name]")).to_have_count(len(before))
    # The page refuses the first, and the broker the second.
    for key, wrong in [("ttl", "5"), ("dead_letter", "elsewhere")]:
        field = page.get_by_label(key, exact=True)
        field.fill(wrong)
        button(page, "Save").click()
        expect(page.get_by_role("alert")).to_contain_text(f"Not done: {key}")
        expect(field).to_be_focused()
        field.fill(before[key] or "")
    assert broker.api("queues/orders/settings") == before

    page.get_by_label("ttl").fill("60m")
    page.get_by_label("max_messages").fill("")
    broker.api("queues/orders", "PATCH", {"max_deliveries": 3})
    button(page, "Save").click()
    expect(page.get_by_role("alert")).to_contain_text("somebody else has changed")
    expect(page.get_by_text("max_deliveries is now 3")).to_be_visible()
    assert broker.api("queues/orders/settings") == before | {"max_deliveries": 3}
    assert not accessibility_faults(page)

    button(page, "Load their changes").click()
    expect(page.get_by_label("max_deliveries")).to_have_value("3")
    button(page, "Save").click()
    told(page, "Saved ttl, max_messages.")
    expect(page.get_by_label("ttl")).to_have_value("1h")
    assert broker.api("queues/orders/settings") == before | {"max_deliveries": 3, "ttl": "1h", "max_messages": None}
