"""A backup under load, and what a restore refuses."""

import contextlib
import threading

from harness import Broker, Mqtt, Tcp, lanemq, until


def test_a_backup_under_load_has_all_that_was_acknowledged_before_it(start, tmp_path):
    broker, acknowledged = start(), [0]
    broker.api("queues/declared", "PUT", {"max_deliveries": 3})
    device = Mqtt(broker, "d7", SessionExpiryInterval=600).subscribe("commands")
    device.publish("state", "on", retain=True)
    device.close()

    def produce(client):
        with contextlib.suppress(OSError):
            while True:
                numbers = range(acknowledged[0], acknowledged[0] + 100)
                client.send_all("q", ({"body": f"{number:1000}", "group": str(number % 7)} for number in numbers))
                acknowledged[0] += 100

    producer = threading.Thread(target=produce, args=[Tcp(broker)])
    producer.start()
    until(lambda: acknowledged[0] >= 5000)
    before = acknowledged[0]
    told = lanemq("backup", "copy", "--api", broker.api_url, cwd=tmp_path).stdout
    assert f"Wrote {(tmp_path / 'copy').stat().st_size / 2**20:.1f} MiB" in told
    broker.kill()
    producer.join()

    restored = Broker(tmp_path / "restored")
    lanemq("restore", tmp_path / "copy", "--config", restored.config_file)
    restored = start(directory=restored.directory)
    count = restored.queue("q")["ready"]
    messages = Tcp(restored).subscribe("q").take(count, ack=True)
    assert count >= before and sorted(int(message["body"]) for message in messages) == list(range(count))
    assert all(message["group_seq"] == int(message["body"]) // 7 + 1 for message in messages)
    assert restored.api("queues/declared/settings")["max_deliveries"] == 3
    device = Mqtt(restored, "d7", clean=False)
    assert device.session_present and device.subscribe("state").one().payload == b"on"
    assert restored.crash_and_restart().queue("declared")


def test_nothing_is_overwritten_and_a_bad_file_restores_nothing(broker, tmp_path):
    def refusal(*arguments):
        result = lanemq(*arguments, check=False, cwd=tmp_path)
        assert result.returncode == 1
        return result.stderr

    Tcp(broker).send("q", "m")
    lanemq("backup", "copy", "--api", broker.api_url, cwd=tmp_path)
    assert "exists" in refusal("backup", "copy", "--api", broker.api_url)
    assert "another broker" in refusal("restore", "copy", "--config", broker.config_file)
    broker.stop()
    assert "holds data already" in refusal("restore", "copy", "--config", broker.config_file)
    assert "not one that lanemq has written" in refusal("restore", broker.config_file)
    (tmp_path / "cut").write_bytes((tmp_path / "copy").read_bytes()[:-5])
    assert "cut short" in refusal("restore", "cut")
    assert (tmp_path / "lanemq-data").stat().st_mode & 0o077 == 0
    assert not list((tmp_path / "lanemq-data").iterdir())
