"""RabbitMQ 4, with its virtual hosts and queues made at its start."""

import contextlib
import json
import os
import signal
import subprocess
import time

from .broker import PROJECT
from .ports import ReservedPorts

HOME = PROJECT / "target/rabbitmq"
START_WITHIN = 180


class RabbitMq:
    """`queues` has each queue's virtual host, name and arguments. The user is guest, with that password."""

    tls = False

    def __init__(self, directory, queues):
        server = HOME / "lib/rabbitmq/sbin/rabbitmq-server"
        assert server.exists(), "tests/setup installs RabbitMQ, with micromamba, mamba or conda"
        self.reserved = ReservedPorts(3)
        self.amqp_port, node_port, names_port = self.reserved.numbers
        hosts = sorted({host for host, _, _ in queues})
        rights = {"user": "guest", "configure": ".*", "write": ".*", "read": ".*"}
        definitions = {
            "users": [{"name": "guest", "password": "guest", "tags": []}],
            "vhosts": [{"name": host} for host in hosts],
            "permissions": [{"vhost": host, **rights} for host in hosts],
            "queues": [
                {"vhost": host, "name": name, "durable": True, "auto_delete": False, "arguments": arguments}
                for host, name, arguments in queues
            ],
        }
        (directory / "definitions.json").write_text(json.dumps(definitions))
        (directory / "plugins").write_text("[].\n")
        (directory / "rabbitmq.conf").write_text(
            f"listeners.tcp.1 = 127.0.0.1:{self.amqp_port}\nload_definitions = {directory}/definitions.json\n"
            "distribution.listener.interface = 127.0.0.1\n"
        )
        self.environment = environment = {
            "PATH": f"{HOME}/bin:{os.environ['PATH']}",
            "HOME": str(directory),
            "ERL_EPMD_PORT": str(names_port),
            "RABBITMQ_NODENAME": "rabbit@localhost",
            "RABBITMQ_DIST_PORT": str(node_port),
            "RABBITMQ_CONFIG_FILE": str(directory / "rabbitmq.conf"),
            "RABBITMQ_ENABLED_PLUGINS_FILE": str(directory / "plugins"),
            "RABBITMQ_MNESIA_BASE": str(directory / "data"),
            "RABBITMQ_LOG_BASE": str(directory),
            "RABBITMQ_LOGS": "-",
            "RABBITMQ_SERVER_ADDITIONAL_ERL_ARGS": "+S 1:1 +sbwt none +sbwtdcpu none +sbwtdio none",
        }
        self.clients, log_file = [], directory / "log"
        with open(log_file, "w") as log:
            # Erlang's name server would be started as a daemon, and stay.
            commands = [[HOME / "bin/epmd", "-address", "127.0.0.1"], [server]]
            options = {"env": environment, "stdout": log, "stderr": log, "start_new_session": True}
            self.processes = [subprocess.Popen(command, **options) for command in commands]
        deadline = time.monotonic() + START_WITHIN
        while "Server startup complete" not in log_file.read_text():
            if self.processes[1].poll() is not None or time.monotonic() > deadline:
                self.close()
                raise AssertionError(f"RabbitMQ did not start: {log_file.read_text()}")
            time.sleep(0.1)

    def control(self, *arguments):
        command = [HOME / "lib/rabbitmq/sbin/rabbitmqctl", *arguments]
        result = subprocess.run(command, env=self.environment | {"LC_ALL": "C.UTF-8"}, capture_output=True, text=True)
        assert result.returncode == 0, result.stderr

    def url(self, _protocol="amqp"):
        return f"amqp://guest:guest@127.0.0.1:{self.amqp_port}"

    def close(self):
        for client in self.clients:
            with contextlib.suppress(Exception):
                client.discard()
        for process in self.processes:
            if process.poll() is None:
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()
        self.reserved.close()
