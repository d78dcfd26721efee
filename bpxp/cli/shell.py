"""Where shells differ: how words are quoted, what is expanded, and the encoding of a pipe."""

import io
import os
import re
import shlex
import sys
from collections.abc import Iterable
from contextlib import suppress

# To PowerShell, an option, a number and a plain name or path mean only themselves.
_BARE = re.compile(r"--[a-z][a-z-]*|-\d+(\.\d+)?|[\w./\\][\w./\\:=-]*")
# It takes typographic quotes for plain ones.
_SINGLE_QUOTE, _LIVE_IN_DOUBLE_QUOTES = re.compile("['‘’‚‛]"), re.compile('[$`"“”„]')
# Before 7.3 it handed words to programs unescaped, which garbles these.
_GARBLED = re.compile(r'"|\A\Z|\s.*\\\Z')


def join(words: Iterable[str]) -> str:
    """A line that gives a program these words, in PowerShell on Windows and elsewhere in sh."""
    if sys.platform == "win32":
        return " ".join(map(quote_for_powershell, words))
    return shlex.join(words)


def quote_for_powershell(word: str) -> str:
    """Double quotes where they will do, as cmd.exe understands those too."""
    if _BARE.fullmatch(word):
        return word
    if _GARBLED.search(word) and not _in_powershell_7():
        escaped = re.sub(r'(\\+)(?="|\Z)', r"\1\1", word).replace('"', '""')
        word = f'"{escaped}"'  # as the C runtime reads it
    if _LIVE_IN_DOUBLE_QUOTES.search(word):
        return "'" + _SINGLE_QUOTE.sub(r"\g<0>\g<0>", word) + "'"
    return f'"{word}"'


def _in_powershell_7() -> bool:
    """It is pwsh.exe; the one that comes with Windows, 5.1, is powershell.exe."""
    import psutil

    with suppress(psutil.Error):
        return any(parent.name().lower() == "pwsh.exe" for parent in psutil.Process().parents())
    return False


def arguments() -> list[str]:
    """This program's arguments, with the ~ for home that Windows' shells leave unexpanded."""
    home = ("~/", "~\\") if sys.platform == "win32" else ()
    return [os.path.expanduser(word) if word.startswith(home) else word for word in sys.argv[1:]]


def set_up_streams() -> None:
    """Pipes and files get UTF-8, and a terminal that lacks a letter shows its escape."""
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            chosen = stream.isatty() or os.environ.get("PYTHONIOENCODING")
            stream.reconfigure(encoding=None if chosen else "utf-8", errors="backslashreplace")
