"""Certificates: their forms, their users and replacing them."""

import re
import socket
import ssl
import subprocess

import pytest
from harness import PATIENCE, Amqp, Mqtt, Tcp, lanemq

MUTUAL = 'tls = { cert = "certs/server.crt", key = "certs/server.key", client_ca = "certs/ca.crt" }'
LISTENER = '[[listeners]]\nprotocol = "mqtt"\nbind = "127.0.0.1:0"\ntls = { cert = "a.crt", key = "a.key" }'
SELF_SIGN = "openssl req -x509 -new -key a.key -subj /CN=localhost -out a.crt"
EC_KEY = "openssl ecparam -genkey -name prime256v1 -out a.key"


def shell(script, directory):
    subprocess.run(["bash", "-ec", script], cwd=directory, check=True, capture_output=True)


def presented(port):
    """The certificates that a listener shows."""
    command = ["openssl", "s_client", "-showcerts", "-connect", f"127.0.0.1:{port}"]
    shown = subprocess.run(command, input="", capture_output=True, text=True, timeout=PATIENCE).stdout
    return "".join(re.findall(r"(?s)-----BEGIN CERT.*?END CERTIFICATE-----\n", shown))


@pytest.mark.parametrize(
    "script",
    [
        f"openssl genrsa -traditional -out a.key 2048; {SELF_SIGN}",
        f"openssl genrsa -out a.key 2048; {SELF_SIGN}",
        f"openssl genpkey -algorithm ed25519 -out a.key; {SELF_SIGN}",
        f"{EC_KEY}; {SELF_SIGN} -text",
        f"{EC_KEY}; {SELF_SIGN}; cat a.crt a.key >both; cp both a.crt; cp both a.key",
        f"{EC_KEY}; {SELF_SIGN}; sed -i 's/$/\\r/; 1s/^/\\xef\\xbb\\xbf/' a.crt a.key",
    ],
    ids=["pkcs1", "pkcs8", "ed25519", "sec1-with-text", "one-file", "bom-crlf"],
)
def test_the_usual_forms_work(start, tmp_path, script):
    shell(script, tmp_path)
    assert presented(start(LISTENER, tmp_path).port(4))


@pytest.mark.parametrize(
    ("script", "file", "remedy"),
    [
        ("openssl pkey -in a.key -aes128 -passout pass:abcd -out b; mv b a.key", "a.key", "take the passphrase off"),
        ("openssl x509 -in a.crt -outform der -out b; mv b a.crt", "a.crt", "convert DER"),
        (EC_KEY, "a.key", "use the matching key"),
        ("cp a.crt a.key", "a.key", "has no private key"),
        ("cp a.key a.crt", "a.crt", "no BEGIN CERTIFICATE"),
        ("sed -i 3d a.crt", "a.crt", "export it again"),
        (f"openssl genrsa -out a.key 1024; {SELF_SIGN}", "a.key", "2048 bits"),
    ],
)
def test_other_forms_get_the_file_and_a_remedy(tmp_path, script, file, remedy):
    shell(f"{EC_KEY}; {SELF_SIGN}; {script}", tmp_path)
    (tmp_path / "lanemq.toml").write_text(LISTENER)
    error = lanemq("check", "--config", "lanemq.toml", cwd=tmp_path, check=False).stderr
    assert file in error and remedy in error


def test_a_certificate_names_the_user_on_every_protocol(start, tmp_path):
    lanemq("certs", "--client", "dev-1", "--client", "stranger", cwd=tmp_path)
    listeners = "".join(
        f'[[listeners]]\nprotocol = "{p}"\nbind = "127.0.0.1:0"\n{MUTUAL}\n' for p in ("amqp", "mqtt", "tcp")
    )
    user = '[[users]]\nname = "dev-1"\nsend = ["queue://{user}"]\nreceive = ["queue://{user}"]'
    broker, own = start(listeners + user, tmp_path), tmp_path / "certs/dev-1"

    Mqtt(broker, port=broker.port(5), certificate=own).publish("$queue/dev-1", "mqtt")
    context = ssl.create_default_context(cafile=broker.ca)
    context.load_cert_chain(f"{own}.crt", f"{own}.key")
    with context.wrap_socket(broker.connect(6), server_hostname="localhost") as tcp:
        tcp.sendall(b'{"op":"send","id":1,"to":"dev-1"}\n')
        assert b'"ok"' in tcp.recv(100)
    amqp = Amqp(broker, f"amqps://localhost:{broker.port(4)}", certificate=own, allowed_mechs="EXTERNAL")
    assert [one.annotation("x-opt-user") for one in amqp.receiver("dev-1").take(2)] == ["dev-1"] * 2

    assert Mqtt(broker, port=broker.port(5), certificate=tmp_path / "certs/stranger", refused=True).code.value == 0x87
    assert Mqtt(broker, login=("dev-1", ""), refused=True).code.value == 0x86


def test_swapped_links_take_effect_once_they_match_and_connections_live(start, tmp_path):
    for generation in ("old", "new"):
        lanemq("certs", "--dir", tmp_path / generation)
        shell("cat server.crt ca.crt >chain.crt", tmp_path / generation)
    shell("ln -s old/chain.crt a.crt; ln -s old/server.key a.key", tmp_path)
    broker = start(LISTENER.replace("mqtt", "tcp"), tmp_path)
    context = ssl.create_default_context(cafile=tmp_path / "old/ca.crt")
    connection = context.wrap_socket(broker.connect(4), server_hostname="localhost")

    shell("ln -sf new/chain.crt a.crt", tmp_path)
    broker.until_logged("the old certificate stays in use")
    assert presented(broker.port(4)) == (tmp_path / "old/chain.crt").read_text()
    shell("ln -sf new/server.key a.key", tmp_path)
    broker.until_logged("the new certificate is in use")
    assert presented(broker.port(4)) == (tmp_path / "new/chain.crt").read_text()
    connection.sendall(b'{"op":"ping","id":1}\n')
    assert b'"ok"' in connection.recv(100)


def test_a_warning_comes_before_a_certificate_expires(start, tmp_path):
    lanemq("certs", "--days", 5, cwd=tmp_path)
    start(directory=tmp_path, tls=True).until_logged("the certificate expires on")


def test_a_client_without_tls_is_logged_and_harms_nobody(start):
    broker = start(tls=True)
    with socket.create_connection(("127.0.0.1", broker.port("tcp"))) as plain:
        plain.sendall(b'{"op":"ping"}\n')
        broker.until_logged("the TLS handshake failed")
    Tcp(broker).do("ping")
