"""A CA as OpenSSL's own commands run it, and HAProxy."""

import contextlib
import shutil
import subprocess

from .broker import lanemq
from .ports import ReservedPorts, is_listening
from .waiting import until

CA_CONFIG = """
[ca]
default_ca = own
[own]
database = index.txt
certificate = ca.crt
private_key = ca.key
default_md = sha256
default_crl_days = 30
"""
MUTUAL = 'tls = { cert = "certs/server.crt", key = "certs/server.key", client_ca = "certs/ca.crt"%s }'


class Ca:
    """`lanemq certs` has made it, in `directory`/certs."""

    def __init__(self, directory, *clients):
        directory.mkdir(exist_ok=True)
        lanemq("certs", *(f"--client={name}" for name in clients), cwd=directory)
        self.directory = directory / "certs"
        (self.directory / "ca.cnf").write_text(CA_CONFIG)
        (self.directory / "index.txt").touch()
        self.publish_list()

    def __getitem__(self, name):
        return self.directory / name

    def openssl(self, words):
        subprocess.run(["openssl", *words.split()], cwd=self.directory, check=True, capture_output=True)

    def publish_list(self):
        self.openssl("ca -config ca.cnf -gencrl -out new.crl")
        self["new.crl"].rename(self["ca.crl"])

    def revoke(self, name):
        self.openssl(f"ca -config ca.cnf -revoke {name}.crt")
        self.publish_list()

    def issue_version_1(self, name, signer="ca", days=1, key="rsa:2048", subject=None):
        self.openssl(f"req -newkey {key} -nodes -keyout {name}.key -subj {subject or '/CN=' + name} -out {name}.csr")
        self.openssl(f"x509 -req -in {name}.csr -CA {signer}.crt -CAkey {signer}.key -days {days} -out {name}.crt")
        return self[name]


def mutual_listener(more="", crl=False, protocol="mqtt"):
    tls = MUTUAL % (', crl = "certs/ca.crl"' * crl)
    return f'[[listeners]]\nprotocol = "{protocol}"\nbind = "127.0.0.1:0"\n{tls}\n{more}\n'


@contextlib.contextmanager
def haproxy(directory, config):
    """`config` has PORT for the port that it listens on, which this gives."""
    with contextlib.closing(ReservedPorts(1)) as reserved, open(directory / "haproxy.log", "w") as log:
        [port] = reserved.numbers
        (directory / "haproxy.cfg").write_text(config.replace("PORT", str(port)))
        command = [shutil.which("haproxy") or "/usr/sbin/haproxy", "-db", "-n", "100", "-f", "haproxy.cfg"]
        process = subprocess.Popen(command, cwd=directory, stdout=log, stderr=log)
        try:
            until(lambda: is_listening(port) or process.poll() is not None, "HAProxy")
            assert process.poll() is None, (directory / "haproxy.log").read_text()
            yield port
        finally:
            process.kill()
            process.wait()
