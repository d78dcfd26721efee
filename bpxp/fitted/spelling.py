"""How people write one number, date or word. A cell that can be read in two ways gives both."""

import re
import unicodedata
from datetime import datetime, timedelta
from typing import NamedTuple

# Case-folded. The weak ones are blanks among numbers and dates, but can be real categories.
BLANKS = {"", "?", "n/a", "n.a.", "nan", "null", "<na>", "\\n", "#n/a", "#div/0!", "#value!"}
BLANKS |= {"#ref!", "#name?", "#num!", "#null!"}
WEAK_BLANKS = {"na", "none", "nat", "-", "--", "–", "—", "."}
DITTOS = {'"', "''", "〃", "”", "同上", "ditto", "dito"}

MARKS, ORDERS = (".", ","), ("ymd", "dmy", "mdy")
CLOCK, TRUTH = "hours", "true or false"  # what stands as the unit of 08:30, and of TRUE

DIGITS = {
    ".": r"(?:(?:\d+|[1-9]\d{0,2}(?:[, '’]\d{3})+)(?:\.\d*)?|\.\d+)(?:[eE][-+]?\d+|[dD][-+]\d+)?",
    ",": r"(?:(?:\d+|[1-9]\d{0,2}(?:[. '’]\d{3})+)(?:,\d+)?|,\d+)(?:[eE][-+]?\d+|[dD][-+]\d+)?",
}
NUMBER = rf"[-+]?(?:{DIGITS['.']}|{DIGITS[',']})"
_POWER, _CURRENCY = "⁻?[⁰¹²³⁴-⁹]+", "[$€£¥₹]"
_UNIT = rf"(?:(?![⁰¹²³⁴-⁹¼-¾⅐-⅞])[^\W\d_]|[%‰°℃℉′″\x22]|{_CURRENCY})[^\d\s)]{{0,7}}[23]?"
_AMOUNT = re.compile(
    rf"(?P<open>\()?(?P<sign>[-+])?(?:(?P<currency>{_CURRENCY}) ?)?(?P<digits>{NUMBER})"
    rf"(?: ?[×x*·] ?10(?P<power>{_POWER}|\^-?\d+))?(?P<spread> ?± ?[\d.,]+)?"
    rf"(?:(?P<gap> ?)(?P<unit>{_UNIT}))?(?(open)\)|(?P<minus>-)?)"
)
POWER_OF_TEN = re.compile(rf"10({_POWER}|\^-?\d+)")
_FITS = {mark: re.compile(f"[-+]?{DIGITS[mark]}").fullmatch for mark in MARKS}
_TO_PYTHON = {".": str.maketrans("dD", "ee", ", '’"), ",": str.maketrans("dD,", "ee.", ". '’")}
_LOWERED = str.maketrans("⁻⁰¹²³⁴⁵⁶⁷⁸⁹", "-0123456789", "^")
# Full-width forms, other spaces and the minus sign. Unicode's NFKC would also make 10² into 102.
_PLAIN = {0xFF01 + i: 0x21 + i for i in range(94)} | str.maketrans(
    "\xa0\u2009\u202f\u3000−–", "    --"
)

_TIME = r"(\d+):([0-5]\d)(?::([0-5]\d(?:[.,]\d+)?))?(?: ?([ap])\.?m\.?)?"
_CLOCK = re.compile(_TIME, re.I)
_WITH_TIME = re.compile(rf"(.+?)(?:T|,? +){_TIME} ?(?:Z|UTC|GMT)?(?:([-+])(\d\d):?(\d\d)?)?", re.I)
_MONTHS = "january february march april may june july august september october november december"
_MONTH_NUMBERS = {name[:n]: i for i, name in enumerate(_MONTHS.split(), 1) for n in (3, 4, 9)}
_Y, _M, _D, _NAME = r"(?P<y>\d{4})", r"(?P<m>\d\d?)", r"(?P<d>\d\d?)", r"(?P<name>[a-z]{3,9})\.?"
_DAYS = [  # in those with a and b, either may be the day
    re.compile(pattern, re.I)
    for pattern in (
        rf"{_Y}[-/.年]{_M}[-/.月]{_D}日?",
        r"(?P<a>\d\d?)[-/.](?P<b>\d\d?)[-/.](?P<y>\d{4})",
        r"(?P<a>\d\d?(?=/)|\d\d)[-/.](?P<b>\d\d?(?=/)|\d\d)[-/.](?P<y>\d\d)",
        rf"{_D}[- ]{_NAME}[- ](?P<y>\d\d(?:\d\d)?)",
        rf"{_NAME}(?: {_D},?)?[- ]{_Y}",
        rf"{_Y}[- ]{_NAME}",
        r"(?P<y>(?:1[6-9]|2[01])\d\d)(?:[-/M](?P<m>\d\d)|年(?P<a_month>\d\d?)月)",
        r"(?P<m>\d\d)/(?P<y>(?:19|20)\d\d)",
        rf"{_Y}[- ]?Q(?P<quarter>[1-4])",
        rf"Q(?P<quarter>[1-4])[- /]?{_Y}",
    )
]
_COMPACT = [
    re.compile(r"(?P<y>(?:19|20)\d\d)(?P<m>\d\d)(?P<d>\d\d)"),
    re.compile(r"(?P<a>\d\d?)(?P<b>\d\d)(?P<y>(?:19|20)\d\d)"),
]
YEAR_AT_EITHER_END = re.compile(r"\d\d-\d\d-\d\d\b")
_LAST_OF_THE_2000S = 68  # among years of two digits, as POSIX has it
_SHORT_WORDS = {"no", "ok"}


class Amount(NamedTuple):
    values: tuple[float, ...]  # by each of `MARKS`; NaN by one that does not fit
    unit: str = ""
    glued: bool = False  # whether letters touch the digits, as in 5kg but also 2nd and 4B


def plain(text: str) -> str:
    return (text if text.isascii() else text.translate(_PLAIN)).strip()


def fold(text: str) -> str:
    """The form in which two spellings of one name are equal."""
    return " ".join(unicodedata.normalize("NFKC", text).split()).casefold()


def spelt(number: float, mark: str = ".") -> str:
    """A stored number as text that can be read in one way only: 1.125 might be thousands."""
    text = repr(number).removesuffix(".0")
    return (text + "0" * bool(re.fullmatch(r"-?[1-9]\d?\d?\.\d{3}", text))).replace(".", mark)


def amount(text: str) -> Amount | None:
    """For plain text. (5) and 5- are -5, 50% is 0.5, 5 ± 1 is 5, and 08:30 is 8.5 hours."""
    if match := _AMOUNT.fullmatch(text):
        digits, unit = match["digits"], match["currency"] or match["unit"] or ""
        unit = "" if match["spread"] and unit == "%" else unit  # a tolerance, as in 100 ± 5%
        factor = -1.0 if match["open"] or match["sign"] == "-" or match["minus"] else 1.0
        if match["power"]:
            factor *= float(f"1e{match['power'].translate(_LOWERED)}")
        if match["currency"] and match["unit"]:  # as in $5M
            unit += match["unit"]
        values = tuple(
            factor * float(digits.translate(_TO_PYTHON[mark])) / (100 if unit == "%" else 1)
            if _FITS[mark](digits)
            else float("nan")
            for mark in MARKS
        )
        return Amount(values, unit, unit[:1].isalpha() and not match["gap"])
    if match := POWER_OF_TEN.fullmatch(text):
        return Amount((float(f"1e{match[1].translate(_LOWERED)}"),) * 2)
    if match := _CLOCK.fullmatch(text.removeprefix("-")):
        hours = _since_midnight(*match.groups()) / timedelta(hours=1)
        return Amount((-hours if text[0] == "-" else hours,) * 2, CLOCK)
    if (word := text.lower()) in ("true", "false"):
        return Amount((float(word == "true"),) * 2, TRUTH)
    return Amount((float("inf"),) * 2) if word.lstrip("+-") in ("inf", "infinity") else None


def moments(text: str, compact: bool = False) -> tuple[datetime | None, ...] | None:
    """The time in UTC by each of `ORDERS`, if plain text is shaped like a date.

    A month or a quarter stands for its first day. `compact` allows 20240131 and 31012024.
    """
    later = timedelta()
    if ":" in text and (timed := _WITH_TIME.fullmatch(text)):
        text, *clock, sign, hours, minutes = timed.groups()
        if sign == "-" and not (clock[2] or "T" in timed.string):
            return None  # 10:00-11:00
        zone = timedelta(hours=int(hours or 0), minutes=int(minutes or 0))
        later = _since_midnight(*clock) - (-zone if sign == "-" else zone)
    if compact and text.isdecimal():
        year_first, year_last = (_by_order(each.fullmatch(text), later) for each in _COMPACT)
        return year_first[0], *year_last[1:]
    for pattern in _DAYS:
        if match := pattern.fullmatch(text):
            name = match.groupdict().get("name")
            return None if name and name.lower() not in _MONTH_NUMBERS else _by_order(match, later)
    return None


def _by_order(match: re.Match[str] | None, later: timedelta) -> tuple[datetime | None, ...]:
    if match is None:
        return (None,) * len(ORDERS)
    parts = {key: text for key, text in match.groupdict().items() if text}
    month = _MONTH_NUMBERS.get(parts.pop("name", "").lower())
    year, found = int(parts["y"]), {key: int(text) for key, text in parts.items()}
    if len(parts["y"]) == 2:
        year += 2000 if year <= _LAST_OF_THE_2000S else 1900

    def on(month: int, day: int) -> datetime | None:
        try:
            return datetime(year, month, day) + later
        except ValueError, OverflowError:
            return None

    if "a" in found:
        first = moments(f"20{match[0]}") if YEAR_AT_EITHER_END.match(match[0]) else None
        year_first = first[0] + later if first and first[0] else None
        return year_first, on(found["b"], found["a"]), on(found["a"], found["b"])
    month = month or found.get("m", found.get("a_month", 3 * found.get("quarter", 0) - 2))
    return (on(month, found.get("d", 1)),) * len(ORDERS)


def _since_midnight(hours: str, minutes: str, seconds: str | None, half: str | None) -> timedelta:
    hour = float(hours[:9]) if half is None else int(hours) % 12 + 12 * (half in "pP")
    rest = float((seconds or "0").replace(",", "."))
    return timedelta(hours=hour, minutes=int(minutes), seconds=rest)


def differ_by_a_slip(spellings: list[str]) -> bool:
    """Whether these, which `fold` alike, are one word. Case tells apart Aa and aa, mM and MM."""
    forms = {" ".join(unicodedata.normalize("NFKC", text).split()) for text in spellings}
    letters = [letter for letter in fold(spellings[0]) if letter.isalpha()]
    pairs = letters[::2] == letters[1::2] or len(set(letters)) == 1  # as in genotypes
    is_word = (len(letters) > 2 and not pairs) or "".join(letters) in _SHORT_WORDS
    usual = all(
        text in (text.lower(), text.upper(), text.title(), text.capitalize()) for text in forms
    )
    return len(forms) == 1 or (is_word and usual)
