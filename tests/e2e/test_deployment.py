"""The Kubernetes manifests and the Compose file: validated, and then run as real brokers without a container engine."""

import contextlib
import functools
import itertools
import json
import os
import re
import secrets
import shlex
import shutil
import signal
import subprocess
import tomllib
from dataclasses import dataclass, field
from pathlib import Path

import kubernetes_validate
import pytest
import yaml
from harness import BINARY, PATIENCE, PROJECT, preloading, until
from harness.manual import blocks, commands, text_of

TOOLS = PROJECT / "target/deployment/bin"
STEPS = [line for _, body in blocks("docs/deploying.md", "sh") for line in commands(body)]
IMAGE = dict(re.findall(r"(?m)^(USER|ENTRYPOINT|CMD|EXPOSE) (.*)", text_of("Dockerfile")))
NAME_SERVER = "10.7.0.1"
MIB = 1 << 20


def run(*command, check=True, **options):
    result = subprocess.run(list(map(str, command)), capture_output=True, text=True, timeout=PATIENCE, **options)
    assert not check or result.returncode == 0, result.stdout + result.stderr
    return result


def size(text):
    number, unit = re.fullmatch(r"(\d+)(?:([MG])iB?)?", text).groups()
    return int(number) * {None: 1, "M": MIB, "G": 1024 * MIB}[unit]


@dataclass
class Container:
    """What a container engine would be told about one broker."""

    name: str
    arguments: list
    environment: dict
    mounts: list  # of a source, a target, and whether it is read-only
    user: str
    is_read_only: bool
    memory: int
    grace_seconds: int
    readiness: list  # a command within the container, as are the next
    liveness: list = field(default_factory=list)
    host_names: list = field(default_factory=list)
    resolver: str = ""
    client_ports: list = field(default_factory=list)

    @property
    def config(self):
        path = Path(self.arguments[self.arguments.index("--config") + 1])
        [file] = [source / path.relative_to(target) for source, target, _ in self.mounts if path.is_relative_to(target)]
        return tomllib.loads(file.read_text())

    @property
    def is_gateway(self):
        return self.config["cluster"].get("role") == "gateway"


# Kubernetes


@functools.cache
def manifests():
    return list(yaml.safe_load_all(run(TOOLS / "kustomize", "build", PROJECT / "examples/kubernetes").stdout))


def of_kind(*kinds):
    return [each for each in manifests() if each["kind"] in kinds]


def selects(selector, workload):
    return selector.get("matchLabels", selector).items() <= workload["spec"]["template"]["metadata"]["labels"].items()


def documented_secret():
    """The values of the Secret that the manual makes, by its name and their key."""
    [words] = [shlex.split(step) for step in STEPS if "create secret" in step]
    keys = [word.split("=")[1] for word in words if word.startswith("--from-literal=")]
    return {(words[words.index("generic") + 1], key): secrets.token_hex(16) for key in keys}


def pod_mounts(workload, directory):
    spec = workload["spec"]["template"]["spec"]
    for claim in workload["spec"].get("volumeClaimTemplates", []):
        # A new file system is not empty.
        (directory / claim["metadata"]["name"] / "lost+found").mkdir(parents=True)
    for volume in spec["volumes"]:
        [files] = [each for each in of_kind("ConfigMap") if each["metadata"]["name"] == volume["configMap"]["name"]]
        (directory / volume["name"]).mkdir(parents=True)
        for name, text in files["data"].items():
            (directory / volume["name"] / name).write_text(text)
    mounts = spec["containers"][0]["volumeMounts"]
    return [(directory / each["name"], each["mountPath"], each.get("readOnly", False)) for each in mounts]


def pod(workload, name, secret, directory):
    spec, domain = workload["spec"]["template"]["spec"], f"{workload['metadata']['namespace']}.svc.cluster.local"
    [container] = spec["containers"]
    ports = {each["name"]: each["containerPort"] for each in container["ports"]}
    services = [each for each in of_kind("Service") if selects(each["spec"]["selector"], workload)]

    def value(source):
        if "fieldRef" in source:
            return {"metadata.name": name}[source["fieldRef"]["fieldPath"]]
        return secret[source["secretKeyRef"]["name"], source["secretKeyRef"]["key"]]

    def probe(kind):
        # The kubelet asks at the pod's address, and not on loopback.
        request, seconds = container[kind]["httpGet"], container[kind]["timeoutSeconds"]
        url = f"http://$POD_IP:{ports[request['port']]}{request['path']}"
        return ["sh", "-c", f"curl --silent --fail --max-time {seconds} {url}"]

    def names_pods_that_are_not_ready(service):
        is_governing = service["metadata"]["name"] == workload["spec"].get("serviceName")
        is_headless = service["spec"].get("clusterIP") == "None"
        return is_governing and is_headless and service["spec"].get("publishNotReadyAddresses")

    return Container(
        name=name,
        arguments=container["args"],
        environment={each["name"]: value(each["valueFrom"]) for each in container["env"]},
        mounts=pod_mounts(workload, directory / name),
        user="{runAsUser}:{runAsGroup}".format(**spec["securityContext"]),
        is_read_only=container["securityContext"]["readOnlyRootFilesystem"],
        memory=size(container["resources"]["limits"]["memory"]),
        grace_seconds=spec["terminationGracePeriodSeconds"],
        readiness=probe("readinessProbe"),
        liveness=[probe(kind) for kind in ("startupProbe", "livenessProbe") if kind in container],
        host_names=[
            f"{name}.{each['metadata']['name']}.{domain}" for each in services if names_pods_that_are_not_ready(each)
        ],
        resolver=f"search {domain} svc.cluster.local cluster.local\noptions ndots:5",
        client_ports=[ports[port["targetPort"]] for each in services for port in each["spec"]["ports"]],
    )


def kubernetes(directory):
    secret, pods = documented_secret(), []
    for workload in of_kind("StatefulSet", "Deployment"):
        for number in range(workload["spec"]["replicas"]):
            suffix = number if workload["kind"] == "StatefulSet" else f"5d8f7c9b6d-x2k4{number}"
            pods.append(pod(workload, f"{workload['metadata']['name']}-{suffix}", secret, directory))
    return pods


@pytest.mark.parametrize("version", ["1.30", "1.37"])
def test_the_manifests_fit_the_schemas_of_kubernetes(version):
    for manifest in manifests():
        assert kubernetes_validate.validate(manifest, version, strict=True) == version
    [members] = of_kind("StatefulSet")
    with pytest.raises(kubernetes_validate.ValidationError):
        kubernetes_validate.validate(members | {"spec": members["spec"] | {"replica": 3}}, version, strict=True)


def test_the_manifests_bring_no_secret_and_need_the_one_from_the_manual():
    workloads = of_kind("StatefulSet", "Deployment")
    variables = [
        each for workload in workloads for each in workload["spec"]["template"]["spec"]["containers"][0]["env"]
    ]
    needed = [each["valueFrom"]["secretKeyRef"] for each in variables if re.search("SECRET|PASSWORD", each["name"])]
    assert {(each["name"], each["key"]) for each in needed} == set(documented_secret())
    assert not of_kind("Secret") and not any(each.get("optional") for each in needed)
    assert not any(re.search(r"(?m)^(secret|password)", each["data"]["lanemq.toml"]) for each in of_kind("ConfigMap"))


def test_the_members_start_together_and_are_disrupted_one_at_a_time():
    [members], [gateways] = of_kind("StatefulSet"), of_kind("Deployment")
    assert members["spec"]["podManagementPolicy"] == "Parallel"
    for workload in (members, gateways):
        budgets = [each["spec"] for each in of_kind("PodDisruptionBudget")]
        assert [each["maxUnavailable"] for each in budgets if selects(each["selector"], workload)] == [1]
    affinity = members["spec"]["template"]["spec"]["affinity"]
    [apart] = affinity["podAntiAffinity"]["requiredDuringSchedulingIgnoredDuringExecution"]
    assert selects(apart["labelSelector"], members) and not selects(apart["labelSelector"], gateways)


def test_the_network_policy_lets_members_and_gateways_reach_the_members(tmp_path):
    [policy], [members], [gateways] = of_kind("NetworkPolicy"), of_kind("StatefulSet"), of_kind("Deployment")
    assert selects(policy["spec"]["podSelector"], members) and not selects(policy["spec"]["podSelector"], gateways)
    addresses = [each["address"] for pod in kubernetes(tmp_path) for each in pod.config["cluster"]["members"]]
    [port] = {int(address.split(":")[1]) for address in addresses}
    [[peer]] = [rule["from"] for rule in policy["spec"]["ingress"] if {"port": port} in rule["ports"]]
    assert selects(peer["podSelector"], members) and selects(peer["podSelector"], gateways)


# Compose


def compose_project(directory):
    """A copy of the example, with the secrets that the manual's command makes."""
    project = shutil.copytree(
        PROJECT / "examples/compose", directory / "compose", ignore=shutil.ignore_patterns(".env")
    )
    [step] = [step for step in STEPS if step.endswith(">.env")]
    run("bash", "-ec", step, cwd=project)
    return project


def compose_config(project, check=True):
    environment = {"HOME": str(project)}
    return run(TOOLS / "docker-compose", "config", "--format", "json", cwd=project, env=environment, check=check)


def compose(directory):
    def mount(volume):
        source = directory / volume["source"]
        if volume["type"] == "volume":
            source.mkdir()
        return source, volume["target"], volume.get("read_only", False)

    def container(name, service):
        form, *health_check = service["healthcheck"]["test"]
        assert form == "CMD"
        minutes, seconds = re.fullmatch(r"(?:(\d+)m)?(\d+)s", service["stop_grace_period"]).groups(0)
        return Container(
            name=name,
            arguments=service["command"] or json.loads(IMAGE["CMD"]),
            environment=service["environment"],
            mounts=[mount(each) for each in service["volumes"]],
            user=service.get("user", IMAGE["USER"]),
            is_read_only=service["read_only"],
            memory=size(service["mem_limit"]),
            grace_seconds=60 * int(minutes) + int(seconds),
            readiness=health_check,
            host_names=[name],
            resolver="options ndots:0",
            client_ports=[each["target"] for each in service.get("ports", [])],
        )

    services = json.loads(compose_config(compose_project(directory)).stdout)["services"]
    # None is healthy alone, so to wait for that would be to wait for ever.
    conditions = {each["condition"] for service in services.values() for each in service.get("depends_on", {}).values()}
    assert conditions <= {"service_started"}
    return [container(name, service) for name, service in services.items()]


def test_compose_names_each_secret_that_is_missing(tmp_path):
    project = compose_project(tmp_path)
    lines = (project / ".env").read_text().splitlines()
    assert len(lines) == 3
    for missing in lines:
        (project / ".env").write_text("\n".join(line for line in lines if line != missing))
        result = compose_config(project, check=False)
        assert result.returncode and f"{missing.split('=')[0]} is missing a value: put it into .env" in result.stderr


# Both, with real brokers

each_deployment = pytest.mark.parametrize("deployment", [kubernetes, compose])


def hold_network(*making):
    """A process whose network namespace lasts until its input is closed, and the prefix of a command in there."""
    command = [*making, "sh", "-c", "ip link set lo up && echo && exec cat"]
    holder = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
    assert holder.stdout.readline(), "this user may not make network namespaces"
    return holder, ["nsenter", f"--target={holder.pid}", "--user", "--net", "--preserve-credentials"]


class Network:
    """A bridge that leads nowhere else, with a DNS server that knows only the names that it is given."""

    def __init__(self, directory, cleanup):
        self.directory, self.cleanup, self.numbers = directory, cleanup, itertools.count(2)
        holder, self.prefix = hold_network("unshare", "--map-root-user", "--net")
        cleanup.callback(holder.communicate)
        # Without an address of its own, a bridge borrows that of a link, and changes it when the link goes.
        self.run("ip", "link", "add", "name", "hub", "address", "02:00:00:00:00:01", "up", "type", "bridge")
        self.run("ip", "address", "add", f"{NAME_SERVER}/24", "dev", "hub")
        (directory / "hosts").mkdir()
        options = ["--no-daemon", "--conf-file=/dev/null", "--no-resolv", "--no-hosts", "--address=/#/"]
        command = [*self.prefix, "dnsmasq", *options, f"--addn-hosts={directory}/hosts"]
        with open(directory / "dns.log", "w") as log:
            self.name_server = subprocess.Popen(command, stderr=log)
        cleanup.callback(self.name_server.wait)
        cleanup.callback(self.name_server.kill)
        until(lambda: "started" in (directory / "dns.log").read_text(), "the DNS server")
        # All tests share one disk, and its stalls would depose leaders.
        self.without_flushes = preloading("flush", directory / "flush")

    def run(self, *command, **options):
        return run(*self.prefix, *command, **options)

    def publish(self, node):
        lines = [f"{node.address} {name}\n" for name in node.container.host_names]
        (self.directory / "hosts" / node.name).write_text("".join(lines))
        self.name_server.send_signal(signal.SIGHUP)


class Node:
    """A container that runs, at an address that none has had before."""

    def __init__(self, network, container):
        number = next(network.numbers)
        self.network, self.container, self.name, self.address = network, container, container.name, f"10.7.0.{number}"
        holder, self.prefix = hold_network(*network.prefix, "unshare", "--net")
        network.cleanup.callback(holder.communicate)
        self.link = f"link{number}"
        network.run(*f"ip link add name {self.link} master hub up type veth peer name eth0 netns {holder.pid}".split())
        run(*self.prefix, "sh", "-ec", f"ip address add {self.address}/24 dev eth0; ip link set eth0 up")

        self.log_file, self.resolver = (network.directory / f"{self.name}-{number}.{end}" for end in ("log", "conf"))
        self.resolver.write_text(f"nameserver {NAME_SERVER}\n{container.resolver}\n")
        reading, writing = os.pipe()
        command = self.within([*json.loads(IMAGE["ENTRYPOINT"]), *container.arguments], "--info-fd", writing)
        with open(self.log_file, "w") as log:
            self.process = subprocess.Popen(command, stdout=log, stderr=log, pass_fds=[writing])
        network.cleanup.callback(self.process.wait)
        network.cleanup.callback(self.process.kill)
        os.close(writing)
        with open(reading) as info:
            self.pid = json.load(info)["child-pid"]

    def within(self, command, *more):
        """As the first process of a container whose root has only programs, libraries and its mounts."""
        container, faults = self.container, self.network.without_flushes
        user, group = container.user.split(":")
        options = ["--unshare-user", "--uid", user, "--gid", group, "--cap-drop", "ALL", *more]
        options += ["--unshare-pid", "--as-pid-1", "--die-with-parent", "--proc", "/proc", "--dev", "/dev"]
        for path in ("/usr", "/bin", "/lib", "/lib64"):
            options += ["--ro-bind-try", path, path]
        options += ["--ro-bind", BINARY, "/image/lanemq", "--ro-bind", self.resolver, "/etc/resolv.conf"]
        options += ["--ro-bind", faults["FAULTS"], faults["FAULTS"]]
        for source, target, is_read_only in container.mounts:
            options += ["--ro-bind" if is_read_only else "--bind", source, target]
        options += ["--remount-ro", "/"] * container.is_read_only + ["--chdir", "/", "--clearenv"]
        for name, value in (
            container.environment | faults | {"PATH": "/image:/usr/bin", "POD_IP": self.address}
        ).items():
            options += ["--setenv", name, value]
        return list(map(str, [*self.prefix, "bwrap", *options, *command]))

    @property
    def log(self):
        return self.log_file.read_text()

    def passes(self, probe):
        assert self.process.poll() is None, self.log
        return run(*self.within(probe), check=False).returncode == 0

    def is_alive(self):
        return "Ready.\n" in self.log and all(map(self.passes, self.container.liveness))

    def is_ready(self):
        return self.passes(self.container.readiness)

    def stop(self):
        os.kill(self.pid, signal.SIGTERM)
        assert self.process.wait(self.container.grace_seconds) == 0, self.log
        self.network.run("ip", "link", "delete", self.link)


@pytest.fixture
def bridge(tmp_path):
    with contextlib.ExitStack() as cleanup:
        yield Network(tmp_path, cleanup)
    assert not [log for log in tmp_path.glob("*.log") if "panicked" in log.read_text()]


@each_deployment
def test_the_containers_have_room_for_their_brokers_and_offer_their_listeners(deployment, tmp_path):
    for container in deployment(tmp_path):
        limits = container.config["limits"]
        # The sums of docs/memory.md.
        needed = 170 * MIB + 12 * size(limits.get("message_size", "16MiB"))
        needed += 4096 * limits["connections"] if container.is_gateway else size(limits["memory"]) + 100 * MIB
        assert needed < container.memory and container.user == IMAGE["USER"] != "0:0"
        assert set(container.client_ports) <= set(map(int, IMAGE["EXPOSE"].split()))
        if container.is_gateway:
            listening = [int(each["bind"].removeprefix("0.0.0.0:")) for each in container.config["listeners"]]
            assert sorted(container.client_ports) == sorted(listening)


@each_deployment
def test_the_cluster_forms_serves_and_takes_back_a_member_at_a_new_address(deployment, bridge, tmp_path):
    nodes = [Node(bridge, container) for container in deployment(tmp_path)]
    members = {node.name: node for node in nodes if not node.container.is_gateway}
    one, other = gateways = [node for node in nodes if node.container.is_gateway]
    environment = next(iter(members.values())).container.environment
    admin, monitor = (
        f"{name}:{environment[f'LANEMQ__USERS__{index}__PASSWORD']}" for index, name in enumerate(["admin", "monitor"])
    )

    def ask(node, path):
        url = f"http://{monitor}@{node.address}:8161{path}"
        return bridge.run("curl", "--silent", "--fail-with-body", "--noproxy", "*", url).stdout

    def view(node):
        return json.loads(ask(node, "/api/v1/cluster"))

    def sees_all_members(node):
        states = view(node)["members"]
        sound = [each for each in states if each["serves"] and each["role"] != "learner" and not each["config_differs"]]
        return len(sound) == len(members) == 3

    def send(body, login=admin, **options):
        url = f"mqtt://{login}@{one.address}"
        return bridge.run(BINARY, "send", "queue://orders", body, "--group", "IBM", "--url", url, **options)

    # No name resolves yet. Nobody may be restarted for that, and nobody may get clients.
    until(lambda: all(node.is_alive() for node in nodes), "the first start")
    for node in members.values():
        until(lambda node=node: ask(node, "/api/v1/cluster").count("failed to lookup") == 2, "a lookup that fails")
    assert not any(node.is_ready() for node in nodes)

    for node in nodes:
        bridge.publish(node)
    until(lambda: all(node.is_ready() for node in nodes), "the cluster")
    until(lambda: all(map(sees_all_members, nodes)), "every member's vote")
    leader = members[view(one)["leader"]]
    assert {each["name"] for each in view(leader)["gateways"]} == {one.name, other.name}
    assert all("lanemq_cluster_ready 1" in ask(node, "/metrics") for node in nodes)
    assert send("refused", login="admin:admin", check=False).returncode == 1
    send("first")

    # A client of a gateway stays connected through all that follows.
    command = [*bridge.prefix, BINARY, "receive", "orders", "--count=3", f"--url=amqp://{admin}@{other.address}"]
    receiver = subprocess.Popen(command, stdout=subprocess.PIPE, text=True)
    bridge.cleanup.callback(receiver.kill)
    assert receiver.stdout.readline() == "first\n"

    # The leader comes back with its volume, and for a while the others still get its old address.
    leader.stop()
    send("second")
    returned = members[leader.name] = Node(bridge, leader.container)
    until(returned.is_alive, "the member's start")
    until(lambda: view(one)["leader"] not in (None, returned.name), "the next leader")
    leader = members[view(one)["leader"]]
    assert not sees_all_members(leader)
    bridge.publish(returned)
    until(lambda: all(map(sees_all_members, [*members.values(), *gateways])), "the member's return")
    assert returned.is_ready()

    # Now there is no majority without it.
    leader.stop()
    send("third")
    assert (receiver.communicate(timeout=PATIENCE)[0], receiver.returncode) == ("second\nthird\n", 0)

    returned.stop()
    [last] = [node for node in members.values() if node not in (leader, returned)]
    for node in (last, *gateways):
        until(lambda node=node: not node.is_ready(), "the loss of the majority")
        assert node.is_alive()
    assert "lanemq_cluster_ready 0" in ask(last, "/metrics")
    for node in (last, *gateways):
        node.stop()
