"""The `bpxp` command. Heavy libraries load only once a command runs."""

import atexit
import gc
import os
import sysconfig
import warnings
from collections.abc import Sequence
from importlib.util import find_spec

from bpxp.cli import shell
from bpxp.cli.console import explain, say

_APP_EXTRA = "typer pandas pyarrow python_calamine openpyxl webencodings jinja2 matplotlib"


def _how_to_install(missing: list[str]) -> str:
    if "pyarrow" in missing and sysconfig.get_platform() == "win-arm64":
        return (
            "The bpxp command needs pyarrow, which has no wheel for the Arm build of Python on "
            "Windows. Install the x64 build of Python, which Windows on Arm also runs, and there, "
            'in bpxp\'s folder, pip install ".[app]" pyarrow'
        )
    if missing == ["pyarrow"]:  # x64 Python on an Arm machine may be taken by pip for the other
        return "The bpxp command needs pyarrow: pip install pyarrow"
    return 'The bpxp command needs the app extra: in bpxp\'s folder, pip install ".[app]"'


def main(arguments: Sequence[str] | None = None) -> int | str | None:
    """Run one command, and return its exit status."""
    if missing := [name for name in _APP_EXTRA.split() if not find_spec(name)]:
        say(_how_to_install(missing), True)
        return 1
    from bpxp.cli.commands import app

    shell.set_up_streams()
    if arguments is None:  # or on Windows, Typer would take the * in "2*a <= 1" for files' names
        arguments = shell.arguments()
        atexit.register(gc.freeze)  # a last hunt for garbage would take up to half a second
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
