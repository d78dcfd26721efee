"""All that a forecaster learns, and the history that its forecasts go on from."""

from dataclasses import dataclass, replace

import numpy as np
from scipy import special

from bpxp.forecast import closed, floors, rolling
from bpxp.forecast.layout import Layout
from bpxp.forecast.methods import Methods, Plan
from bpxp.forecast.power import Power
from bpxp.forecast.rolling import Trial
from bpxp.forecast.series import Series, last_known, without
from bpxp.forecast.shares import Shares
from bpxp.forecast.spread import Spread
from bpxp.forecast.swing import Swing
from bpxp.jit import Engine

_SYSTEM_GROWTH = 0.25  # the power of the step that a system's errors are first taken to grow by
# Errors on so many of the latest new rows widen the intervals, if chance would seldom give such.
_RECENT, _SELDOM = 12, 1e-4


@dataclass(frozen=True)
class Fitted:
    layout: Layout
    history: Series
    methods: Methods
    shares: Shares
    trial: Trial
    spreads: tuple[Spread | None, ...]
    widening: np.ndarray  # of each target's intervals, by errors on rows that came later

    @classmethod
    def of(cls, layout: Layout, history: Series, plan: Plan, engine: Engine) -> Fitted:
        methods, shares, trial = rolling.run(history, plan, engine)
        each = enumerate(np.unstack(trial.actual, axis=-1))
        spreads = tuple(_spread(methods, trial, j, actual) for j, actual in each)
        return cls(layout, history, methods, shares, trial, spreads, np.ones(len(spreads)))

    @property
    def left_out(self) -> np.ndarray:
        """A mask of the history's values that are taken to be mistyped."""
        reading = self.methods.reading
        given = without(self.history.y, reading.undriven)
        return np.isnan(reading(self.history).y) & ~np.isnan(given)

    def with_history(self, history: Series, engine: Engine) -> Fitted:
        """A longer one. Its latest rows show whether the intervals still hold."""
        rows = np.arange(len(self.trial.y), len(history))[-_RECENT:]
        forecasts = self.forecast(history, 1, engine, rows - 1)[:, 0]
        actual, widening = self.methods.reading(history).y[rows], np.ones(len(self.spreads))
        for j, spread in enumerate(self.spreads):
            if not spread:
                continue
            scale = _scale(self.methods, j)
            errors = scale.forward(actual[:, j]) - scale.forward(forecasts[:, j])
            errors = spread.swing.levelled(errors, forecasts[:, j], actual[:, j])
            if len(errors := errors[abs(errors) > 0]):
                by_chance = special.fdtri(len(errors), spread.freedom[0], 1 - _SELDOM) ** 0.5
                ratio = np.hypot.reduce(errors, initial=0) / np.sqrt(len(errors)) / spread.sizes[0]
                widening[j] = ratio if ratio > by_chance else 1
        return replace(self, history=history, widening=widening)

    def forecast(
        self, series: Series, horizon: int, engine: Engine, origins: np.ndarray | None = None
    ) -> np.ndarray:
        """(origins, steps, targets). By default there is one origin, the last row."""
        origins = np.array([len(series) - 1]) if origins is None else origins
        return self.shares.blend(self.methods.forecasts(series, origins, horizon, engine))

    def interval(self, series: Series, horizon: int, coverage: float, engine: Engine) -> np.ndarray:
        """(2, steps, targets): the lower ends, and the upper."""
        (forecast,) = self.forecast(series, horizon, engine)
        y = without(series.y, self.methods.reading.undriven)
        ends, last = np.stack([forecast - np.inf, forecast + np.inf]), last_known(y)[-1]
        methods, origin = self.methods, np.array([len(y) - 1])
        read = methods.reading(series)
        (is_closed,) = closed.applied(np.ones_like(ends[:1]), read, origin, methods.seasons) == 0
        for j, spread in enumerate(self.spreads):
            if spread:
                age, scale = len(y) - 1 - last[j], _scale(self.methods, j)
                half = self.widening[j] * spread.half_widths(age + horizon, coverage)[age:]
                half *= spread.swing(forecast[:, j])
                if spread.stays_closed >= coverage:
                    half[is_closed[:, j]] = 0
                ends[..., j] = scale.back(scale.forward(forecast[:, j]) + np.array([-half, half]))
                if spread.swing.power and methods.seasons:
                    low, high = spread.swing.resting(read.y[:, j], methods.seasons[0], horizon)
                    ends[..., j] = np.fmin(ends[0, :, j], low), np.fmax(ends[1, :, j], high)

        # Whatever the drivers add beyond their range so far is a guess: it may be none, or double.
        seen = self.history.x[: len(self.trial.y)]
        within = np.clip(series.x[len(y) :], seen.min(axis=0), seen.max(axis=0))
        if (within != series.x[len(y) :]).any():
            tame = replace(series, x=np.vstack([series.x[: len(y)], within]))
            guess = abs(forecast - self.forecast(tame, horizon, engine)[0])
            ends += np.array([-guess, guess])
        # A latest value that was left out may yet prove to be a true leap.
        latest = last, np.arange(len(last))
        doubt = np.where(self.left_out[latest], y[latest], forecast)
        history = read.y, origin, methods.seasons, methods.allow_negative
        low, high = floors.floored(ends[:, None], *history, is_interval=True)[:, 0]
        return np.array([np.min([low, forecast, doubt], 0), np.max([high, forecast, doubt], 0)])


def _spread(methods: Methods, trial: Trial, target: int, actual: np.ndarray) -> Spread | None:
    y, forecasts = trial.y[:, target], trial.forecasts[..., target]
    scale, steps = _scale(methods, target), 2 * forecasts.shape[1]
    growth = np.arange(1, steps + 1) ** _SYSTEM_GROWTH
    if methods.baselines:
        growth = methods.baselines[target].growth(steps, len(y))
    errors = scale.forward(actual) - scale.forward(forecasts)
    if Power.suits(y):
        return Spread.of(errors, trial.origins, growth)

    # The scale is linear, so a swing takes its place. Some errors say nothing of the others' size:
    # a closed step's 0, and those of forecasts from before the series had left 0.
    exact = (forecasts == 0) & (actual == 0)
    begun = np.logical_or.accumulate(abs(y) > 0)[trial.origins, None]
    telling = begun & ~exact
    swing = Swing.of(forecasts, np.where(telling, actual, np.nan))
    levelled = np.where(telling, swing.levelled(errors, forecasts, actual), np.nan)
    spread = Spread.of(levelled, trial.origins, growth)
    if not spread:
        return Spread.of(errors, trial.origins, growth)
    zeros = np.count_nonzero(forecasts[:, 0] == 0)
    return replace(spread, swing=swing, stays_closed=float(exact[:, 0].sum() / (zeros + 1)))


def _scale(methods: Methods, target: int) -> Power:
    """That on which a target's errors are taken to be alike at every level."""
    return methods.baselines[target].scale if methods.baselines else Power(1.0, 0.0, 1.0, 1.0)
