"""A fitted model as one list of steps, which is all that an export sees.

The steps work on four vectors. `x` holds the raw inputs, in which a blank is NaN and text is the
index of its category, or `UNKNOWN`. `u` holds some networks' inputs, `total` the weighted sum of
the networks' outputs so far, and `y` the answers.
"""

from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np

from bpxp.fitted import Column, FittedModel, Member, cells
from bpxp.fitted.spelling import BLANKS
from bpxp.fitted.transforms import Transform
from bpxp.formats.export.formula import Formula
from bpxp.nn.activations import Softmax

BLANK = -1  # in a table of spellings, in place of an index
_CASES = str.lower, str.upper, str.title, str.capitalize
_USUAL_BLANKS = {"NA", "NaN", *BLANKS, *map(str.upper, BLANKS)} - {""}


@dataclass(frozen=True)
class Elementwise:
    """target[start + i] = formula(source[picks[i]], *entry i of each table, *the lists)."""

    name: str
    source: Literal["x", "total"]
    target: Literal["u", "y"]
    start: int  # the target's earlier entries are kept; at 0 it begins anew
    picks: np.ndarray
    formula: Formula
    tables: dict[str, np.ndarray]
    lists: dict[str, np.ndarray]

    def __len__(self) -> int:
        return len(self.picks)

    @property
    def table_names(self) -> list[str]:
        return [f"{self.name}_{name}" for name in self.tables]

    @property
    def list_names(self) -> list[str]:
        return [f"{self.name}_{name}" for name in self.lists]


@dataclass(frozen=True)
class Layer:
    """activation(bias + weights a), for each of some networks."""

    name: str
    table: np.ndarray  # (networks, units, 1 + inputs), with the bias in column 0
    activation: Formula | None  # None is the softmax

    @property
    def units(self) -> int:
        return self.table.shape[1]

    @property
    def inputs(self) -> int:
        return self.table.shape[2] - 1


@dataclass(frozen=True)
class Networks:
    """total += the sum, over these networks, of share * layers(u)."""

    name: str  # of the shares
    layers: list[Layer]
    shares: np.ndarray


@dataclass(frozen=True)
class Plan:
    name: str  # the file's, without its suffix
    dtype: str
    columns: tuple[Column, ...]
    steps: list[Elementwise | Networks]
    outputs: list[str]
    classes: list[Any] | None  # if any, there is an output for each

    @property
    def layers(self) -> list[Layer]:
        return [layer for step in self.steps if isinstance(step, Networks) for layer in step.layers]

    @property
    def tables(self) -> dict[str, np.ndarray]:
        """Every table by its name in source code. Positions are the only integers."""
        found: dict[str, np.ndarray] = {}
        for step in self.steps:
            if isinstance(step, Networks):
                found |= {layer.name: layer.table for layer in step.layers}
                found[step.name] = step.shares
            else:
                own = {"picks": step.picks} | step.tables | step.lists
                found |= {f"{step.name}_{name}": table for name, table in own.items()}
        return found

    @property
    def categories(self) -> dict[int, list[Any]]:
        """Those of each column that has categories, by its position."""
        numbered = enumerate(self.columns)
        return {i: list(map(plain, c.categories)) for i, c in numbered if c.kind == "category"}

    def other_spellings(self) -> dict[int, dict[str, int]]:
        """What else the model reads as each category's index, or as `BLANK`: the usual cases."""
        found = {}
        for i, categories in self.categories.items():
            words = [c for c in categories if isinstance(c, str)]
            typed = {case(word) for word in words for case in _CASES} | _USUAL_BLANKS
            texts = sorted(typed - set(map(str, categories)))
            codes = np.nan_to_num(cells.read(np.array(texts, object), self.columns[i]), nan=BLANK)
            pairs = zip(texts, codes.astype(int).tolist(), strict=True)
            found[i] = {text: code for text, code in pairs if code != cells.UNKNOWN}
        return found

    def spellings(self) -> dict[int, dict[str, int]]:
        """Every text with its index, for a format that knows categories by their spelling alone."""
        texts = {i: list(map(str, each)) for i, each in self.categories.items()}
        for i, each in texts.items():
            if len(set(each)) < len(each):
                raise ValueError(
                    f"Column {self.columns[i].name!r} holds {max(each, key=each.count)} both as "
                    "text and not, and this format cannot tell the two apart. Fit with the column "
                    "as text, or export to .py or .m."
                )
        others = self.other_spellings()
        return {i: {t: j for j, t in enumerate(each)} | others[i] for i, each in texts.items()}

    def limit(self, suffix: str, most: int) -> None:
        count = sum(layer.table.size for layer in self.layers)
        if count > most:
            raise ValueError(
                f"A {suffix} export holds at most {most:,} weights, and this model has {count:,}. "
                "Make a small one with bpxp.compress, or choose another format."
            )


def lower(model: FittedModel, name: str, dtype: str) -> Plan:
    steps: list[Elementwise | Networks] = []
    for i, member in enumerate(model.members, 1):
        prefix, start = f"g{i}_" if len(model.members) > 1 else "", 0
        for j, transform in enumerate(member.inputs, 1):
            steps.append(Elementwise(f"{prefix}input{j}", "x", "u", start, *_recorded(transform)))
            start += len(transform.columns)
        steps.append(_networks(member.only(member.shares > 0), prefix))
    steps.append(Elementwise("output", "total", "y", 0, *_recorded(model.scaling)))

    labels, outputs = None, list(model.outputs)
    if model.classes and len(model.classes) == len(outputs):
        labels = list(map(plain, model.classes))
        outputs = [f"P({label})" for label in labels]
    plan = Plan(name, dtype, model.columns, steps, outputs, labels)
    if not all(np.all(abs(table) <= np.finfo(dtype).max) for table in plan.tables.values()):
        raise ValueError(f"This model holds numbers that are not finite in {dtype}.")
    return plan


def plain(label: Any) -> bool | int | float | str:
    """A label or category as a number if it is one, and else as text."""
    value = label.item() if isinstance(label, np.number | np.bool_ | np.str_) else label
    return value if type(value) in (bool, int, float) else str(value)


def _networks(member: Member, prefix: str) -> Networks:
    model, layers = member.model, []
    tables = model.split(member.weights.astype(float), np)
    for i, (table, f) in enumerate(zip(tables, model.activations, strict=True), 1):
        formula = None if isinstance(f, Softmax) else Formula(f"the activation {f}", f.value)
        layers.append(Layer(f"{prefix}layer{i}", table, formula))
    return Networks(f"{prefix}shares", layers, member.shares)


def _recorded(transform: Transform) -> tuple[np.ndarray, Formula, dict[str, Any], dict[str, Any]]:
    names = [*transform.tables, *transform.lists]

    def value(x: Any, *rest: Any) -> Any:
        *entries, xp = rest
        return replace(transform, **dict(zip(names, entries, strict=True))).value(x, xp)

    formula = Formula(type(transform).__name__, value, 1 + len(names))
    return transform.columns, formula, transform.tables, transform.lists
