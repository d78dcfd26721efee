"""A `Description` reduced to the two steps that every format writes: transforms and layers.

The raw inputs are one vector of numbers. In it a blank is NaN, and text is the index of its
category, or `UNKNOWN`.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from bpxp.backend import to_numpy
from bpxp.description import Column, Description, Indicators, Member, Scaled
from bpxp.formats.export.formula import Formula
from bpxp.network import Network
from bpxp.nn.activations import Softmax

UNKNOWN = -2


@dataclass(frozen=True)
class Transform:
    """Entry i is formula(source[picks[i]], *entry i of each table)."""

    name: str
    picks: np.ndarray
    formula: Formula
    tables: dict[str, np.ndarray]

    def __len__(self) -> int:
        return len(self.picks)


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
class Group:
    """Networks of one shape, which read these transforms of the raw inputs end to end."""

    name: str
    inputs: list[Transform]
    layers: list[Layer]
    shares: np.ndarray


@dataclass(frozen=True)
class Plan:
    """The answers are a transform of the sum, over all networks, of share * output."""

    name: str  # the file's, without its suffix
    dtype: str
    columns: tuple[Column, ...]
    groups: list[Group]
    answer: Transform
    outputs: list[str]
    classes: list[Any] | None  # if any, there is an output for each

    @property
    def categories(self) -> dict[int, list[Any]]:
        """Those of each column that has categories, by its position."""
        numbered = enumerate(self.columns)
        return {i: list(map(plain, c.categories)) for i, c in numbered if c.kind == "category"}

    def category_texts(self) -> dict[int, list[str]]:
        """The `categories`, for a format that knows them by their spelling alone."""
        texts = {i: list(map(str, each)) for i, each in self.categories.items()}
        for i, each in texts.items():
            if len(set(each)) < len(each):
                raise ValueError(
                    f"Column {self.columns[i].name!r} holds {max(each, key=each.count)} both as "
                    "text and not, and this format cannot tell the two apart. Fit with the column "
                    "as text, or export to .py or .m."
                )
        return texts

    @property
    def width(self) -> int:
        """Of a network's output."""
        return self.groups[0].layers[-1].units

    def limit(self, suffix: str, most: int) -> None:
        count = sum(layer.table.size for group in self.groups for layer in group.layers)
        if count > most:
            raise ValueError(
                f"A {suffix} export holds at most {most:,} weights, and this model has {count:,}. "
                "Use a smaller n_networks or fewer hidden units, or choose another format."
            )


def describe_network(net: Network) -> Description:
    """A network takes numbers as they are, and gives the mean of its networks' outputs."""
    n, m = net.sizes[0], net.sizes[-1]
    w = to_numpy(net.learner.w)[net.learner.members("mean")].astype(float)
    inputs = Scaled(np.arange(n), np.zeros(n), np.ones(n))
    member = Member((inputs,), net.model, w, np.full(len(w), 1 / len(w)))
    labelled = isinstance(net.model.output, Softmax) or (
        net.model.loss.link == "sigmoid" and net.flat_targets and m > 1
    )
    return Description(
        tuple(Column(f"x{i + 1}") for i in range(n)),
        (member,),
        tuple(f"y{i + 1}" for i in range(m)),
        np.zeros(m),
        np.ones(m),
        tuple(range(m)) if labelled else None,
    )


def lower(description: Description, name: str, dtype: str) -> Plan:
    members, classes = description.members, description.classes
    groups = [_group(m, f"g{i + 1}_" * (len(members) > 1)) for i, m in enumerate(members)]
    picks = np.arange(members[0].model.sizes[-1])
    offset, scale = (
        np.broadcast_to(a, picks.shape) for a in (description.offset, description.scale)
    )
    if classes is not None and len(picks) == 1:  # the other class has 1 - p
        picks, offset, scale = np.zeros(2, int), np.r_[1 - offset, offset], np.r_[-scale, scale]
    formula = Formula("the output", lambda y, offset, scale, xp: offset + scale * y, 3)
    answer = Transform("output", picks, formula, {"offset": offset, "scale": scale})
    if not np.any(offset) and np.all(scale == 1):
        answer = Transform("output", picks, Formula("the output", lambda y, xp: y), {})

    labels = None if classes is None else [plain(label) for label in classes]
    outputs = description.outputs if labels is None else [f"P({label})" for label in labels]
    tables = [t for g in groups for step in (*g.inputs, answer) for t in step.tables.values()]
    for table in tables + [member.weights for member in members]:
        if not np.all(np.abs(table) <= np.finfo(dtype).max):
            raise ValueError(f"This model holds numbers that are not finite in {dtype}.")
    return Plan(name, dtype, description.columns, groups, answer, list(map(str, outputs)), labels)


def plain(label: Any) -> bool | int | float | str:
    """A label or category as a number if it is one, and else as text."""
    value = label.item() if isinstance(label, np.number | np.bool_ | np.str_) else label
    return value if type(value) in (bool, int, float) else str(value)


def _group(member: Member, prefix: str) -> Group:
    blocks = [block for block in member.inputs if len(block.columns)]
    inputs = [
        _scaled(block, name) if isinstance(block, Scaled) else _indicators(block, name)
        for name, block in ((f"{prefix}input{i}", block) for i, block in enumerate(blocks, 1))
    ]
    model, layers = member.model, []
    for i, (table, f) in enumerate(
        zip(model.split(member.weights, np), model.activations, strict=True), 1
    ):
        formula = None if isinstance(f, Softmax) else Formula(f"the activation {f}", f.value)
        layers.append(Layer(f"{prefix}layer{i}", table, formula))
    return Group(f"{prefix}shares", inputs, layers, np.asarray(member.shares, float))


def _scaled(block: Scaled, name: str) -> Transform:
    """Centring stays a step of its own: folded into a bias, a large offset would lose digits."""
    tables = {} if block.fill is None else {"fill": block.fill}
    if np.any(block.centre) or np.any(block.scale != 1):
        tables |= {"centre": block.centre, "scale": block.scale}
    names = [f"p{i + 1}" for i in range(len(block.parameters))]
    tables |= dict(zip(names, block.parameters, strict=True))

    def transform(x: Any, *rest: Any) -> Any:
        given, xp = dict(zip(tables, rest, strict=False)), rest[-1]
        x = xp.where(xp.isnan(x), given["fill"], x) if "fill" in given else x
        z = (x - given["centre"]) / given["scale"] if "centre" in given else x
        return block.function(z, *(given[p] for p in names), xp) if block.function else z

    formula = Formula("the scaling of the inputs", transform, 1 + len(tables))
    return Transform(
        name, block.columns, formula, {k: np.asarray(t, float) for k, t in tables.items()}
    )


def _indicators(block: Indicators, name: str) -> Transform:
    def indicator(x: Any, category: Any, xp: Any) -> Any:
        blank = xp.where(category < 0, 1.0, 0.0)
        return xp.where(xp.isnan(x), blank, xp.where((category >= 0) & (x == category), 1.0, 0.0))

    tables = {"category": np.asarray(block.categories, float)}
    return Transform(name, block.columns, Formula("an indicator", indicator, 2), tables)
