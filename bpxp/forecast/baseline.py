"""Trend, seasons and the drivers' straight-line effects, with what is left smoothed.

    z[t] = terms[t] · coefficients + u[t]

z is the series on a `Power` scale, and u follows a `Smoother`. A smoother is linear, so the
coefficients are a ridge regression of z's errors on the terms' errors. The forecast is a mean over
smoothers, each weighed by how well it forecast every row from those before.
"""

from dataclasses import dataclass, replace
from functools import cache
from typing import NamedTuple

import numpy as np

from bpxp.fitted.inputs import moments, scale_for
from bpxp.forecast import curves, floors
from bpxp.forecast import seasons as seasonal
from bpxp.forecast.curves import Curve
from bpxp.forecast.power import Power
from bpxp.forecast.series import Series, held, last_known
from bpxp.forecast.smoothers import Smoother, grid

# These were tuned on half of the M1, M3 and tourism competitions' series.
# Log odds of each power. Real growth slows, so logs overshoot unless the evidence is strong.
_POWERS = {0.0: -4.0, 1 / 3: 0.0, 2 / 3: 0.0, 1.0: -0.5}
_POWER_TO_LOOK_AT = 0.5  # for a season
_ROWS_FOR_THE_POWER = 10  # the evidence counts as so many rows', however many there are
_AS_GOOD = 1.0  # in log odds, between two powers
# Logs need no more than this evidence, if the series has kept to one straight line in them.
# Seasonal series must have kept closer, since their seasons' growth also speaks for logs.
_STEADY_EVIDENCE, _STEADY_ALPHA, _SEASONAL_STEADY_ALPHA = 3.0, 0.4, 0.15
_TEMPER = 0.7  # how far a smoother's likelihood is believed, since none is true
# In log odds. Chasing each error helps less far ahead than one step ahead, and seasonal series are
# forecast further. A local slope seldom lasts; but growth in logs that has slowed seldom recovers.
_ALPHA_PENALTY, _SEASONAL_ALPHA_PENALTY = 0.5, 2.5
_LASTING, _LASTING_ODDS, _LASTING_ODDS_IN_LOGS = 0.98, -3.0, 2.0
# The coefficients' prior variances, over the errors'. They are then re-estimated.
_START, _DRIFT, _WAVE, _DRIVER = 1e4, 0.1, 0.2, 1.0
_FREEDOM = 8  # of the Student's t that errors are taken to follow, so that outliers count less
_ROUNDS, _ROUNDS_WHEN_SHORT, _SHORT = 3, 6, 40  # with few rows, the variances settle slowly

_ROWS_TO_CHOOSE, _ROWS_TO_FIT = 1500, 50_000  # the latest
_ROWS_TO_LOOK_AHEAD, _STEPS_AHEAD, _ERRORS_AHEAD = 600, np.array([1, 3, 10, 30, 100]), 100
_MEMORY = 5000  # rows, after which every smoother has forgotten its start
_KEPT, _KEPT_WHEN_LONG = 24, 4  # smoothers
_PLAIN = tuple(s for s in grid(1.0) if s.rho == 1 and not s.beta)  # enough to choose the rest by
_SEASON_EVIDENCE = 4.0  # in log odds, that a season needs if it was found by looking
# Likewise, that a trend needs to level off. It needs less beside one that would grow exponentially.
# Quarterly series bend with the business cycle, and need more.
_CURVE_EVIDENCE, _SEASONAL_CURVE_EVIDENCE, _CURVE_EVIDENCE_IN_LOGS = 6.0, 8.0, 1.5
_TARGETS_TO_LOOK_AT = 5
_CELLS_AT_ONCE = 1 << 21
_LEAST_VARIANCE = 1e-24  # of the errors, as in a constant series


@dataclass(frozen=True)
class Terms:
    """A constant, the trend, the seasons' waves, and the standardised drivers."""

    seasons: tuple[float, ...]
    centre: np.ndarray
    scale: np.ndarray
    curve: Curve | None = None  # or else the trend is straight

    @classmethod
    def of(cls, series: Series, seasons: tuple[float, ...]) -> Terms:
        mean, deviation = moments(series.x, None)
        return cls(seasons, mean, scale_for(mean, deviation))

    def __call__(self, series: Series, first: int, since: int | None = None) -> np.ndarray:
        """For the rows of x from the `first` on. The trend is 0 there, or at the row `since`."""
        x, phase = series.x[first:], series.phase[first:]
        waves = [seasonal.waves(phase, each) for each in seasonal.frequencies(self.seasons)]
        drivers = (x - self.centre) / self.scale
        rows = np.append(first if since is None else since, first + np.arange(len(x)))
        trend = self.curve(rows) if self.curve else rows
        trend = trend[1:] - trend[0]
        return np.column_stack([np.ones(len(x)), trend, *waves, drivers])

    def priors(self) -> tuple[np.ndarray, np.ndarray]:
        """Each term's variance, and the group whose variance it shares."""
        variances, group = [_START, _DRIFT], [0, 1]
        for each in seasonal.frequencies(self.seasons):  # a smooth one needs only its first wave
            group += 2 * [len(variances) + (i > 0) for i in range(len(each))]
            variances += [_WAVE, _WAVE]
        group += range(len(variances), len(variances) + len(self.centre))
        return np.array(variances + [_DRIVER] * len(self.centre))[group], np.array(group)


@dataclass(frozen=True)
class Baseline:
    """Of one target."""

    scale: Power
    terms: Terms
    first: int  # the row at which the smoothers start
    smoothers: tuple[Smoother, ...]
    coefficients: np.ndarray  # (smoothers, terms)
    shares: np.ndarray

    def forecast(
        self, series: Series, target: int, origins: np.ndarray, steps: np.ndarray
    ) -> np.ndarray:
        """Of z[origins + steps]. The two broadcast."""
        y = series.y[:, target]
        start = max(self.first, int(last_known(y)[max(origins.min() - _MEMORY, 0)]))
        z, terms = self.scale.forward(y[start:]), self.terms(series, start, self.first)
        origins, total = np.maximum(origins - start, 0), np.zeros(())
        for smoother, c, share in zip(self.smoothers, self.coefficients, self.shares, strict=True):
            pattern = terms @ c
            e = smoother.errors(held(z - pattern[: len(z)]))
            total = total + share * (
                pattern[origins + steps] + smoother.forecast(e, origins, steps)
            )
        return total

    def growth(self, steps: int, rows: int) -> np.ndarray:
        """How its errors should grow with the step, if so many rows have shown its drift."""
        variances = self.shares @ [each.variances(steps) for each in self.smoothers]
        return np.sqrt(variances * (1 + np.arange(steps) / rows))

    def pattern(self, series: Series, origins: np.ndarray) -> np.ndarray:
        """The seasons' part of z for each row of x; or 0, too long before the origins to matter."""
        start = max(0, int(origins.min() - _MEMORY - max(self.terms.seasons, default=0)))
        mean = self.shares @ self.coefficients
        waves = slice(2, len(mean) - len(self.terms.centre))
        return np.append(np.zeros(start), self.terms(series, start)[:, waves] @ mean[waves])


def fit(series: Series, target: int, seasons: tuple[float, ...]) -> Baseline:
    y, terms = series.y[:, target], Terms.of(series, seasons)
    known = np.flatnonzero(~np.isnan(y))
    first, recent = int(known[-_ROWS_TO_FIT:][0]), int(known[-_ROWS_TO_CHOOSE:][0])
    every = grid(seasons[0] if seasons else 1.0)

    table = terms(series, recent)
    scale, *others = scales = Power.each(y[first:], list(_POWERS))
    if others:
        tried = [_regress(y[recent:], power, table, terms, _PLAIN).evidence for power in scales]
        best, temper = [evidence.max() for evidence in tried], _ROWS_FOR_THE_POWER / len(table)
        scale = scales[np.argmax(temper * np.array(best) + list(_POWERS.values()))]
        steady = _SEASONAL_STEADY_ALPHA if seasons else _STEADY_ALPHA
        never_wandered = _PLAIN[tried[0].argmax()].alpha <= steady
        if never_wandered and best[0] > max(best[1:]) + _STEADY_EVIDENCE:
            scale = scales[0]  # growth at one rate throughout is no passing spurt
        if best[-1] > max(best) - _AS_GOOD and floors.may_cross(y, seasons):
            scale = scales[-1]  # a power of 1, as any other would bend the forecast away from 0

    found = _regress(y[recent:], scale, table, terms, every)
    margin = _SEASONAL_CURVE_EVIDENCE if seasons else _CURVE_EVIDENCE
    margin = _CURVE_EVIDENCE_IN_LOGS if scale.power == 0 else margin
    if levelling := _levelling(series, target, terms, scales, found.evidence.max() + margin):
        scale, terms = levelling
        table = terms(series, recent)
        found = _regress(y[recent:], scale, table, terms, every)
    if len(table) < _ROWS_TO_LOOK_AHEAD:
        priors = [_prior_odds(each, bool(seasons), scale) for each in every]
        odds = _TEMPER * found.evidence + priors
    else:
        z = scale.forward(y[recent:])
        each = zip(every, found.coefficients, strict=True)
        odds = np.array([_odds_ahead(smoother, z - table @ c) for smoother, c in each])
    kept = np.argsort(-odds, kind="stable")[: _KEPT if first == recent else _KEPT_WHEN_LONG]
    smoothers, coefficients = tuple(every[i] for i in kept), found.coefficients[kept]
    if first < recent:
        coefficients = _regress(y[first:], scale, terms(series, first), terms, smoothers)[0]
    shares = np.exp(odds[kept] - odds.max())
    return Baseline(scale, terms, first, smoothers, coefficients, shares / shares.sum())


def _levelling(
    series: Series, target: int, straight: Terms, scales: list[Power], to_beat: float
) -> tuple[Power, Terms] | None:
    """A scale and terms whose trend levels off, if their evidence is greater than this."""
    y = series.y[:, target]
    known = np.flatnonzero(~np.isnan(y))[-_ROWS_TO_FIT:]
    rows, recent = known, int(known[-_ROWS_TO_CHOOSE:][0])
    if len(rows) > _ROWS_TO_CHOOSE:  # at random, so that they do not keep time with a season
        rows = np.sort(np.random.default_rng(0).choice(rows, _ROWS_TO_CHOOSE, replace=False))
    others = np.delete(straight(Series(y[rows], series.x[rows], series.phase[rows]), 0), 1, axis=1)
    best = None
    for scale in scales:
        if curve := curves.fit(scale.forward(y[rows]), rows, others, in_logs=scale.power == 0):
            terms = replace(straight, curve=curve)
            fits = _regress(y[recent:], scale, terms(series, recent), terms, _PLAIN)
            if fits.evidence.max() > to_beat:
                best, to_beat = (scale, terms), fits.evidence.max()
    return best


def _prior_odds(smoother: Smoother, seasonal: bool, scale: Power) -> float:
    penalty = _SEASONAL_ALPHA_PENALTY if seasonal else _ALPHA_PENALTY
    lasting = _LASTING_ODDS_IN_LOGS if scale.power == 0 else _LASTING_ODDS
    return lasting * (smoother.phi > _LASTING) - penalty * smoother.alpha


def _odds_ahead(smoother: Smoother, u: np.ndarray) -> float:
    """By its errors near and far, where rows abound. One step's flatter those that chase noise."""
    origins = np.arange(len(u) // 10, len(u) - _STEPS_AHEAD[-1])[:, None]
    errors = u[origins + _STEPS_AHEAD] - smoother.forecast(
        smoother.errors(held(u)), origins, _STEPS_AHEAD
    )
    squares = np.maximum(np.nansum(errors**2, axis=0), _LEAST_VARIANCE)
    return -_ERRORS_AHEAD / 2 * float(np.log(squares).mean())


def find_seasons(series: Series) -> tuple[float, ...]:
    """The one or two that most help to forecast the targets, if any do."""
    plain = Terms.of(series, ())
    targets = np.unique(np.linspace(0, series.y.shape[1] - 1, _TARGETS_TO_LOOK_AT).astype(int))
    firsts = [np.flatnonzero(~np.isnan(series.y[:, j]))[-_ROWS_TO_CHOOSE:][0] for j in targets]
    each = [series.y[first:, j] for first, j in zip(firsts, targets, strict=True)]

    @cache
    def odds(seasons: tuple[float, ...]) -> float:
        terms, total = replace(plain, seasons=seasons), 0.0
        for first, y in zip(firsts, each, strict=True):
            (scale,) = Power.each(y, [_POWER_TO_LOOK_AT])
            total += _regress(
                y, scale, terms(series, int(first)), terms, _PLAIN[::2]
            ).evidence.max()
        return total - _SEASON_EVIDENCE * sum(1 + (season % 1 > 0) for season in seasons)

    lengths = sorted({length for y in each for length in seasonal.candidates(y)})
    best = max([(), *((length,) for length in lengths)], key=odds)
    longer = seasonal.longer(best[0], len(series)) if best else []
    return max([best, *((*best, length) for length in longer)], key=odds)


class _Fits(NamedTuple):
    coefficients: np.ndarray  # (smoothers, terms)
    evidence: np.ndarray  # the log likelihood of y, with the coefficients integrated out


def _regress(
    y: np.ndarray, scale: Power, table: np.ndarray, terms: Terms, smoothers: tuple[Smoother, ...]
) -> _Fits:
    z, known = scale.forward(y), ~np.isnan(y)
    both = np.column_stack([table, z - z[0]])[last_known(z)]
    at_once = max(1, _CELLS_AT_ONCE // both.size)
    batches = (smoothers[i : i + at_once] for i in range(0, len(smoothers), at_once))
    each = [_ridge(np.array([s.errors(both)[known] for s in b]), *terms.priors()) for b in batches]
    coefficients, evidence = map(np.concatenate, zip(*each, strict=True))
    coefficients[:, 0] += z[0]
    return _Fits(coefficients, evidence + np.log(scale.slope(y[known])).mean() * (known.sum() - 1))


def _ridge(errors: np.ndarray, prior: np.ndarray, group: np.ndarray) -> _Fits:
    """Bayesian regression of the last column on the others, for (smoothers, rows, columns).

    Each round re-estimates the prior variances and the rows' weights (Bishop 2006, 9.3.4).
    """
    a, b, n = errors[..., :-1], errors[..., -1:], max(errors.shape[1] - 1, 1)
    together = 1.0 * (group[:, None] == group)
    variances, weights = np.tile(prior, (len(a), 1)), np.ones_like(b)
    for _ in range(_ROUNDS_WHEN_SHORT if n < _SHORT else _ROUNDS):
        weighted = (weights * a).mT
        precision = weighted @ a + np.eye(len(prior)) / variances[:, None, :]
        covariance = np.linalg.inv(precision)
        c = (covariance @ (weighted @ b))[..., 0]
        residuals = b - a @ c[..., None]
        misfit = (weights * residuals**2).sum(axis=(1, 2)) + (c**2 / variances).sum(axis=1)
        noise = np.maximum(misfit / n, _LEAST_VARIANCE)
        occam = np.linalg.slogdet(precision)[1] + np.log(variances).sum(axis=1)
        squares = c**2 / noise[:, None] + np.diagonal(covariance, axis1=1, axis2=2)
        variances = (squares @ together + prior) / (together.sum(axis=0) + 1)
        variances[:, 0] = prior[0]
        weights = (_FREEDOM + 1) / (_FREEDOM + residuals**2 / noise[:, None, None])
    return _Fits(c, -(n * np.log(noise) + occam) / 2)
