"""Prediction intervals, from a model's errors on rows that it did not learn from."""

from dataclasses import dataclass
from statistics import NormalDist

import numpy as np

from bpxp.fitted import member, transforms
from bpxp.fitted.extent import Extent
from bpxp.fitted.inputs import root_mean_square
from bpxp.fitted.member import Member
from bpxp.fitted.process import Process
from bpxp.fitted.schema import Schema
from bpxp.fitted.transforms import Transform

COVERAGE = 0.9  # by default
_ROUNDING = 1e-9
# Away from the rows, an answer may be small by mistake: it is taken for no less than the targets'
# usual size, or than this many times the least of them.
_ABOVE_THE_LEAST = 100.0
_LONG_TAIL = 3.0  # a root mean square past so many geometric means is that of a few large targets
_UNFORESEEN = 1.0  # of a surface's typical variance: few rows can hide noise, or a wrong prior


@dataclass(frozen=True)
class Posterior:
    """How the error of a response surface grows with the distance from its rows."""

    inputs: tuple[Transform, ...]
    processes: tuple[Process, ...]
    owners: np.ndarray  # for each output, the number of its process
    typical: np.ndarray  # for each output, the variance at a row that was left out
    rows: np.ndarray  # that it learnt from, as the schema reads them
    targets: np.ndarray  # theirs, in real units
    level: np.ndarray | None  # each output's geometric mean, if the surface is of its logs

    def variances(self, x: np.ndarray) -> np.ndarray:
        z = transforms.apply(self.inputs, x, np)
        return np.column_stack([each.variance(z) for each in self.processes])[:, self.owners]

    def size(self, variances: np.ndarray, answers: np.ndarray) -> np.ndarray:
        """The errors' size, in proportion."""
        return self._spread(variances) * self.growth(answers)

    def _spread(self, variances: np.ndarray) -> np.ndarray:
        return np.sqrt(variances / self.typical + _UNFORESEEN)

    def growth(self, answers: np.ndarray) -> np.ndarray:
        """An error in a log is one in proportion to the answer."""
        if self.level is None:
            return np.ones(answers.shape)
        return self._at_least_a_target(answers) / self.level

    def _at_least_a_target(self, answers: np.ndarray) -> np.ndarray:
        """No row has shown how small the errors are below the least target."""
        return np.maximum(answers, self.targets.min(axis=0))

    def growth_of_influence(self, answers: np.ndarray) -> np.ndarray:
        """Likewise for a column's influence, which was measured on all the rows together."""
        if self.level is None:
            return np.ones(answers.shape)
        usual = np.maximum(self.level, root_mean_square(self.targets) / _LONG_TAIL)
        least = np.minimum(usual, _ABOVE_THE_LEAST * self.targets.min(axis=0))
        return np.maximum(answers, least) / usual

    def scores(self, errors: np.ndarray, variances: np.ndarray, answers: np.ndarray) -> np.ndarray:
        """The errors over their `size`.

        In logs, the error of a row that no other predicts is first shrunk to a typical row's,
        since its exponential would outgrow any size.
        """
        if self.level is not None:
            times = np.maximum(self._spread(variances) / self._spread(self.typical), 1)
            base = self._at_least_a_target(answers)
            shrunk = times * base * np.expm1(np.log1p(np.maximum(errors, 0) / base) / times)
            errors = np.minimum(errors, shrunk)
        return errors / self.size(variances, answers)


@dataclass(frozen=True)
class Intervals:
    """Conformal intervals on errors divided by their local size (Lei et al. 2018, section 5.2).

    With the residuals alone, they have one width everywhere.
    """

    residuals: np.ndarray  # (rows, outputs), in real units
    scores: np.ndarray | None = None  # (some rows, outputs): each residual over its local size
    weights: np.ndarray | None = None  # what each score adds to the evidence: 1 if it has no twin
    noise: Member | None = None  # from the columns and then the answers, to the log of that size
    extent: Extent | None = None
    posterior: Posterior | None = None  # a further factor in the local size

    def half_width(
        self, x: np.ndarray, answers: np.ndarray, schema: Schema, coverage: float
    ) -> np.ndarray:
        """(rows, outputs). It is infinite if the scores are too few to tell."""
        size, added = self._local(x, answers, schema)
        normal = NormalDist().inv_cdf((1 + coverage) / 2)
        return np.hypot(self._quantile(coverage) * size, normal * added)

    def deviation(self, x: np.ndarray, answers: np.ndarray, schema: Schema) -> np.ndarray:
        """The root mean square of the error to expect, (rows, outputs)."""
        if not len(self._sizes):
            return np.full(answers.shape, np.inf)
        size, added = self._local(x, answers, schema)
        return np.hypot(root_mean_square(self._sizes, self.weights) * size, added)

    @property
    def _sizes(self) -> np.ndarray:
        return abs(self.residuals if self.scores is None else self.scores)

    def _quantile(self, coverage: float) -> np.ndarray:
        """Of the scores and of one more that is infinite, which stands for the new row's."""
        sizes = np.vstack([self._sizes, np.full(self.residuals.shape[1], np.inf)])
        weights = np.ones(len(sizes)) if self.weights is None else np.append(self.weights, 1)
        order = np.argsort(sizes, axis=0, kind="stable")
        enough = weights[order].cumsum(axis=0) >= coverage * weights.sum() - _ROUNDING
        outputs = np.arange(sizes.shape[1])
        return sizes[order[enough.argmax(axis=0), outputs], outputs]

    def _local(
        self, x: np.ndarray, answers: np.ndarray, schema: Schema
    ) -> tuple[np.ndarray, np.ndarray]:
        """The size of the noise at each row, and the deviation that its distance adds."""
        size, added = np.ones(answers.shape), np.zeros(answers.shape)
        if self.noise:
            size = np.exp(self.noise.blended(member.outputs, np.hstack([x, answers])))
        if self.posterior:
            size = size * self.posterior.size(self.posterior.variances(x), answers)
        if self.extent:
            with np.errstate(over="ignore"):
                growth = self.posterior.growth_of_influence(answers) if self.posterior else 1.0
                # A design's doubt is measured by its largest answers, so it never grows.
                untested = self.extent.untested(x, schema) * np.minimum(growth, 1)
                added = np.hypot(self.extent.deviation(x, schema) * growth, untested)
        return size, added


@dataclass(frozen=True)
class Separate:
    """The intervals of outputs that were fitted to different rows."""

    parts: tuple[tuple[np.ndarray, Schema, Intervals], ...]  # which outputs, and their rows' ranges

    @property
    def residuals(self) -> np.ndarray:
        """With NaN below those of the outputs that had fewer rows."""
        each = [own.residuals for _, _, own in self.parts]
        most = max(map(len, each))
        return self._joined(
            [np.pad(a, ((0, most - len(a)), (0, 0)), constant_values=np.nan) for a in each]
        )

    def half_width(
        self, x: np.ndarray, answers: np.ndarray, _: Schema, coverage: float
    ) -> np.ndarray:
        return self._joined(
            [own.half_width(x, answers[:, j], s, coverage) for j, s, own in self.parts]
        )

    def deviation(self, x: np.ndarray, answers: np.ndarray, _: Schema) -> np.ndarray:
        return self._joined([own.deviation(x, answers[:, j], s) for j, s, own in self.parts])

    def _joined(self, each: list[np.ndarray]) -> np.ndarray:
        return np.hstack(each)[:, np.argsort(np.concatenate([j for j, _, _ in self.parts]))]
