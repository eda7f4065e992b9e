"""Starts a broker, and has the runner in the given directory play its packet sequences against it."""

import subprocess
import sys
import tempfile
from pathlib import Path

from harness import Broker

with tempfile.TemporaryDirectory() as directory:
    broker = Broker(Path(directory)).start()
    try:
        differences = Path(__file__).with_name("sequence_differences.txt")
        command = [sys.executable, Path(sys.argv[1]) / "run.py", str(broker.port("mqtt")), differences]
        sys.exit(subprocess.run(command).returncode)
    finally:
        broker.kill()
