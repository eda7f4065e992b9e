"""Every block of the README and the manual is run, or else checked."""

import json
import os
import re
import shlex
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest
from harness import PROJECT, Tcp, lanemq
from harness.manual import FENCE, PAGES, SERVES, blocks, commands, file_name, play, saving, text_of
from harness.pki import Ca

MAN_PAGE = Path("debian/lanemq.1")


def each_page(*languages):
    pages = [page for page in PAGES if not languages or any(blocks(page, language) for language in languages)]
    return pytest.mark.parametrize("page", pages, ids=str)


def has_flags(program, words):
    shown = subprocess.run([*program, "--help"], capture_output=True, text=True, check=True).stdout
    assert set(re.findall(r"(?<!\S)--[a-z-]+", " ".join(words))) <= set(re.findall(r"--[a-z-]+", shown)), words


def is_played_elsewhere(words, page):
    """For a command that builds, installs or takes minutes: checks what can be checked without that."""
    here, package = PROJECT / page.parent, tomllib.loads(text_of("Cargo.toml"))["package"]["name"]
    match words:
        case [setting, *rest] if re.fullmatch(r"LANEMQ_[A-Z_]+=.*", setting):
            assert subprocess.run(["grep", "-rq", setting.split("=")[0], PROJECT / "tests/adapters"]).returncode == 0
            return is_played_elsewhere(rest, page)
        case ["tests/run", *_] | ["debian/rules", "binary"]:
            assert os.access(PROJECT / words[0], os.X_OK)
        case ["cluster/run" | "edge/run"]:
            assert words[0] in text_of("tests/e2e/test_examples.py") and os.access(here / words[0], os.X_OK)
        case ["./run"]:
            assert f"{here.name}/run" in text_of("tests/e2e/test_examples.py") and os.access(here / "run", os.X_OK)
        case [script, *rest] if script.startswith("bench/"):
            has_flags([sys.executable, PROJECT / script], rest)
        case ["cargo", "run", "--example", name]:
            assert (PROJECT / f"examples/{name}.rs").is_file()
        case ["cargo", "test", "--test", name]:
            assert (PROJECT / f"tests/{name}/main.rs").is_file()
        case ["cargo", "install", *flags, crate]:
            has_flags(["cargo", "install"], flags)
            assert crate == package or "--git" not in flags
        case ["cargo", "fuzz", "run", *_, target, "--", _]:
            assert (PROJECT / f"fuzz/targets/{target}.rs").is_file()
        case ["sudo", "apt", "install", file]:
            assert file == f"./target/{package}_*.deb"
        case ["docker", "build", *_]:
            sources = re.findall(r"(?m)^COPY (?!--)(\S+)", text_of("Dockerfile"))
            assert sources and all((PROJECT / source).exists() for source in sources)
        case ["docker", "run", *options]:
            ports = {option.split(":")[1] for option in options if re.fullmatch(r"\d+:\d+", option)}
            assert ports <= set(re.search(r"EXPOSE (.*)", text_of("Dockerfile"))[1].split())
        case ["docker", "push", image]:
            assert f"docker build -t {image} ." in text_of(page)
            name, tag = image.split(":")
            assert f"newName: {name}\n    newTag: {tag}\n" in text_of("examples/kubernetes/kustomization.yaml")
        case ["docker", "compose", command, *flags]:
            has_flags([PROJECT / "target/deployment/bin/docker-compose", command], flags)
        case ["kubectl", "apply", "-k", directory]:
            assert (PROJECT / directory / "kustomization.yaml").is_file()
        case ["kubectl", "create", "namespace", namespace] | ["kubectl", "-n", namespace, *_]:
            assert f"namespace: {namespace}\n" in text_of("examples/kubernetes/kustomization.yaml")
            manifests = "".join(path.read_text() for path in PROJECT.glob("examples/kubernetes/*.yaml"))
            for kind, name in re.findall(r" (statefulset|service)/(\S+)", " ".join(words)):
                assert f"kind: {kind}\nmetadata:\n  name: {name}\n" in manifests.lower()
        case ["prometheus", flag]:
            assert (here / flag.removeprefix("--config.file=")).is_file()
        case ["pip", "install", "-r", file]:
            assert (here / file).is_file()
        case ["python3", "-m", "venv", directory] | ["source", directory] if directory.startswith(".venv"):
            assert ".venv/" in text_of("examples/.gitignore")
        case ["mvn", "-f", directory, *_]:
            assert (PROJECT / directory / "pom.xml").is_file()
        case ["mvn", *_]:
            assert (here / "pom.xml").is_file()
        case ["java", *_, name]:
            assert "void main(" in (here / f"src/main/java/{name.replace('.', '/')}.java").read_text()
        case _:
            return False
    return True


@each_page("sh")
def test_the_commands_work_and_print_what_is_shown(page, tmp_path):
    steps, shown, was_played = [], [], False
    for language, body in blocks(page):
        if file_name(body):
            steps.append(saving(file_name(body), body))
        elif language == "sh":
            own = [line for line in commands(body) if not is_played_elsewhere(shlex.split(line), page)]
            steps, was_played = steps + own, bool(own)
        elif language == "text" and was_played:
            shown.append(body)
    steps = [step.replace("cargo run --release", "lanemq") for step in steps]
    # A trace goes on until it is interrupted.
    steps = [
        re.sub(r"^lanemq (trace .*)", r"coproc $LANEMQ \1 2>&1; grep -m1 Tracing <&$COPROC", each) for each in steps
    ]
    if steps:
        serves = any(re.match(SERVES, step) for step in steps)
        # The manual's reader stands at the top of the repository, and an example's reader in its directory.
        within = Path() if page.parent.name == "docs" else page.parent
        printed = play(steps if serves else ["lanemq", *steps], tmp_path, within)
        assert all(text in printed for text in shown), printed


@each_page("toml")
def test_the_configurations_pass_the_check(page, tmp_path):
    Ca(tmp_path)
    for _, body in blocks(page, "toml"):
        (tmp_path / "block.toml").write_text(body)
        lanemq("check", "--config", tmp_path / "block.toml")


def test_the_tcp_conversation_goes_as_shown(broker):
    [(_, conversation)] = blocks("docs/tcp.md", "json")
    client = Tcp(broker)
    client.send("orders", "buy 5", group="IBM")
    for line in conversation.splitlines():
        if line.startswith(">"):
            client.write(**json.loads(line[1:]))
        else:
            assert json.loads(line[1:]).items() <= json.loads(client.lines.readline()).items()


def test_no_block_is_passed_over():
    for page in PAGES:
        for language, body in blocks(page):
            is_run = (
                language in ("sh", "toml", "text") or file_name(body) or (page.name, language) == ("tcp.md", "json")
            )
            factory = language == "java" and re.search(r"new ([\w.]+)", body)[1]
            assert is_run or f"import {factory};" in text_of("examples/jms/src/main/java/example/Broker.java"), body


def test_commands_in_the_text_and_the_man_page_exist_with_their_flags():
    names = set(re.findall(r"(?m)^  ([a-z-]+)  ", lanemq("--help").stdout)) - {"help"}
    man_page = re.sub(r"\\f.|\\", "", text_of(MAN_PAGE).split(".SH COMMANDS")[1].split(".SH")[0])
    listed = {MAN_PAGE: re.findall(r"\.TP\n([a-z-]+)(.*)", man_page)}
    listed |= {page: re.findall(r"`lanemq ([a-z-]+)([^`]*)`", text_of(page)) for page in PAGES}
    flags = {name: lanemq(name, "--help").stdout for name in names} | {"version": ""}
    flags["users"] += lanemq("users", "set", "--help").stdout
    for page, mentions in listed.items():
        for name, rest in mentions:
            assert all(flag in flags[name] for flag in re.findall(r"--[a-z-]+", rest)) and name in flags, (page, name)
    for page in (MAN_PAGE, Path("docs/commands.md")):
        assert {name for name, _ in listed[page]} == names


def test_links_and_paths_lead_somewhere():
    def anchors(file):
        headings = re.findall(r"(?m)^#+ (.*)", re.sub(FENCE, "", file.read_text()))
        return [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]

    for page in PAGES:
        for path, anchor in re.findall(r"\]\((?!http)([^#)]*)#?([^)]*)\)", text_of(page)):
            target = PROJECT / page.parent / (path or page.name)
            assert target.exists() and (not anchor or anchor in anchors(target)), (page, path, anchor)
        for path in re.findall(r"`((?:src|engine|protocols|tests|bench|examples)/[\w./*-]+)`", text_of(page)):
            assert any(PROJECT.glob(path)), (page, path)
