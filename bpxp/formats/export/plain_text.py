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
from bpxp.fitted.transforms import Indicators, LookedUp, Picked, Rescaled, Scaled, Transform
from bpxp.formats.export.formula import OPERATORS, Dialect, Formula, calls
from bpxp.nn.activations import Softmax

_MOST_WEIGHTS = 5000
_FAR = 100  # standard deviations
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
        self.model, self.number, self.taken = (
            model,
            f"{{:.{digits}g}}".format,
            set(_FUNCTIONS.split()),
        )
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
        if all(map(_is_polynomial, model.members)):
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
        each = [
            f"{'-+'[bool(c > 0)]} {self.number(abs(c))}{'*' * bool(n)}{n}" for c, n in terms if c
        ]
        if len(each) == 1 and terms[-1][0] == 1 and terms[-1][1]:
            return terms[-1][1]
        return re.sub(r"^\+ |(?<=^-) ", "", " ".join(each)) or "0"

    def _entry(self, transform: Transform, i: int, source: str) -> str:
        if isinstance(transform, LookedUp):
            raise ValueError("An equation cannot hold a table of so many categories. Use export.")
        if isinstance(transform, Indicators):
            known, k = (
                self.model.columns[transform.columns[i]].categories,
                int(transform.category[i]),
            )
            return "0" if k < 0 else f"({source} == {json.dumps(known[k], ensure_ascii=False)})"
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
        for k, share in enumerate(member.shares):
            names = inputs
            for depth, (table, f) in enumerate(
                zip(tables, member.model.activations, strict=True), 1
            ):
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
        """Each output as a quadratic form in [1, the raw inputs and indicators]."""
        model, factors, forms = self.model, {"": 0}, []
        for member in model.members:
            entries = []
            for transform in member.inputs:
                for i, j in enumerate(transform.columns):
                    raw = (
                        self._entry(transform, i, self.inputs[j])
                        if isinstance(transform, Indicators)
                        else self.inputs[j]
                    )
                    centre, scale = (
                        (transform.centre[i], transform.scale[i])
                        if isinstance(transform, Scaled)
                        else (0, 1)
                    )
                    entries.append((factors.setdefault(raw, len(factors)), centre, scale))
            forms.append(entries)
        total = np.zeros((model.members[0].model.sizes[-1], len(factors), len(factors)))
        for member, entries in zip(model.members, forms, strict=True):
            to_inputs = np.zeros((1 + len(entries), len(factors)))
            to_inputs[0, 0] = 1
            for row, (factor, centre, scale) in zip(to_inputs[1:], entries, strict=True):
                row[[0, factor]] = -centre / scale, 1 / scale
            first, *last = member.model.split(member.weights.astype(float), np)
            sums = first @ to_inputs
            if last:
                total += np.einsum(
                    "k,kou,kui,kuj->oij", member.shares, last[0][..., 1:], sums, sums
                )
                total[:, 0, 0] += member.shares @ last[0][..., 0]
            else:
                total[:, 0] += np.tensordot(member.shares, sums, 1)
        if type(scaling := model.scaling) is Rescaled:
            total = total[scaling.columns] * scaling.scale[:, None, None]
            total[:, 0, 0] += scaling.offset
            self.scaling = Picked(np.arange(len(total)))
        total = np.triu(total + np.triu(total.mT, 1))
        names = list(factors)
        pairs = [
            (i, j)
            for i in range(len(names))
            for j in range(i, len(names))
            if "0" not in (names[i], names[j])
        ]
        return [
            self._sum([(form[i, j], f"{names[i]}*{names[j]}".strip("*")) for i, j in pairs])
            for form in total
        ]


def _is_polynomial(member: Member) -> bool:
    """Of at most the second degree, in inputs near enough to 0 that its terms keep their digits."""
    plain = all(
        type(t) in (Picked, Indicators)
        or (type(t) is Scaled and (abs(t.centre) < _FAR * abs(t.scale)).all())
        for t in member.inputs
    )
    return plain and [f.name for f in member.model.activations] in (
        ["linear"],
        ["square", "linear"],
    )
