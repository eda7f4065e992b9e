import contextlib
import os
import shutil
import subprocess
from pathlib import Path

import pytest
from e2e.conftest import broker, cluster, plan, start  # noqa: F401

from .driver import Jms

JARS = Path("/usr/share/java")
API = JARS / "geronimo-jms_1.1_spec.jar"
SPRING = [JARS / f"spring3-{part}.jar" for part in ("jms", "core", "beans", "context", "transaction", "aop")]
SPRING.append(JARS / "commons-logging.jar")
QPID = "org.apache.qpid.jms.jndi.JmsInitialContextFactory"


def joined(*paths):
    return os.pathsep.join(map(str, paths))


@pytest.fixture(scope="session")
def class_path(tmp_path_factory):
    """Compiles the driver. What is missing is a failure, since a skip would look like a pass."""
    if not shutil.which("javac") or not all(jar.exists() for jar in [API, *SPRING]):
        packages = "default-jdk-headless libspring-jms-java libgeronimo-jms-1.1-spec-java"
        pytest.fail(f"The JMS tests need these packages, by Debian's names: {packages}", pytrace=False)
    qpid = os.environ.get("LANEMQ_QPID_JMS") or joined(*Path(__file__).parent.glob("target/dependency/*.jar"))
    if not qpid or subprocess.run(["javap", "-cp", qpid, QPID], capture_output=True).returncode:
        pytest.fail("The JMS tests need Qpid JMS 1.x: see docs/testing.md", pytrace=False)
    classes, source = tmp_path_factory.mktemp("classes"), Path(__file__).with_name("Driver.java")
    # The manifests of Debian's jars name optional ones that may not be installed.
    subprocess.run(
        ["javac", "-Xlint:all,-path", "-Werror", "-cp", joined(API, *SPRING), "-d", classes, source], check=True
    )
    # Qpid JMS brings the JMS 2.0 API, which must be found first.
    return joined(classes, qpid, *SPRING)


@pytest.fixture
def jms(class_path, tmp_path):
    with contextlib.closing(Jms(class_path, tmp_path / "java.log")) as running:
        yield running
