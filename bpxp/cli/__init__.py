"""The `bpxp` command. Heavy libraries load only once a command runs."""

import io
import os
import sys
import warnings
from collections.abc import Sequence
from importlib.util import find_spec

from bpxp.cli.console import explain, say

_APP_EXTRA = (
    "typer pandas pyarrow python_calamine openpyxl chardetng_py webencodings jinja2 matplotlib"
)


def main(arguments: Sequence[str] | None = None) -> int | str | None:
    """Run one command, and return its exit status."""
    if not all(map(find_spec, _APP_EXTRA.split())):
        say('The bpxp command needs the app extra: in bpxp\'s folder, pip install ".[app]"', True)
        return 1
    from bpxp.cli.commands import app

    if isinstance(sys.stdout, io.TextIOWrapper):  # a console that lacks a letter is no error
        sys.stdout.reconfigure(errors="backslashreplace")
    heard: dict[str, None] = {}
    with warnings.catch_warnings():
        # Every fit may give the same warning, so each is said once, at the end.
        warnings.showwarning = lambda message, *_: heard.setdefault(str(message))
        try:
            return app(arguments, prog_name="bpxp")
        except SystemExit as stop:
            return stop.code
        except Exception as error:
            if os.environ.get("BPXP_TRACEBACK"):
                raise
            say(f"Error: {explain(error)}", True)
            return 1
        finally:
            for message in heard:
                say(f"Warning: {explain(ValueError(message))}", True)
