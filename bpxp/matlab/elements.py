"""A check of a .mat file's structure. SciPy trusts it, and crashes on a wrong type or count."""

import io
import struct
import zlib
from collections.abc import Iterator

_HEADER = 128  # bytes, ending in the version and the byte order
_MATRIX, _COMPRESSED = 14, 15
_DATA = {1, 2, 3, 4, 5, 6, 7, 9, 12, 13, 16, 17, 18}  # the types of numbers and text
_COMPLEX = 0x800
_CELL, _STRUCT, _OBJECT, _SPARSE, _LAST_CLASS = 1, 2, 3, 5, 17
# An array's elements, by its class: flags, size and name, and then its data.
_ELEMENTS = {_SPARSE: 6, **dict.fromkeys((4, *range(6, 16)), 4)}


def checked(data: bytes) -> io.BytesIO:
    """The file for `loadmat`, or a ValueError. Formats other than -v6 and -v7 are passed on."""
    if data.startswith(b"MATLAB 7.3"):
        raise NotImplementedError("it is in MATLAB's 7.3 format, and only -v7 or older is read")
    order = {b"\x00\x01IM": "<", b"\x01\x00MI": ">"}.get(data[_HEADER - 4 : _HEADER])
    try:
        if order:
            _check_arrays(memoryview(data)[_HEADER:], order)
    except (struct.error, zlib.error, IndexError, RecursionError) as error:
        raise ValueError(f"it is cut short or garbled: {error}") from None
    return io.BytesIO(data)


def _elements(data: memoryview, order: str) -> Iterator[tuple[int, memoryview]]:
    while data:
        kind, size = struct.unpack_from(f"{order}II", data)
        if kind >> 16:  # a small one, whose data are within its tag
            yield kind & 0xFFFF, data[4 : 4 + min(kind >> 16, 4)]
            size = 0
        elif size > len(data) - 8:
            raise ValueError("an element runs past its end")
        else:
            yield kind, data[8 : 8 + size]
        data = data[8 + size + (0 if kind == _COMPRESSED else -size % 8) :]


def _check_arrays(data: memoryview, order: str) -> None:
    for kind, content in _elements(data, order):
        if kind == _COMPRESSED:
            _check_arrays(memoryview(zlib.decompressobj().decompress(content)), order)
        elif kind == _MATRIX and content:
            _check_array(content, order)
        elif kind not in (*_DATA, _MATRIX):
            raise ValueError(f"an element has the unknown type {kind}")


def _check_array(content: memoryview, order: str) -> None:
    parts = list(_elements(content, order))
    (flags,), kinds = struct.unpack_from(f"{order}I", parts[0][1]), [kind for kind, _ in parts]
    if len(parts[0][1]) != 8 or not 0 < flags & 0xFF <= _LAST_CLASS:
        raise ValueError("an array is of no known class")
    if count := _ELEMENTS.get(flags & 0xFF):
        if len(parts) != count + bool(flags & _COMPLEX) or not _DATA.issuperset(kinds):
            raise ValueError("an array's parts do not fit its class")
        if len(parts[1][1]) < 8:
            raise ValueError("an array has no size")
    elif flags & 0xFF in (_CELL, _STRUCT, _OBJECT):
        rows, columns = struct.unpack_from(f"{order}ii", parts[1][1])
        if _MATRIX in kinds and rows * columns > kinds.count(_MATRIX):
            raise ValueError("an array has fewer cells than it says")
    _check_arrays(content, order)
