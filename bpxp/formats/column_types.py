"""What a table's columns are, as plain data by which another table is read alike."""

from collections.abc import Mapping
from dataclasses import asdict, replace
from typing import Any

import pandas as pd

from bpxp.fitted import Column, describe, frames
from bpxp.fitted.column import ANY_UNIT
from bpxp.fitted.spelling import TRUTH, fold

OTHERS = "*"  # in `types`, the key for every column that it does not name
_TYPES: dict[str, dict[str, Any]] = {
    "number": {"unit": ANY_UNIT},
    "boolean": {"unit": TRUTH},
    "date": {"kind": "date"},
    "text": {"kind": "category"},
}


def column_types(source: Any) -> dict[str, dict[str, Any]]:
    """What each column of a frame or of a fitted model is, ready for JSON and for ``types=``."""
    if not isinstance(source, pd.DataFrame):
        columns = list(describe(source).columns)
    else:
        columns, as_read = [], frames.as_read(source)[0]
        for name, values in source.dropna(axis=1, how="all").items():
            kind = {"b": "boolean", "M": "date", "O": "text"}.get(values.dtype.kind, "number")
            column = as_read.get(name) or Column(name, **_TYPES[kind] if kind != "number" else {})
            words = values.dropna().unique().tolist() if kind == "text" else ()
            columns.append(replace(column, categories=tuple(words)))
    return {c.name: asdict(c) | {"categories": list(map(str, c.categories))} for c in columns}


def known_columns(
    names: list[str], types: Any, declared: dict[str, str]
) -> dict[str, Column | None]:
    """What each column is to be read as. `types` may name absent ones."""
    types = types if isinstance(types, Mapping) else column_types(types)
    folded, known = {fold(name): name for name in names}, dict[str, Column | None]()
    for given, kind in [
        *dict.fromkeys(names, types.get(OTHERS)).items(),
        *types.items(),
        *declared.items(),
    ]:
        if isinstance(kind, str) and kind not in _TYPES:
            raise ValueError(f"{kind!r} is not a type; give number, boolean, date or text.")
        if given in declared and fold(given) not in folded:
            raise ValueError(f"There is no column {given!r}; choose among {names[:30]}.")
        fields = _TYPES[kind] if isinstance(kind, str) else kind
        if not (fields is None or isinstance(fields, Mapping)):  # a list of categories
            fields = {"kind": "category", "categories": fields}
        name = given if given in names else folded.get(fold(given), "")
        if name == given or name not in types:  # an exact name wins over a looser match
            known[name] = None if fields is None else Column(**{**fields, "name": name})
    return known
