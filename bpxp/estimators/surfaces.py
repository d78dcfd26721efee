"""Response surfaces for few rows: a plane, a quadratic or Kriging, whichever the evidence favours.

Each is a network whose hidden layer is fixed by a prior, and whose output layer is then solved for.
So it learns from every row, and its error on a row that is left out has a closed form.
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from bpxp.data.arrays import some_rows
from bpxp.estimators.evidence import Tuned, tune
from bpxp.evaluation.rows import Rows, labels_of
from bpxp.evaluation.splits import Folds, Split
from bpxp.fitted import transforms
from bpxp.fitted.inputs import Summary, moments, scale_for
from bpxp.fitted.intervals import Posterior
from bpxp.fitted.kernels import Bumps, Gaussians, Products, Slopes, Term
from bpxp.fitted.process import Process
from bpxp.fitted.transforms import Transform
from bpxp.training.stopping import Deadline

_FIRST_NOISE = 0.02  # of the variance, where the search for it starts
# The search for a prior uses at most so many rows, as its cost is their cube. With more, a few
# steps on all of them finish it.
_ROWS_TO_SEARCH, _STEPS_TO_FINISH = 240, 20
_MOST_PRIORS = 4  # more outputs than this share priors with their neighbours
_MOST_FOR_WAVES = 2  # inputs; along more, few rows cannot follow many waves
_MOST_FOR_PRODUCTS, _MOST_FOR_BUMPS, _MOST_FOR_GAUSSIANS = 32, 32, 512  # inputs, to bound weights
# In the log of the evidence. Logs must earn their place, since few rows can favour them by luck.
# And a surface that is so near the best could win on other rows, so the test lets it try.
_ODDS_AGAINST_LOGS, _NEAR = 5.0, 8.0
# Whoever sets several factors at three to five levels expects the response to bend.
_DESIGN_LEVELS, _ODDS_FOR_A_BEND = 5, 3.0
_ODDS_A_PRIOR = 0.7  # what tuning a prior for each column gains when they are in truth alike


class Kind(NamedTuple):
    name: str
    odds_against: float  # as a log: tuning a prior flatters the evidence for a flexible one
    starts: Callable[[int], list[tuple[Term, ...]]]  # for the search, given the number of inputs
    alike: bool = False  # whether all the inputs have one prior


def _alike(inputs: int, *values: float) -> np.ndarray:
    """A term's logs, with the same values for every input."""
    return np.log(np.outer(values, np.ones(inputs)))


def _planes(d: int) -> list[tuple[Term, ...]]:
    return [(Slopes(_alike(d, 1 / d)),)]


def _quadratics(d: int) -> list[tuple[Term, ...]]:
    terms = Slopes(_alike(d, 1 / d)), Products(_alike(d, 0.2 / d, 0.5 / d))
    return [terms] if d <= _MOST_FOR_PRODUCTS else []


def _smooth_functions(d: int) -> list[tuple[Term, ...]]:
    """A gentle one and a wiggly one, since the evidence often has a peak near each."""
    gentle = Gaussians(_alike(d, 0.08 / d)), Bumps(_alike(d, 0.15 / d, 0.13))
    wiggly = Gaussians(_alike(d, 1 / d)), Bumps(_alike(d, 0.15 / d, 1.6))
    if d <= _MOST_FOR_WAVES:
        return [gentle, wiggly, (Gaussians(_alike(d, 10)), Bumps(_alike(d, 0.01, 1.6)))]
    if d <= _MOST_FOR_BUMPS:
        return [gentle, wiggly]
    return [gentle[:1]] if d <= _MOST_FOR_GAUSSIANS else []


KINDS = (
    Kind("linear", 0.0, _planes, alike=True),  # ridge regression
    Kind("linear", 0.0, _planes),
    Kind("quadratic", 3.0, _quadratics),
    Kind("kriging", 5.0, _smooth_functions),
)


class Logs(NamedTuple):
    """The targets' standardised logs v, where a target in real units is exp(mean + deviation v)."""

    mean: np.ndarray
    deviation: np.ndarray
    scaling: Any  # from the networks' outputs to real units


@dataclass(frozen=True)
class Surface:
    """One kind of surface on some inputs, tuned to some rows."""

    kind: Kind
    inputs: tuple[Transform, ...]
    ties: np.ndarray  # a label for each input: those of one column share their prior
    values: np.ndarray  # that it is fitted to: the scaled targets of every row, or their `logs`
    logs: Logs | None
    blocks: list[np.ndarray]  # of outputs that share a prior
    starts: list[list[Process]]  # for each block, on every row: where the search for it may begin
    handicap: float  # on the cost
    rows: np.ndarray | None = None
    tuned: tuple[Tuned, ...] = ()  # for each block

    def tuned_to(self, rows: np.ndarray, steps: int, deadline: Deadline | None) -> Surface:
        best, starts = [], []
        for block, each in zip(self.blocks, self.starts, strict=True):
            t = self.values[np.ix_(rows, block)]
            found = [tune(start.only(rows), self.ties, t, steps, deadline) for start in each]
            best.append(min(found, key=lambda tuned: tuned.cost))
            near = [tuned.cost < best[-1].cost + _NEAR for tuned in found]
            starts.append([start for start, is_near in zip(each, near, strict=True) if is_near])
        return replace(self, starts=starts, rows=rows, tuned=tuple(best))

    def refined(self, rows: np.ndarray, steps: int, deadline: Deadline | None) -> Surface:
        """Tuned to more rows, going on from its present priors."""
        starts = [[process] for process in self._on_every_row]
        return replace(
            replace(self, starts=starts).tuned_to(rows, steps, deadline), starts=self.starts
        )

    @cached_property
    def _on_every_row(self) -> list[Process]:
        pairs = zip(self.starts, (own.process for own in self.tuned), strict=True)
        return [replace(whole[0], terms=own.terms, noise=own.noise) for whole, own in pairs]

    @property
    def cost(self) -> float:
        """Minus the log of its odds. For logs, the Jacobian puts that on the targets' own scale."""
        cost = self.handicap + sum(each.cost for each in self.tuned)
        if logs := self.logs:
            stretch = logs.mean + np.log(logs.deviation / logs.scaling.scale)
            cost += (len(self.tuned[0].process.z) - 1) * stretch.sum()
        return cost

    @cached_property
    def solved(self) -> list[tuple[Process, np.ndarray]]:
        """Each block's process, and the values at its rows."""
        t = self.values[self.rows]
        return [(own.process, t[:, b]) for b, own in zip(self.blocks, self.tuned, strict=True)]

    @cached_property
    def smearing(self) -> np.ndarray:
        """What to add to a fitted log, so that its exponential is the mean (Duan 1983)."""
        assert self.logs is not None
        residuals = np.hstack([t - process.mean(t, process.z) for process, t in self.solved])
        ratios = np.exp(self.logs.deviation * residuals)
        return np.log(np.average(ratios, axis=0, weights=self.tuned[0].process.weight))

    def at_held_rows(self, split: Split, singly: bool) -> tuple[np.ndarray, np.ndarray]:
        """Its outputs and their variances: from all the other rows, or else from the split's."""
        means, variances = [], []
        for block, process in zip(self.blocks, self._on_every_row, strict=True):
            t, new = self.values[:, block], process.z[split.held]
            if singly:
                mean, variance = (each[split.held] for each in process.left_out(t))
            else:
                process = process.only(split.learn)
                mean, variance = process.mean(t[split.learn], new), process.variance(new)
            means.append(mean)
            variances += [variance] * len(block)
        outputs = np.hstack(means)
        if logs := self.logs:
            with np.errstate(over="ignore"):
                real = np.exp(logs.mean + self.smearing + logs.deviation * outputs)
            outputs = (real - logs.scaling.offset) / logs.scaling.scale
        return outputs, np.column_stack(variances)

    def posterior(self, typical: np.ndarray, x: np.ndarray, y: np.ndarray) -> Posterior:
        owners = np.repeat(np.arange(len(self.blocks)), [len(block) for block in self.blocks])
        each = (own.process for own in self.tuned)
        processes = tuple(replace(process, z=process.z.copy()) for process in each)  # as if loaded
        level = np.exp(self.logs.mean) if self.logs else None
        return Posterior(self.inputs, processes, owners, typical, x, y, level)


def untuned(
    summary: Summary, data: Rows, groups: np.ndarray, scaling: Any, logged: bool, odds: float
) -> Iterator[Surface]:
    """Every kind, on the inputs as they are and on their logs. The cheapest come first.

    `odds` is the log of those against them all.
    """
    values, logs = data.t, None
    if logged:
        values = np.log(scaling.value(data.t, np))
        mean, deviation = moments(values, None)
        logs = Logs(mean, scale_for(mean, deviation), scaling)
        values = (values - mean) / logs.deviation
    blocks = np.array_split(np.arange(values.shape[1]), min(values.shape[1], _MOST_PRIORS))
    noise = _FIRST_NOISE * np.array([1.0, groups.max() + 1 < len(groups)])
    summary = summary.only(np.flatnonzero(~summary.unused))
    levels = [len(np.unique(column)) for column in summary.matrix[:, summary.varying].T]
    designed = sum(2 < n <= _DESIGN_LEVELS for n in levels) > 1 and max(levels) <= _DESIGN_LEVELS
    expects_logs = bool(summary.logs_of_decades())  # as whoever chose such levels did
    for kind in KINDS:
        scales = [summary.inputs(None), *summary.logged_inputs(exact=kind.name != "kriging")]
        for inputs in scales:
            z = transforms.apply(inputs, data.x, np)
            starts = [
                Process(terms, noise, z, data.weights, groups) for terms in kind.starts(z.shape[1])
            ]
            columns = transforms.sources(inputs)
            ties = labels_of(0 * columns if kind.alike else columns)
            own = kind.odds_against - _ODDS_FOR_A_BEND * (designed and kind.name == "quadratic")
            own += _ODDS_AGAINST_LOGS * (logged or not (inputs is scales[0] or expects_logs))
            handicap = odds + (own + _ODDS_A_PRIOR * ties.max()) * len(blocks)
            if starts and (kind.alike or kind.name != "linear" or ties.any()):
                each = [starts] * len(blocks)
                yield Surface(kind, inputs, ties, values, logs, blocks, each, handicap)


def likeliest(
    surfaces: Iterable[Surface], rows: np.ndarray, steps: int, deadline: Deadline | None
) -> list[Surface]:
    """Tuned to these rows: the best, and then any that are near it."""
    found = _search(surfaces, rows, steps, deadline)
    if len(rows) <= _ROWS_TO_SEARCH:
        return found
    kinds = {surface.kind: surface for surface in reversed(found)}  # the best of each
    steps = min(steps, _STEPS_TO_FINISH)
    return _near_the_best([surface.refined(rows, steps, deadline) for surface in kinds.values()])


def _search(
    surfaces: Iterable[Surface], rows: np.ndarray, steps: int, deadline: Deadline | None
) -> list[Surface]:
    found, rows = [], np.sort(rows[some_rows(len(rows), _ROWS_TO_SEARCH)])
    for surface in surfaces:
        found.append(surface.tuned_to(rows, steps, deadline))
        if deadline and deadline.passed:
            break
    return _near_the_best(found)


def _near_the_best(surfaces: list[Surface]) -> list[Surface]:
    ranked = sorted(surfaces, key=lambda surface: surface.cost)
    return [surface for surface in ranked if surface.cost <= ranked[0].cost + _NEAR]


def held_out(
    rivals: list[Surface], folds: Folds, singly: bool, steps: int, deadline: Deadline | None
) -> tuple[np.ndarray, np.ndarray]:
    """Outputs at the rows held out, from a surface that was tuned and chosen without them.

    With them come the variances that the first of the rivals expects there.
    """
    shape = rivals[0].values.shape
    outputs, variances, counts = np.zeros(shape), np.zeros(shape), np.zeros((shape[0], 1))
    for split in folds.splits:
        fair = _search(rivals, split.learn, steps, deadline)[0]
        outputs[split.held] += fair.at_held_rows(split, singly)[0]
        variances[split.held] += rivals[0].at_held_rows(split, singly)[1]
        counts[split.held] += 1
    counts[counts == 0] = np.nan
    return outputs / counts, variances / counts
