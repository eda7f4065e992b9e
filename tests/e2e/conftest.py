import contextlib

import pytest
from harness import Broker, preloading
from harness.bridges import Other
from harness.cluster import Cluster
from harness.network import Network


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


@pytest.fixture
def plan(start, tmp_path):
    """Makes a cluster whose nodes are not started yet.

    They flush for real only with an `env` of their own: all tests share one disk, and its stalls would depose leaders.
    """
    clusters = []

    def plan_cluster(config="", **options):
        options.setdefault("env", preloading("flush", tmp_path / "flush"))
        clusters.append(Cluster(start, tmp_path, config, **options))
        return clusters[-1]

    yield plan_cluster
    for cluster in clusters:
        cluster.network.close()


@pytest.fixture
def cluster(plan):
    return plan().form()


@pytest.fixture
def network():
    with contextlib.closing(Network()) as made:
        yield made


@pytest.fixture
def other(tmp_path):
    """Starts Mosquitto or rumqttd."""
    with contextlib.ExitStack() as running:
        yield lambda kind, *settings, **more: running.enter_context(
            contextlib.closing(Other(kind, tmp_path, *settings, **more))
        )


@pytest.fixture(params=[False, True], ids=["plain", "tls"])
def tls(request):
    return request.param
