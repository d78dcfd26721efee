"""The fitted model. Prediction, explanation, exports and the model file use nothing else."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from bpxp.backend import Array, to_numpy
from bpxp.common import checks
from bpxp.fitted import member, transforms
from bpxp.fitted.column import Column
from bpxp.fitted.intervals import Intervals, Separate
from bpxp.fitted.member import Member
from bpxp.fitted.schema import Matrix, Schema, pieces
from bpxp.fitted.transforms import Floored, Picked, Transform
from bpxp.jit import Engine
from bpxp.network import Network
from bpxp.nn.tasks import Classes, Task, Values, task_of

_CELLS_AT_ONCE = 1 << 21
_MIXTURES = 32


@dataclass(frozen=True)
class FittedModel:
    """A plain value, from raw columns to answers: what `describe()` returns.

    The answers are `scaling` of the sum, over every member's networks, of share times output.
    They are values in real units, or probabilities. Methods that take a matrix `x` want it as
    `schema.read` gives it.
    """

    schema: Schema
    members: tuple[Member, ...]
    scaling: Transform
    outputs: tuple[str, ...]  # the name of each answer
    task: Task
    intervals: Intervals | Separate | None = None

    @property
    def columns(self) -> tuple[Column, ...]:
        return self.schema.columns

    @property
    def n_weights(self) -> int:
        return sum(
            each.model.n_weights * int(np.count_nonzero(each.shares)) for each in self.members
        )

    @property
    def classes(self) -> tuple[Any, ...] | None:
        """The labels, if the task is to choose one."""
        task = self.task
        return tuple(np.asarray(task.labels).tolist()) if isinstance(task, Classes) else None

    def only(self, outputs: np.ndarray) -> FittedModel:
        """A regressor's, with just these answers and no intervals."""
        names = tuple(self.outputs[j] for j in outputs)
        return replace(self, scaling=self.scaling.only(outputs), outputs=names, intervals=None)

    def predict(self, X: Any) -> np.ndarray:
        """For the rows of a raw table: (rows, outputs) of values or of 0 and 1, or else labels."""
        return self.decide(self.answers(self.schema.read(X)))

    def decide(self, answers: np.ndarray) -> np.ndarray:
        decided = self.task.decide(answers, np)
        return np.asarray(self.task.labels)[decided] if isinstance(self.task, Classes) else decided

    def answers(
        self, x: Matrix, engine: Engine | None = None, use: member.Use = member.ONCE
    ) -> np.ndarray:
        """(rows, outputs)."""
        return transforms.apply([self.scaling], self._blend(x, engine, use), np)

    def interval(
        self, x: Matrix, coverage: float, engine: Engine | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """The lower and upper ends, each (rows, outputs), that hold this share of true values."""
        coverage = checks.number("coverage", coverage, "(0, 1)")
        y, half = self._with_widths(
            partial(self._intervals.half_width, coverage=coverage), x, engine
        )
        least: Any = self.task.least if isinstance(self.task, Values) else -np.inf
        if isinstance(self.scaling, Floored):
            least = np.minimum(self.scaling.floor, 0)
        return np.maximum(y - half, least), y + half

    def with_deviation(
        self, x: Matrix, engine: Engine | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """The answers, and the root mean square of the error to expect in each."""
        return self._with_widths(self._intervals.deviation, x, engine)

    @property
    def _intervals(self) -> Intervals | Separate:
        if self.intervals is None:
            raise ValueError(
                "Intervals need rows that the networks did not train on. Fit 8 or more "
                "rows with early_stopping=True, or give X_val and y_val, or call calibrate(X, y) "
                "on new rows."
            )
        return self.intervals

    def _with_widths(
        self, width: Callable[..., np.ndarray], x: Matrix, engine: Engine | None
    ) -> tuple[np.ndarray, np.ndarray]:
        y, step = self.answers(x, engine), max(1, _CELLS_AT_ONCE // x.shape[1])
        runs = zip(pieces(x, step), pieces(y, step), strict=True)
        return y, np.vstack([width(*run, self.schema) for run in runs])

    def beyond(self, x: np.ndarray) -> np.ndarray:
        """How far each cell is outside its training range, as a share of that range.

        It is infinite for a category that was not seen, and for a blank in a column that had none.
        """
        schema = self.schema
        never_blank = (schema.is_category | ~np.isnan(schema.ranges[:, 0])) & ~schema.had_blanks
        return np.where(np.isnan(x) & never_blank, np.inf, schema.beyond(x))

    def outside_range(self, x: Matrix) -> np.ndarray:
        """Whether each row has a cell that is `beyond` the training rows."""
        runs = pieces(x, _CELLS_AT_ONCE // x.shape[1])
        return np.hstack([self.beyond(run).any(axis=1) for run in runs])

    def gradients(self, x: Matrix, engine: Engine | None = None) -> np.ndarray:
        """Each answer's derivative by each column, (rows, outputs, columns); 0 for a category."""
        results = []
        for part in self._pieces(x):
            slopes = [transforms.slopes(each.inputs, part) for each in self.members]
            by_output = self._by_column(part, slopes, engine)[:, self.scaling.columns]
            outer = transforms.slopes([self.scaling], self._blend(part, engine))
            results.append(outer[..., None] * by_output)
        return np.concatenate(results)

    def importance(self, x: np.ndarray, engine: Engine | None = None) -> np.ndarray:
        """Like `influence`, but from setting each column's inputs to their means.

        That sees a step, which a gradient all but misses. It takes a pass for each column.
        """
        moved = np.zeros((x.shape[1], len(x), self.members[0].model.sizes[-1]))
        for each in self.members:
            z, owners = transforms.apply(each.inputs, x, np), transforms.sources(each.inputs)
            bare = replace(each, inputs=(Picked(np.arange(len(owners))),))
            usual = bare.blended(member.outputs, z, engine)
            for column in np.unique(owners):
                without = np.where(owners == column, z.mean(axis=0), z)
                moved[column] += bare.blended(member.outputs, without, engine) - usual
        return moved.std(axis=1).T

    def relevance(self, x: Matrix, engine: Engine | None = None) -> np.ndarray:
        """Each column's `influence` on all the outputs together.

        A backward pass for each of very many would cost their square. So random mixtures stand in
        for them, which keep a sum of squares on average (Hutchinson 1989).
        """
        model, outputs = self, self.members[0].model.sizes[-1]
        if outputs > _MIXTURES:
            signs = np.random.default_rng(0).choice([-1.0, 1.0], (_MIXTURES, outputs))
            members = tuple(each.mixed(signs / np.sqrt(_MIXTURES)) for each in self.members)
            model = replace(self, members=members)
        return np.linalg.norm(model.influence(x, engine), axis=0)

    def influence(self, x: Matrix, engine: Engine | None = None) -> np.ndarray:
        """How far each column moves each of the networks' outputs on these rows, as an RMS.

        The shape is (outputs, columns). To first order, an input moves them by its gradient
        times its departure from its mean.
        """

        def inputs(part: np.ndarray) -> list[np.ndarray]:
            return [transforms.apply(each.inputs, part, np) for each in self.members]

        sums = [[z.sum(axis=0) for z in inputs(part)] for part in self._pieces(x)]
        means = [sum(parts) / x.shape[0] for parts in zip(*sums, strict=True)]
        total = np.zeros((self.members[0].model.sizes[-1], x.shape[1]))
        for part in self._pieces(x):
            departures = [z - mean for z, mean in zip(inputs(part), means, strict=True)]
            total += np.square(self._by_column(part, departures, engine)).sum(axis=0)
        return np.sqrt(total / x.shape[0])

    def _blend(self, x: Matrix, engine: Engine | None, use: member.Use = member.ONCE) -> Array:
        return sum(each.blended(member.outputs, x, engine, use) for each in self.members)

    def _by_column(self, x: np.ndarray, factors: list[np.ndarray], engine: Engine | None) -> Array:
        """The gradient by each member's inputs, times their factors, summed for each column."""
        total = np.zeros((x.shape[1], self.members[0].model.sizes[-1], len(x)))
        for each, factor in zip(self.members, factors, strict=True):
            terms = each.blended(member.gradients, x, engine) * factor[:, None, :]
            np.add.at(total, transforms.sources(each.inputs), terms.T)
        return total.T

    def _pieces(self, x: Matrix) -> Iterator[np.ndarray]:
        widest = max(x.shape[1], *(each.model.sizes[0] for each in self.members))
        return pieces(x, _CELLS_AT_ONCE // (widest * self.members[0].model.sizes[-1]))


def describe(model: Any) -> FittedModel:
    """The fitted model of a `Network`, an estimator or a `bpxp.matlab` net."""
    if isinstance(model, Network):
        return _of_network(model)
    found = model.describe() if hasattr(model, "predict") and hasattr(model, "describe") else model
    if not isinstance(found, FittedModel):
        raise TypeError(
            "Expected a bpxp Network, MLPRegressor, MLPClassifier or bpxp.matlab model, not a "
            f"{type(model).__name__}. The model is the first argument."
        )
    return found


def _of_network(net: Network) -> FittedModel:
    """It takes numbers as they are, and gives the mean of its networks that did not diverge."""
    inputs, outputs = (np.arange(n) for n in (net.sizes[0], net.sizes[-1]))
    shares, counted = np.zeros(net.n_networks), net.learner.members("mean")
    shares[counted] = 1 / len(counted)
    return FittedModel(
        Schema.of_numbers([f"x{i + 1}" for i in inputs]),
        (Member((Picked(inputs),), net.model, to_numpy(net.flat_weights).copy(), shares),),
        Picked(outputs),
        tuple(f"y{i + 1}" for i in outputs),
        task_of(net.model, net.flat_targets),
    )
