"""Brokers that form a cluster, each on a loopback address of its own."""

import shutil
import signal

from .network import Network, own_subnet
from .waiting import until

SECRET = 'secret = "only the members know this"'
PORT = 7700


def namespaces(*names):
    return "".join(f'[[namespaces]]\nname = "{name}"\n' for name in names)


class Cluster:
    def __init__(self, start, directory, config="", names="abc", proof=SECRET, login=None, settings="", **options):
        self.start_broker, self.directory, self.config, self.options = start, directory, config, options
        self.names, self.proof, self.login, self.settings = names, proof, login, settings
        self.subnet = own_subnet()
        self.network, self.nodes = Network(), {}

    def host(self, name):
        return f"{self.subnet}.{ord(name)}"

    def address(self, name):
        return f"{self.host(name)}:{PORT}"

    def config_of(self, name, names=None, proof=None):
        def address(other):
            return self.address(name) if other == name else self.network.link(name, other, self.host(other), PORT)

        members = "".join(
            f'[[cluster.members]]\nname = "{other}"\naddress = "{address(other)}"\n' for other in names or self.names
        )
        return f'{self.config}\n[cluster]\nnode = "{name}"\n{self.settings}\n{proof or self.proof}\n{members}'

    def start(self, name, names=None, proof=None):
        node = self.start_broker(self.config_of(name, names, proof), self.directory / name, **self.options)
        node.name, self.nodes[name] = name, node
        return node

    def gateway(self, name, config="", **options):
        """It serves by the time this returns."""
        table = self.config_of(name).removeprefix(self.config).replace("[cluster]", '[cluster]\nrole = "gateway"')
        node = self.start_broker(config + table, self.directory / name, **self.options | options)
        node.name = name
        until(lambda: node.http("/readyz")[0] == 200, "the gateway's link")
        return node

    def form(self):
        for name in self.names:
            self.start(name)
        self.until_whole()
        return self

    def view(self, node):
        return node.api("cluster", login=self.login)

    def until_led(self, *nodes):
        """The leader, once these nodes all serve through it and it is one of them."""
        nodes = nodes or list(self.nodes.values())

        def agreed():
            [(leader, problem), *others] = {(view["leader"], view["problem"]) for view in map(self.view, nodes)}
            return not others and not problem and self.nodes[leader] in nodes and self.nodes[leader]

        return until(agreed, "a leader")

    def until_whole(self):
        """The leader, once every node has a vote."""

        def roles():
            members = self.view(self.until_led())["members"]
            return {member["name"]: member["role"] != "learner" and member["reachable"] for member in members}

        until(lambda: roles() == dict.fromkeys(self.nodes, True), "every member's vote")
        return self.until_led()

    def places(self, node=None):
        """Where each namespace but the default is."""
        return {each["name"]: each for each in self.view(node or self.until_led())["namespaces"][1:]}

    def until_even(self):
        """The places, once each namespace has its replicas and all members have their share."""

        def even():
            places = self.places()
            all_of = places.values()
            led = [sum(each["leader"] == name for each in all_of) for name in self.nodes]
            held = [sum(name in each["replicas"] for each in all_of) for name in self.nodes]
            is_whole = all(
                len(each["replicas"]) == 3 and not each["learners"] and not each["problem"] for each in all_of
            )
            is_all_here = sum(led) == len(places) and sum(held) == 3 * len(places)
            return is_whole and is_all_here and max(led) - min(led) <= 1 and max(held) - min(held) <= 1 and places

        return until(even, "an even spread", patience=120)

    def others(self, node):
        return [other for other in self.nodes.values() if other is not node]

    def roles(self):
        """The leader, and then the followers."""
        leader = self.until_led()
        return leader, *self.others(leader)

    def isolate(self, node):
        for other in self.others(node):
            self.network.cut(node.name, other.name)
            self.network.cut(other.name, node.name)


def wipe(node):
    node.kill()
    shutil.rmtree(node.directory / "lanemq-data")


def freeze(node):
    node.process.send_signal(signal.SIGSTOP)


def thaw(node):
    node.process.send_signal(signal.SIGCONT)
