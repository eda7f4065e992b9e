"""A bad configuration names the file, the key and the remedy; an untidy one reads like a clean one."""

import os

import pytest
from harness import Broker, Tcp, lanemq

LISTENER = '[[listeners]]\nprotocol = "mqtt"\nbind = "127.0.0.1:1"\n'


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ('[[queues]]\nname = "q"\nautogroup = "queue"', "line 3: queues[0].autogroup: there is no such key"),
        ('[queue_defaults]\nautogroup = "queue"', "did you mean auto_group?"),
        ("[limit]", "limit: there is no such key; did you mean limits?"),
        ('[queues]\nname = "q"', "start each entry with [[queues]]"),
        ("[[queues]]\nttl = '1h'", "queues[0].name: is missing"),
        ("[queue_defaults]\nmax_deliveries = 1.6", "max_deliveries: must be a whole number"),
        ('[queue_defaults]\nmax_deliveries = "3"', "without quotes"),
        ('[queue_defaults]\nlast_value = "yes"', "must be true or false"),
        ("[queue_defaults]\nttl = 60", "with its unit"),
        ('[queue_defaults]\nttl = "5M"', "months"),
        ('[queue_defaults]\naffinity = "stick"', 'must be one of "sticky", "balanced", not "stick"'),
        ('[limits]\nmemory = "lots"', 'such as "64MiB"'),
        ('[[topics]]\nmatch = "a/{x}"\ngroup = "{y}"', "topics[0].group: {y} is not a level"),
        ('[[topics]]\nmatch = "a/#/b"', "# the whole last level"),
        ('[[topics]]\nmatch = "a"\npriority = 10', "from 0 to 9"),
        ('[[queues]]\nname = "q.dlq"\nmax_deliveries = 2', "is a dead-letter queue"),
        ('[[users]]\nname = "a"\npassword = 1234', "password: must be text in quotes"),
        ('[[users]]\nname = "a"\npassword_hash = "hunter2"', "lanemq passwd"),
        ('[[users]]\nname = "a"\npassword = "hunter2', "line 3: this is not TOML"),
        ('[[users]]\nname = "a"\nsend = ["topic://a/*"]', "use + for one level"),
        ('[[users]]\nname = "a"\ndeny = ["d/secret"]', "write topic:// or queue://"),
        (LISTENER.replace("127.0.0.1", "0.0.0.0"), "add [[users]], or put anonymous = true"),
        (LISTENER.replace(":1", ""), "write an address and a port"),
        (LISTENER * 2, "give each its own port"),
        (LISTENER + 'to = "q"', "belongs to raw mode"),
        (LISTENER + 'tls = { cert = "a.crt", key = "a.key" }', "listeners[0].tls.cert: cannot read"),
    ],
)  # fmt: skip
def test_a_mistake_is_explained(tmp_path, text, expected):
    (tmp_path / "my.toml").write_text(text)
    result = lanemq("check", "--config", "my.toml", cwd=tmp_path, check=False)
    assert result.returncode == 1 and result.stderr.startswith("lanemq: my.toml")
    assert expected in result.stderr and "hunter2" not in result.stderr
    assert os.listdir(tmp_path) == ["my.toml"]


def test_a_file_as_people_save_it_reads_like_a_clean_one(tmp_path):
    config = 'data_dir = "données"\n[[queues]]\nname = "café"\nauto_group = "QUEUE"\nmax_wait = "Never"\n'
    broker = Broker(tmp_path, config)
    text = broker.config_file.read_text().replace('"tcp"', '"TCP"')
    broker.config_file.write_bytes(b"\xef\xbb\xbf" + text.replace("\n", "\r\n").encode())
    try:
        client = Tcp(broker.start()).subscribe("café")
        client.send("café", "")
        assert client.one()["group"] == "café" and (tmp_path / "données").is_dir()
    finally:
        broker.kill()


def test_the_environment_overrides_single_values_as_they_are_written(start):
    overrides = {"LANEMQ__USERS__0__PASSWORD": "007", "LANEMQ__LIMITS__MESSAGE_SIZE": "10"}
    broker = start('[[users]]\nname = "bond"\npassword = "other"\nadmin = true', env=overrides)
    assert "message_size is 10" in Tcp(broker, ("bond", "007")).refusal("send", to="q", body="x" * 11)
    assert "wrong" in Tcp(broker).refusal("auth", user="bond", password="7")


def test_a_bad_variable_is_named(tmp_path):
    error = lanemq("check", cwd=tmp_path, env={"LANEMQ__LIMITS__MEMROY": "1GiB"}, check=False).stderr
    assert "LANEMQ__LIMITS__MEMROY" in error and "did you mean memory?" in error


def test_a_port_in_use_is_named(broker, tmp_path):
    (tmp_path / "second.toml").write_text(LISTENER.replace(":1", f":{broker.port('mqtt')}"))
    error = lanemq("serve", "--config", tmp_path / "second.toml", check=False).stderr
    assert f"cannot listen for mqtt on 127.0.0.1:{broker.port('mqtt')}" in error
