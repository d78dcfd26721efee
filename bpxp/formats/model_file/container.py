"""The file itself: safetensors, with one JSON document in its header and a checksum."""

import hashlib
import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy

from bpxp.common.atomic import write_atomically

FORMAT = 2
MAX_HEADER = 90_000_000  # bytes; safetensors itself reads no more than 100 MB

FilePath = str | os.PathLike[str]
Arrays = dict[str, np.ndarray]


class ModelFileError(ValueError):
    """A file that cannot be loaded, and why."""


def write(path: FilePath, document: dict[str, Any], arrays: Arrays) -> None:
    text = json.dumps({"format": FORMAT, **document}, allow_nan=False, separators=(",", ":"))
    if len(json.dumps(text)) + 100 * len(arrays) > MAX_HEADER:
        raise ValueError(f"A model file holds at most {MAX_HEADER // 10**6} MB of names and text.")
    checksum = np.frombuffer(_digest(text, arrays), np.uint8)
    write_atomically(path, safetensors.numpy.save(arrays | {"sha256": checksum}, {"bpxp": text}))


def read(path: FilePath, *, header_only: bool = False) -> tuple[dict[str, Any], Arrays]:
    """The document and the arrays. Safetensors holds each claimed size against the file's own."""
    path = Path(path).expanduser()
    if not path.is_file():
        raise FileNotFoundError(f"There is no model file at {path}.")
    with path.open("rb") as file:
        start = file.read(64)
    if b'"bpxp"' not in start:
        raise ModelFileError(
            f"{path} is not a bpxp model file: load reads only what bpxp.save wrote. "
            "A network saved by MATLAB opens with bpxp.matlab.load."
        )
    with refusing_damage(path), safetensors.safe_open(path, "numpy") as opened:
        text = opened.metadata()["bpxp"]
        document = json.loads(text)
        if document["format"] > FORMAT:
            raise ModelFileError(
                f"{path} has model format {document['format']}, and this bpxp reads up to "
                f"{FORMAT}. Upgrade it: pip install --upgrade bpxp"
            )
        if header_only:
            return document, {}
        arrays = {name: opened.get_tensor(name) for name in opened.keys()}  # noqa: SIM118
        if arrays.pop("sha256").tobytes() != _digest(text, arrays):
            raise ValueError("its checksum does not match")
    return document, arrays


@contextmanager
def refusing_damage(path: FilePath) -> Iterator[None]:
    """Report whatever goes wrong in making sense of a file as damage to that file."""
    try:
        yield
    except ModelFileError, MemoryError, ImportError:
        raise
    except Exception as error:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else str(error).rstrip(".")
        raise ModelFileError(
            f"{path} is damaged or cut short ({cause[:200]}). Copy or save it again."
        ) from error


def _digest(text: str, arrays: Arrays) -> bytes:
    digest = hashlib.sha256(text.encode())
    for name, array in sorted(arrays.items()):
        digest.update(f"{name} {array.dtype.name} {list(array.shape)}".encode())
        digest.update(array.astype(array.dtype.newbyteorder("<"), copy=False).data)
    return digest.digest()
