"""Objects as a tree of JSON, with their arrays set aside.

Null, booleans, finite numbers, text and lists stand for themselves. All else is an object
{"type": tag, ...}, whose tag is looked up in a table of `Kind`s: nothing is ever imported or
called by a name from the file.
"""

import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import fields, is_dataclass
from typing import Any, NamedTuple

import numpy as np

from bpxp.backend import to_numpy
from bpxp.formats.model_file.container import Arrays, ModelFileError
from bpxp.nn.losses import Loss


class Kind(NamedTuple):
    """A class that may be saved: its parts by name, and how to put them together again."""

    cls: type | None
    parts: Callable[[Any], dict[str, Any]]
    build: Callable[..., Any]
    needs_reader: bool = False  # if so, `build` is given the `Reader` first


def record(cls: type, **in_file: str) -> Kind:
    """The kind of a dataclass or NamedTuple. Keywords give fields other names in the file."""
    in_code = {new: old for old, new in in_file.items()}
    return Kind(
        cls,
        lambda value: {in_file.get(name, name): part for name, part in _fields(value).items()},
        lambda **parts: cls(**{in_code.get(name, name): part for name, part in parts.items()}),
    )


def _fields(value: Any) -> dict[str, Any]:
    if isinstance(value, tuple) and hasattr(value, "_asdict"):
        return value._asdict()
    if is_dataclass(value) and not isinstance(value, type):
        return {field.name: getattr(value, field.name) for field in fields(value) if field.init}
    return {}


def name_of(own: Any) -> str:
    """What a file calls a function, class or object of the user's own."""
    return getattr(own, "__name__", type(own).__name__)


class Writer:
    def __init__(self, kinds: Mapping[str, Kind]) -> None:
        self.kinds = {kind.cls: (tag, kind) for tag, kind in kinds.items()}
        self.arrays: Arrays = {}

    def __call__(self, value: Any) -> Any:
        cls = type(value)
        if value is None or cls in (bool, int, str) or (cls is float and math.isfinite(value)):
            return value
        if cls in (list, range):
            return [self(item) for item in value]
        if cls in self.kinds:
            tag, kind = self.kinds[cls]
            return {"type": tag} | {name: self(part) for name, part in kind.parts(value).items()}
        if isinstance(value, np.generic):
            return {"type": "scalar", "dtype": value.dtype.str, "value": self(_plain(value))}
        if isinstance(value, np.dtype) or any(value is t for t in (float, np.float32, np.float64)):
            return np.dtype(value).name
        if hasattr(cls, "__array__") or hasattr(cls, "__dlpack__"):
            return self._array(to_numpy(value))
        is_code = callable(value) or isinstance(value, Loss) or _fields(value)
        if is_code and not cls.__module__.startswith("bpxp."):
            return {"type": "custom", "name": name_of(value), "fields": self(_fields(value))}
        raise TypeError(
            f"A model file cannot hold {value!r:.80}, a {cls.__name__}. Use numbers or text for "
            "labels, categories and settings."
        )

    def _array(self, array: np.ndarray) -> Any:
        if array.dtype.kind in "biuf":
            name = str(len(self.arrays))
            self.arrays[name] = np.require(array, array.dtype.newbyteorder("="), "C")
            return {"type": "array", "name": name}
        items = self(_plain(array.ravel()))
        dtype = array.dtype.str if array.dtype.kind in "mM" else array.dtype.kind
        return {"type": "labels", "dtype": dtype, "shape": list(array.shape), "items": items}


def _plain(values: Any) -> Any:
    return (values.astype(np.int64) if values.dtype.kind in "mM" else values).tolist()


class Reader:
    def __init__(self, kinds: Mapping[str, Kind], arrays: Arrays, custom: Iterable[Any]) -> None:
        self.kinds, self.arrays, self.custom = kinds, arrays, list(custom)

    def __call__(self, node: Any) -> Any:
        if isinstance(node, list):
            return [self(item) for item in node]
        if not isinstance(node, dict):
            return node
        parts = {name: self(part) for name, part in node.items()}
        match tag := parts.pop("type"):
            case "array":
                return _backed(self.arrays.pop(parts["name"]))  # each is used only once
            case "scalar":
                return _labels(parts["dtype"], [], [parts["value"]])[()]
            case "labels":
                return _backed(_labels(**parts))
            case "custom":
                return self._own(**parts)
        if tag not in self.kinds:
            raise ModelFileError(
                f"The file holds a {tag!r:.80}, which this bpxp does not know. Upgrade it: "
                "pip install --upgrade bpxp"
            )
        kind = self.kinds[tag]
        return kind.build(self, **parts) if kind.needs_reader else kind.build(**parts)

    def _own(self, name: str, fields: dict[str, Any]) -> Any:
        """What the caller passed under that name. A class is filled with the saved fields."""
        named = [own for own in self.custom if name_of(own) == name]
        for own in named:
            if isinstance(own, type):
                return own(**fields)
            if all(np.array_equal(value, fields[key]) for key, value in _fields(own).items()):
                return own
        if named:
            raise ModelFileError(f"The {name!r} that you passed is not the one saved: {fields}.")
        raise ModelFileError(
            f"This model uses your own {name!r}, and a model file holds no code. "
            f"Pass it again: bpxp.load(path, custom=[{name}])."
        )


def _backed(array: np.ndarray) -> np.ndarray:
    """An empty array takes no room in the file, so it could claim any length."""
    if not array.size and math.prod(n or 1 for n in array.shape) > 10**5:
        raise ValueError(f"it has an array of the impossible shape {array.shape}")
    return array


def _labels(dtype: str, shape: list[int], items: list[Any]) -> np.ndarray:
    kind = np.dtype(dtype)
    if kind.kind == "U":  # the width comes from the items, never from a claim
        if len(items) * max(map(len, items), default=0) > 2**28:
            raise ValueError("its labels are impossibly long")
        return np.array(items, "U").reshape(shape)
    if kind.kind not in "biufmMO":
        raise ValueError(f"it has an array of {dtype}")
    return np.fromiter(items, kind).reshape(shape)
