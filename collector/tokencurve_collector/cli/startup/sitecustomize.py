"""Python imports this as it starts, since `tokencurve run` puts this folder on PYTHONPATH.

Any interpreter that the program starts will load it, so it uses no recent syntax.
"""

import os
import sys


def _load_hidden_sitecustomize():  # type: () -> None
    """Import the module of this name that Python would have found without this one."""
    here = os.path.dirname(__file__)  # noqa: PTH120
    sys.path[:] = [folder for folder in sys.path if folder != here]
    this = sys.modules.pop("sitecustomize")
    try:
        __import__("sitecustomize")
    except ImportError as error:
        if getattr(error, "name", None) not in (None, "sitecustomize"):
            raise
    finally:
        sys.modules.setdefault("sitecustomize", this)  # the import in progress looks for it


def _instrument():  # type: () -> None
    try:
        from tokencurve._instrument import Instrumentor
    except (ImportError, SyntaxError) as error:
        cause = sys.executable + " cannot import tokencurve (" + str(error) + "). "
        cause += "Install tokencurve in that environment, which needs Python 3.11 or later."
        sys.stderr.write("tokencurve: the calls of this process are not counted. " + cause + "\n")
    else:
        Instrumentor().instrument()


try:
    _load_hidden_sitecustomize()  # first, since it may set the path or our variables
finally:
    _instrument()
