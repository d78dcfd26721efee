"""The forecaster that users hold."""

import warnings
from dataclasses import KW_ONLY, dataclass, replace
from typing import Any, Self

import numpy as np

from bpxp.backend import resolve
from bpxp.common import checks
from bpxp.fitted import FittedModel, Schema
from bpxp.fitted.feedback import Delays, read_delays
from bpxp.fitted.intervals import COVERAGE
from bpxp.fitted.schema import ranges
from bpxp.forecast import rolling
from bpxp.forecast import seasons as seasonal
from bpxp.forecast.backtest import Backtest
from bpxp.forecast.fitted import Fitted
from bpxp.forecast.layout import FEWEST_VALUES, MOST_STEPS, Given, Layout
from bpxp.forecast.learning import Learner
from bpxp.forecast.methods import SYSTEM, Plan
from bpxp.forecast.recursive import Recursive
from bpxp.forecast.series import Series, last_known
from bpxp.jit import Engine

_MOST_SEASONS = 4
_MOST_BLENDED_STEPS = 100_000  # of a forecast that is not a system's
_SETTLING = 200  # steps at its first inputs, that bring a system to rest
_MOST_NAMED = 5  # values, in a warning
# Of the rows. A driver that is blank in more may be noted only when it changes; and so many may go.
_SELDOM_BLANK, _MOST_UNDRIVEN = 0.1, 0.2


@dataclass(eq=False)
class Forecaster:
    """Forecasts of a series, or of a dynamic system, with intervals and a back-test.

    Left alone, it blends exponential smoothing with networks, each by how it did in the back-test.

    Parameters
    ----------
    season : the rows in a season, such as 12 or 52.18, or several, such as (24, 168). "auto"
        takes them from the dates, or else looks for them. None or 1 means that there is none.
    feedback_delays, input_delays : how many steps back y and X act, each a list such as [1, 2].
        With either, it is one system of networks on just those values. Beside `feedback_delays`
        alone, X acts at 0 and at the same delays.
    hidden_layer_sizes : the units in each hidden layer of its networks.
    allow_negative : whether a series that has never been negative may be forecast to go below 0.
        With "auto" its history decides: counts stay at 0, and a steady fall goes on.
    outliers : "auto" leaves out, with a warning, a few values that seem to be mistyped. "keep"
        takes every value as true. A system keeps all its values, and may always go below 0.
    random_state : fixes the networks' first weights.
    backend, jit : where the networks run, as for `Network`.

    Examples
    --------
    >>> y = 100 + np.arange(48) + np.tile([5, -5, 10, -10], 12)
    >>> Forecaster(season=4).fit(y).predict(4).round()
    array([153., 144., 160., 141.])
    """

    season: Any = "auto"
    _: KW_ONLY
    feedback_delays: Any = None
    input_delays: Any = None
    hidden_layer_sizes: Any = "auto"
    allow_negative: bool | str = "auto"
    outliers: str = "auto"
    random_state: int = 0
    backend: Any = "numpy"
    jit: bool | None = None

    def fit(self, y: Any, X: Any = None) -> Self:
        """Learn from a history, and back-test on it.

        y has a row for each time, and a column for each target. X has the outside drivers at the
        same times. With dates, in an index or a column, rows may be missing or out of order.
        """
        layout = Layout.survey(y, X)
        history = layout.extended(None, y, X)
        _check_history(history, layout)
        plan = self._plan(layout, history)
        self.fitted_ = Fitted.of(layout, history.filled(), plan, self._engine)
        _warn_of_wild(self.fitted_, 0)
        return self

    def update(self, y: Any, X: Any = None) -> Self:
        """Add later observations to the history. Nothing is fitted again.

        Each needs its drivers. If the latest were forecast far worse than in the back-test, the
        intervals widen to match.
        """
        before = self._fitted
        history = before.layout.extended(before.history, y, X).filled()
        self.fitted_ = before.with_history(history, self._engine)
        _warn_of_wild(self.fitted_, len(before.history))
        if self.fitted_.widening.max() > 1 == before.widening.max():
            warnings.warn(
                f"The latest errors are {self.fitted_.widening.max():.3g} times the back-test's, "
                "so the intervals are that much wider. Check those rows, or fit again.",
                stacklevel=2,
            )
        return self

    def predict(self, horizon: int, X: Any = None) -> Any:
        """The next so many steps after the history's last row, in the form that y had.

        X has the drivers at those steps, if it was fitted with any. A step of the season that is
        always blank, such as a closed day, has NaN.
        """
        (forecast,) = self._fitted.forecast(self._ahead(horizon, X), horizon, self._engine)
        return self._shaped(forecast)

    def predict_interval(
        self, horizon: int, X: Any = None, coverage: float = COVERAGE
    ) -> tuple[Any, Any]:
        """The lower and upper ends that should hold this share of true values at each step.

        They rest on the back-test's errors, and are infinite if those are too few to tell.
        """
        coverage = checks.number("coverage", coverage, "(0, 1)")
        low, high = self._fitted.interval(self._ahead(horizon, X), horizon, coverage, self._engine)
        return self._shaped(low), self._shaped(high)

    def backtest(self, horizon: int) -> Backtest:
        """How such forecasts did on the later part of the history that `fit` was given.

        Each knew nothing of y after its origin, though it knew the drivers. Up to 400 steps are
        tested.
        """
        fitted = self._fitted
        first_untested = rolling.MOST_STEPS + 1
        horizon = min(checks.whole("horizon", horizon), first_untested)
        origins = fitted.layout.times(fitted.trial.origins)
        return Backtest.of(fitted.trial, horizon, fitted.layout.targets.names, origins)

    def predict_one_step(self, y: Any, X: Any = None) -> Any:
        """A system's open-loop answer for each row of a record, from the true rows before it.

        It is NaN where one of those is missing, as at the start.
        """
        system, layout = self._system("predict_one_step"), self._fitted.layout.for_record(y, X)
        record = layout.extended(None, y, X)
        answers, times = np.full(record.y.shape, np.nan), system.lags.complete(record.y)
        if times.size:
            answers[times] = system.one_step(record, times, self._engine)
        return layout.shaped(answers, 0)

    def simulate(self, X: Any, start: Any = None) -> Any:
        """A system's closed-loop response to a new record of its drivers, row for row.

        `start` is the record's first few outputs, at least as many as the longest feedback delay.
        Without them, the system starts at rest at X's first row.
        """
        system, fitted = self._system("simulate"), self._fitted
        if X is None or not fitted.layout.drivers.columns:
            raise ValueError("simulate is for a system with drivers X. Use predict(horizon).")
        layout = fitted.layout.for_record(None, X)
        record, depth = layout.drivers_alone(X), max(system.lags.delays.feedback, default=0)
        if start is None:
            settling = depth + _SETTLING
            known = np.tile(np.nanmean(fitted.history.y, axis=0), (depth + 1, 1))
        else:
            settling, known = 0, layout.read_targets(Given.of("start", start).table)
            if not depth <= len(known) < len(record.x) or np.isnan(known).any():
                raise ValueError(
                    f"start needs the first {depth} or more outputs, with no gaps, and fewer rows "
                    f"than X's {len(record.x):,}; it has {len(known):,}."
                )
        rows = np.maximum(np.arange(-settling, len(record.x)), 0)
        run, origin = Series(known, record.x[rows], record.phase[rows]), np.array([len(known) - 1])
        (free,) = system.forecast(run, origin, len(rows) - len(known), self._engine)
        return layout.shaped(np.vstack([known, free])[settling:], 0)

    def describe(self) -> FittedModel:
        """A system's one-step network, with a column such as "y(t-1)" for each delayed value."""
        system, layout = self._system("An export, or a tool for tables,"), self._fitted.layout
        names = system.lags.delays.names(layout.driver_names, layout.targets.names)
        schema = replace(system.model.schema, columns=Schema.of_numbers(names).columns, named=True)
        return replace(system.model, schema=schema, outputs=tuple(layout.targets.names))

    @property
    def history_(self) -> Any:
        """y as it is held: in order, and with NaN in its gaps."""
        return self._fitted.layout.shaped(self._fitted.history.y.copy(), 0)

    @property
    def choices_(self) -> dict[str, Any]:
        """The frequency, the seasons, each target's Box-Cox power, and the methods' mean shares."""
        fitted = self._fitted
        timeline, shares = fitted.layout.timeline, fitted.shares.table.mean(axis=(0, 1))
        return {
            "frequency": str(timeline.clock) if timeline else None,
            "seasons": fitted.methods.seasons,
            "powers": tuple(each.scale.power for each in fitted.methods.baselines),
            "shares": dict(zip(fitted.shares.names, shares.tolist(), strict=True)),
        }

    @property
    def _fitted(self) -> Fitted:
        if not self.__sklearn_is_fitted__():
            raise RuntimeError("This Forecaster has no history yet. Call fit(y) first.")
        return self.fitted_

    def __sklearn_is_fitted__(self) -> bool:
        return "fitted_" in vars(self)

    @property
    def _engine(self) -> Engine:
        return Engine.choose(resolve(self.backend), self.jit)

    def _system(self, asker: str) -> Recursive:
        system = self._fitted.methods.others.get(SYSTEM)
        if not isinstance(system, Recursive):
            raise ValueError(
                f"{asker} needs a Forecaster with feedback_delays or input_delays. This one blends "
                "methods that go on from its history: use its predict, or bpxp forecast --model."
            )
        return system

    def _ahead(self, horizon: int, X: Any) -> Series:
        fitted = self._fitted
        most = _MOST_BLENDED_STEPS if fitted.methods.baselines else MOST_STEPS
        if checks.whole("horizon", horizon) > most:
            raise ValueError(f"horizon may be at most {most:,} steps, not {horizon:,}.")
        series = fitted.layout.ahead(fitted.history, horizon, X)
        low, high = ranges(fitted.history.x[: len(fitted.trial.y)]).T
        future = series.x[-horizon:]
        if (far := np.maximum(low - future, future - high).max(axis=0) > high - low).any():
            warnings.warn(
                f"{fitted.layout.driver_names[far.argmax()]!r} goes far beyond its range in the "
                f"history, {low[far][0]:g} to {high[far][0]:g}, so its effect there is a guess.",
                stacklevel=3,
            )
        return series

    def _shaped(self, values: np.ndarray) -> Any:
        return self._fitted.layout.shaped(values, len(self._fitted.history))

    def _plan(self, layout: Layout, history: Series) -> Plan:
        layers = self.hidden_layer_sizes
        if isinstance(layers, str) and layers == "auto":
            layers = None
        else:
            layers = tuple(checks.whole("hidden_layer_sizes", n) for n in np.ravel(layers).tolist())
        learner = Learner(
            layers, checks.whole("random_state", self.random_state, 0), self.backend, self.jit
        )
        seasons, delays = self._seasons(len(history)), self._delays(bool(layout.drivers.columns))
        if delays and seasons:
            raise ValueError(
                "With delays, season has no effect. Leave it out, and add a delay of one season "
                "or a driver for the calendar."
            )
        if delays:
            seasons = ()
        elif seasons is None and layout.timeline:
            seasons = seasonal.usable(layout.timeline.clock.seasons, len(history)) or None
        keep = checks.named("outliers", self.outliers, {"auto": False, "keep": True})
        allow_negative = self._allow_negative()
        if delays:  # a system's values are taken as they come
            plan = Plan(seasons, delays, learner, True, False, np.empty(0, int))
        else:
            plan = Plan(seasons, delays, learner, allow_negative, not keep, _undriven(history))
        if layers is not None and not any("networks" in name for name in plan.names(history)):
            said = "hidden_layer_sizes has no effect, as this history is too short for networks."
            warnings.warn(said, stacklevel=3)
        return plan

    def _allow_negative(self) -> bool | None:
        given = self.allow_negative
        if isinstance(given, bool | np.bool_):
            return bool(given)
        if not (isinstance(given, str) and given == "auto"):
            raise ValueError(f"allow_negative must be 'auto', True or False, not {given!r}.")
        return None

    def _seasons(self, rows: int) -> tuple[float, ...] | None:
        if isinstance(self.season, str) and self.season == "auto":
            return None
        given = [] if self.season is None else np.ravel(self.season).tolist()
        seasons = sorted({checks.number("season", each, "[1, inf)") for each in given} - {1})
        if len(seasons) > _MOST_SEASONS or any(each < 2 for each in seasons):
            raise ValueError(f"season takes up to {_MOST_SEASONS} lengths of 2 rows or more.")
        if unseen := [each for each in seasons if not seasonal.usable((each,), rows)]:
            said = (
                f"{rows:,} rows are too few to show a season of {unseen[0]:g}, so it is not used."
            )
            warnings.warn(said, stacklevel=4)
        return tuple(seasons)

    def _delays(self, driven: bool) -> Delays | None:
        if self.feedback_delays is None and self.input_delays is None:
            return None
        feedback = () if self.feedback_delays is None else self.feedback_delays
        feedback = read_delays("feedback_delays", feedback, 1)
        if self.input_delays is None:
            inputs = (0, *feedback) if driven else ()
        else:
            inputs = read_delays("input_delays", self.input_delays, 0)
        if bool(inputs) != driven or not (inputs or feedback):
            raise ValueError(
                "input_delays are those of the drivers X, so give both or neither; with neither, "
                "give feedback_delays."
            )
        return Delays(inputs, feedback)


def _undriven(history: Series) -> np.ndarray:
    """The rows in which a driver is blank, of those drivers that seldom are."""
    known, blank = ~np.isnan(history.y), np.isnan(history.x)
    given = known.any(axis=1)
    seldom = blank[given].mean(axis=0) <= _SELDOM_BLANK
    rows = np.flatnonzero(given & blank[:, seldom].any(axis=1))
    leaves_enough = (known[rows].sum(axis=0) <= _MOST_UNDRIVEN * known.sum(axis=0)).all()
    return rows if leaves_enough else rows[:0]


def _check_history(history: Series, layout: Layout) -> None:
    known = (~np.isnan(history.y)).sum(axis=0)
    if known.min() < FEWEST_VALUES:
        raise ValueError(
            f"{layout.targets.names[known.argmin()]!r} has {known.min()} values, but forecasting "
            f"needs at least {FEWEST_VALUES}."
        )
    if blank := len(history) - 1 - int(last_known(history.y)[-1].max()):
        warnings.warn(
            f"y is blank in its last {blank:,} rows, and forecasts begin after them. To forecast "
            "those rows, leave them out of fit.",
            stacklevel=3,
        )


def _warn_of_wild(fitted: Fitted, since: int) -> None:
    y, layout = fitted.history.y, fitted.layout
    cells = [(row, j) for row, j in np.argwhere(fitted.left_out) if row >= since][:_MOST_NAMED]
    if named := ", ".join(f"{y[row, j]:g} at {layout.spelt(int(row))}" for row, j in cells):
        warnings.warn(
            f"Left out as mistyped, since far from the rest: {named}. Correct that; or, if "
            "it is true, pass outliers='keep'.",
            stacklevel=3,
        )
