"""A workbook of live formulas. One row holds a whole prediction, so it can be filled down."""

import io
import re
from collections.abc import Iterable
from functools import cached_property
from typing import Any

import numpy as np
from openpyxl import Workbook
from openpyxl.styles import Font, PatternFill
from openpyxl.utils import get_column_letter as letter

from bpxp.formats.export.formula import OPERATORS, Dialect
from bpxp.formats.export.plan import BLANK, Elementwise, Layer, Networks, Plan, plain

MAX_WEIGHTS = 250_000
MAX_COLUMNS, MAX_FORMULA = 16_384, 8_192  # Excel's own limits

# #N/A plays the part of NaN. A spreadsheet has no infinity, so EXP is held just short of it.
_DIALECT = Dialect(
    OPERATORS | {"equal": "=", "not_equal": "<>"},
    {f: f"{f.upper()}({{}})" for f in ["abs", "sqrt", "tanh", "sin", "cos", "tan", "atan", "not"]}
    | {"exp": "EXP(MIN({}, 709))", "log": "LN({})", "floor": "INT({})", "pow": "POWER({}, {})"}
    | {"where": "IF({}, {}, {})", "bitwise_and": "AND({}, {})", "bitwise_or": "OR({}, {})"}
    | {"isnan": "ISNA({})", "take": "INDEX({0}, 1 + {y})"},
    "1E+307",
    lambda value: repr(value).upper().removesuffix(".0"),
)


class _Book:
    """The sheet "Predict" has the inputs, the answers and then the steps. "Tables" has the rest."""

    def __init__(self, plan: Plan) -> None:
        self.book = Workbook()
        self.sheet, self.tables = self.book.active, self.book.create_sheet("Tables")
        self.sheet.title, self.sheet.freeze_panes = "Predict", "A2"
        self.tables.column_dimensions["A"].width = 34
        self.plan, self.column, self.row = plan, 1, 0

    def cells(self, titles: Iterable[str], formulas: Iterable[str]) -> list[str]:
        """Fill the next columns of the prediction's row, and return their addresses."""
        addresses = []
        for title, formula in zip(titles, formulas, strict=True):
            if self.column > MAX_COLUMNS or len(formula) >= MAX_FORMULA:
                raise ValueError(
                    f"A .xlsx sheet has {MAX_COLUMNS:,} columns, and formulas of {MAX_FORMULA:,} "
                    f"characters, too few for {title!r}. Each unit takes two columns: fit fewer "
                    "or smaller networks, or choose another format."
                )
            _put(self.sheet.cell(1, self.column), title).font = Font(bold=True)
            self.sheet.cell(2, self.column, f"={formula}")
            self.sheet.column_dimensions[letter(self.column)].width = 16
            addresses.append(f"{letter(self.column)}2")
            self.column += 1
        return addresses

    def steps(self, name: str, formulas: list[str]) -> list[str]:
        return self.cells((f"{name} {i + 1}" for i in range(len(formulas))), formulas)

    def table(self, title: str, values: Iterable[Any]) -> list[str]:
        """Fill the next row of "Tables", and return its values' addresses."""
        self.row += 1
        cells = [_put(self.tables.cell(self.row, i), v) for i, v in enumerate([title, *values], 1)]
        return [f"Tables!${letter(cell.column)}${self.row}" for cell in cells[1:]]

    @cached_property
    def spellings(self) -> dict[int, dict[str, int]]:
        return self.plan.spellings()

    def listing(self, title: str, values: Iterable[Any]) -> str:
        """A list down a column of "Tables", as a range."""
        return _span([self.table(title, [value])[0] for value in values])

    def number(self, i: int, cell: str) -> str:
        """The formula that reads a raw input. Text in a numeric column gives #VALUE!."""
        column = self.plan.columns[i]
        if column.kind == "category":
            return self.category(column.name, self.spellings[i], cell)
        value = f"{cell} - DATE(1970, 1, 1)" if column.kind == "date" else f"{cell} + 0"
        return f'IF({cell} = "", NA(), {value})'

    def category(self, name: str, spellings: dict[str, int], cell: str) -> str:
        """EXACT, as MATCH ignores case and takes * for a wildcard. No match leaves `UNKNOWN`."""
        known = self.listing(f"category of {name}", spellings or [""])
        codes = self.listing(f"index of {name}", list(spellings.values()) or [BLANK])
        tidy = all(text == text.strip(" ") and "  " not in text for text in spellings)
        text = f"TRIM({cell})" if tidy else f'{cell} & ""'
        index = f'SUMPRODUCT(EXACT({known} & "", {text}) * ({codes} + 2)) - 2'
        return f'IF(OR({text} = "", {index} = {BLANK}), NA(), {index})'

    def transform(self, step: Elementwise, source: list[str]) -> list[str]:
        tables = [self.table(f"{step.name} {name}", t.tolist()) for name, t in step.tables.items()]
        each = zip([source[i] for i in step.picks], *tables, strict=True)
        lists = [self.listing(f"{step.name} {name}", v.tolist()) for name, v in step.lists.items()]
        return [_DIALECT.print(step.formula, [*variables, *lists]) for variables in each]

    def layer(self, layer: Layer, k: int, source: list[str]) -> list[str]:
        name, sums = f"network{k + 1} {layer.name}", []
        for i, row in enumerate(layer.table[k].tolist()):
            bias, *weights = self.table(f"{name} unit {i + 1}: bias, weights", row)
            sums.append(f"{bias} + SUMPRODUCT({_span(weights)}, {_span(source)})")
        z = self.steps(f"{name} sum", sums)
        if layer.activation is None:
            e = self.steps(f"{name} exp", [f"EXP(MAX({c} - MAX({_span(z)}), -700))" for c in z])
            return self.steps(f"{name} unit", [f"{cell} / SUM({_span(e)})" for cell in e])
        if layer.activation.is_identity:
            return z
        return self.steps(f"{name} unit", [_DIALECT.print(layer.activation, [cell]) for cell in z])

    def networks(self, step: Networks, u: list[str], total: list[str]) -> list[str]:
        """Add each network's share to the running total."""
        for k, share in enumerate(self.table(step.name, step.shares.tolist())):
            a = u
            for layer in step.layers:
                a = self.layer(layer, k, a)
            terms = [f"{before} + {share} * {cell}" for before, cell in zip(total, a, strict=True)]
            total = self.steps("total", terms)
        return total


def write(plan: Plan) -> bytes:
    plan.limit(".xlsx", MAX_WEIGHTS)
    book, names = _Book(plan), [str(column.name) for column in plan.columns]
    raw = book.cells(names, ["0"] * len(names))
    for cell, column, example in zip(raw, plan.columns, _example(plan), strict=True):
        _put(book.sheet[cell], example).fill = PatternFill("solid", fgColor="FFF2CC")
        book.sheet[cell].number_format = "yyyy-mm-dd" if column.kind == "date" else "General"

    first_answer = book.column
    book.column += len(plan.outputs) + bool(plan.classes) + 1  # and a gap before the steps
    x = book.steps("number", [book.number(i, cell) for i, cell in enumerate(raw)])
    u, total = list[str](), ["0"] * plan.layers[-1].units
    for step in plan.steps:
        if isinstance(step, Networks):
            total = book.networks(step, u, total)
        elif step.target == "u":
            u = u[: step.start] + book.steps(step.name, book.transform(step, x))
        else:
            book.column = first_answer
            y = _span(book.cells(plan.outputs, book.transform(step, total)))
    if plan.classes:
        book.cells(
            ["class"], [f"INDEX({book.listing('class', plan.classes)}, MATCH(MAX({y}), {y}, 0))"]
        )
    file = io.BytesIO()
    book.book.save(file)
    return file.getvalue()


def _example(plan: Plan) -> list[Any]:
    """A row to start from: each column's centre, or its first category."""
    row = np.zeros(len(plan.columns))
    for step in plan.steps[::-1]:
        if isinstance(step, Elementwise) and step.source == "x":
            row[step.picks] = step.tables.get("centre", step.tables.get("fill", row[step.picks]))
    row += [25569 * (column.kind == "date") for column in plan.columns]  # 1970, as a serial day
    return [
        next(iter(c.categories), value) for c, value in zip(plan.columns, row.tolist(), strict=True)
    ]


def _span(cells: list[str]) -> str:
    return f"{cells[0]}:{cells[-1].removeprefix('Tables!')}"


def _put(cell: Any, value: Any) -> Any:
    """Text stays text, even if it starts with =. What XML cannot hold is written _xHHHH_."""
    value = str(value) if value in (np.inf, -np.inf) else plain(value)
    if not isinstance(value, str):
        cell.value = value
        return cell
    awkward = r"[\x00-\x08\x0b-\x1f\ufffe\uffff]|_(?=x[0-9A-Fa-f]{4}_)"
    cell.value = re.sub(awkward, lambda m: f"_x{ord(m[0]):04X}_", value)
    cell.data_type, cell.quotePrefix = "s", value.startswith(("=", "+", "-", "@"))
    return cell
