"""One run of `lanemq bench`."""

import json
import subprocess
from collections.abc import Iterable
from typing import Any

from brokers import Running

Report = dict[str, Any]


def run(binary: str, broker: Running, arguments: str, login: str = "", others: Iterable[Running] = ()) -> Report:
    """Words such as `AMQP` and `MQTTS` in the arguments are the broker's URLs. Loss or reordering is an error."""
    urls = {name.upper(): f"{name}://{login}localhost:{port}" for name, port in broker.ports.items()}
    urls["AMQP091"] = urls.get("AMQP", "").replace("amqp", "amqp091", 1)
    words = [urls.get(word, word) for word in arguments.split()]
    if "MQTTS" in arguments:
        words += ["--ca", str(broker.directory / "certs/ca.crt")]
    command = [binary, "bench", "--json", *(f"--pid={node.pid}" for node in (broker, *others)), *words]
    result = subprocess.run(command, capture_output=True, text=True, timeout=900)
    if result.returncode != 0:
        raise RuntimeError(result.stderr.strip())
    report: Report = json.loads(result.stdout)
    return report
