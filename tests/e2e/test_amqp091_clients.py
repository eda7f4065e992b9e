"""amqplib, RabbitMQ's Java client and Celery. The programs of the first two hold their own checks."""

import os
import subprocess
import sys

from harness import PATIENCE, PROJECT
from harness.openwire import jdk

CLIENTS = PROJECT / "tests/e2e/clients"
JARS = os.pathsep.join(f"/usr/share/java/{name}.jar" for name in ["amqp-client", "slf4j-api", "slf4j-nop"])


def run(*command, **options):
    result = subprocess.run(command, capture_output=True, text=True, timeout=4 * PATIENCE, **options)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def test_amqplib_runs_each_pattern(start, tls):
    broker = start(tls=tls)
    assert run("node", CLIENTS / "amqp091_amqplib.mjs", broker.url("amqp"), *[broker.ca] * tls) == "all passed\n"


def test_the_java_client_runs_each_pattern(broker, tmp_path):
    run(jdk("javac"), "-Xlint:all,-path", "-Werror", "-cp", JARS, "-d", tmp_path, CLIENTS / "Amqp091Patterns.java")
    assert (
        run(jdk("java"), "-cp", f"{tmp_path}{os.pathsep}{JARS}", "Amqp091Patterns", broker.url("amqp"))
        == "all passed\n"
    )


def test_a_celery_worker_runs_tasks_with_retries_a_countdown_and_results(broker, tmp_path):
    environment = {
        **os.environ,
        "BROKER_URL": broker.url("amqp"),
        "PYTHONPATH": str(CLIENTS),
        "PYTHONDONTWRITEBYTECODE": "1",
    }
    command = [
        sys.executable,
        "-m",
        "celery",
        "-A",
        "amqp091_celery",
        "worker",
        "--pool=solo",
        "--prefetch-multiplier=1",
    ]
    with subprocess.Popen(command, env=environment, cwd=tmp_path) as worker:
        try:
            assert run(sys.executable, CLIENTS / "amqp091_celery.py", env=environment) == "all passed\n"
        finally:
            worker.kill()
