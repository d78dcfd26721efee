"""A small model as plain text, which reads the same in a paper, Python, MATLAB or C."""

import json
import keyword
import re
import unicodedata
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from bpxp.fitted import FittedModel, Member, describe
from bpxp.fitted.transforms import Indicators, LookedUp, Picked, Rescaled, Transform
from bpxp.formats.export.formula import OPERATORS, Dialect, Formula, calls
from bpxp.formats.export.polynomial import is_polynomial, quadratic_forms
from bpxp.nn.activations import Softmax

_MOST_WEIGHTS = 5000
_FUNCTIONS = "sqrt exp log tanh sin cos tan atan sinh cosh floor ceil abs"


def equation(model: Any, digits: int = 8) -> str:
    """One assignment a line, from the raw inputs to the answers, with so many significant digits.

    A plane or a quadratic surface is multiplied out as a polynomial. A comparison counts as 1 or 0,
    a date is days since 1970, and no input may be blank. Names keep only their ASCII letters and
    digits. For a model of over 5,000 weights, `compress` it first.

    Examples
    --------
    >>> x = np.linspace(0, 10, 15)[:, None]
    >>> print(bpxp.equation(bpxp.MLPRegressor().fit(x, 5 - (x[:, 0] - 3) ** 2), digits=4))
    y = -4 + 6*x0 - 1*x0*x0
    """
    fitted = describe(model)
    if fitted.n_weights > _MOST_WEIGHTS:
        raise ValueError(
            f"This model has {fitted.n_weights:,} weights; an equation, at most {_MOST_WEIGHTS:,}. "
            "Make a small one with bpxp.compress(model, X)."
        )
    return "\n".join(_Writer(fitted, digits).lines())


class _Complete:
    """A namespace in which nothing is blank."""

    def __init__(self, xp: Any) -> None:
        self.xp = xp

    def __getattr__(self, name: str) -> Any:
        return getattr(self.xp, name)

    def isnan(self, x: Any) -> bool:
        return False

    def where(self, condition: Any, x: Any, y: Any) -> Any:
        return y if condition is False else self.xp.where(condition, x, y)


class _Writer:
    def __init__(self, model: FittedModel, digits: int) -> None:
        self.model = model
        self.number = f"{{:.{digits}g}}".format
        self.taken = set(_FUNCTIONS.split())
        self.scaling = model.scaling  # which a polynomial takes into itself
        self.inputs = [self._name(c.name, f"x{i}") for i, c in enumerate(model.columns)]
        self.outputs = [self._name(f"P_{n}" if model.classes else n, "y") for n in model.outputs]
        choice = {"where": "(({0})*{y} + (1 - ({0}))*({2}))"}
        # Centres keep every digit, since a large one would lose the input's own.
        self.dialect = Dialect(
            OPERATORS, calls("@({})", _FUNCTIONS) | choice, "inf", "{:.15g}".format
        )

    def _name(self, text: str, stem: str = "v") -> str:
        name = re.sub(r"[^A-Za-z0-9]+", "_", unicodedata.normalize("NFKD", text)).strip("_")
        name = name if name[:1].isalpha() else stem + name
        while name in self.taken or keyword.iskeyword(name):
            name += "_"
        self.taken.add(name)
        return name

    def lines(self) -> Iterator[str]:
        model = self.model
        if all(map(is_polynomial, model.members)):
            sums = self._polynomials()
        else:
            terms: list[list[tuple[float, str]]] = [
                [] for _ in range(model.members[0].model.sizes[-1])
            ]
            for member in model.members:
                yield from self._member(member.only(member.shares > 0), terms)
            sums = [self._sum(each) for each in terms]
        scaling = self.scaling
        for i, name in enumerate(self.outputs):
            total = sums[scaling.columns[i]]
            if type(scaling) is not Picked and " " in total:
                yield f"{(short := self._name('s'))} = {total}"
                total = short
            yield f"{name} = {self._entry(scaling, i, total)}"

    def _sum(self, terms: Sequence[tuple[float, str]]) -> str:
        """Of coefficients times names, where the constant's name is empty."""
        each = [f"{'-+'[bool(c > 0)]} {self.number(abs(c))}*{n}".rstrip("*") for c, n in terms if c]
        if len(each) == 1 and terms[-1][0] == 1 and terms[-1][1]:
            return terms[-1][1]
        return re.sub(r"^\+ |(?<=^-) ", "", " ".join(each)) or "0"

    def _entry(self, transform: Transform, i: int, source: str) -> str:
        if isinstance(transform, LookedUp):
            raise ValueError("An equation cannot hold a table of so many categories. Use export.")
        if isinstance(transform, Indicators):
            return self._indicator(transform.columns[i], int(transform.category[i]))
        numbers: dict[str, Any] = {key: float(table[i]) for key, table in transform.tables.items()}
        entry = replace(transform, **numbers)
        formula = Formula(type(transform).__name__, lambda x, xp: entry.value(x, _Complete(xp)))
        return self.dialect.print(formula, [source])

    def _entries(self, member: Member) -> list[str]:
        each = ((t, i, self.inputs[j]) for t in member.inputs for i, j in enumerate(t.columns))
        return [self._entry(*entry) for entry in each]

    def _member(self, member: Member, terms: list[list[tuple[float, str]]]) -> Iterator[str]:
        inputs = []
        for i, text in enumerate(self._entries(member), 1):
            inputs.append(text if text in (*self.inputs, "0") else self._name(f"z{i}"))
            if inputs[-1] != text:
                yield f"{inputs[-1]} = {text}"
        tables = member.model.split(member.weights.astype(float), np)
        layers = list(zip(tables, member.model.activations, strict=True))
        for k, share in enumerate(member.shares):
            names = inputs
            for depth, (table, f) in enumerate(layers, 1):
                sums = [
                    self._sum([(c, n) for c, n in zip(row, ["", *names], strict=True) if n != "0"])
                    for row in table[k]
                ]
                names = [self._name(f"h{depth}_{i + 1}") for i in range(len(sums))]
                yield from self._layer(names, sums, f)
            for own, name in zip(terms, names, strict=True):
                own.append((share, name))

    def _layer(self, names: list[str], sums: list[str], f: Any) -> Iterator[str]:
        if isinstance(f, Softmax):
            yield from (f"{name} = exp({text})" for name, text in zip(names, sums, strict=True))
            yield f"{(total := self._name('total'))} = {' + '.join(names)}"
            yield from (f"{name} = {name} / {total}" for name in names)
            return
        apply = partial(self.dialect.print, Formula(f"the activation {f}", f.value))
        for name, text in zip(names, sums, strict=True):
            if re.fullmatch(r"@|\w+\(@\)", apply(["@"])):
                yield f"{name} = {apply([text])}"
            else:
                yield from (f"{name} = {text}", f"{name} = {apply([name])}")

    def _polynomials(self) -> list[str]:
        factors, forms = quadratic_forms(self.model)
        if type(scaling := self.scaling) is Rescaled:
            forms = forms[scaling.columns] * scaling.scale[:, None, None]
            forms[:, 0, 0] += scaling.offset
            self.scaling = Picked(np.arange(len(forms)))
        names = ["", *(self.inputs[j] if k is None else self._indicator(j, k) for j, k in factors)]
        used = [i for i, name in enumerate(names) if name != "0"]
        products = {(i, j): f"{names[i]}*{names[j]}".strip("*") for i in used for j in used}
        return [self._sum([(form[ij], text) for ij, text in products.items()]) for form in forms]

    def _indicator(self, column: int, category: int) -> str:
        """That of a blank is always 0."""
        if category < 0:
            return "0"
        label = json.dumps(self.model.columns[column].categories[category], ensure_ascii=False)
        return f"({self.inputs[column]} == {label})"
