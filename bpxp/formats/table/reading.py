"""What the stages of reading share: settings and notes."""

import re
import unicodedata
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import pyarrow as pa

from bpxp.fitted.spelling import DIGITS, fold


@dataclass
class Reading:
    """One call's settings, and what it has found so far."""

    decimal: str | None
    date_order: str | None
    blanks: list[str]
    encoding: str = "utf-8"
    separator: str | None = None  # None for a source that is not text
    likely_decimal: str | None = "."  # None when the file gives no clue
    only_decimal: str = ""  # if some cells of a text file need it, and none the other
    rows: np.ndarray = field(default_factory=lambda: np.arange(0))  # each row's number in the file
    axis: str = "row"  # what those numbers count
    below_names: set[str] = field(default_factory=set)  # the cells between them and the data
    units: dict[str, str] = field(default_factory=dict)  # by name, from a row of them
    notes: list[str] = field(default_factory=list)

    def __post_init__(self) -> None:
        if self.decimal not in (None, ".", ","):
            raise ValueError(f"decimal={self.decimal!r} is not a decimal mark; give '.' or ','.")
        if self.date_order not in (None, "dmy", "mdy", "ymd"):
            raise ValueError(f"date_order={self.date_order!r} is unknown; give dmy, mdy or ymd.")
        self.blanks = [fold(word) for word in self.blanks]

    def leave_out(self, rows: np.ndarray, why: str) -> None:
        listed = ", ".join(map(str, rows if len(rows) < 9 else [*rows[:3], "...", rows[-1]]))
        self.notes.append(f"Left out {self.axis}{'s' * (len(rows) > 1)} {listed}, {why}.")

    def without(self, table: pa.Table, positions: list[int], what: str) -> pa.Table:
        if not positions:
            return table
        self.leave_out(self.rows[positions], f"as {what}")
        self.rows = np.delete(self.rows, positions)
        return table.filter(np.isin(np.arange(len(table)), positions, invert=True))

    def find_decimal(self, cells: Iterable[str]) -> None:
        """Take the decimal mark that more of the cells need."""
        marked = [cell.strip("-+−% ") for cell in cells if "." in cell or "," in cell]
        point, comma = ({c for c in marked if re.fullmatch(DIGITS[m], fold(c))} for m in ".,")
        if self.separator and (point < comma or comma < point):
            self.only_decimal = "." if comma <= point else ","
        if self.decimal or len(point) != len(comma):
            self.likely_decimal = self.decimal or ("." if len(point) > len(comma) else ",")
        elif any("," in cell or self.separator == ";" for cell in point):
            self.likely_decimal = None
        if self.likely_decimal == self.separator == "," != self.decimal:
            self.likely_decimal = None  # "1,5" in such a file may well be a list
        if self.likely_decimal == ",":
            self.notes.append("The decimal mark is a comma.")


def clean_names(names: Iterable[str], reading: Reading) -> list[str]:
    """Names on one line and all different; an unnamed third column is column3."""
    seen: dict[str, None] = {}
    for position, written in enumerate(names, 1):
        name = stem = " ".join(unicodedata.normalize("NFC", written).split()) or f"column{position}"
        while name in seen:
            name += f"_{position}"
        if name != stem:
            reading.notes.append(f"Column {position} repeats the name {stem!r}, so it is {name!r}.")
        seen[name] = None
    return list(seen)


@contextmanager
def damaged(path: Path, *errors: type[Exception]) -> Iterator[None]:
    """Turn a parser's complaint into a sentence."""
    errors = (OSError, *errors)
    try:
        yield
    except FileNotFoundError, IsADirectoryError, PermissionError:
        raise
    except errors as error:
        raise ValueError(
            f"{path.name} is damaged, locked or not a {path.suffix} file ({error}); "
            "save it again, or correct its extension."
        ) from error
