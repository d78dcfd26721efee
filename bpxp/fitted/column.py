"""What a column of text holds, and its values. Files, frames and arrays all come through here."""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import compress, takewhile
from typing import Any, Literal, NamedTuple

import numpy as np

from bpxp.fitted import spelling
from bpxp.fitted.spelling import BLANKS, DITTOS, MARKS, ORDERS, WEAK_BLANKS, Amount, fold

Kind = Literal["number", "date", "category"]
ANY_UNIT = "*"  # for a column that is known to hold numbers, but not in what
_DATE_NAME = re.compile(
    r"(?i)date|datum|day|timestamp|fecha|jour|日期|日付|(^|[^a-z])(tag|dt|data)$"
)
_PLAINLY_DATES = 8  # distinct values such as 20240131, in more than one month, under any name
_FEW_LEVELS, _OFTEN = 10, 5  # so few numbers beside a word that comes so often: 2, 4, more
_NUMBERED_LABEL = re.compile(r"(\d\d?)[.):]? +([^\d±×].*)")
_CODE = re.compile(r"0\d+|\d{17,}")  # an ID with leading zeros, or more digits than a float holds


@dataclass(frozen=True)
class Column:
    """The last three are how training's cells were written, and are empty where none showed."""

    name: str
    kind: Kind = "number"
    categories: tuple[Any, ...] = ()
    unit: str = ""
    decimal: str = ""
    date_order: str = ""


class Conventions(NamedTuple):
    """What is known of a table as a whole."""

    decimal: str | None = None  # the user's, as are the next two
    date_order: str | None = None
    blanks: Sequence[str] = ()
    usual_decimal: str | None = "."  # for cells that allow either; None if there is no clue


class MisfitError(ValueError):
    """A cell that cannot be read. The caller knows its row, and how a user would put it right."""

    def __init__(self, cell: int, problem: str, remedy: str) -> None:
        super().__init__(problem)
        self.cell, self.remedy = cell, remedy  # "cell", "unit", "decimal", "date_order" or "ditto"


class Found(NamedTuple):
    column: Column
    values: np.ndarray  # for each distinct cell: floats, times, or objects with None for a blank
    notes: Sequence[str] = ()
    assumed: int | None = None  # a cell whose decimal mark or date order only a default settled


class Cells:
    """A column's distinct texts, and how often each occurs."""

    def __init__(
        self, name: str, texts: list[str], counts: np.ndarray, conventions: Conventions
    ) -> None:
        self.name, self.texts, self.counts, self.conventions = name, texts, counts, conventions
        self.plain = list(map(spelling.plain, texts))
        blanks = BLANKS | WEAK_BLANKS | set(conventions.blanks)
        self.filled = self._where(lambda text: text.casefold() not in blanks)

    @cached_property
    def kind(self) -> Kind:
        """As most of the cells suggest."""
        if self._are_compact_dates():
            return "date"
        if self._are_codes() or self._are_ratios_or_seasons():
            return "category"
        first = next(compress(self.plain, self.filled), "")
        begins_with_a_date = any(spelling.moments(first) or ())  # 2024 Q1 is no number with a unit
        if begins_with_a_date and self._mostly(self._where(spelling.moments)):
            return "date"
        if not self._are_numbered_labels() and self._are_numbers():
            return "number"
        return "date" if self._mostly(self._where(spelling.moments)) else "category"

    def read(self, known: Column | None = None) -> Found:
        """As the `known` column was, or else by their own `kind`."""
        by_kind = {"number": self._numbers, "date": self._dates, "category": self._words}
        found = by_kind[known.kind if known else self.kind](known)
        if not known and self.kind == "category" and self._are_codes():
            return found._replace(notes=["the digits are IDs, so they stay text"])
        return found

    @cached_property
    def amounts(self) -> list[Amount | None]:
        each = zip(self.plain, self.filled, strict=True)
        return [spelling.amount(text) if filled else None for text, filled in each]

    def _where(self, test: Callable[[Any], Any], cells: Sequence[Any] | None = None) -> np.ndarray:
        return np.array([bool(test(cell)) for cell in cells or self.plain], bool)

    def _mostly(self, fits: np.ndarray) -> bool:
        """Whether the cells that fit make the column's kind, so that any others are mistakes."""
        fits, others = fits & self.filled, ~fits & self.filled
        n_fit, n_other = self.counts[fits].sum(), self.counts[others].sum()
        levels = fits.sum() <= _FEW_LEVELS and (fits.sum() < _OFTEN or n_fit >= 2 * fits.sum())
        if levels and n_other >= max(_OFTEN, n_fit / 4, 3 * others.sum()):
            return False
        return bool(n_fit >= n_other or fits.sum() > 3 * others.sum())

    def _are_compact_dates(self) -> bool:
        texts = [text for text, filled in zip(self.plain, self.filled, strict=True) if filled]
        if not (texts and all(text.isdecimal() and any(_compact(text)) for text in texts)):
            return False
        for days in zip(*map(_compact, texts), strict=True):
            if all(days):
                varied = len(days) >= _PLAINLY_DATES and len({(d.year, d.month) for d in days}) > 1
                return varied or bool(_DATE_NAME.search(self.name))
        return False

    def _are_codes(self) -> bool:
        padded = self._where(_CODE.fullmatch)
        all_digits = padded.any() and self._where(str.isdecimal)[self.filled].all()
        return bool(all_digits or (padded.any() and self._mostly(padded)))

    def _are_ratios_or_seasons(self) -> bool:
        """Such as 1:20 and 70:30, which look like times; or years such as 2010-11 and 1960-64."""
        each = (
            re.fullmatch(r"([1-9]\d*)([:-])(\d+)", text)
            for text in compress(self.plain, self.filled)
        )
        pairs = [(int(m[1]), m[2], int(m[3])) for m in takewhile(bool, each) if m]
        if len(pairs) < max(2, self.filled.sum()):
            return False
        ratios = all(mark == ":" and (1 in (a, b) or a + b == 100) for a, mark, b in pairs)
        seasons = all(mark == "-" and (a + 1) % 100 == b for a, mark, b in pairs)
        spans = all(mark == "-" and a > 1000 and max(a % 100, 12) < b < 100 for a, mark, b in pairs)
        return ratios or seasons or spans

    def _are_numbered_labels(self) -> bool:
        """Such as a survey's 1. Single and 2. Married, which look like numbers with units."""
        each = list(map(_NUMBERED_LABEL.fullmatch, self.plain))
        found = [(match[1], match[2]) for match in each if match]
        one_to_one = len(found) == len(dict(found)) == len({word for _, word in found})
        return len(found) > 1 and one_to_one and self._mostly(self._where(bool, each))

    def _are_numbers(self) -> bool:
        """Letters that touch the digits are a unit if all agree; 1st, 2nd and 4A, 4B are words."""
        fits = self._where(lambda a: a and not a.glued, self.amounts)
        truths = self._where(lambda a: a and a.unit == spelling.TRUTH, self.amounts)
        if not self._mostly(truths) or truths[self.filled].all():
            if self._mostly(fits):
                return True
            if self._mostly(self._where(bool, self.amounts)):
                fractions = self._where(
                    lambda a: a and any(v % 1 > 0 for v in a.values), self.amounts
                )
                return len({a.unit for a in self.amounts if a}) == 1 or bool(fractions.any())
        return False

    def _require(self, fits: np.ndarray, problem: str, remedy: str = "cell") -> None:
        if (wrong := ~fits & self.filled).any():
            raise MisfitError(int(wrong.argmax()), problem, remedy)

    def _settle(
        self, readings: dict[str, np.ndarray], asked: str | None, usual: str | None, what: str
    ) -> tuple[str, int | None]:
        """The reading that fits most cells, or else the `usual`; and a cell that needed it."""
        fitting = {way: self.counts[values == values].sum() for way, values in readings.items()}
        best = [way for way in readings if fitting[way] == max(fitting.values())]
        if asked:
            return asked, None
        first, last = readings[best[0]], readings[best[-1]]
        if not (differ := (first != last) & (first == first) & (last == last)).any():
            return usual if usual in best else best[0], None
        if usual not in best:
            doubt = "decimals or thousands" if what == "decimal" else "its parts in another order"
            raise MisfitError(int(differ.argmax()), f"may have {doubt}", what)
        return str(usual), int(differ.argmax())

    def _numbers(self, known: Column | None) -> Found:
        amounts, conventions = self.amounts, self.conventions
        units = Counter[str]()
        for each, count in zip(amounts, self.counts.tolist(), strict=True):
            units[each.unit if each else ""] += count * bool(each)
        unit = max(units, key=units.__getitem__, default="")
        if known and known.unit != ANY_UNIT:  # a number with no unit is then in training's
            unit = known.unit
            alike = self._where(lambda a: not a or a.unit in ("", unit), amounts)
            self._require(alike, f"is not in {unit or 'plain numbers'}, as training's were", "unit")
        else:
            alike = self._where(lambda a: not a or a.unit == unit, amounts)
            self._require(alike, f"is not a number {f'in {unit}' if unit else 'like the rest'}")

        table = np.array([a.values if a else (np.nan, np.nan) for a in amounts]).reshape(-1, 2)
        readings = dict(zip(MARKS, table.T, strict=True))
        usual = (known and known.decimal) or conventions.usual_decimal
        mark, assumed = self._settle(readings, conventions.decimal, usual, "decimal")
        values = readings[mark]
        self._require(~np.isnan(values), "is not a number like the rest")
        self._require(np.isfinite(values), "is not a finite number")
        if unit == "%":
            bare = self._where(lambda a: a and not a.unit, amounts)
            self._require(~bare | (abs(values) <= 1), "lacks the % that training's had", "unit")
        powers = self._where(spelling.POWER_OF_TEN.fullmatch)
        if powers.any() and not known:
            decades = self._where(lambda text: re.fullmatch(r"0|10*|.*[×x*·] ?10.*", text))
            if not (powers | decades)[self.filled].all():
                self._require(~powers, "may be a power of ten, or have a footnote")
        if (
            unit == spelling.CLOCK
            and (with_seconds := self._where(lambda t: t.count(":") > 1)).any()
        ):
            self._require(with_seconds, "may be hours and minutes, or minutes and seconds")

        notes = ["what follows ± is left out"] * any("±" in text for text in self.plain)
        if unit and unit != spelling.TRUTH:
            example = {"%": ", so 50% is 0.5", spelling.CLOCK: ", so 08:30 is 8.5"}.get(unit, "")
            notes.append(f"numbers are in {unit}{example}")
        shown = usual or conventions.decimal or any(set(MARKS) & set(text) for text in self.plain)
        return Found(
            Column(self.name, unit=unit, decimal=mark if shown else ""), values, notes, assumed
        )

    def _dates(self, known: Column | None) -> Found:
        each = (
            spelling.moments(text, compact=True) or (None,) * len(ORDERS) for text in self.plain
        )
        times = np.array(list(each), "M8[us]").reshape(-1, len(ORDERS))
        times[~self.filled] = None
        readings = dict(zip(ORDERS, times.T, strict=True))
        asked, usual = self.conventions.date_order, known.date_order if known else ""
        plainly = ~np.isnat(readings["ymd"]) & ~self._where(spelling.YEAR_AT_EITHER_END.match)
        if plainly[self.filled].all() and usual in ("", "ymd"):
            asked, usual = None, "ymd"
        elif usual in ("", "ymd") and self._where(re.compile(r"\d\d?\.").match)[self.filled].all():
            usual = "dmy"  # as dates with dots always are
        order, assumed = self._settle(readings, asked, usual, "date_order")
        self._require(~np.isnat(readings[order]), "is not a date like the others")
        first = {"dmy": "day", "mdy": "month"}.get(order)
        notes = [f"dates have the {first} first"] if first else []
        if any(re.search(r":\d\d.*[-+]\d\d(:?\d\d)?$", text) for text in self.plain):
            notes.append("times are converted to UTC")
        return Found(Column(self.name, "date", date_order=order), readings[order], notes, assumed)

    def _words(self, known: Column | None) -> Found:
        written = [unicodedata.normalize("NFC", text).strip() for text in self.texts]
        exact = set(known.categories) if known else set()
        if not known:
            self._require(self._where(lambda t: t.lower() not in DITTOS), "may be a ditto", "ditto")
        # NA is a blank, except among codes such as EU and APAC.
        coded = not known and self._where(re.compile("[A-Z]{2,5}").fullmatch)[self.filled].all()
        asked = {"", *self.conventions.blanks}
        blanks = BLANKS | asked
        words: list[Any] = []
        for text, word, plain in zip(self.texts, written, self.plain, strict=True):
            blank = plain.casefold() in blanks or (plain == "NA" and not coded)
            words.append(text if text in exact else None if blank and word not in exact else word)

        totals, alike = Counter[str](), defaultdict[str, list[str]](list)
        for word, count in zip(words, self.counts.tolist(), strict=True):
            totals[word] += count * (word is not None)
        leaders = known.categories if known else [word for word, n in totals.most_common() if n]
        for leader in filter(lambda each: isinstance(each, str), leaders):
            alike[fold(leader)].append(leader)

        def merged(word: str | None) -> str | None:
            if word is None or word in exact:
                return word
            like = alike.get(fold(word), [])
            # If case is all that the column's cells differ by, it means something.
            lone = len(like) == 1 if known else len(alike) > 1
            return like[0] if like and lone and spelling.differ_by_a_slip([word, *like]) else word

        words, notes = list(map(merged, words)), {}
        for text, word, plain in zip(written, words, self.plain, strict=True):
            if word is None and plain.casefold() not in asked:
                notes["blank"] = f"{text!r} means no value"
            elif word is not None and word.strip() != text:
                notes["slip"] = f"{text!r} counts as {word!r}"
        categories = tuple(sorted({word for word in words if word is not None}))
        column = (
            replace(known, name=self.name) if known else Column(self.name, "category", categories)
        )
        return Found(column, np.array(words, object), list(notes.values()))


def _compact(text: str) -> tuple[Any, ...]:
    return spelling.moments(text, compact=True) or ()
