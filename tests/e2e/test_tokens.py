"""Logins that an issuer of tokens or the operator's own service vouches for."""

import base64
import hashlib
import hmac
import http.server
import json
import threading
import time

import jwt
import pytest
from cryptography.hazmat.primitives.asymmetric import ec, ed25519, rsa
from cryptography.hazmat.primitives.serialization import Encoding, PublicFormat
from harness import Amqp, Mqtt, Tcp, lanemq, until
from harness.amqp091 import Pika
from harness.openwire import openwire_listener, run_java, url_of
from harness.stomp import Stomp, stomp_listener
from harness.users import ADMIN, ROOT, put, role, user

SENDER = role("sender", send=["queue://{user}"], receive=["queue://{user}"])
KEYS = {
    "RS256": rsa.generate_private_key(65537, 2048),
    "ES256": ec.generate_private_key(ec.SECP256R1()),
    "EdDSA": ed25519.Ed25519PrivateKey.generate(),
}
BAD_PASSWORD, UNAVAILABLE = 0x86, 0x88


def key_set(*algorithms):
    def public(name):
        return jwt.get_algorithm_by_name(name).to_jwk(KEYS[name].public_key(), as_dict=True) | {
            "kid": name,
            "alg": name,
        }

    return {"keys": [{"kty": "something new"}, *map(public, algorithms)]}


def claims(**changes):
    usual = {
        "iss": "https://issuer",
        "aud": "lanemq",
        "sub": "ann",
        "roles": ["sender", "other"],
        "exp": int(time.time()) + 600,
    }
    return {name: value for name, value in (usual | changes).items() if value is not None}


def token(algorithm="RS256", **changes):
    return jwt.encode(claims(**changes), KEYS[algorithm], algorithm, {"kid": algorithm})


def jwt_config(place, more=""):
    return f'[auth.jwt]\njwks = "{place}"\nissuer = "https://issuer"\naudience = "lanemq"\n{more}\n{SENDER}'


class Server(http.server.ThreadingHTTPServer):
    """`answer` is given a request's body, and returns a status and a body."""

    def __init__(self):
        self.requests, self.answer, self.release = [], None, threading.Event()
        server = self

        class Handler(http.server.BaseHTTPRequestHandler):
            def do_POST(self):
                body = json.loads(self.rfile.read(int(self.headers.get("Content-Length", 0))) or "null")
                server.requests.append((body, self.headers["Authorization"]))
                status, answer = server.answer(body)
                self.send_response(status)
                self.send_header("Cache-Control", "public, max-age=1")
                self.end_headers()
                self.wfile.write(answer if isinstance(answer, bytes) else json.dumps(answer).encode())

            def do_GET(self):
                self.do_POST()

            def log_message(self, *_):
                pass

        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}/auth"

    def hang(self, _body):
        self.release.wait()
        return 500, b""

    def handle_error(self, *_):
        """The broker has hung up on an answer that came too late."""


@pytest.fixture
def server():
    with Server() as running:
        threading.Thread(target=running.serve_forever).start()
        yield running
        running.release.set()
        running.shutdown()


@pytest.fixture
def with_key_file(start, tmp_path):
    (tmp_path / "keys.json").write_text("\ufeff" + json.dumps(key_set(*KEYS)))
    return lambda more="", **options: start(jwt_config(tmp_path / "keys.json", more), **options)


def outcome(broker, password, name="anything"):
    """The code of the CONNACK."""
    try:
        Mqtt(broker, login=(name, password)).close()
    except AssertionError:
        return broker.clients[-1].code.value
    return 0


def test_a_token_is_the_password_on_every_protocol_and_a_bearer_in_http(with_key_file):
    broker = with_key_file(stomp_listener() + openwire_listener())
    Mqtt(broker, login=("", token("ES256"))).publish("$queue/ann")
    Mqtt(broker, login=("ignored", token("EdDSA")), version=3).publish("$queue/ann")
    Amqp(broker, login=("ann", token())).send("ann", "")
    Pika(broker, ("", token())).confirming().publish("ann")
    Stomp(broker, login=("ann", token())).send("/queue/ann", "")
    client = Tcp(broker)
    client.do("auth", password=token())
    client.send("ann", "")
    assert "not allowed" in client.refusal("send", to="bob", body="")
    bearer = {"Authorization": f"Bearer {token()}"}
    assert broker.http("/api/v1/messages", "POST", headers=bearer, body={"to": "ann"})[0] == 200
    assert broker.http("/api/v1/queues", headers=bearer)[0] == 403
    assert {message["user"] for message in client.subscribe("ann").take(7)} == {"ann"}
    run_java(broker, "send", url_of(broker, f"jms.userName=any&jms.password={token(sub='orders')}"), "text")
    assert Tcp(broker, login=("", token(sub="orders"))).subscribe("orders").one()["user"] == "orders"


def encoded(part):
    return base64.urlsafe_b64encode(part if isinstance(part, bytes) else json.dumps(part).encode()).decode().rstrip("=")


def signed_with_the_public_key():
    secret = KEYS["RS256"].public_key().public_bytes(Encoding.PEM, PublicFormat.SubjectPublicKeyInfo)
    start = f"{encoded({'alg': 'HS256', 'kid': 'RS256'})}.{encoded(claims())}"
    return f"{start}.{encoded(hmac.digest(secret, start.encode(), hashlib.sha256))}"


def test_a_token_with_anything_wrong_gains_nothing(with_key_file):
    listed = user("off", disabled=True) + user("operator", admin=True)
    broker = with_key_file(ADMIN + listed.replace('password = "pw"\n', ""))
    head, _, signature = token().split(".")
    now = int(time.time())
    for wrong, cause in [
        (f"{encoded({'alg': 'none'})}.{encoded(claims())}.", "names no algorithm"),
        (signed_with_the_public_key(), "algorithm is not that of its key"),
        (jwt.encode(claims(), KEYS["RS256"], "RS512", {"kid": "RS256"}), "algorithm is not that of its key"),
        (jwt.encode(claims(), KEYS["RS256"], "RS256", {"kid": "unknown"}), "does not have its key"),
        (jwt.encode(claims(), rsa.generate_private_key(65537, 2048), "RS256"), "signature is wrong"),
        (f"{head}.{encoded(claims(sub='bob'))}.{signature}", "signature is wrong"),
        (token(aud="another"), "audience"),
        (token(aud=None), "lacks"),
        (token(iss="https://another"), "issuer"),
        (token(exp=now - 1), "expired"),
        (token(exp=None), "lacks"),
        (token(nbf=now + 300), "not valid yet"),
        (token(sub=None), "user_claim"),
        (token(sub="root"), "password of its own"),
        (token(sub="off"), "disabled"),
        (token(sub="operator"), "nobody else can vouch"),
        (token(sub="anonymous"), "nobody else can vouch"),
    ]:
        assert cause in Mqtt(broker, login=("ann", wrong), refused=True).told.ReasonString
        assert broker.http("/api/v1/messages", "POST", headers={"Authorization": f"Bearer {wrong}"})[0] == 401
        assert wrong not in broker.log


def test_a_connection_ends_when_its_token_does(with_key_file):
    broker = with_key_file(ADMIN)
    events = Mqtt(broker, login=ROOT).subscribe("$events/clients/short/disconnected")
    lasting, expires_at = Mqtt(broker, login=("", token())), int(time.time()) + 5
    short = Mqtt(broker, "short", login=("", token(exp=expires_at)))
    assert short.until_disconnected().value == 0x87 and time.time() > expires_at - 0.1
    assert json.loads(events.one().payload)["reason"] == "token-expired"
    lasting.publish("$queue/ann")
    broker.reload(ADMIN + SENDER)
    assert "no longer trusted" in lasting.until_disconnected().getName() + lasting.ending[1].ReasonString


def test_the_claims_can_be_others_and_may_name_stored_roles(with_key_file):
    broker = with_key_file('user_claim = "email"\nroles_claim = "realm.roles"\n' + ADMIN)
    put(broker, "roles/late", send=["topic://{user}"])
    client = Mqtt(broker, login=("", token(email="a@b", realm={"roles": "x late"})))
    client.publish("a@b")
    broker.api("roles/late", "DELETE", login=ROOT)
    client.until_disconnected()


def test_keys_rotate_and_an_outage_of_their_server_lets_nobody_new_in(start, server):
    server.answer = lambda _: (503, b"")
    broker = start(jwt_config(server.url))
    assert outcome(broker, token()) == UNAVAILABLE
    server.answer = lambda _: (200, key_set("RS256"))
    assert [outcome(broker, token(name)) for name in ("RS256", "ES256")] == [0, BAD_PASSWORD]

    server.answer = lambda _: (200, key_set("RS256", "ES256"))
    assert outcome(broker, token("ES256")) == 0
    server.answer = lambda _: (200, key_set("ES256"))
    until(lambda: outcome(broker, token("RS256")) == BAD_PASSWORD, "the old key's end")

    for outage in [lambda _: (200, b"<html>"), server.hang]:
        server.answer = outage
        assert [outcome(broker, token(name)) for name in ("EdDSA", "ES256")] == [UNAVAILABLE, 0]
    server.answer = lambda _: (200, key_set("EdDSA"))
    until(lambda: outcome(broker, token("EdDSA")) == 0, "the server's return")
    assert "cannot be read" in broker.log and "can be read again" in broker.log


def test_a_secret_key_counts_in_a_file_and_not_from_a_server(start, server, tmp_path):
    keys = {"keys": [{"kty": "oct", "k": encoded(b"k" * 32)}]}
    (tmp_path / "keys.json").write_text(json.dumps(keys))
    server.answer = lambda _: (200, keys)
    signed = jwt.encode(claims(), "k" * 32, "HS256")
    assert [outcome(start(jwt_config(place)), signed) for place in (tmp_path / "keys.json", server.url)] == [
        0,
        BAD_PASSWORD,
    ]


def test_the_service_is_asked_once_about_those_without_a_password_here(start, server):
    server.answer = lambda asked: (200, {"roles": ["sender"]}) if asked["password"] == "right" else (403, b"")
    broker = start(f'[auth.http]\nurl = "{server.url.replace("//", "//me:key@")}"\n{SENDER}{ADMIN}')
    for _ in range(2):
        Mqtt(broker, "d", login=("ann", "right")).publish("$queue/ann")
    asked = {"user": "ann", "password": "right", "client": "d", "address": "127.0.0.1"}
    assert server.requests == [(asked, "Basic " + base64.b64encode(b"me:key").decode())]
    assert [outcome(broker, "wrong", "ann"), outcome(broker, "right", "root")] == [BAD_PASSWORD] * 2
    assert len(server.requests) == 2


def test_a_service_that_gives_no_clear_yes_lets_nobody_in(start, server):
    broker = start(f'[auth.http]\nurl = "{server.url}"\n{SENDER}')
    for answer in [
        (200, b""),
        (200, b"deny"),
        (200, [["sender"]]),
        (200, {"roles": [], "result": "deny"}),
        (302, b""),
        (500, b""),
    ]:
        server.answer = lambda _, answer=answer: answer
        assert outcome(broker, "pw") == UNAVAILABLE, answer
    server.answer = server.hang
    assert broker.http("/api/v1/messages", "POST", ("ann", "pw"))[0] == 503
    assert "no answer within 5s" in broker.log


@pytest.mark.parametrize(
    ("config", "cause"),
    [
        (jwt_config("missing.json"), "missing.json"),
        (jwt_config("bad.toml"), "no JSON Web Key Set"),
        (jwt_config("ftp://me:hunter2@host/keys"), "write it as https://"),
        ('[auth.jwt]\njwks = "https://localhost/keys"\nissuer = "i"', "audience: is missing"),
    ],
)
def test_a_mistake_is_named(tmp_path, config, cause):
    (tmp_path / "bad.toml").write_text(config)
    error = lanemq("check", "--config", tmp_path / "bad.toml", check=False).stderr
    assert cause in error and "hunter2" not in error
