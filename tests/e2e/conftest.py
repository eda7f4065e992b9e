import contextlib

import pytest
from harness import Broker


@pytest.fixture
def start(tmp_path):
    """Starts brokers, and afterwards ends them and their clients."""
    brokers = []

    def start_broker(config="", directory=None, **options):
        brokers.append(Broker(directory or tmp_path / f"broker-{len(brokers)}", config, **options))
        return brokers[-1].start()

    yield start_broker
    for broker in brokers:
        broker.kill()
        for client in broker.clients:
            with contextlib.suppress(Exception):
                getattr(client, "discard", client.close)()
    assert not [broker.log for broker in brokers if "panicked" in broker.log]


@pytest.fixture
def broker(start):
    return start()


@pytest.fixture(params=[False, True], ids=["plain", "tls"])
def tls(request):
    return request.param
