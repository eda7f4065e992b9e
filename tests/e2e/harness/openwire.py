"""ActiveMQ's own Java client, through the programs in clients/openwire."""

import contextlib
import fcntl
import functools
import os
import shutil
import subprocess
from pathlib import Path
from urllib.parse import parse_qsl

from .broker import PROJECT, SERVER_TLS
from .waiting import PATIENCE

ACTIVEMQ = ["activemq-client", "activemq-broker", "hawtbuf", "slf4j-api", "slf4j-nop", "geronimo-jms_1.1_spec"]
SPECIFICATIONS = ["geronimo-j2ee-management-1.1-spec", "jackson-core", "jackson-databind", "jackson-annotations"]
SPRING = ["commons-logging", *(f"spring3-{part}" for part in ("jms", "core", "beans", "context", "transaction", "aop"))]
XA = ["activemq-ra", "geronimo-j2ee-connector-1.5-spec", "geronimo-jta-1.2-spec", "btm"]
JARS = os.pathsep.join(f"/usr/share/java/{name}.jar" for name in ACTIVEMQ + SPECIFICATIONS + SPRING + XA)
CLASSES = PROJECT / "target/openwire"


def openwire_listener(tls=False, bind="127.0.0.1:0"):
    return f'[[listeners]]\nprotocol = "openwire"\nbind = "{bind}"\n{SERVER_TLS * tls}\n'


def jdk(tool):
    """tests/setup installs a JDK for a user who may not install Debian's."""
    return shutil.which(tool, path=PROJECT / "target/jdk/bin") or tool


@functools.cache
def compile_once():
    sources = sorted((Path(__file__).parents[1] / "clients/openwire").glob("*.java"))
    CLASSES.mkdir(exist_ok=True)
    with open(CLASSES / "lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        main = CLASSES / "Main.class"
        if not main.exists() or any(source.stat().st_mtime > main.stat().st_mtime for source in sources):
            # The manifests of Debian's jars name optional ones that may not be installed.
            subprocess.run(
                [jdk("javac"), "-Xlint:all,-path", "-Werror", "-cp", JARS, "-d", CLASSES, *sources], check=True
            )


def url_of(broker, options=""):
    return f"{'ssl' if broker.tls else 'tcp'}://localhost:{broker.port('openwire')}{'?' * bool(options)}{options}"


def trusting(broker):
    store = broker.directory / "trusted.p12"
    if not store.exists():
        arguments = ["-importcert", "-noprompt", "-file", broker.ca, "-keystore", store, "-storepass", "public"]
        subprocess.run([jdk("keytool"), *arguments], check=True, capture_output=True)
    return [f"-Djavax.net.ssl.trustStore={store}", "-Djavax.net.ssl.trustStorePassword=public"]


def start_java(broker, *words):
    compile_once()
    # These processes are short-lived, and many run at once.
    flags = ["-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC", *(trusting(broker) if broker and broker.tls else [])]
    command = [jdk("java"), *flags, "-cp", f"{CLASSES}{os.pathsep}{JARS}", "Main", *map(str, words)]
    return subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)


@contextlib.contextmanager
def stopped_at(broker, line, *words):
    """Gives the process once it has printed that line, and kills it afterwards."""
    with start_java(broker, *words) as process:
        try:
            assert process.stdout.readline() == f"{line}\n"
            yield process
        finally:
            process.kill()


def go_on(process):
    """Returns the rest of what a stopped program prints."""
    output, _ = process.communicate("\n", timeout=2 * PATIENCE)
    assert process.returncode == 0
    return output.split()


@contextlib.contextmanager
def running_java(broker, *words):
    """Gives the lines that the program prints. It must then end without a fault."""
    with start_java(broker, *words) as process:
        try:
            yield (line.rstrip("\n") for line in process.stdout)
            assert process.wait(PATIENCE) == 0
        finally:
            process.kill()


def run_java(broker, *words):
    with running_java(broker, *words) as lines:
        return list(lines)


@contextlib.contextmanager
def receiving(broker, source, count, url=None):
    """Gives the messages as they come, once the consumer exists."""
    with running_java(broker, "receive", url or url_of(broker), source, count) as lines:
        assert next(lines) == "subscribed"
        yield (dict(parse_qsl(line, keep_blank_values=True)) for line in lines)
