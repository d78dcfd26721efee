"""Where the table is in a grid of cells: its names, its data, and what stands around them."""

import re
from collections import Counter
from itertools import takewhile

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from bpxp.fitted.spelling import BLANKS, WEAK_BLANKS, amount, fold, moments
from bpxp.formats.table.reading import Reading, clean_names

LOOK = 120  # rows examined for the header
_MOST_BELOW_NAMES = 2  # rows of the header
EMPTY, BLANK, VALUE, WORD = range(4)
IS_UNIT = re.compile(
    r"[(\[].*[)\]]|.*[°%/$€£¥].*|[kmcμn]?(?:[mgsnvawjl]|pa|hz)[23]?|k|h|min|bar|rpm|pp[mb]"
)
IS_REMARK = re.compile(r"[#*]+ |```|(source|notes?|注|备注|数据来源) ?:")


def find_table(
    grid: pa.Table,
    header: int | None,
    first_row: int | None,
    footer: int | None,
    transpose: bool | None,
    reading: Reading,
) -> pa.Table:
    """The data under their names. Sets ``reading.rows``."""
    if min(header or 0, footer or 0) < 0 or (first_row is not None and first_row <= (header or 0)):
        raise ValueError("header= and footer= must be 0 or more, and first_row= above header=.")
    grid, rows = _without_empty_rows(grid)
    if not len(grid):
        return grid
    if transpose or (transpose is None and header is None and _lies_across(grid, reading)):
        grid, rows = _transposed(grid, rows, reading)
    axis, notes = reading.axis, reading.notes
    cells, kinds = _look(grid[:LOOK], reading)
    later = kinds[len(kinds) // 2 :]
    numeric = (later == VALUE).sum(0) >= np.maximum((later == WORD).sum(0), 1)

    if header is None:
        top = _find_header(cells, kinds, numeric, rows, reading)
        top = None if top is None or (first_row and rows[top] >= first_row) else top
    elif header and header not in rows:
        raise ValueError(f"header={header} is an empty {axis}; give the one with the names, or 0.")
    else:
        top = int(np.searchsorted(rows, header)) if header else None
    start = 0 if top is None else top + 1
    if first_row is not None:
        start = int(np.searchsorted(rows, first_row))
    elif top is None:  # a title holds no values
        while numeric.any() and set(kinds[start]) - {EMPTY} == {WORD}:
            start += 1
    else:
        below_names = range(start, min(start + _MOST_BELOW_NAMES, len(cells) - 1))
        for i in takewhile(lambda i: VALUE not in kinds[i, numeric], below_names):
            start = i + 1 if _is_units(cells[i], kinds[i], numeric) else start
    if footer is None:
        footer = _count_footer(grid[start:], rows[start:], numeric, reading)
    stop = max(len(grid) - footer, start)

    names, units = [""] * grid.num_columns, [""] * grid.num_columns
    if top is None:
        notes.append("There is no header, so the columns are column1, column2 and so on.")
    else:
        names = [column[top].as_py() for column in grid]
        notes.append(f"The names are in {axis} {rows[top]}.")
        reading.below_names = set(cells[top + 1 : start].flat)
        if first_row is None and start > top + 1:  # the last holds units; one before it, more names
            units = [(column[start - 1].as_py() or "").strip("()[] -–—") for column in grid]
            units = ["percent" if u == "%" else u for u in units]  # 50% is 0.5, but this 50 is 50
            more = (" ".join(filter(None, column[top : start - 1].to_pylist())) for column in grid)
            names = [whole or name for name, whole in zip(names, more, strict=True)]
    if above := [i for i in range(start) if i != top]:
        reading.leave_out(rows[above], "above the data")
    if below := len(grid) - stop:
        label = next(cell for column in grid if (cell := column[stop].as_py()))
        notes.append(f"Left out {below} {axis}{'s' * (below > 1)} below the data, from {label!r}.")
    reading.rows = rows[start:stop]
    return _named(grid[start:stop], names, units, top is not None, reading)


def _filled(column: pa.ChunkedArray) -> np.ndarray:
    return pc.not_equal(pc.utf8_trim_whitespace(column), "").fill_null(False).to_numpy()


def _without_empty_rows(grid: pa.Table) -> tuple[pa.Table, np.ndarray]:
    empty = np.arange(len(grid))
    for column in grid:
        empty = empty[~_filled(column if len(empty) == len(grid) else column.take(empty))]
    if not len(empty):
        return grid, np.arange(1, len(grid) + 1)
    kept = np.delete(np.arange(len(grid)), empty)
    if len(kept) and kept[-1] - kept[0] >= len(kept):
        return grid.filter(np.isin(np.arange(len(grid)), empty, invert=True)), kept + 1
    return grid.slice(kept[0] if len(kept) else 0, len(kept)), kept + 1


def _look(grid: pa.Table, reading: Reading) -> tuple[np.ndarray, np.ndarray]:
    """Some rows' cells, case-folded, and the kind of each."""
    blanks = BLANKS | WEAK_BLANKS | set(reading.blanks)

    def kind(cell: str) -> int:
        if cell in blanks:
            return BLANK if cell else EMPTY
        number = amount(cell.replace("−", "-"))
        return (
            VALUE if (number and not number.glued and "inf" not in cell) or moments(cell) else WORD
        )

    cells = np.array([[fold(cell or "") for cell in c.to_pylist()] for c in grid], object).T
    return cells, np.vectorize(kind, otypes=[int])(cells)


def _lies_across(grid: pa.Table, reading: Reading) -> bool:
    """Whether a wide grid has names down its first column and none along its first row."""
    if not 1 < len(grid) < min(grid.num_columns - 1, LOOK):
        return False
    cells, kinds = _look(grid, reading)
    values, words = (kinds[:, 1:] == VALUE).any(1), (kinds[:, 1:] == WORD).any(1)
    numbered = len({name.rstrip("0123456789") for name in cells[:, 0]}) == 1  # s1, s2: samples
    named = (kinds[:, 0] == WORD).all() and len(set(cells[:, 0])) == len(grid) and not numbered
    repeats = len(set(cells[0, 1:])) <= grid.num_columns / 2 and (kinds[0] == WORD).all()
    headed = len(grid) > 2 and _is_scale(cells, kinds) if values[0] else not repeats
    return bool(named and not headed and not (values & words).any())


def _transposed(grid: pa.Table, rows: np.ndarray, reading: Reading) -> tuple[pa.Table, np.ndarray]:
    cells = np.array([column.fill_null("").to_pylist() for column in grid], object)
    reading.notes.append("Samples are in columns.")
    reading.axis = "column"
    return _without_empty_rows(pa.table(list(cells.T), names=list(map(str, rows))))


def _is_scale(cells: np.ndarray, kinds: np.ndarray) -> bool:
    """Whether the first row's numbers run in order, as years do, far from those below."""
    try:
        first, *rest = [
            np.array([c or "nan" for c in row[kinds[0] == VALUE]], float) for row in cells[:9]
        ]
    except ValueError:
        return False
    steps = np.diff(first)
    if len(steps) < 2 or not rest or not ((steps > 0).all() or (steps < 0).all()):
        return False
    if (first == np.arange(len(first))).all():  # pandas' default names
        return bool((np.array(rest) % 1 > 0).mean() > 0.5)
    low, high = np.fmin.reduce(rest), np.fmax.reduce(rest)
    return len(rest) > 1 and bool((abs(first - (low + high) / 2) > 10 * (high - low)).all())


def _find_header(
    cells: np.ndarray, kinds: np.ndarray, numeric: np.ndarray, rows: np.ndarray, reading: Reading
) -> int | None:
    """The position of the row of names: the fullest row of words above the first row of data."""
    filled = (kinds != EMPTY).sum(1)
    usual = Counter(filled[::-1][: (len(filled) + 1) // 2].tolist()).most_common(1)[0][0]
    full = filled > usual / 2
    if reading.separator == " ":
        full = filled - np.isin(cells[:, 0], ["#", "%"]) == usual
    if not numeric.any():  # only text: names are words that do not come again
        top = int(full.argmax())
        again = (cells[top + 1 :] == cells[top]).any(0) & (kinds[top] != EMPTY)
        return None if again.sum() > usual / 2 else top
    values, words = (kinds[:, numeric] == VALUE).sum(1), (kinds[:, numeric] == WORD).sum(1)
    top = int((filled >= usual).argmax())
    if top and words[top] and not values[top] and values[:top].any():  # details of an export
        return top
    data = np.flatnonzero(full & (values > 0) & (words == 0))
    above = range(data[0] if len(data) else len(cells) - 1)
    if found := [i for i in above if full[i] and words[i] > values[i] and not values[i] > 2]:
        # Among equals, the first after the last empty row: details of an export stand apart.
        names = [len(set(row[kinds[i] == WORD])) for i, row in enumerate(cells)]
        return max(found, key=lambda i: (min(names[i], usual), rows[i] - i, -i))
    top = int(full.argmax())
    scale = _is_scale(cells[top:], kinds[top:])
    if scale and (words[top] or cells[top][kinds[top] == VALUE][0] == "0"):
        return top
    if scale or (words[top] and values[top]):
        raise ValueError(
            f"The numbers in {reading.axis} {rows[top]} could be names or data; give "
            f"header={rows[top]} or header=0, or transpose=True if samples are in columns."
        )
    # A header may leave most columns unnamed, or be Na, for sodium.
    named = (
        i for i in reversed(above) if words[i] >= usual / 2 or words[i] > 1 or "na" in cells[i]
    )
    return next((i for i in named if not values[i]), None)


def _is_units(cells: np.ndarray, kinds: np.ndarray, numeric: np.ndarray) -> bool:
    if set(cells) <= {"", "-", "--", "–", "—"}:  # no column has a unit
        return True
    words = cells[numeric & (kinds == WORD)]
    if any(re.match(r"[<>≤≥]|[\d/]+$", word) for word in words):  # a first sample's <0.1 or 1/2
        return False
    unlabelled = (kinds[~numeric] != WORD).all()
    return any(map(IS_UNIT.fullmatch, words)) or (len(set(words)) > 1 and unlabelled)


def _count_footer(grid: pa.Table, rows: np.ndarray, numeric: np.ndarray, reading: Reading) -> int:
    """How many of the last rows are remarks."""
    n = min(len(grid) - 1, 20)
    if n < 1:
        return 0
    cells, kinds = _look(grid[-n:], reading)
    for count in range(n):
        row, kind = cells[-1 - count], kinds[-1 - count]
        j = int((kind != EMPTY).argmax())
        alone = (kind != EMPTY).sum() == 1 and kind[j] == WORD and j == 0 and numeric.any()
        apart = rows[-1 - count] - rows[-2 - count] > 1
        remark = VALUE not in kind and kind[j] == WORD and IS_REMARK.match(row[j])
        if not (remark or (alone and len(row) > 1 and (apart or numeric[j]))):
            return count
    return n


def _named(
    grid: pa.Table, names: list, units: list[str], headed: bool, reading: Reading
) -> pa.Table:
    """Pair names with columns, and refuse lines whose fields may have slipped."""
    columns, sep = [c for c in grid if c.null_count < len(c)], reading.separator
    if not columns:
        return grid
    names = [name for name in names if name is not None]
    if headed and sep:  # NumPy and MATLAB write the header as a comment
        if sep == " " and names[0] in ("#", "%") and len(names) > len(columns):
            names = names[1:]
        names[0] = names[0].removeprefix("# ")
    if headed and sep in (" ", "\t") and len(names) == len(columns) - 1:  # R's row names
        counted = columns[0][:LOOK].to_pylist() == [str(i + 1) for i in range(len(grid[:LOOK]))]
        names = ["", *names] if counted and _filled(columns[-1]).any() else names
    width = len(names) if headed else sum(c.null_count <= len(c) / 2 for c in columns)
    slipped = [_filled(column) for column in columns[width:]]
    if sep == " ":  # there is no telling which field a short line lacks
        slipped += [column.is_null().to_numpy() for column in grid.columns[:width]]
    if (wrong := np.flatnonzero(np.any(slipped, axis=0))).size:
        found = sum(column[int(wrong[0])].is_valid for column in columns)
        raise ValueError(
            f"Row {reading.rows[wrong[0]]} has {found} fields, not {width}; correct the row, or "
            "set separator= or header=."
        )
    columns = grid.columns[:width]
    if short := sum(column.null_count for column in columns[-1:]):
        first = reading.rows[pc.index(columns[-1].is_null(), True).as_py()]
        reading.notes.append(f"Rows that end early have blanks there: {short}, from row {first}.")
    kept = []
    for j, (name, column) in enumerate(zip(names, columns, strict=False)):
        share = 1 if name.strip() else _filled(column).mean()
        if headed and 0 < share < 0.5 and not "".join(names[j:]).strip():
            if sep:
                row = reading.rows[_filled(column).argmax()]
                raise ValueError(
                    f"Row {row} runs into column {j + 1}, which has no name; "
                    "name the column, or correct the row."
                )
            reading.notes.append(f"Left out column {j + 1}, which has no name and few values.")
        elif share:
            kept.append(j)
    names = clean_names([names[j] for j in kept], reading)
    reading.units = {name: units[j] for name, j in zip(names, kept, strict=True)}
    return pa.table([columns[j] for j in kept], names=names)
