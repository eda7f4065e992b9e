import base64
import json
import os
import re
import signal
import socket
import ssl
import subprocess
import urllib.error
import urllib.parse
import urllib.request
from pathlib import Path

from .waiting import PATIENCE, until

PROJECT = Path(__file__).resolve().parents[3]
BINARY = Path(os.environ.get("LANEMQ_BINARY", PROJECT / "target/debug/lanemq")).resolve()
SERVER_TLS = 'tls = { cert = "certs/server.crt", key = "certs/server.key" }'


def lanemq(*arguments, check=True, timeout=4 * PATIENCE, **options):
    command = [BINARY, *map(str, arguments)]
    result = subprocess.run(command, capture_output=True, text=True, timeout=timeout, **options)
    assert not check or result.returncode == 0, result.stderr
    return result


def preloading(fault, directory):
    """The environment that puts one of the programs in `faults` into a broker. It looks in `directory`."""
    shim, source = directory / f"{fault}.so", PROJECT / f"tests/e2e/faults/{fault}.c"
    directory.mkdir(exist_ok=True)
    subprocess.run(["cc", "-Wall", "-Wextra", "-Werror", "-shared", "-fPIC", "-o", shim, source], check=True)
    return {"LD_PRELOAD": str(shim), "FAULTS": str(directory)}


class Broker:
    """A broker in `directory`, with a listener for each protocol before any that `config` adds.

    `tls` puts those four, but for HTTP, under TLS. `prefix` is a command that runs the broker.
    With `namespace`, the clients of all listeners land there.
    """

    def __init__(self, directory, config="", tls=False, env=None, prefix=(), listeners=True, flags=(), namespace=None):
        self.directory, self.tls, self.env, self.prefix = directory, tls, env or {}, list(prefix)
        self.has_own_listeners, self.flags, self.namespace = listeners, flags, namespace
        self.config_file = directory / "lanemq.toml"
        self.process, self.clients = None, []
        directory.mkdir(parents=True, exist_ok=True)
        if tls:
            lanemq("certs", cwd=directory)
        self.configure(config)

    def configure(self, config):
        protocols = ["amqp", "mqtt", "tcp", "http"] if self.has_own_listeners else []
        listeners = "".join(
            f'[[listeners]]\nprotocol = "{name}"\nbind = "127.0.0.1:0"\n{SERVER_TLS * (self.tls and name != "http")}\n'
            for name in protocols
        )
        top, bracket, tables = re.match(r"(?s)(.*?)(^\s*\[|\Z)(.*)", config, re.M).groups()
        text, entry = f"{top}\n{listeners}\n{bracket}{tables}", "[[listeners]]\n"
        self.config_file.write_text(
            text.replace(entry, f'{entry}namespace = "{self.namespace}"\n') if self.namespace else text
        )

    def launch(self):
        with open(self.directory / "log", "a") as log:
            command = [*self.prefix, BINARY, "serve", "--config", self.config_file, *self.flags]
            environment = {**os.environ, **self.env}
            self.process = subprocess.Popen(command, stdout=subprocess.PIPE, stderr=log, text=True, env=environment)

    def start(self):
        self.launch()
        listeners = []
        while (line := self.process.stdout.readline()) != "Ready.\n":
            assert line, f"the broker did not start: {self.log}"
            if match := re.fullmatch(r"  (\w+)://.*:(\d+)\n", line):
                listeners.append((match[1], int(match[2])))
        self.listeners = listeners
        return self

    def port(self, protocol):
        """Of the first listener for a protocol, or of the listener at an index."""
        if isinstance(protocol, int):
            return self.listeners[protocol][1]
        return next(port for scheme, port in self.listeners if scheme in (protocol, protocol + "s"))

    def url(self, protocol):
        return f"{protocol}{'s' * self.tls}://localhost:{self.port(protocol)}"

    @property
    def ca(self):
        return str(self.directory / "certs/ca.crt")

    @property
    def log(self):
        return (self.directory / "log").read_text()

    def until_logged(self, text, times=1):
        until(lambda: self.log.count(text) >= times, f"{text!r} in the log")

    def connect(self, protocol):
        """A bare socket, under TLS if the broker is."""
        connection = socket.create_connection(("127.0.0.1", self.port(protocol)), timeout=PATIENCE)
        if self.tls:
            context = ssl.create_default_context(cafile=self.ca)
            connection = context.wrap_socket(connection, server_hostname="localhost")
        self.clients.append(connection)
        return connection

    def http(self, path, method="GET", login=None, headers=None, body=None):
        """The status, and the body as JSON if it is that."""
        data = body if body is None or isinstance(body, bytes) else json.dumps(body).encode()
        request = urllib.request.Request(self.api_url + path, data, headers or {})
        request.method = method
        if login:
            request.add_header("Authorization", "Basic " + base64.b64encode(":".join(login).encode()).decode())
        try:
            response = urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request, timeout=PATIENCE)
        except urllib.error.HTTPError as error:
            response = error
        with response:
            body = response.read().decode()
            return response.status, json.loads(body) if "json" in response.headers.get_content_type() else body

    @property
    def api_url(self):
        return f"http://127.0.0.1:{self.port('http')}"

    def api(self, route, method="GET", body=None, login=None):
        """The answer of a request that must succeed."""
        status, answer = self.http(f"/api/v1/{route}", method, login, body=body)
        assert status in (200, 201), answer
        return answer

    def post(self, route, **body):
        return self.api(route, "POST", body)

    def items(self, route):
        """All pages of a list."""
        page = self.api(route)
        items = page["items"]
        while page["next"] is not None:
            page = self.api(f"{route}{'&' if '?' in route else '?'}cursor={urllib.parse.quote(page['next'])}")
            items += page["items"]
        return items

    def queue(self, name, login=None):
        status, body = self.http(f"/api/v1/queues/{urllib.parse.quote(name, safe='')}", login=login)
        return body if status == 200 else None

    def until_queue(self, name, login=None, **figures):
        until(lambda: figures.items() <= (self.queue(name, login) or {}).items(), f"{figures} in {name}")

    def reload(self, config=None):
        """Sends SIGHUP, and waits for the outcome."""
        if config is not None:
            self.configure(config)

        def outcomes():
            return self.log.count("reloaded the configuration") + self.log.count("the old configuration stays")

        before = outcomes()
        self.process.send_signal(signal.SIGHUP)
        until(lambda: outcomes() > before, "the reload")

    def stop(self):
        self.process.terminate()
        assert self.wait() == 0, self.log

    def kill(self):
        self.process.kill()
        self.wait()

    def wait(self):
        self.process.stdout.close()
        return self.process.wait(PATIENCE)

    def crash_and_restart(self):
        self.kill()
        return self.start()
