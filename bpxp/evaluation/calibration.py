"""Give a model its intervals, from its errors on rows that it did not learn from."""

from dataclasses import replace

import numpy as np
from scipy import sparse

from bpxp.data.arrays import dense, some_rows
from bpxp.evaluation import rows
from bpxp.evaluation.designs import with_design
from bpxp.evaluation.noise import fit_noise
from bpxp.fitted import FittedModel
from bpxp.fitted.extent import Extent
from bpxp.fitted.inputs import Summary, moments, root_mean_square
from bpxp.fitted.intervals import Intervals, Posterior
from bpxp.fitted.schema import Matrix, pieces
from bpxp.jit import Engine

_MOST_SCORES, _FEWEST_SCORED_ROWS = 20_000, 2000  # which settle a quantile to a part in 100
_GRADIENTS, _FEWEST_GRADIENT_ROWS = 128, 16  # rows times outputs, to measure influence by
_FAR_NARROWER = 2.0  # times; a smaller gain from another size of noise might be chance
_DECADE, _MOST_PROBED = 10, 20  # the latter of columns, since each costs two predictions
_TINY = np.finfo(float).tiny


def calibrated(
    model: FittedModel,
    x: Matrix,
    answers: np.ndarray,
    actual: np.ndarray,
    groups: np.ndarray,
    weight: np.ndarray | None = None,
    learnt_from: Matrix | None = None,
    engine: Engine | None = None,
    expected: tuple[Posterior, np.ndarray] | None = None,
) -> FittedModel:
    """The model with intervals. A row whose `answers` are NaN was not tested, and is left out.

    Without the rows that it was `learnt_from`, it keeps its extent or else takes that of x.
    A response surface gives what it `expected`: its posterior, and its variances for these answers.
    """
    tested = np.flatnonzero(~np.isnan(answers).any(axis=1))
    residuals = (actual - answers)[tested]
    if not len(tested):
        return replace(model, intervals=Intervals(residuals))
    most = max(_FEWEST_SCORED_ROWS, _MOST_SCORES // answers.shape[1])
    some = np.sort(some_rows(len(tested), most))
    errors, some = residuals[some], tested[some]
    groups = rows.labels_of(groups[some])
    weight = evidence(errors, groups, None if weight is None else weight[some])
    before = (
        model.intervals if learnt_from is None and isinstance(model.intervals, Intervals) else None
    )
    if before and before.posterior:
        expected = before.posterior, before.posterior.variances(dense(x))
    posterior, scores = None, errors
    if expected:
        posterior, variances = expected
        posterior = _in_proportion_if_borne_out(posterior, errors, variances[some], answers[some])
        scores = posterior.scores(errors, variances[some], answers[some])
    noise, scores = fit_noise(x[some], answers[some], errors, scores, model.schema, groups, weight)

    known = x if learnt_from is None else learnt_from
    spread = moments(actual[tested], None)[1]
    if before and before.extent and len(before.residuals):
        extent = before.extent
    elif sparse.issparse(known):
        extent = Extent.of_sparse(known, model.schema, _slopes(model, known, engine))
    else:
        extent = _extent(model, known, errors, spread, engine)
    if not sparse.issparse(x):
        extent = with_design(extent, model.schema, x[some], actual[some], errors)
    return replace(model, intervals=Intervals(residuals, scores, weight, noise, extent, posterior))


def _in_proportion_if_borne_out(
    posterior: Posterior, errors: np.ndarray, variances: np.ndarray, answers: np.ndarray
) -> Posterior:
    """A surface of logs expects errors in proportion to the answers, which a blend's may not be."""

    def log_width(way: Posterior) -> float:
        """Of a typical interval that holds all these errors."""
        scores = abs(way.scores(errors, variances, answers)).max(axis=0)
        return float(np.log(way.size(variances, answers) * scores + _TINY).mean())

    if posterior.level is None:
        return posterior
    even = replace(posterior, level=None)
    return even if log_width(even) < log_width(posterior) - np.log(_FAR_NARROWER) else posterior


def evidence(errors: np.ndarray, groups: np.ndarray, weight: np.ndarray | None) -> np.ndarray:
    """What each error counts for. Their sum is the number of independent rows that they equal."""
    size = root_mean_square(errors)
    own = rows.variance_within(errors / np.where(size > 0, size, 1), groups)
    worth = rows.worth(groups, float(np.clip(1 - own.mean(), 0, 1)))
    return worth if weight is None else worth * weight * (weight.sum() / (weight @ weight))


def _slopes(model: FittedModel, x: Matrix, engine: Engine | None) -> np.ndarray:
    """Each answer's derivative by each column, as an RMS over a few rows."""
    sample = x[some_rows(x.shape[0], _FEWEST_GRADIENT_ROWS)]
    total = np.zeros((len(model.outputs), x.shape[1]))
    for row in pieces(sample, 1):  # whose gradients alone may be large
        total = np.hypot(total, np.nan_to_num(model.gradients(row, engine)[0]))
    return total / np.sqrt(sample.shape[0])


def _extent(
    model: FittedModel, x: np.ndarray, errors: np.ndarray, spread: np.ndarray, engine: Engine | None
) -> Extent:
    most = max(_FEWEST_GRADIENT_ROWS, _GRADIENTS // errors.shape[1])
    sample = x[some_rows(len(x), most)]
    influence = (
        model.influence(sample, engine)[model.scaling.columns]
        * model.scaling.tables["scale"][:, None]
    )
    influence = np.minimum(influence, spread[:, None])  # which a steep stretch can seem to exceed
    # Any column may have an effect that the noise hid.
    hidden = root_mean_square(errors) / np.sqrt(x.shape[1])
    extent = Extent.of(x, model.schema, np.hypot(np.nan_to_num(influence), hidden[:, None]))
    logs = Summary(x[some_rows(len(x), _FEWEST_SCORED_ROWS)], model.schema, None).logs_of_decades()
    return _in_decades(extent, model, sample, logs[0].columns, engine) if logs else extent


def _in_decades(
    extent: Extent, model: FittedModel, x: np.ndarray, wide: np.ndarray, engine: Engine | None
) -> Extent:
    """For columns that span decades, a gap must span one too; and the way down to 0 is long."""
    gaps, per_decade = extent.gaps.copy(), np.zeros_like(extent.influence)
    strongest = wide[np.argsort(-extent.influence[:, wide].max(axis=0))[:_MOST_PROBED]]
    for j in wide:
        starts, ends = gaps[:, :, j]
        gaps[1, :, j] = np.where(ends > _DECADE * starts, ends, starts)
        if (low := model.schema.ranges[j, 0]) > 0 and j in strongest:
            is_j = np.arange(x.shape[1]) == j
            least, more = (
                model.answers(np.where(is_j, v, x), engine) for v in (low, _DECADE * low)
            )
            per_decade[:, j] = root_mean_square(np.nan_to_num(more - least))
    return replace(extent, gaps=gaps, per_decade=per_decade)
