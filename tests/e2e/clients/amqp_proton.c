/* Each feature through Proton's C engine, on a blocking socket and without SASL. Usage: amqp_proton PORT */

#include <arpa/inet.h>
#include <netinet/tcp.h>
#include <proton/engine.h>
#include <proton/message.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#define CHECK(holds) ((holds) ? (void)0 : (fprintf(stderr, "line %d: %s\n", __LINE__, #holds), exit(1)))
#define UNTIL(client, holds) while (flush(client), !(holds)) fill(client)
#define SAME(a, b) (strcmp(a, b) == 0)

enum { DECLARE = 0x31, DISCHARGE = 0x32, TRANSACTIONAL_STATE = 0x34, LARGE = 50000 };

typedef struct {
    int socket;
    pn_connection_t *connection;
    pn_transport_t *transport;
    pn_session_t *session;
} client_t;

static int port, serial;
static char buffer[2 * LARGE];
/* The last message that was received. */
static pn_message_t *received;

static pn_bytes_t bytes(const char *text) { return pn_bytes(strlen(text), text); }

static void flush(client_t *c) {
    for (ssize_t count; (count = pn_transport_pending(c->transport)) > 0; pn_transport_pop(c->transport, count))
        CHECK((count = write(c->socket, pn_transport_head(c->transport), count)) > 0);
}

static void fill(client_t *c) {
    ssize_t room = pn_transport_capacity(c->transport);
    ssize_t count = read(c->socket, pn_transport_tail(c->transport), room);
    CHECK(count > 0 && pn_transport_process(c->transport, count) == 0);
}

static client_t connect_as(const char *id) {
    client_t c = {socket(AF_INET, SOCK_STREAM, 0), pn_connection(), pn_transport(), NULL};
    struct sockaddr_in to = {.sin_family = AF_INET, .sin_port = htons(port), .sin_addr = {htonl(INADDR_LOOPBACK)}};
    CHECK(connect(c.socket, (struct sockaddr *)&to, sizeof to) == 0);
    setsockopt(c.socket, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
    pn_transport_set_max_frame(c.transport, 512);
    pn_connection_set_container(c.connection, id);
    pn_data_put_symbol(pn_connection_desired_capabilities(c.connection), bytes("sole-connection-for-container"));
    pn_transport_bind(c.transport, c.connection);
    pn_connection_open(c.connection);
    pn_session_open(c.session = pn_session(c.connection));
    UNTIL(&c, pn_session_state(c.session) & PN_REMOTE_ACTIVE || pn_connection_state(c.connection) & PN_REMOTE_CLOSED);
    return c;
}

static pn_link_t *new_link(client_t *c, bool sends, const char *address, const char *name) {
    char own[24];
    snprintf(own, sizeof own, "link-%d", ++serial);
    pn_link_t *link = (sends ? pn_sender : pn_receiver)(c->session, name ? name : own);
    pn_terminus_set_address(sends ? pn_link_target(link) : pn_link_source(link), address);
    return link;
}

static pn_link_t *attach(client_t *c, pn_link_t *link) {
    pn_link_open(link);
    UNTIL(c, !(pn_link_state(link) & PN_REMOTE_UNINIT));
    return link;
}

static pn_link_t *receiver(client_t *c, const char *address) { return attach(c, new_link(c, false, address, NULL)); }

static pn_link_t *filtered(client_t *c, const char *address, const char *descriptor, const char *value) {
    pn_link_t *link = new_link(c, false, address, NULL);
    pn_data_fill(pn_terminus_filter(pn_link_source(link)), "{sDsS}", "filter", descriptor, value);
    return attach(c, link);
}

static const char *close_link(client_t *c, pn_link_t *link) {
    pn_link_close(link);
    UNTIL(c, pn_link_state(link) & PN_REMOTE_CLOSED);
    const char *condition = pn_condition_get_name(pn_link_remote_condition(link));
    return condition ? condition : "";
}

static pn_message_t *text(const char *body, const char *group) {
    pn_message_t *message = pn_message();
    pn_message_set_group_id(message, group);
    pn_data_put_string(pn_message_body(message), bytes(body));
    return message;
}

/* Sends and frees the message, and waits for its outcome. */
static pn_delivery_t *post(client_t *c, pn_link_t *link, pn_message_t *message, const pn_bytes_t *transaction) {
    serial++;
    pn_delivery_t *delivery = pn_delivery(link, pn_dtag((char *)&serial, sizeof serial));
    if (transaction) {
        pn_data_fill(pn_disposition_data(pn_delivery_local(delivery)), "[z]", transaction->size, transaction->start);
        pn_delivery_update(delivery, TRANSACTIONAL_STATE);
    }
    CHECK(pn_message_send(message, link, NULL) > 0);
    pn_message_free(message);
    UNTIL(c, pn_delivery_settled(delivery));
    return delivery;
}

static uint64_t send_to(client_t *c, const char *address, pn_message_t *message) {
    return pn_delivery_remote_state(post(c, attach(c, new_link(c, true, address, NULL)), message, NULL));
}

static pn_delivery_t *expect(client_t *c, pn_link_t *link, const char *body) {
    pn_link_flow(link, 1);
    UNTIL(c, pn_link_current(link) && !pn_delivery_partial(pn_link_current(link)));
    pn_delivery_t *delivery = pn_link_current(link);
    CHECK(pn_message_decode(received, buffer, pn_link_recv(link, buffer, sizeof buffer)) == 0);
    pn_link_advance(link);
    pn_data_t *data = pn_message_body(received);
    pn_data_next(data);
    pn_bytes_t got = pn_data_get_string(data);
    CHECK(got.size == strlen(body) && memcmp(got.start, body, got.size) == 0);
    return delivery;
}

static void settle(client_t *c, pn_delivery_t *delivery, uint64_t state) {
    pn_delivery_update(delivery, state);
    pn_delivery_settle(delivery);
    flush(c);
}

static bool has_nothing(client_t *c, pn_link_t *link) {
    pn_link_drain(link, 10);
    UNTIL(c, !pn_link_draining(link));
    pn_link_set_drain(link, false);
    return pn_link_queued(link) == 0;
}

static void groups_priority_and_closing(client_t *c) {
    pn_message_t *last = text("a2", "a");
    pn_message_set_priority(last, 9);
    pn_message_set_group_sequence(last, -1);
    send_to(c, "lanes", text("b1", "b"));
    send_to(c, "lanes", text("a1", "a"));
    send_to(c, "lanes", last);
    pn_link_t *first = receiver(c, "lanes"), *second = receiver(c, "lanes");
    settle(c, expect(c, first, "a1"), PN_ACCEPTED);
    expect(c, second, "b1");
    CHECK(has_nothing(c, second));
    settle(c, expect(c, first, "a2"), PN_ACCEPTED);
    send_to(c, "lanes", text("a3", "a"));
    expect(c, second, "a3");
    size_t size = sizeof buffer;
    pn_data_format(pn_message_properties(received), buffer, &size);
    CHECK(strstr(buffer, "\"JMSXGroupFirstForConsumer\"=true"));
}

static void outcomes_and_presettled(client_t *c) {
    send_to(c, "outcomes", text("job", NULL));
    pn_link_t *link = receiver(c, "outcomes");
    settle(c, expect(c, link, "job"), PN_RELEASED);
    pn_delivery_t *delivery = expect(c, link, "job");
    pn_disposition_set_failed(pn_delivery_local(delivery), true);
    settle(c, delivery, PN_MODIFIED);
    settle(c, expect(c, link, "job"), PN_REJECTED);
    CHECK(pn_message_get_delivery_count(received) == 1);
    link = new_link(c, false, "outcomes.dlq", NULL);
    pn_link_set_snd_settle_mode(link, PN_SND_SETTLED);
    CHECK(pn_delivery_settled(expect(c, attach(c, link), "job")));
}

static void large_and_aborted(client_t *c) {
    static char large[LARGE];
    memset(large, 'x', LARGE - 1);
    pn_link_t *link = attach(c, new_link(c, true, "large", NULL));
    UNTIL(c, pn_link_credit(link) > 0);
    pn_delivery_t *aborted = pn_delivery(link, pn_dtag("a", 1));
    pn_link_send(link, large, LARGE);
    flush(c);
    pn_delivery_abort(aborted);
    post(c, link, text(large, NULL), NULL);
    expect(c, receiver(c, "large"), large);
}

static void transactions(client_t *c) {
    send_to(c, "in", text("job", NULL));
    pn_link_t *control = new_link(c, true, NULL, NULL), *in = receiver(c, "in");
    pn_link_t *out = attach(c, new_link(c, true, "out", NULL)), *results = receiver(c, "out");
    pn_terminus_set_type(pn_link_target(control), PN_COORDINATOR);
    attach(c, control);
    for (int fails = 1; fails >= 0; fails--) {
        pn_message_t *declare = pn_message(), *discharge = pn_message();
        pn_data_fill(pn_message_body(declare), "DL[n]", (uint64_t)DECLARE);
        pn_bytes_t id;
        pn_data_scan(pn_disposition_data(pn_delivery_remote(post(c, control, declare, NULL))), "[z]", &id);
        pn_delivery_t *job = expect(c, in, "job");
        pn_data_fill(pn_disposition_data(pn_delivery_local(job)), "[zDL[]]", id.size, id.start, PN_ACCEPTED);
        settle(c, job, TRANSACTIONAL_STATE);
        post(c, out, text(fails ? "dropped" : "kept", NULL), &id);
        CHECK(has_nothing(c, results));
        pn_data_fill(pn_message_body(discharge), "DL[zo]", (uint64_t)DISCHARGE, id.size, id.start, fails);
        CHECK(pn_delivery_remote_state(post(c, control, discharge, NULL)) == PN_ACCEPTED);
    }
    expect(c, results, "kept");
    close_link(c, in);
    CHECK(has_nothing(c, receiver(c, "in")));
}

static void filters_and_browsing(client_t *c) {
    const char *selector = "apache.org:selector-filter:string";
    pn_message_t *sized = text("sized", NULL);
    pn_data_fill(pn_message_properties(sized), "{Si}", "size", 7);
    send_to(c, "sizes", text("plain", NULL));
    send_to(c, "sizes", sized);
    pn_link_t *bad = filtered(c, "sizes", selector, "size >");
    CHECK(SAME(close_link(c, bad), "amqp:invalid-field"));
    pn_link_t *browser = new_link(c, false, "sizes", NULL);
    pn_terminus_set_distribution_mode(pn_link_source(browser), PN_DIST_MODE_COPY);
    expect(c, attach(c, browser), "plain");
    expect(c, browser, "sized");
    expect(c, filtered(c, "sizes", selector, "size > 5"), "sized");

    pn_link_t *chat = filtered(c, "topic://chat", "apache.org:no-local-filter:list", "");
    client_t other = connect_as("other");
    send_to(c, "topic://chat", text("own", NULL));
    send_to(&other, "topic://chat", text("foreign", NULL));
    expect(c, chat, "foreign");
}

static pn_link_t *subscribe(client_t *c, const char *name, const char *capability) {
    pn_link_t *link = new_link(c, false, "topic://news", name);
    pn_terminus_set_durability(pn_link_source(link), PN_DELIVERIES);
    pn_terminus_set_expiry_policy(pn_link_source(link), PN_EXPIRE_NEVER);
    pn_data_put_symbol(pn_terminus_capabilities(pn_link_source(link)), bytes(capability));
    return attach(c, link);
}

static void subscriptions_and_client_ids(client_t *c) {
    client_t twin = connect_as("app");
    CHECK(SAME(pn_condition_get_name(pn_connection_remote_condition(twin.connection)), "amqp:invalid-field"));
    pn_link_detach(subscribe(c, "D", "topic"));
    pn_link_t *first = subscribe(c, "S", "shared"), *second = subscribe(c, "S|2", "shared");
    send_to(c, "topic://news", text("kept", NULL));
    pn_link_t *again = subscribe(c, "D|2", "topic");
    expect(c, again, "kept");
    CHECK(SAME(close_link(c, again), "") && has_nothing(c, subscribe(c, "D|3", "topic")));
    expect(c, first, "kept");
    CHECK(has_nothing(c, second) && SAME(close_link(c, second), "amqp:resource-locked"));
}

static void temporary_relay_and_delay(client_t *c) {
    pn_link_t *link = new_link(c, false, NULL, NULL);
    pn_terminus_set_dynamic(pn_link_source(link), true);
    const char *address = pn_terminus_get_address(pn_link_remote_source(attach(c, link)));
    pn_message_t *later = text("later", NULL), *late = text("late", NULL);
    pn_message_set_address(later, address);
    pn_message_set_address(late, address);
    struct timespec now;
    timespec_get(&now, TIME_UTC);
    int64_t due = now.tv_sec * 1000 + now.tv_nsec / 1000000 + 200;
    pn_data_fill(pn_message_annotations(later), "{sl}", "x-opt-delivery-time", due);
    send_to(c, NULL, later);
    expect(c, link, "later");
    timespec_get(&now, TIME_UTC);
    CHECK(now.tv_sec * 1000 + now.tv_nsec / 1000000 >= due);
    close_link(c, link);
    CHECK(send_to(c, NULL, late) == PN_REJECTED);
}

int main(int count, char **arguments) {
    CHECK(count == 2);
    port = atoi(arguments[1]);
    received = pn_message();
    client_t client = connect_as("app");
    groups_priority_and_closing(&client);
    outcomes_and_presettled(&client);
    large_and_aborted(&client);
    transactions(&client);
    filters_and_browsing(&client);
    subscriptions_and_client_ids(&client);
    temporary_relay_and_delay(&client);
    puts("all passed");
}
