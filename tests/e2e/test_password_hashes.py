"""Hashes that other brokers and tools have made."""

import contextlib
import json
import subprocess

import pika
import pytest
from harness import Mqtt, lanemq
from harness.amqp091 import Pika
from harness.rabbitmq import RabbitMq

PASSWORD = "pä:ss $1"


def user(password_hash):
    return f'[[users]]\nname = "ann"\npassword_hash = "{password_hash}"\n'


def takes_only_the_password(broker):
    for wrong in [PASSWORD[:-1], PASSWORD + " ", ""]:
        assert Mqtt(broker, login=("ann", wrong), refused=True).code.value == 0x86
    Mqtt(broker, login=("ann", PASSWORD))


def output_of(*command):
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout


@pytest.mark.parametrize(("algorithm", "prefix"), [("sha512", "$6$"), ("sha512-pbkdf2", "$7$")])
def test_mosquittos_hashes_log_in(start, tmp_path, algorithm, prefix):
    output_of("mosquitto_passwd", "-H", algorithm, "-c", "-b", tmp_path / "passwords", "ann", PASSWORD)
    password_hash = (tmp_path / "passwords").read_text().strip().removeprefix("ann:")
    assert password_hash.startswith(prefix)
    takes_only_the_password(start(user(password_hash)))


@pytest.mark.parametrize("version", ["2a", "2b", "2y"])
def test_the_systems_bcrypt_logs_in(start, version):
    password_hash = output_of("perl", "-e", "print crypt($ARGV[0], $ARGV[1])", PASSWORD, f"${version}$04${'a' * 21}u")
    takes_only_the_password(start(user(password_hash)))


def test_the_users_that_rabbitmq_exports_log_in(start, tmp_path):
    with contextlib.closing(RabbitMq(tmp_path, [("/", "orders", {})])) as rabbit:
        rabbit.control("eval", "application:set_env(rabbit, password_hashing_module, rabbit_password_hashing_sha512).")
        rabbit.control("add_user", "ann", PASSWORD)
        rabbit.control("set_permissions", "ann", ".*", ".*", ".*")
        rabbit.control("export_definitions", tmp_path / "exported.json")
    exported = json.loads((tmp_path / "exported.json").read_text())["users"]
    assert {each["hashing_algorithm"][-6:] for each in exported} == {"sha256", "sha512"}
    broker = start(lanemq("import", "rabbitmq", tmp_path / "exported.json").stdout)
    takes_only_the_password(broker)
    # RabbitMQ lets it in from its own machine alone, and everybody knows its password.
    with pytest.raises(pika.exceptions.ProbableAuthenticationError, match="disabled"):
        Pika(broker, ("guest", "guest"))
    client = Pika(broker, ("ann", PASSWORD))
    client.publish("orders", "moved")
    assert client.drain("orders") == ["moved"]


@pytest.mark.parametrize(
    "text",
    [
        "",
        "$6$c2FsdA==$",
        f"$7$0$c2FsdA==${'A' * 86}==",
        f"$6$saltsalt${'A' * 86}",  # The system's SHA-512 has the same prefix as Mosquitto's.
        f"$2b$99${'.' * 53}",
        "$2b$04$short",
        f"{'A' * 27}=",  # RabbitMQ's MD5
    ],
)
def test_a_hash_that_could_never_match_is_refused(tmp_path, text):
    (tmp_path / "lanemq.toml").write_text(user(text))
    result = lanemq("check", "--config", tmp_path / "lanemq.toml", check=False)
    assert result.returncode == 1 and "users[0].password_hash" in result.stderr
