"""Who gets in, under which name, and what the log says of those who do not."""

import json
import re
import socket
import ssl
import struct
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest
from harness import PATIENCE, Amqp, Mqtt, Tcp, lanemq, preloading, until
from harness.mqtt import Bare

MUTUAL = 'tls = { cert = "certs/server.crt", key = "certs/server.key", client_ca = "certs/ca.crt" }'
UPGRADE = (
    "GET / HTTP/1.1\r\nHost: localhost\r\nOrigin: {}\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n"
    "Sec-WebSocket-Version: 13\r\nSec-WebSocket-Key: AAAAAAAAAAAAAAAAAAAAAA==\r\n\r\n"
)
ALL = 'send = ["queue://*", "topic://#"]\nreceive = ["queue://*", "topic://#"]'


def user(name, keys=ALL):
    return f'[[users]]\nname = "{name}"\npassword = "right"\n{keys}\n'


def login(name):
    return name, "right"


def mutual(protocol, keys=""):
    return f'[[listeners]]\nprotocol = "{protocol}"\nbind = "127.0.0.1:0"\n{MUTUAL}\n{keys}\n'


def with_certificate(directory, name="client"):
    context = ssl.create_default_context(cafile=directory / "certs/ca.crt")
    context.load_cert_chain(directory / f"certs/{name}.crt", directory / f"certs/{name}.key")
    return context


@pytest.mark.parametrize("version", [ssl.TLSVersion.TLSv1_2, ssl.TLSVersion.TLSv1_3], ids=["1.2", "1.3"])
def test_a_tls_session_does_not_outlast_its_certificate(start, tmp_path, version):
    lanemq("certs", cwd=tmp_path)
    issue = "openssl req -new -key client.key -subj /CN=client -addext extendedKeyUsage=clientAuth | openssl x509 -req"
    issue += " -CA ca.crt -CAkey ca.key -days 1 -copy_extensions copy -out client.crt"
    subprocess.run(issue, shell=True, cwd=tmp_path / "certs", check=True, capture_output=True)
    broker, context = start(mutual("tcp"), tmp_path, env=preloading("clock", tmp_path)), with_certificate(tmp_path)
    context.maximum_version = version

    def ping(session=None):
        with context.wrap_socket(broker.connect(4), server_hostname="localhost", session=session) as connection:
            connection.sendall(b'{"op":"ping","id":1}\n')
            assert b'"ok"' in connection.recv(100)
            return connection.session

    session = ping()
    (tmp_path / "step").symlink_to("172800")
    with pytest.raises(OSError):
        ping(session)
    broker.until_logged("expired")


def test_a_user_id_is_the_senders_own_unless_it_speaks_for_others(start):
    broker = start(user("a") + user("bridge", f"{ALL}\nspeaks_for_others = true"))
    client = Amqp(broker, login=login("a"))
    refusal = client.refusal("q", "forged", user_id=b"b")
    assert refusal.name == "amqp:unauthorized-access" and "user-id" in refusal.description
    client.send("q", "own", user_id=b"a")
    Amqp(broker, login=login("bridge")).send("q", "passed on", user_id=b"b")
    assert [each.message.user_id for each in client.receiver("q").drain()] == [b"a", b"b"]


def test_only_listed_origins_may_use_a_certificate(start, tmp_path):
    lanemq("certs", cwd=tmp_path)
    broker = start(mutual("mqtt") + mutual("mqtt", 'origins = ["HTTPS://App.example:443/"]'), tmp_path)

    def status(listener, origin):
        with with_certificate(tmp_path).wrap_socket(broker.connect(listener), server_hostname="localhost") as page:
            page.sendall(UPGRADE.format(origin).encode())
            return int(page.recv(1000).split()[1])

    origins = ["https://app.example", "https://other.example", "http://app.example", "null"]
    assert [[status(listener, origin) for origin in origins] for listener in (4, 5)] == [
        [403] * 4,
        [101, 403, 403, 403],
    ]
    broker.until_logged('origin="https://other.example"')
    Mqtt(broker, port=broker.port(4), certificate=tmp_path / "certs/client", transport="websockets").publish("t")


def test_a_followers_origins_hold_on_the_leader(plan):
    listener = '[[listeners]]\nprotocol = "mqtt"\nbind = "127.0.0.1:0"\norigins = ["https://app.example"]'
    _, follower, _ = plan(f"{listener}\n[auth]\nanonymous = true").form().roles()
    for origin, status in [("https://app.example", b" 101 "), ("https://other.example", b" 403 ")]:
        page = follower.connect(4)
        page.sendall(UPGRADE.format(origin).encode())
        assert status in page.recv(1000)


def test_guessing_locks_out_that_user_from_that_address_and_nobody_else(start):
    broker = start("[limits]\nfailed_logins = 3\n" + "".join(user(f"u{number}") for number in range(12)))
    for number in range(10):
        reasons = [Tcp(broker).refusal("auth", user=f"u{number}", password=each) for each in ("a", "b", "c", "right")]
        assert ["failed_logins" in reason for reason in reasons] == [False, False, False, True]
    Tcp(broker, login("u11"))
    with socket.create_connection(("127.0.0.1", broker.port("tcp")), PATIENCE, ("127.0.0.2", 0)) as elsewhere:
        elsewhere.sendall(b'{"op":"auth","id":1,"user":"u0","password":"right"}\n')
        assert json.loads(elsewhere.recv(100))["op"] == "ok"


def test_a_device_that_repeats_a_stale_password_is_not_guessing(start):
    broker = start(user("fleet"))
    assert all("wrong" in Tcp(broker).refusal("auth", user="fleet", password="stale") for _ in range(30))
    Tcp(broker, login("fleet"))


def test_clients_wait_their_turn_for_a_hash_beyond_the_handshake_timeout(start):
    names = [f"d{number}" for number in range(60)]
    hashes = {name: lanemq("passwd", input=name).stdout.strip() for name in names}
    users = "".join(f'[[users]]\nname = "{name}"\npassword_hash = "{hashes[name]}"\n' for name in names)
    broker = start(f'[limits]\nhandshake_timeout = "1s"\n{users}')
    with ThreadPoolExecutor(len(names)) as pool:
        assert all(pool.map(lambda name: not Mqtt(broker, login=(name, name)).code.is_failure, names))


@pytest.mark.parametrize("by", ["reload", "restart"])
def test_the_will_of_a_removed_user_is_published(start, by):
    root = user("root", "admin = true")
    broker = start(root + user("dev"))
    will = {"topic": "status/dev", "payload": "offline", "qos": 1, "retain": True}
    Mqtt(broker, "dev", version=3, clean=False, login=login("dev"), will=will).publish("status/dev", "on", retain=True)
    if by == "reload":
        broker.reload(root)
        assert broker.api("sessions", login=login("root"))["items"] == []
    else:
        broker.configure(root)
        broker.crash_and_restart()
    watcher = Mqtt(broker, login=login("root")).subscribe("status/dev")
    until(lambda: watcher.one().payload == b"offline", "the will")


def test_a_user_that_is_bound_to_its_ids_takes_them_back_and_uses_no_other(start):
    bound = f'{ALL}\nclient_id = "{{user}}-*"'
    broker = start(user("dev", bound) + user("squatter"))
    squatter = Mqtt(broker, "dev-1", version=3, clean=False, login=login("squatter")).subscribe("private")
    owner = Mqtt(broker, "dev-1", version=3, clean=False, login=login("dev"))
    squatter.until_disconnected()
    assert not owner.session_present
    owner.close()
    assert Mqtt(broker, "dev-1", version=3, clean=False, login=login("dev")).session_present
    for client, name in [("dev-1", "squatter"), ("other", "dev")]:
        assert Mqtt(broker, client, login=login(name), refused=True).code.value == 0x87


def test_the_log_says_who_from_where_and_why(start, tmp_path):
    lanemq("certs", "--client", "stranger", cwd=tmp_path)
    broker = start(mutual("mqtt") + user("ann", ""), tmp_path)
    Mqtt(broker, login=("ann", "wrong"), refused=True)
    Mqtt(broker, port=broker.port(4), certificate=tmp_path / "certs/stranger", refused=True)
    device = Mqtt(broker, "d7", login=login("ann"))
    assert device.try_subscribe("secret").is_failure
    device.vanish()
    broker.until_logged("a connection was lost")
    for parts in [
        ["refusing a login", 'user="ann"', "wrong user or password"],
        ["refusing a login", 'user="stranger"', "common name"],
        ["refusing a request", 'user="ann"', "d7", "secret"],
        ["a connection was lost", 'user="ann"', 'client="d7"'],
    ]:
        assert any(all(part in line for part in [*parts, "peer=127.0.0.1:"]) for line in broker.log.splitlines()), parts


def test_a_flood_of_aborted_sockets_is_logged_at_a_bounded_rate(broker):
    clients = [Bare(broker, f"d{number}") for number in range(400)]
    for client in clients:
        client.socket.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        client.input.close()
        client.socket.close()
    until(lambda: not broker.items("sessions"), "the end of every session")
    broker.until_logged("is left out")
    assert len(re.findall("a connection was lost", broker.log)) == 200


@pytest.mark.parametrize("right", ["topic://devices/%u/#", "topic://devices/%c", "queue://%u.*"])
def test_mosquittos_placeholders_point_to_ours(tmp_path, right):
    (tmp_path / "lanemq.toml").write_text(user("ann", f'send = ["queue://caf%c3%a9", "{right}"]'))
    result = lanemq("check", "--config", tmp_path / "lanemq.toml", check=False)
    assert result.returncode != 0 and "{user}" in result.stderr
    (tmp_path / "lanemq.toml").write_text(user("ann", 'send = ["queue://caf%c3%a9"]'))
    lanemq("check", "--config", tmp_path / "lanemq.toml")
