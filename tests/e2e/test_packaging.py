"""The Debian package, the container's configuration and the crates, made with the tests' binary."""

import os
import re
import shlex
import shutil
import socket
import subprocess
import tempfile
import tomllib

from harness import BINARY, PATIENCE, PROJECT, lanemq
from harness.manual import blocks, commands, play, text_of


def run(*command, **options):
    result = subprocess.run(command, capture_output=True, text=True, **options)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout + result.stderr


def test_the_debian_package_serves_with_its_own_files(tmp_path):
    source, root = tmp_path / "source", tmp_path / "root"
    for name in ("debian", "docs"):
        shutil.copytree(PROJECT / name, source / name, ignore=shutil.ignore_patterns("lanemq", ".debhelper", "files"))
    for name in ("README.md", "LICENSE-MIT"):
        shutil.copy(PROJECT / name, source)
    run("debian/rules", "binary", f"BINARY={BINARY}", cwd=source, env=os.environ | {"DPKG_DEB_COMPRESSOR_TYPE": "none"})
    [package] = source.glob(f"target/lanemq_{lanemq('--version').stdout.split()[1]}_*.deb")
    run("dpkg-deb", "--raw-extract", package, root)
    assert (root / "DEBIAN/conffiles").read_text() == "/etc/lanemq/lanemq.toml\n"
    assert "SYNOPSIS" in run("zcat", root / "usr/share/man/man1/lanemq.1.gz")

    [unit] = root.glob("**/system/lanemq.service")
    unit.write_text(re.sub(r"(?m)^(Exec.*=)/usr/bin/lanemq", rf"\1{root}/usr/bin/lanemq", unit.read_text()))
    assert "lanemq.service:" not in run("systemd-analyze", "verify", "--man=no", unit)
    run("systemd-analyze", "security", "--offline=true", "--threshold=20", unit)
    start = re.search(r"ExecStart=\S+ (.*)", unit.read_text())[1].replace("/etc", f"{root}/etc")
    steps = [f"LANEMQ={root}/usr/bin/lanemq", "mount -t tmpfs none /var/lib", f"lanemq {start}"]
    steps += ["lanemq send q hello", "lanemq receive q --count 1", "cat /var/lib/lanemq/shard-0/format"]
    assert play(steps, tmp_path).startswith("hello\nlanemq data format")


def test_the_default_configuration_is_valid_with_all_that_it_suggests(tmp_path):
    lanemq("certs", cwd=tmp_path)
    (tmp_path / "all.toml").write_text(re.sub(r"(?m)^#(?=\S)", "", text_of("debian/lanemq.toml")))
    assert "users" in tomllib.loads((tmp_path / "all.toml").read_text())
    lanemq("check", "--config", tmp_path / "all.toml", env={"LANEMQ__DATA_DIR": "data"})


def test_the_container_starts_only_with_a_user(tmp_path):
    config, alone = shutil.copy(PROJECT / "debian/lanemq.toml", tmp_path), {"LANEMQ__DATA_DIR": "data"}
    run(*shlex.split(re.search(r"RUN (sed .*') /etc", text_of("Dockerfile"))[1]), config)
    assert "add [[users]]" in lanemq("check", "--config", config, env=alone, check=False).stderr
    [docker_run] = [line for _, body in blocks("docs/install.md") for line in commands(body) if "docker run" in line]
    variables = dict(word.split("=") for word in shlex.split(docker_run) if word.startswith("LANEMQ__"))
    lanemq("check", "--config", config, env=alone | variables)


def test_the_service_manager_is_told_when_it_is_ready(start):
    # A socket's path has to be short.
    with tempfile.TemporaryDirectory() as directory, socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as manager:
        manager.settimeout(PATIENCE)
        manager.bind(f"{directory}/notify")
        start(env={"NOTIFY_SOCKET": manager.getsockname()})
        assert manager.recv(100) == b"READY=1\n"


def test_every_crate_can_be_packaged(tmp_path):
    options = ["--workspace", "--locked", "--allow-dirty", "--no-verify", "--target-dir", tmp_path]
    run("cargo", "package", *options, cwd=PROJECT)
    [crate] = tmp_path.glob("package/lanemq-http-*.crate")
    assert "console/index.html" in run("tar", "tf", crate)
