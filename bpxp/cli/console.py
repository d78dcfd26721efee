"""Sentences for the terminal, in the command line's own terms."""

import ast
import errno
import os
import re
import sys
from collections.abc import Iterable, Mapping
from typing import Any

from bpxp.cli.shell import join

_RENAMED = {
    "max_iter": "epochs",
    "hidden_layer_sizes": "layers",
    "n_networks": "networks",
    "max_weights": "max-weights",
    "feedback_delays": "feedback-delays",
    "input_delays": "input-delays",
}
_KEYWORDS = (
    "encoding|separator|quotes|decimal|sheet|variables|header|first_row|footer|transpose|date_order|"
    "blanks|text|numbers|maximize|minimize|target|bounds|backend|solver|dtype|jit|outliers"
)
_QUOTED = r"""(?<!\w)(?:'(?:[^'\\\n]|\\.)*'|"(?:[^"\\\n]|\\.)*")"""
# Quoted text is the user's own, and is matched only so that it is passed over.
_SETTING = re.compile(rf"{_QUOTED}|\b({_KEYWORDS})=({_QUOTED}|-?\w+)?|\b({'|'.join(_RENAMED)})\b")


def say(text: str = "", aside: bool = False) -> None:
    """Print a line, or with `aside` to stderr. A file's control characters do not get through."""
    plain = re.sub(r"[\x00-\x09\x0b-\x1f\x7f-\x9f]", "?", text)
    stream = sys.stderr if aside else sys.stdout
    try:
        stream.write(plain + "\n")  # at once, so that threads' lines stay whole
        stream.flush()
    except OSError as error:  # nobody is reading any more, but the work is still wanted
        if error.errno not in (errno.EPIPE, errno.EINVAL):  # the second is Windows'
            raise
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())


def say_decisions(decisions: Iterable[tuple[str, str, str]]) -> None:
    """Each is its subject, what was decided, and how to overrule it."""
    for subject, decision, option in decisions:
        say(f"{subject:<11}{decision}" + f"  [{option}]" * bool(option))
    say()


def listed(names: Iterable[Any], most: int = 8) -> str:
    words = list(map(str, names))
    return ", ".join(words if len(words) <= most else [*words[: most - 2], "...", words[-1]])


def count(n: int, noun: str) -> str:
    return f"{n:,} {noun}{'s' * (n != 1)}"


def typed(*words: Any, options: Mapping[str, Any] | None = None) -> str:
    """Words and options as they are typed in this system's shell."""
    line = list(map(str, words))
    for name, given in (options or {}).items():
        option = name.replace("_", "-")
        for value in given if isinstance(given, list | tuple) else [given] * (given is not None):
            flag = f"--{'no-' * (value is False)}{option}"
            line += [flag] if isinstance(value, bool) else [flag, str(value)]
    return join(line)


def explain(error: Exception) -> str:
    """An error as a sentence, with the library's `keyword=value` remedies as options."""
    if isinstance(error, OSError) and error.filename:
        hint = " If it is open in Excel, close it." * isinstance(error, PermissionError)
        return f"{error.filename}: {error.strerror}.{hint}"
    if isinstance(error, ValueError | OSError | MemoryError | ImportError | RuntimeError):
        return _SETTING.sub(_as_option, str(error)) or "There is not enough memory."
    return f"bpxp failed with {error!r}. Set BPXP_TRACEBACK=1 to see where, and please report it."


def _as_option(match: re.Match[str]) -> str:
    keyword, value, renamed = match.groups()
    if value and (value[0] in "'\"" or value in ("True", "False")):
        return typed(options={keyword: ast.literal_eval(value)})
    if keyword:
        return f"--{keyword.replace('_', '-')} {value or ''}".strip()
    return f"--{_RENAMED[renamed]}" if renamed else match[0]
