"""Environments with pinned packages, which are kept inside this one."""

import subprocess
import sys
from pathlib import Path

from tests.support.servers import ROOT

FOLDER = ROOT / "tests" / "instrumentation" / "sdk_versions"
UV = Path(sys.executable).with_name("uv")


def python_with(pins):
    python = Path(sys.prefix, "sdk_versions", pins, "bin", "python")
    if not python.exists():
        subprocess.run([UV, "venv", "-q", "-p", sys.executable, python.parents[1]], check=True)
    subprocess.run([UV, "pip", "sync", "-q", "-p", python, FOLDER / f"{pins}.txt"], check=True)
    return python
