"""`tokencurve run`. It is in the base install, so it uses only the standard library."""

import argparse
import errno
import os
import re
import shutil
import signal
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import NoReturn

SUMMARY = "Run a Python program with its model calls counted."
_STARTUP_FOLDER = str(Path(__file__).with_name("startup"))
# A shell's exit statuses.
_CANNOT_RUN, _NOT_FOUND = 126, 127


def run(words: Sequence[str]) -> NoReturn:
    command = _parse(words)
    _warn_if_isolated(command)
    inherited = os.environ.get("PYTHONPATH")
    folders = inherited.split(os.pathsep) if inherited else []
    folders = [_STARTUP_FOLDER, *(folder for folder in folders if folder != _STARTUP_FOLDER)]
    os.environ["PYTHONPATH"] = os.pathsep.join(folders)
    try:
        _become(command)
    except FileNotFoundError:
        if shutil.which(command[0]):
            _fail(command[0], "the interpreter on its #! line is missing", _CANNOT_RUN)
        _fail(command[0], "there is no such command", _NOT_FOUND)
    except OSError as error:
        if error.errno == errno.ENOEXEC:
            _fail(command[0], "it has no #! line, or was built for another system", _CANNOT_RUN)
        _fail(command[0], str(error.strerror).lower(), _CANNOT_RUN)


def _parse(words: Sequence[str]) -> list[str]:
    parser = argparse.ArgumentParser(
        prog="tokencurve run",
        usage="%(prog)s -- COMMAND [ARGUMENT ...]",
        description=f"{SUMMARY} The Python programs that it starts are counted too. "
        "OTEL_SERVICE_NAME names the app, and TOKENCURVE_TAGS tags its calls.",
        epilog="Example: tokencurve run -- python app.py",
    )
    parser.add_argument("command", nargs=argparse.REMAINDER, help="the program and its arguments")
    command: list[str] = parser.parse_args(words).command
    if command[:1] == ["--"]:
        del command[0]
    if not command or not command[0]:
        parser.error("name the command to run, as in: tokencurve run -- python app.py")
    return command


def _warn_if_isolated(command: list[str]) -> None:
    """These options make Python skip our start-up file, so nothing else could say so."""
    if not re.match(r"python|pypy", Path(command[0]).name):
        return
    words = iter(command[1:])
    for word in words:
        if found := re.match(r"-[^-cmWX]*?([EIS])", word):
            _say(f"Python's -{found[1]} option keeps tokencurve out, so no calls are counted.")
            return
        if word in ("-W", "-X"):
            next(words, None)
        elif not word.startswith("-") or re.match(r"-[^-WX]*[cm]|-$", word):
            return  # the rest are the program's own


def _become(command: list[str]) -> NoReturn:
    """Replace this process, so that signals and the exit status need no passing on."""
    if sys.platform == "win32":  # there, exec starts a new process and ends this one at once
        child = subprocess.Popen([shutil.which(command[0]) or command[0], *command[1:]])
        signal.signal(signal.SIGINT, signal.SIG_IGN)  # the console tells the child too
        sys.exit(child.wait())
    for ignored_by_python in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(ignored_by_python, signal.SIG_DFL)
    os.execvp(command[0], command)


def _fail(program: str, reason: str, status: int) -> NoReturn:
    advice = f" Try: tokencurve run -- python {program}" if program.endswith(".py") else ""
    _say(f"cannot run {program}: {reason}.{advice}")
    sys.exit(status)


def _say(message: str) -> None:
    print(f"tokencurve: {message}", file=sys.stderr, flush=True)
