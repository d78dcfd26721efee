"""Machine code kept on disk between runs. Whatever goes wrong here costs only time."""

import os
import stat
from contextlib import suppress
from hashlib import sha256
from pathlib import Path

from platformdirs import user_cache_path

from bpxp.common.atomic import write_atomically

_MOST_BYTES = 100_000_000  # some thousands of programs
_DIGEST = sha256().digest_size
_NAMES = "[0-9a-f]" * 2 * _DIGEST + ".code"  # nothing else in the folder is ever deleted


def find(key: str) -> bytes | None:
    """The code that was kept under this key, if it is whole, and only this user could write it."""
    with suppress(OSError):
        if (path := _path(key)) and _is_private(path.parent) and _is_private(path):
            content = path.read_bytes()
            if content[:_DIGEST] == _digest(path, code := content[_DIGEST:]):
                with suppress(OSError):
                    os.utime(path)  # the longest unused go first
                return code
    return None


def keep(key: str, code: bytes) -> None:
    with suppress(OSError):
        if path := _path(key):
            path.parent.mkdir(0o700, parents=True, exist_ok=True)
            if _is_private(path.parent):
                write_atomically(path, _digest(path, code) + code)
                path.chmod(0o600)
                _trim(path.parent)


def _path(key: str) -> Path | None:
    folder = os.environ.get("BPXP_CACHE") or user_cache_path("bpxp", appauthor=False)
    if str(folder).lower() in ("off", "0"):
        return None
    return Path(os.path.expanduser(folder)) / f"{sha256(key.encode()).hexdigest()}.code"


def _digest(path: Path, code: bytes) -> bytes:
    """Of the name too, so that one program's code cannot pass for another's."""
    return sha256(path.name.encode() + code).digest()


def _is_private(path: Path) -> bool:
    if os.name != "posix":  # Windows has no such modes, and guards the user's own folder itself
        return True
    status = path.stat()
    return status.st_uid == os.getuid() and not status.st_mode & (stat.S_IWGRP | stat.S_IWOTH)


def _trim(folder: Path) -> None:
    files = [
        (status.st_mtime, status.st_size, p) for p in folder.glob(_NAMES) if (status := p.stat())
    ]
    excess = sum(size for _, size, _ in files) - _MOST_BYTES
    for _, size, path in sorted(files):
        if excess <= 0:
            break
        path.unlink(missing_ok=True)
        excess -= size
