"""Behind HAProxy."""

import contextlib
import json
import socket
import ssl

import pytest
from harness import PATIENCE, Mqtt, lanemq, until
from harness.broker import SERVER_TLS
from harness.manual import blocks
from harness.mqtt import field
from harness.pki import MUTUAL, Ca, haproxy
from harness.users import ADMIN, ROOT, role

DEVICE = role("device", send=["topic://devices/{user}"])
LISTENER = '[[listeners]]\nprotocol = "mqtt"\nbind = "127.0.0.1:0"\n'
DEFAULTS = "defaults\n mode tcp\n timeout connect 5s\n timeout client 1m\n timeout server 1m\n"
CONNECT_BODY = field("MQTT") + b"\x04\x02\0\0" + field("d")
CONNECT = bytes([0x10, len(CONNECT_BODY)]) + CONNECT_BODY
ACCEPTED, NOT_AUTHORIZED = b"\x20\2\0\0", b"\x20\2\0\5"


def proxied(trusted="127.0.0.1", more='default_role = "device"'):
    return f'{LISTENER}proxy_protocol = true\ntrusted_proxies = ["{trusted}"]\n{more}\n'


def answer_to(port, data, source="127.0.0.1", keep=None):
    connection = socket.create_connection(("127.0.0.1", port), PATIENCE, (source, 0))
    (keep if keep is not None else []).append(connection)
    try:
        connection.sendall(data)
        return connection.recv(4)
    except ConnectionError:
        return b""
    finally:
        if keep is None:
            connection.close()


def naming(name):
    tls = b"\x07\0\0\0\0" + b"\x22" + field(name)
    rest = bytes([10, 0, 0, 7, 10, 0, 0, 1, 0, 80, 7, 91]) + b"\x20" + field(tls)
    return b"\r\n\r\n\0\r\nQUIT\n\x21\x11" + field(rest)


@pytest.mark.parametrize("version", ["send-proxy", "send-proxy-v2"])
def test_limits_presence_and_the_log_have_the_real_address(start, tmp_path, version):
    broker = start("limits.connections_per_address = 2\nauth.anonymous = true\n" + proxied(more=""))
    events = Mqtt(broker).subscribe("$events/clients/d/connected")
    server = f"server lanemq 127.0.0.1:{broker.port(4)} {version} check inter 100ms"
    with haproxy(tmp_path, f"{DEFAULTS}listen mqtt\n bind 127.0.0.1:PORT\n {server}\n") as port:
        open_ones = []
        answers = [
            answer_to(port, CONNECT.replace(b"d", name), f"127.0.0.{n}", open_ones)
            for n, name in [(7, b"d"), (7, b"e"), (7, b"f"), (8, b"g")]
        ]
        assert answers == [ACCEPTED, ACCEPTED, b"", ACCEPTED]
        assert json.loads(events.one().payload)["address"] == f"127.0.0.7:{open_ones[0].getsockname()[1]}"
        # HAProxy's own checks may reach the limit too, and the log has one such line a second.
        line = "from 127.0.0.7: limits.connections_per_address"
        until(lambda: answer_to(port, CONNECT, "127.0.0.7") == b"" and line in broker.log, "the refusal in the log")
        for connection in open_ones:
            connection.close()


def test_the_manuals_proxy_ends_tls_for_a_modem_with_only_cbc_ciphers_and_passes_its_name_on(start, tmp_path):
    ca = Ca(tmp_path / "b", "modem")
    direct = f"{LISTENER}{SERVER_TLS}\n"
    broker = start(proxied() + direct + DEVICE + ADMIN, tmp_path / "b")
    modem = ssl.create_default_context(cafile=broker.ca)
    modem.maximum_version = ssl.TLSVersion.TLSv1_2
    modem.set_ciphers("ECDHE-ECDSA-AES128-SHA256")
    modem.load_cert_chain(f"{ca['modem']}.crt", f"{ca['modem']}.key")

    def connect(port):
        return modem.wrap_socket(socket.create_connection(("127.0.0.1", port), PATIENCE), server_hostname="localhost")

    with pytest.raises(ssl.SSLError, match="HANDSHAKE_FAILURE"):
        connect(broker.port(5))
    broker.until_logged("only CBC ciphers needs a proxy")

    ca["server.pem"].write_text(ca["server.crt"].read_text() + ca["server.key"].read_text())
    [config] = [body for _, body in blocks("docs/security.md") if body.startswith("# haproxy.cfg")]
    config = config.replace(":8883", "127.0.0.1:PORT").replace("127.0.0.1:1884", f"127.0.0.1:{broker.port(4)}")
    with haproxy(broker.directory, config) as port, connect(port) as connection:
        connection.sendall(CONNECT)
        assert connection.recv(4) == ACCEPTED
        assert broker.api("sessions/d", login=ROOT)["user"] == "modem"


def test_a_forged_header_gains_nothing(start, tmp_path):
    broker = start(proxied("127.0.0.1/32") + DEVICE + ADMIN)
    behind, plain = broker.port(4), broker.port("mqtt")
    assert answer_to(behind, naming("dev-1") + CONNECT) == ACCEPTED
    assert answer_to(behind, naming("root") + CONNECT, source="127.0.0.2") == b""
    broker.until_logged("not in trusted_proxies")
    assert answer_to(plain, naming("root") + CONNECT) != ACCEPTED
    assert answer_to(behind, CONNECT) == b""
    broker.until_logged("no PROXY header")
    for broken in [b"PROXY TCP4 1.2.3.4\r\n", b"PROXY " + b"x" * 200, naming("root")[:-3] + b"\xff\xff\xff"]:
        assert answer_to(behind, broken + CONNECT) == b""
    assert answer_to(behind, b"PROXY UNKNOWN\r\n" + CONNECT) == NOT_AUTHORIZED

    config = f"{DEFAULTS}listen mqtt\n bind 127.0.0.1:PORT\n server lanemq 127.0.0.1:{behind} send-proxy-v2-ssl-cn\n"
    with haproxy(tmp_path, config) as port:
        assert answer_to(port, naming("root") + CONNECT) != ACCEPTED
        assert answer_to(port, CONNECT) == NOT_AUTHORIZED


def test_tls_may_follow_the_header_and_a_follower_passes_the_address_and_the_role_on(plan, tmp_path):
    for name in "abc":
        Ca(tmp_path / name, "dev-1")
    mutual = f'default_role = "device"\n{MUTUAL % ""}'
    cluster = plan(proxied(more=mutual) + DEVICE + ADMIN, login=ROOT).form()
    leader, follower, _ = cluster.roles()
    ca = follower.directory / "certs"
    context = ssl.create_default_context(cafile=follower.ca)
    context.load_cert_chain(ca / "dev-1.crt", ca / "dev-1.key")
    bare = socket.create_connection(("127.0.0.1", follower.port(4)), PATIENCE)
    bare.sendall(naming("root"))
    with contextlib.closing(context.wrap_socket(bare, server_hostname="localhost")) as connection:
        connection.sendall(CONNECT)
        assert connection.recv(4) == ACCEPTED
        assert {"user": "dev-1", "address": "10.0.0.7:80"}.items() <= leader.api("sessions/d", login=ROOT).items()


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        ("proxy_protocol = true", "trusted_proxies: is missing"),
        ('trusted_proxies = ["10.0.0.1"]', "needs proxy_protocol = true"),
        ('proxy_protocol = true\ntrusted_proxies = ["proxy"]', "write an IP address or a network"),
        ('proxy_protocol = true\ntrusted_proxies = ["10.0.0.1"]', "there are no users"),
    ],
)
def test_a_mistake_is_named(tmp_path, keys, cause):
    (tmp_path / "bad.toml").write_text(LISTENER + keys)
    assert cause in lanemq("check", "--config", tmp_path / "bad.toml", check=False).stderr
