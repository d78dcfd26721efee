"""Numbers, dates, booleans and categories, however they are spelled."""

import unicodedata
from collections.abc import Sequence
from typing import Any, NoReturn

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from bpxp.formats.table.reading import (
    BLANKS,
    CURRENCY,
    DATE,
    DIGITS,
    NUMBER,
    SPREAD,
    UNIT,
    WEAK_BLANKS,
    Reading,
)

Kind = str | Sequence[str] | None  # a type's name, a list of categories, or still to be found
TEXT = pd.ArrowDtype(pa.string())
AMOUNT = (
    rf"{NUMBER}(?:{SPREAD})?(?: {UNIT})?|\(?[-−]?{CURRENCY}? ?{NUMBER}[-)%€]?|"
    r"(?i:[-+]?inf(?:inity)?)"
)
SIGNS = {  # (5) and 5- are -5; a currency goes behind, like any unit
    "−": "-",
    SPREAD: "",
    r"^\((.*)\)$": r"-\1",
    r"^(.*\d)-$": r"-\1",
    f"^(-?)({CURRENCY}) ?(.*)": r"\1\3\2",
}


def tidy(values: np.ndarray, reading: Reading) -> np.ndarray:
    """Blank out codes such as -999. Give integers if all are whole, so 12 and 12.0 read alike."""
    if reading.blanks:
        coded = np.isin(values, pd.to_numeric(reading.blanks, errors="coerce"))
        values = np.where(coded, np.nan, values) if coded.any() else values
    if values.dtype.kind == "f":
        whole = all(((v == np.rint(v)) & (abs(v) < 2.0**53)).all() for v in (values[:99], values))
    else:
        whole = values.dtype != np.uint64 or values.max() < 2**63
    return np.require(values, np.int64 if whole else np.float64, "W")


def _replace(cells: pd.Series, replacements: dict[str, str]) -> pd.Series:
    array = pa.array(cells)
    for pattern, new in replacements.items():
        array = pc.replace_substring_regex(array, pattern, new)
    return pd.Series(array, dtype=TEXT)


class Cells:
    """A column's distinct cells. Each method gives the whole column, or None for another type."""

    def __init__(self, name: str, column: pa.ChunkedArray, kind: Kind, reading: Reading) -> None:
        self.name, self.kind, self.reading = name, kind, reading
        encoded = column.combine_chunks().dictionary_encode()
        self.codes = encoded.indices.to_numpy()
        self.counts = np.bincount(self.codes)
        self.written = self.plain = pd.Series(encoded.dictionary, dtype=TEXT).str.strip()
        if not pc.all(pc.string_is_ascii(encoded.dictionary)).as_py():
            self.written, self.plain = (
                pd.Series([unicodedata.normalize(form, c) for c in self.written], dtype=TEXT)
                for form in ("NFC", "NFKC")
            )
        self.lower = self.plain.str.lower()
        self.blank = self.among(BLANKS | WEAK_BLANKS | set(reading.blanks))

    def among(self, words: Any) -> np.ndarray:
        return self.lower.isin(list(words)).to_numpy(bool)

    def matching(self, pattern: str, cells: pd.Series | None = None) -> np.ndarray:
        cells = self.plain if cells is None else cells
        return cells.str.match(f"^(?:{pattern})$").to_numpy(bool)

    def note(self, decision: str) -> None:
        self.reading.notes.append(f"In {self.name!r}, {decision}.")

    def refuse(self, wrong: np.ndarray, problem: str) -> NoReturn:
        first = int(wrong[self.codes].argmax())
        raise ValueError(
            f"{self.written[self.codes[first]]!r} in {self.reading.axis} {self.reading.rows[first]}"
            f", column {self.name!r}, {problem}."
        )

    def mostly(self, fits: np.ndarray) -> bool:
        """Whether the cells that fit make the column's type, so that any others are mistakes."""
        fits, others = fits & ~self.blank, ~fits & ~self.blank
        n_fit, n_other = self.counts[fits].sum(), self.counts[others].sum()
        if self.kind or not n_other:
            return True
        if fits.sum() <= 10 and n_other >= max(5, n_fit / 4, 3 * others.sum()):  # 2, 4, more
            return False
        return bool(n_fit >= n_other or fits.sum() > 3 * others.sum())

    def require(self, fits: np.ndarray, what: str) -> None:
        if (wrong := ~fits & ~self.blank).any():
            word = self.written[self.codes[wrong[self.codes].argmax()]]
            remedy = f"correct it, or give blanks={word!r} if it means no value"
            if not self.kind:
                remedy += f", or text={self.name!r} if the column holds categories"
            self.refuse(wrong, f"is not {what}; {remedy}")

    def are_codes(self) -> bool:
        """Whether these are IDs such as 007, or have more digits than a float holds."""
        padded = self.matching(r"0\d+|\d{17,}")
        return bool(padded.any()) and (
            bool(self.matching(r"\d+")[~self.blank].all()) or self.mostly(padded)
        )

    def numbers(self) -> np.ndarray | None:
        numeric = self.mostly(self.matching(AMOUNT))
        if not numeric and not self.matching(NUMBER + UNIT)[~self.blank].all():
            return None
        cells = _replace(self.plain, SIGNS)
        units = _replace(cells, {rf"^{NUMBER} ?({UNIT})?$": r"\1"})
        cells = _replace(cells, {rf"^({NUMBER}) ?(?:{UNIT})?$": r"\1"})
        fits = {mark: self.matching(f"[-+]?{DIGITS[mark]}", cells) for mark in ".,"}
        votes = pd.Series(self.counts * (fits["."] | fits[","])).groupby(units).sum()
        unit = votes.idxmax() if votes.any() else ""
        alike = (units == unit).to_numpy(bool)
        if not numeric and not alike[~self.blank].all() and not self.matching(r".*[.,]\d.*").any():
            return None  # 1st, 2nd; 4A, 4B
        mark = self.decimal_mark(fits, cells)
        self.require(
            fits[mark] & alike, f"a number in {unit}" if unit else "a number like the rest"
        )
        cells = _replace(cells, {"[dD]": "e", rf"[^-+\deE{mark}]": "", ",": "."}).mask(self.blank)
        values = pa.array(cells).cast(pa.float64()).to_numpy(zero_copy_only=False)
        self.require(np.isfinite(values), "a finite number")
        if self.matching(f".*{SPREAD}.*").any():
            self.note("what follows ± is left out")
        if unit:
            self.note(f"numbers are in {unit}" + ", so 50% is 0.5" * (unit == "%"))
        return tidy(values / (100 if unit == "%" else 1), self.reading)[self.codes]

    def decimal_mark(self, fits: dict[str, np.ndarray], cells: pd.Series) -> str:
        """The mark that more of these cells need, or else the file's."""
        point, comma = (self.counts[fits[mark]].sum() for mark in ".,")
        if self.reading.decimal or point != comma:
            return self.reading.decimal or ("." if point > comma else ",")
        unclear = fits["."] & fits[","] & self.matching(".*[.,].*", cells)
        if not self.reading.likely_decimal and unclear.any():
            self.refuse(unclear, "may have decimals or thousands; give decimal='.' or decimal=','")
        return self.reading.likely_decimal or "."

    def dates(self) -> np.ndarray | None:
        if not self.mostly(fits := self.matching(DATE)):
            return None
        cells = _replace(self.plain, {r"^(\d{4})[/.年](\d+)[/.月](\d+)日?": r"\1-\2-\3"})
        short = r"^(?P<a>\d\d?)[-/.](?P<b>\d\d?)[-/.](?P<year>\d+)"
        if (year_last := self.matching(short + ".*") & fits).any():
            a, b, _ = cells[year_last].str.extract(short).to_numpy(int).T
            order = self.reading.date_order
            if not order and max(a.max(), b.max()) > 12:
                order = "dmy" if (a > 12).sum() >= (b > 12).sum() else "mdy"
            dotted = self.matching(r"\d+\..*")[year_last].all()  # always day first
            if not order and not dotted and (a != b).any():
                remedy = "give date_order='dmy' or date_order='mdy'"
                self.refuse(year_last, f"may have the day or the month first; {remedy}")
            first, iso = ("month", r"\3-\1-\2") if order == "mdy" else ("day", r"\3-\2-\1")
            self.note(f"dates have the {first} first")
            centuries = {r"^(69|[7-9]\d)-(\d)": r"19\1-\2", r"^(\d\d)-(\d)": r"20\1-\2"}
            cells = _replace(cells, {short: iso, **centuries})
        cells = cells.astype(object).where(fits & ~self.blank, None)
        dates = pd.to_datetime(cells, format="ISO8601", errors="coerce", utc=True).dt.as_unit("us")
        # The slow parser takes month names and AM or PM, but may not swap day and month.
        rest = dates.isna() & ~cells.str.match(r"\d{4}-(?:1[3-9]|[2-9]\d)", na=True)
        if rest.any():
            dates[rest] = pd.to_datetime(cells[rest], format="mixed", errors="coerce", utc=True)
        self.require(dates.notna().to_numpy(), "a date like the others")
        if self.matching(r".*:\d\d.*[-+]\d\d:?\d\d").any():
            self.note("times are converted to UTC")
        return dates.dt.tz_localize(None).to_numpy()[self.codes]

    def booleans(self) -> Any:
        true, false = ({"true", "1"}, {"false", "0"}) if self.kind else ({"true"}, {"false"})
        if not self.kind and not (self.among(true | false) | self.blank).all():
            return None
        self.require(self.among(true | false), "true or false")
        values, blank = self.among(true)[self.codes], self.blank[self.codes]
        return pd.arrays.BooleanArray(values, blank) if blank.any() else values

    def words(self) -> pd.Series:
        words, blank = self.written, self.among({"", *self.reading.blanks})
        if self.kind != "text":
            known = {unicodedata.normalize("NFKC", w).lower(): w for w in self.kind or ()}
            # NA is a blank, except among codes such as EU and APAC.
            coded = not known and self.matching("[A-Z]{2,5}")[~self.blank].all()
            implied = self.among(BLANKS) | (self.matching("NA") & (not coded))
            if (implied := implied & ~blank & ~self.among(known)).any():
                self.note(f"{words[implied.argmax()]!r} means no value")
            blank = blank | implied
            if known:
                words = self.lower.astype(object).map(known).astype(TEXT).fillna(words)
            elif not words.equals(self.lower) and not self.lower.is_unique:
                # The commonest spelling stands for the others.
                uses = pd.Series(self.counts).groupby(words).transform("sum")
                leaders = uses.sort_values(ascending=False, kind="stable").index.to_series()
                words = words.take(leaders.groupby(self.lower).transform("first").sort_index())
                words = words.reset_index(drop=True)
            if (changed := (words != self.written).to_numpy(bool) & ~blank).any():
                self.note(
                    f"{self.written[changed.argmax()]!r} counts as {words[changed.argmax()]!r}"
                )
        return pa.array(words.mask(blank)).take(self.codes).to_pandas()
