"""The manual's pages, and playing one as its reader would."""

import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

from .broker import BINARY, PROJECT
from .waiting import PATIENCE

PAGES = sorted(
    path.relative_to(PROJECT)
    for pattern in ("README.md", "docs/*.md", "certs/*.md", "examples/*.md", "examples/*/*.md")
    for path in PROJECT.glob(pattern)
)
FENCE = r"(?ms)^```(\w*)\n(.*?)^```$"
SERVES = r"(?m)^lanemq( serve.*)?$"

# A command that serves would have a terminal of its own, and replaces the last.
PRELUDE = """
set -eo pipefail
ip link set lo up
stop() { [[ -z $broker ]] || { kill "$broker"; wait "$broker"; }; }
trap stop EXIT
lanemq() {
  [[ $# == 0 || $1 == serve ]] || { "$LANEMQ" "$@"; return; }
  stop
  : >"$LOG"
  "$LANEMQ" "$@" >>"$LOG" &
  broker=$!
  until grep -q Ready "$LOG"; do kill -0 "$broker"; sleep 0.05; done
}
"""


def text_of(page):
    return (PROJECT / page).read_text()


def blocks(page, language=None):
    return [(kind, body) for kind, body in re.findall(FENCE, text_of(page)) if language in (None, kind)]


def commands(block):
    """Each on one line, without its comment."""
    return [re.sub(r"\s+# .*", "", line) for line in re.sub(r" \\\n\s*", " ", block).splitlines()]


def file_name(block):
    return (match := re.match(r"# ([\w.]+\.\w+)\n", block)) and match[1]


def saving(name, text):
    return f"printf %s {shlex.quote(text)} >{name}"


def play(steps, directory, within=Path()):
    """What the steps print, in a copy of the examples, and in a network where the usual ports are free."""
    shutil.copytree(PROJECT / "examples", directory / "examples", ignore=shutil.ignore_patterns("certs", "*-data"))
    (directory / within).mkdir(exist_ok=True)
    environment = {name: value for name, value in os.environ.items() if not name.lower().endswith("_proxy")}
    environment["PATH"] = f"{Path(sys.executable).parent}:{environment['PATH']}"
    environment |= {"LANEMQ": str(BINARY), "LOG": str(directory / "greeting")}
    # With processes of its own too, so that none outlives it.
    apart = ["unshare", "--map-root-user", "--net", "--pid", "--fork", "--kill-child", "--mount-proc"]
    command = [*apart, "bash", "-xc", "\n".join([PRELUDE, *steps])]
    options = {"capture_output": True, "text": True, "timeout": 4 * PATIENCE, "stdin": subprocess.DEVNULL}
    result = subprocess.run(command, cwd=directory / within, env=environment, **options)
    assert result.returncode == 0, result.stderr
    return result.stdout
