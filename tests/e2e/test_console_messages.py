"""Finding, reading, moving and deleting messages in the console."""

import base64
import re

from harness import Amqp, Tcp
from harness.console import (
    accessibility_faults,
    bodies,
    button,
    confirm,
    first_cells,
    link,
    move_to,
    region,
    row,
    rows,
    search,
    told,
    visit,
)
from playwright.sync_api import expect

pytest_plugins = ["harness.console"]


def orders(count, groups=7):
    return ({"body": f"order {n}.", "group": f"g{n % groups}", "properties": {"order_id": n}} for n in range(count))


def test_an_operator_finds_one_order_by_a_property_and_moves_it(broker, page):
    Tcp(broker).send_all("orders", orders(5000))
    broker.api("queues/held", "PUT")
    visit(page, broker, "queues/orders/messages")
    search(page, "Selector", "order_id = = 4711")
    expect(page.get_by_role("alert")).to_contain_text(re.compile("selector", re.I))
    search(page, "Selector", "order_id = 4711")
    expect(page.get_by_text("Looked at 5,000 of 5,000 messages and found 1, at")).to_be_visible()
    link(page, "order 4711.").click()
    expect(region(page, "Properties")).to_contain_text("order_id4711")
    page.go_back()

    button(row(page, "order 4711."), "Move").click()
    move_to(page, "hold")
    expect(page.get_by_role("dialog").get_by_role("alert")).to_contain_text('no queue "hold"')
    move_to(page, "held ")
    told(page, "Moved 1 message to held.")
    expect(page.get_by_text("Nothing matches.")).to_be_visible()
    assert (bodies(broker, "held"), broker.queue("orders")["ready"]) == (["order 4711."], 4999)


def test_messages_are_found_by_text_or_id_and_deleted_or_moved_by_group_tick_or_search(broker, page):
    Tcp(broker).send_all("orders", orders(120, groups=40))
    Amqp(broker).send("orders", "from AMQP", id="ID:sender-1")
    for name in ("group", "ticked", "matching"):
        broker.api(f"queues/{name}", "PUT")
    visit(page, broker, "queues/orders/messages")
    search(page, "Message id", "ID:sender-1 ")
    expect(first_cells(page)).to_have_text(["from AMQP"])
    button(rows(page), "Delete").click()
    confirm(page)
    told(page, "Deleted 1 message.")
    assert broker.queue("orders")["ready"] == 120

    button(page, "Clear").click()
    search(page, "Text in the body", "ORDER 5.")
    expect(first_cells(page)).to_have_text(["order 5."])
    button(rows(page), "Move").click()
    page.get_by_label("All waiting messages of the group g5").check()
    move_to(page, "group")
    told(page, "Moved 3 messages to group.")
    assert bodies(broker, "group") == ["order 5.", "order 45.", "order 85."]

    button(page, "Clear").click()
    search(page, "Group", "g6")
    expect(rows(page)).to_have_count(3)
    page.get_by_label("Tick all").check()
    row(page, "order 46.").get_by_role("checkbox").uncheck()
    button(page, "Move 2 ticked").click()
    move_to(page, "ticked")
    expect(first_cells(page)).to_have_text(["order 46."])
    assert bodies(broker, "ticked") == ["order 6.", "order 86."]

    button(page, "Clear").click()
    search(page, "Selector", "order_id >= 50")
    expect(page.get_by_text("and found 50, at")).to_be_visible()
    button(page, "Next").click()
    expect(rows(page)).to_have_count(18)
    page.get_by_label("Selector").fill("order_id >= 0")
    button(page, "Move all that match").click()
    expect(page.get_by_role("dialog")).to_contain_text('with selector "order_id >= 50"')
    move_to(page, "matching")
    told(page, "Moved 68 messages to matching.")
    assert broker.queue("orders")["ready"] == 47


def test_a_long_search_shows_its_progress_and_can_be_stopped_and_taken_up(broker, page):
    Tcp(broker).send_all("orders", orders(300, groups=1))
    held = []

    def in_small_steps(route):
        """The first request ends early, as it does in a large queue, and the next one takes its time."""
        if "cursor=" in route.request.url:
            held.append(route)
        else:
            route.continue_(url=route.request.url.replace("limit=50", "limit=1"))

    page.route(re.compile("selector="), in_small_steps)
    visit(page, broker, "queues/orders/messages?selector=order_id+%3D+99+OR+order_id+%3D+250")
    expect(
        page.get_by_text(re.compile(r"Searching\. Looked at [1-3]\d\d of 300 messages and found 1\."))
    ).to_be_visible()
    assert int(page.get_by_role("progressbar", name="Search").get_attribute("value")) >= 100
    assert not accessibility_faults(page)
    with page.expect_event("requestfailed"):
        button(page, "Stop").click()
    expect(page.get_by_text("Stopped. Looked at")).to_be_visible()
    assert len(held) == 1
    page.unroute(re.compile("selector="))
    button(page, "Go on").click()
    expect(first_cells(page)).to_have_text(["order 99.", "order 250."])


def test_a_long_job_shows_its_progress_on_every_page(broker, page):
    # No job of a size that suits a test lasts until the page next asks.
    running = [{"kind": "move", "queue": "orders", "done": 12_000, "age_ms": 3000}]
    page.route("**/api/v1/jobs", lambda route: route.fulfill(json={"items": running, "next": None}))
    visit(page, broker, "bridges")
    expect(page.get_by_text("Moving from orders: 12,000 done in 3 s")).to_be_visible()
    assert not accessibility_faults(page)
    page.unroute("**/api/v1/jobs")
    expect(page.get_by_role("progressbar")).to_have_count(0)


def test_dead_letters_of_thirty_queues_and_delayed_messages_can_all_be_found(broker, page):
    client = Tcp(broker)
    for n in range(30):
        client.send_all(f"q{n:02}", [{"body": f"{group} of {n}", "group": group} for group in ("all", f"only-{n}")])
        for group in ("all", f"only-{n}"):
            broker.post(f"queues/q{n:02}/groups/{group}/dead-letter")
    for n in range(60):
        broker.api(f"queues/empty-{n}.dlq", "PUT")
    client.send_all("later", ({"body": f"later {n}.", "delay_ms": 7_200_000} for n in range(60)))

    visit(page, broker, "dead-letters")
    holders, letters = region(page, "Queues that hold some"), region(page, "The first of each queue")
    expect(first_cells(holders)).to_have_text([f"q{n:02}.dlq" for n in range(30)])
    expect(rows(letters)).to_have_count(60)
    page.get_by_label("Group").fill("only-29")
    expect(first_cells(letters)).to_have_text(["only-29 of 29"])
    button(holders, "Replay group").click()
    confirm(page)
    told(page, "Replayed 1 dead letter.")
    assert (bodies(broker, "q29"), bodies(broker, "q29.dlq")) == (["only-29 of 29"], ["all of 29"])

    visit(page, broker, "?search=later")
    link(row(page, "later"), "60").click()
    expect(row(page, "due in 2 h")).to_have_count(50)
    button(page, "Next").click()
    expect(row(page, "due in 2 h")).to_have_count(10)
    rows(page).first.get_by_role("checkbox").check()
    button(page, "Move 1 ticked").click()
    move_to(page, "q00")
    told(page, "Moved 1 message to q00.")
    search(page, "Text in the body", "later 33.")
    expect(first_cells(page)).to_have_text(["later 33."])
    link(page, "later 33.").click()
    button(page, "Delete").click()
    confirm(page)
    expect(page.get_by_text("This message has left the queue.")).to_be_visible()
    assert broker.queue("later")["delayed"] == 58


def test_bodies_and_properties_are_shown_as_they_were_sent(broker, page):
    big, binary, lines = 2**53 + 1, bytes(range(256)), "one\r\ntwo\r\n"
    document = f'{{"id":{big},"price":1.10,"note":"a, {{b}}: \\"c\\"","none":[]}}'
    visit(page, broker, "send?to=orders")
    page.get_by_label("Body").fill(document)
    page.get_by_label("Properties").fill("{id: 1}")
    button(page, "Send").click()
    expect(page.get_by_role("alert")).to_contain_text("properties: this is not JSON")
    page.get_by_label("Properties").fill(f'{{"id": {big}, "code": "7"}}')
    button(page, "Send").click()
    told(page, "Sent to orders.")
    Tcp(broker).send_all("orders", [{"body_base64": base64.b64encode(binary).decode()}, {"body": lines}])
    listed = broker.items("queues/orders/messages")
    assert listed[0]["properties"]["id"] == big

    def downloaded():
        with page.expect_download() as download:
            button(page, "Download").click()
        return download.value.path().read_bytes()

    shown = page.locator("pre")
    visit(page, broker, f"messages/orders/{listed[0]['id']}")
    expect(shown).to_have_text(document)
    expect(region(page, "Properties").get_by_role("definition")).to_have_text([str(big), '"7"'])
    page.get_by_label("Show as").select_option("json")
    indented = f'{{\n  "id": {big},\n  "price": 1.10,\n  "note": "a, {{b}}: \\"c\\"",\n  "none": []\n}}'
    expect(shown).to_have_js_property("textContent", indented)

    visit(page, broker, f"messages/orders/{listed[1]['id']}")
    expect(shown).to_contain_text("00000040 40 41 42 43 44 45 46 47 48 49 4a 4b 4c 4d 4e 4f @ABCDEFGHIJKLMNO")
    assert downloaded() == binary

    visit(page, broker, f"messages/orders/{listed[2]['id']}")
    expect(shown).to_have_js_property("textContent", "one\ntwo\n")
    expect(page.get_by_text("10 bytes. Its lines end in CRLF.")).to_be_visible()
    assert downloaded() == lines.encode()
    page.get_by_label("Show as").select_option("hex")
    expect(shown).to_contain_text("6f 6e 65 0d 0a")


def test_names_are_taken_as_they_were_meant(broker, page):
    client = Tcp(broker)
    for name in [*(f"all-orders-{n}" for n in range(60)), "orders", "spaced "]:
        broker.api(f"queues/{name.replace(' ', '%20')}", "PUT")
    visit(page, broker)
    page.get_by_label("Search").fill("ORDERS ")
    expect(first_cells(page).first).to_have_text("orders")
    page.get_by_label("Search").fill("ALL-Orders-59")
    expect(first_cells(page)).to_have_text(["all-orders-59"])

    visit(page, broker, "send")
    search(page, "To", "orders ")
    told(page, "Sent to orders.")
    search(page, "To", "Orders")
    expect(page.get_by_role("dialog")).to_contain_text('There is no queue "Orders", but there is "orders"')
    button(page, "Cancel").click()
    search(page, "To", "..")
    told(page, "Sent to ...")
    assert (broker.queue("orders")["ready"], broker.queue("orders "), broker.queue("Orders")) == (1, None, None)

    client.send("..", "dotted", group=".")
    visit(page, broker, "?search=..")
    link(page, "..").click()
    button(page, "Park").click()
    expect(rows(page)).to_contain_text("Parked by an operator")
    link(page, ".").click()
    link(page, "dotted").click()
    expect(page.locator("pre")).to_have_text("dotted")

    visit(page, broker, "?search=spaced")
    link(page, "spaced␣").click()
    link(page.get_by_role("main"), "Send").click()
    button(page, "Send").click()
    told(page, "Sent to spaced␣.")
    assert (broker.queue("spaced ")["ready"], broker.queue("spaced")) == (1, None)


def test_the_slow_consumer_stands_out_with_the_message_that_it_holds(broker, page):
    sender, quick = Tcp(broker), Tcp(broker).subscribe("orders", credit=1)
    sender.send_all("orders", ({"body": "x"} for _ in range(20)))
    visit(page, broker, "queues/orders")
    consumers = rows(region(page, "Consumers"))
    expect(consumers).to_have_count(1)
    quick.take(19, ack=True)
    last = quick.one()
    slow = Tcp(broker).subscribe("orders", credit=1)
    sender.send("orders", "the hard one", group="IBM")
    slow.one()
    quick.settle(last)

    expect(consumers.filter(has_text="–").locator("[data-title='Acks a second']")).to_have_text(re.compile("[1-9]"))
    expect(consumers.first).to_contain_text(re.compile("slow .*held for .* in IBM"))
    expect(consumers.last).not_to_contain_text("slow")
    expect(consumers.last.locator("[data-title='Accepted']")).to_have_text("20")
    consumers.first.get_by_role("link").click()
    expect(page.locator("pre")).to_have_text("the hard one")
    expect(button(page, "Delete")).to_have_count(0)
