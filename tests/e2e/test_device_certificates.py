"""Certificates as devices have them, and their revocation."""

import socket
import ssl
import subprocess
import threading

import pytest
from harness import PATIENCE, Mqtt, lanemq, until
from harness.bridges import bridge, until_error, until_status
from harness.mqtt import field
from harness.pki import Ca, mutual_listener
from harness.users import ADMIN, metrics, role, user

FLEET = 'default_role = "device"\n' + role("device", send=["topic://devices/{user}"]) + ADMIN
CONNECT_BODY = field("MQTT") + b"\x04\x02\0\0" + field("")
CONNECT = bytes([0x10, len(CONNECT_BODY)]) + CONNECT_BODY


@pytest.fixture
def ca(tmp_path):
    return Ca(tmp_path / "b", "dev-1", "dev-2")


def gets_in(broker, certificate, version=ssl.TLSVersion.TLSv1_3):
    context = ssl.create_default_context(cafile=broker.ca)
    context.maximum_version = version
    context.load_cert_chain(f"{certificate}.crt", f"{certificate}.key")
    try:
        with context.wrap_socket(
            socket.create_connection(("127.0.0.1", broker.port(4)), PATIENCE), server_hostname="localhost"
        ) as tls:
            tls.sendall(CONNECT)
            return tls.recv(4) == b"\x20\2\0\0"
    except OSError:
        return False


def test_a_ca_that_is_taken_out_ends_its_own_connections(start, ca, tmp_path):
    new, old_text = Ca(tmp_path / "new", "dev-3"), ca["ca.crt"].read_text()
    ca["clients.crt"].write_text(old_text + new["ca.crt"].read_text())
    broker = start(mutual_listener(FLEET).replace("certs/ca.crt", "certs/clients.crt"), tmp_path / "b")
    leaving, staying = (Mqtt(broker, port=broker.port(4), certificate=each) for each in (ca["dev-1"], new["dev-3"]))
    ca["clients.crt"].write_text(new["ca.crt"].read_text())
    leaving.until_disconnected()
    staying.publish("devices/dev-3")


@pytest.mark.parametrize("has_numbered_lists", [False, True])
def test_a_revocation_ends_the_live_connection_and_no_other(start, ca, has_numbered_lists):
    if has_numbered_lists:
        ca["number"].write_text("01")
        ca["ca.cnf"].write_text(ca["ca.cnf"].read_text() + "crlnumber = number\n")
    broker = start(mutual_listener(FLEET, crl=True), ca.directory.parent)
    old = ca.issue_version_1("old")
    first, second, third = (
        Mqtt(broker, port=broker.port(4), certificate=each) for each in (ca["dev-1"], ca["dev-2"], old)
    )
    for name in ("dev-1", "old"):
        ca.revoke(name)
    first.until_disconnected()
    third.until_disconnected()
    second.publish("devices/dev-2")
    assert [gets_in(broker, each) for each in (ca["dev-1"], old, ca["dev-2"])] == [False, False, True]
    assert "Revoked" in broker.log

    ca["ca.crl"].write_text("half a file")
    broker.until_logged("no BEGIN X509 CRL")
    assert not gets_in(broker, ca["dev-1"])
    days = {
        name.split('file="')[1].split('"')[0].rpartition("/")[2]: left
        for name, left in metrics(broker).items()
        if "days_left" in name
    }
    assert (
        set(days) == {"server.crt", "ca.crt", "ca.crl"}
        and 29 < days["ca.crl"] <= 30
        and 364 < days["server.crt"] <= 365
    )


def test_a_list_that_a_reload_adds_ends_connections_too(start, ca):
    broker = start(mutual_listener(FLEET), ca.directory.parent)
    first, second = (Mqtt(broker, port=broker.port(4), certificate=ca[name]) for name in ("dev-1", "dev-2"))
    ca.revoke("dev-1")
    broker.reload(mutual_listener(FLEET, crl=True))
    first.until_disconnected()
    second.publish("devices/dev-2")


def test_the_list_of_another_ca_is_an_error(ca, tmp_path):
    ca["ca.crl"].write_text(Ca(tmp_path / "other")["ca.crl"].read_text())
    (file := ca.directory.parent / "bad.toml").write_text(mutual_listener(FLEET, crl=True))
    assert "no certificate in client_ca has signed" in lanemq("check", "--config", file, check=False).stderr


@pytest.mark.parametrize("version", [ssl.TLSVersion.TLSv1_2, ssl.TLSVersion.TLSv1_3])
def test_a_certificate_of_version_1_logs_in_if_the_ca_itself_has_signed_it_and_it_is_in_date(
    start, ca, tmp_path, version
):
    broker = start(mutual_listener(FLEET), ca.directory.parent)
    good = ca.issue_version_1("old")
    assert "Version: 1 " in subprocess.check_output(["openssl", "x509", "-text", "-in", f"{good}.crt"], text=True)
    assert gets_in(broker, good, version)
    assert gets_in(broker, ca.issue_version_1("curve", key="ec -pkeyopt ec_paramgen_curve:P-256"), version)
    assert not gets_in(broker, ca.issue_version_1("expired", days=-1), version)
    assert not gets_in(broker, Ca(tmp_path / "other").issue_version_1("stranger"), version)
    by_device = ca.issue_version_1("root", signer="dev-1")
    ca["root.crt"].write_text(ca["root.crt"].read_text() + ca["dev-1.crt"].read_text())
    assert not gets_in(broker, by_device, version)


def test_a_server_certificate_of_version_1_is_served(start, ca):
    ca.issue_version_1("old-server", subject="/CN=localhost")
    broker = start(mutual_listener(FLEET).replace("certs/server.", "certs/old-server."), ca.directory.parent)
    assert gets_in(broker, ca["dev-1"])


@pytest.mark.parametrize("subject", ["/CN=fleet", "/O=fleet"])
def test_when_a_shared_certificate_names_no_user_the_password_decides(start, ca, subject):
    broker = start(mutual_listener() + user("ann", send=["topic://t"]), ca.directory.parent)
    shared = {"port": broker.port(4), "certificate": ca.issue_version_1("shared", subject=subject)}
    Mqtt(broker, login=("ann", "pw"), **shared).publish("t")
    assert [Mqtt(broker, login=login, refused=True, **shared).code.value for login in [("ann", "x"), None]] == [
        0x86,
        0x87,
    ]


@pytest.mark.parametrize("version", ["-tls1_2", "-tls1_3"])
def test_no_record_is_larger_than_a_device_has_asked(start, version):
    broker = start(tls=True)
    sender = Mqtt(broker)
    for number in range(12):
        sender.publish(f"r/{number}", b"x" * 100, retain=True)
    seen = bytearray()

    def pass_on(source, sink, copy):
        while data := source.recv(65536):
            copy += data
            sink.sendall(data)

    with (
        socket.create_server(("127.0.0.1", 0)) as tap,
        socket.create_connection(("127.0.0.1", broker.port("mqtt"))) as up,
    ):
        command = [
            "openssl",
            "s_client",
            "-quiet",
            version,
            "-maxfraglen",
            "1024",
            "-connect",
            f"127.0.0.1:{tap.getsockname()[1]}",
        ]
        with (
            subprocess.Popen(
                command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL
            ) as device,
            tap.accept()[0] as down,
        ):
            for ends in [(down, up, bytearray()), (up, down, seen)]:
                threading.Thread(target=pass_on, args=ends, daemon=True).start()
            device.stdin.write(CONNECT + b"\x82\x08\0\1" + field("r/#") + b"\0")
            device.stdin.flush()
            assert device.stdout.read(4 + 5 + 12 * 107).count(b"x" * 100) >= 11
            device.kill()
    sizes = []
    while len(seen) >= 5:
        sizes.append(5 + int.from_bytes(seen[3:5]))
        del seen[: sizes[-1]]
    assert 900 < max(sizes) <= 1024


def test_a_bridge_trusts_the_very_certificate_in_its_ca_file_and_no_other(start, other, ca):
    for name in ("own", "another"):
        ca.openssl(f"req -x509 -newkey rsa:2048 -nodes -keyout {name}.key -subj /CN=broker -days 1 -out {name}.crt")
    peer = other("mosquitto", after=f"certfile {ca['own.crt']}\nkeyfile {ca['own.key']}")
    url = f"mqtts://localhost:{peer.port('mqtt')}"
    links = [bridge(url, "out", "topic://t", "t", name, f'tls.ca = "{ca[name]}.crt"') for name in ("own", "another")]
    broker = start("".join(links))
    until_status(broker, "own", state="connected")
    until_error(broker, "TLS failed", "another")
    until(lambda: any("own.crt" in name for name in metrics(broker, None)), "the certificate's days")
