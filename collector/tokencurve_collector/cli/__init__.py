"""The `tokencurve` command. Without the server extra, it still starts and says how to get it."""

import gc
import io
import os
import sys

from tokencurve_collector.errors import UserError


def main() -> None:
    if sys.argv[1:2] == ["run"]:
        from tokencurve_collector.cli.run import run

        run(sys.argv[2:])
    if isinstance(sys.stdout, io.TextIOWrapper):  # names from spans can be in any script
        sys.stdout.reconfigure(encoding="utf-8", errors="backslashreplace")
    # A batch of calls is thousands of objects with no cycles, so frequent collections find nothing.
    gc.set_threshold(50_000)
    try:
        from tokencurve_collector.cli.app import app

        app(prog_name="tokencurve")
    except ModuleNotFoundError as missing:
        if (missing.name or "").startswith("tokencurve"):
            raise
        sys.exit(
            "This install has only the instrumentation, and `tokencurve run -- COMMAND`. "
            'For the collector and the dashboard, run: pip install "tokencurve[server]"'
        )
    except UserError as error:
        sys.exit(str(error))
    except BrokenPipeError:  # such as `tokencurve export | head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
