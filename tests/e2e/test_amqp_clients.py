"""rhea and Proton C. Their programs hold the checks, and say which one failed."""

import subprocess

import pytest
from harness import PATIENCE, PROJECT

CLIENTS = PROJECT / "tests/e2e/clients"
NO_RETRY_DELAY = '[queue_defaults]\nretry_delay = "1ms"\n'


def run(*command):
    result = subprocess.run(command, capture_output=True, text=True, timeout=2 * PATIENCE)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


@pytest.mark.parametrize("scheme", ["amqp", "ws"])
def test_rhea_can_use_each_feature(start, tls, scheme):
    broker = start(NO_RETRY_DELAY, tls=tls)
    urls = broker.url("amqp").replace("amqp", scheme), broker.url("mqtt")
    assert run("node", CLIENTS / "amqp_rhea.mjs", *urls, *[broker.ca] * tls).endswith("all passed\n")


def test_proton_c_can_use_each_feature(start, tmp_path):
    program = tmp_path / "amqp_proton"
    run("cc", "-Wall", "-Wextra", "-Werror", "-o", program, CLIENTS / "amqp_proton.c", "-lqpid-proton")
    assert run(program, str(start(NO_RETRY_DELAY).port("amqp"))) == "all passed\n"
