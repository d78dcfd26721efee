"""Writing files so that they are either the old ones or the whole new ones."""

import os
import secrets
import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path


def destination(path: str | os.PathLike[str]) -> Path:
    """The file that `path` leads to, if one can be written there."""
    target = Path(path).expanduser().resolve()
    if not target.parent.is_dir():
        raise FileNotFoundError(f"Cannot write {path}: create the folder {target.parent} first.")
    if target.exists() and not target.is_file():
        raise IsADirectoryError(f"Cannot write {path}: it is a folder or device. Name a file.")
    if target.exists() and not os.access(target, os.W_OK):  # a rename would not ask
        raise PermissionError(f"Cannot write {path}: it is read-only.")
    return target


def write_atomically(path: str | os.PathLike[str], content: bytes) -> None:
    """Write beside `path`, flush to the disk and rename. Links and permissions are kept."""
    target = destination(path)
    draft = _beside(target, ".tmp")
    try:
        with draft.open("xb") as file:
            if target.exists():
                shutil.copymode(target, draft)
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(target)
    except OSError as error:  # name the file that was asked for, not the draft
        raise OSError(error.errno, error.strerror, os.fspath(path)) from error
    finally:
        draft.unlink(missing_ok=True)


@contextmanager
def together(paths: Sequence[Path]) -> Iterator[list[Path]]:
    """Drafts to write in place of these files. They then replace all of them, or else none."""
    targets = [destination(path) for path in paths]
    drafts = [_beside(target, target.suffix) for target in targets]
    backups = [_beside(target, ".old") for target in targets]
    begun = []
    try:
        yield drafts
        for target, draft, backup in zip(targets, drafts, backups, strict=True):
            begun.append((target, backup, existed := target.exists()))
            if existed:
                shutil.copymode(target, draft)
                target.replace(backup)
            draft.replace(target)
    except BaseException as error:  # Ctrl-C too
        for target, backup, existed in begun:
            if backup.exists():
                backup.replace(target)
            elif not existed:
                target.unlink(missing_ok=True)
        if isinstance(error, OSError) and error.filename in (names := list(map(str, drafts))):
            error.filename = str(paths[names.index(error.filename)])
        raise
    finally:
        for draft in drafts:
            draft.unlink(missing_ok=True)
    for backup in backups:
        backup.unlink(missing_ok=True)


def _beside(target: Path, suffix: str) -> Path:
    return target.with_name(f".{target.name[:40]}.{secrets.token_hex(6)}{suffix}")
