"""The console keeps the operator's place, acts on what was clicked, and tells what it does not know."""

import json
import re
import signal
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from harness import Mqtt, Tcp
from harness.console import (
    accessibility_faults,
    await_refreshes,
    bodies,
    button,
    confirm,
    first_cells,
    link,
    region,
    row,
    rows,
    search,
    told,
    visit,
)
from playwright.sync_api import expect

pytest_plugins = ["harness.console"]


def slow_double_click(page, target, after_first):
    """The second click comes once the page has changed under the pointer."""
    target.hover()
    for count in (1, 2):
        page.mouse.down(click_count=count)
        page.mouse.up(click_count=count)
        if count == 1:
            after_first()


def test_a_double_click_is_one_action_on_what_was_clicked(broker, page):
    client, changes = Tcp(broker), []
    client.send_all("orders", ({"body": group, "group": group} for group in ("one", "two", "three")))
    client.send_all("jobs", ({"body": f"job {n}"} for n in range(3)))
    for message in client.subscribe("jobs").take(3):
        client.settle(message, "reject")
    client.close()
    page.on("request", lambda request: changes.extend([request.url.split("/v1/")[-1]] * (request.method != "GET")))

    visit(page, broker, "queues/orders")
    slow_double_click(page, button(row(page, "two"), "Park"), lambda: expect(rows(page).first).to_contain_text("two"))
    slow_double_click(page, button(page, "Pause queue"), button(page, "Resume queue").wait_for)
    visit(page, broker, "queues/jobs.dlq/messages")
    first = broker.items("queues/jobs.dlq/messages")[0]["id"]
    slow_double_click(page, button(row(page, "job 0"), "Replay"), lambda: expect(rows(page)).to_have_count(2))
    visit(page, broker, "send?to=sent")
    page.get_by_label("Body").fill("once")
    slow_double_click(page, button(page, "Send"), lambda: told(page, "Sent to sent."))
    page.get_by_label("Body").fill("quick")
    button(page, "Send").dblclick()
    broker.until_queue("sent", ready=2)
    await_refreshes(page, "/jobs")

    assert bodies(broker, "sent") == ["once", "quick"]
    replay = f"queues/jobs.dlq/messages/{first}/replay"
    assert changes == ["queues/orders/groups/two/park", "queues/orders/pause", replay, "messages", "messages"]


def test_a_question_left_open_across_a_restart_hits_nobody_else(lasting_broker, page):
    broker = lasting_broker
    Mqtt(broker, "earlier")
    visit(page, broker, "clients")
    button(row(page, "earlier"), "Disconnect").click()
    broker.crash_and_restart()
    for n in range(3):
        Mqtt(broker, f"later-{n}")
    expect(page.locator("td.name")).to_have_count(3)
    expect(page.get_by_role("dialog")).to_contain_text("Disconnect earlier?")
    confirm(page)
    told(page, "Not done")
    assert len(broker.items("connections")) == 3

    Tcp(broker).send("orders", "earlier", durable=False)
    visit(page, broker, "queues/orders/messages")
    link(page, "earlier").click()
    button(page, "Delete").click()
    broker.crash_and_restart()
    Tcp(broker).send("orders", "later")
    confirm(page)
    told(page, "no message")
    assert bodies(broker, "orders") == ["later"]


def test_search_filter_page_and_scroll_outlive_a_reload_and_the_way_back(broker, page):
    groups = [f"{region}-{n:03}" for region in ("eu", "us") for n in range(120)]
    Tcp(broker).send_all("orders", ({"body": "x", "group": group} for group in groups))
    visit(page, broker, "queues/orders")
    page.get_by_label("Search").fill("us-")
    page.get_by_label("Waits for").select_option("consumer")
    page.get_by_label("Show", exact=True).select_option("all")
    expect(button(page, "Next")).to_be_enabled()
    first_page = first_cells(page).all_inner_texts()
    button(page, "Next").click()
    expect(first_cells(page).first).not_to_have_text(first_page[0])
    second_page = first_cells(page).all_inner_texts()
    assert len(second_page) == 50 and all(name.startswith("us-") for name in second_page)
    page.evaluate("scrollTo(0, 1200)")
    page.wait_for_url(re.compile("scroll=1200"))

    def expect_the_same_place():
        expect(first_cells(page)).to_have_text(second_page)
        expect(page.get_by_label("Search")).to_have_value("us-")
        expect(page.get_by_label("Waits for")).to_have_value("consumer")
        page.wait_for_function("() => scrollY === 1200")

    page.reload()
    expect_the_same_place()
    link(page, second_page[22]).dispatch_event("click")
    expect(page.get_by_label("Group")).to_have_value(second_page[22])
    page.wait_for_function("() => scrollY === 0")
    page.go_back()
    expect_the_same_place()
    button(page, "Previous").click()
    expect(first_cells(page)).to_have_text(first_page)
    page.go_back()
    expect(first_cells(page)).to_have_text(second_page)


def test_a_trace_keeps_every_event_across_pages_a_reload_and_its_stop(broker, page):
    client = Tcp(broker)
    visit(page, broker, "trace?queue=orders")
    button(page, "Start").click()
    told(page, "Tracing.")
    client.send_all("orders", ({"body": "x", "group": f"early-{n}"} for n in range(400)))
    link(page, "Clients").click()
    client.send_all("orders", ({"body": "x"} for _ in range(300)))
    page.reload()
    link(page, "tracing").click()
    expect(page.get_by_text("700 events of queue orders")).to_be_visible()
    client.send_all("orders", ({"body": "x", "group": f"late-{n}"} for n in range(300)))
    button(page, "Stop").click()
    told(page, "The trace has ended.")

    page.reload()
    expect(page.get_by_text("ended 1,000 events")).to_be_visible()
    expect(rows(page).first).to_contain_text("late-299")
    button(page, "Next").click()
    expect(rows(page).first).to_contain_text("late-199")
    search(page, "Search the events", "EARLY-0")
    expect(rows(page)).to_have_count(1)
    with page.expect_download() as download:
        button(page, "Download").click()
    assert [json.loads(line)["number"] for line in download.value.path().read_text().splitlines()] == [*range(1000)]
    expect(page.get_by_text("This trace lacks")).to_have_count(0)


def test_a_trace_names_its_gap_and_its_untimely_end(lasting_broker, page):
    broker = lasting_broker
    client = Tcp(broker)
    visit(page, broker, "trace")
    button(page, "Start").click()
    told(page, "Tracing.")
    client.send("orders", "x")
    expect(rows(page)).to_have_count(1)
    page.context.set_offline(True)
    client.send_all("orders", ({"body": "x", "durable": False} for _ in range(10_200)))
    page.context.set_offline(False)
    expect(page.get_by_text("This trace lacks 200 events: 2 to 201.")).to_be_visible()
    expect(page.get_by_text("running 10,001 events")).to_be_visible()
    broker.crash_and_restart()
    expect(page.get_by_text("The broker has ended this trace")).to_be_visible()
    expect(page.get_by_text("ended 10,001 events")).to_be_visible()


class BadGateway(BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_error(502)

    def log_message(self, *_):
        pass


def test_a_banner_in_view_says_that_figures_are_old_while_the_broker_hangs_or_a_proxy_answers(lasting_broker, page):
    broker = lasting_broker
    Tcp(broker).send_all("orders", ({"body": "x", "group": f"g{n}"} for n in range(50)))
    visit(page, broker, "queues/orders")
    rows(page).nth(49).scroll_into_view_if_needed()
    banner = page.get_by_role("alert")
    expect(banner).to_have_count(0)

    broker.process.send_signal(signal.SIGSTOP)
    # That is before any request has timed out.
    expect(banner).to_contain_text(re.compile("figures are old. They are from .* does not answer"), timeout=12_000)
    expect(banner).to_be_in_viewport(ratio=1)
    broker.process.send_signal(signal.SIGCONT)
    expect(banner).to_have_count(0)

    broker.kill()
    with ThreadingHTTPServer(("127.0.0.1", broker.port("http")), BadGateway) as proxy:
        threading.Thread(target=proxy.serve_forever, args=[0.05], daemon=True).start()
        try:
            expect(banner).to_contain_text(re.compile("These figures are old. .* A proxy .* status 502"))
            expect(rows(page)).to_have_count(50)
            link(page, "Send").first.click()
            expect(banner).to_contain_text("status 502")
            assert not accessibility_faults(page)
        finally:
            proxy.shutdown()
    broker.start()
    expect(banner).to_have_count(0)


def test_charts_have_axes_show_a_trickle_and_outlive_a_reload(broker, page):
    client = Tcp(broker)
    client.send("orders", "x")
    visit(page, broker, "queues/orders")
    rates, depth = region(page, "Messages a second"), region(page, "Depth")
    expect(depth).to_contain_text("ready or in flight 1")
    client.send("orders", "x")
    # One message in about five seconds, which must not be rounded to none.
    expect(rates).to_contain_text(re.compile(r"enqueued 0\.\d"))
    began = re.search(r"from \S+ to", depth.get_by_role("img").get_attribute("aria-label"))[0]
    page.reload()
    expect(depth.get_by_role("img")).to_have_attribute("aria-label", re.compile(f"{began} .* The peak is 2"))

    link(page, "Overview").click()
    page.get_by_label("Charts show").select_option("60")
    page.reload()
    first_ms = broker.api("history")["items"][0]["at_ms"]
    began = page.evaluate("(ms) => new Date(ms).toLocaleTimeString('en-GB')", first_ms)
    expect(rates.get_by_role("img")).to_have_attribute("aria-label", re.compile(f"from {began} .* The peak is 0\\.\\d"))
    expect(rates.locator("text.time")).to_have_text([re.compile(r"^\d\d:(00|15|30|45)$")] * 4)
    expect(rates.locator("text.value")).to_have_text(["0", "1", "2"])


def test_the_browser_keeps_an_hour_of_samples_of_ten_queues(broker, page):
    visit(page, broker)
    kept = page.evaluate("""async () => {
        const { sampleQueue } = await import("./console/history.js");
        const figures = { counts: { enqueued: 0, accepted: 0 }, ready: 0, in_flight: 0 };
        let now = Date.now();
        Date.now = () => now;
        for (let n = 0; n < 12; n++) sampleQueue({ name: `other ${n}`, ...figures }, null);
        for (let n = 0; n < 800; n++, now += 5000) sampleQueue({ name: "orders", ...figures }, null);
        return JSON.parse(Object.entries(sessionStorage).find(([key]) => key.endsWith("samples"))[1]);
    }""")
    assert [len(samples) for _, samples in kept] == [1] * 9 + [720]
