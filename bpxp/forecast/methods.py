"""The ways to forecast that are tried on a series, and all of them fitted to the same rows."""

from dataclasses import dataclass, replace

import numpy as np

from bpxp.fitted.feedback import Delays
from bpxp.forecast import baseline, closed, direct, floors, recursive
from bpxp.forecast import seasons as seasonal
from bpxp.forecast.baseline import Baseline
from bpxp.forecast.direct import Direct
from bpxp.forecast.learning import Learner
from bpxp.forecast.recursive import Lags, Recursive
from bpxp.forecast.repeating import Repeating
from bpxp.forecast.series import Series, without
from bpxp.forecast.wild import wild
from bpxp.jit import Engine

SMOOTHING, DIRECT, SYSTEM = "smoothing", "direct networks", "networks on the given delays"
REPEATING = ("the last seasons", "the last long seasons")
FEWEST_TO_FIT, _FEWEST_TESTS = 3, 4  # known values of a target
# Each recursive method's lags, and the known values from which it is tried.
_RECURSIVE = {"networks on 3 lags": (3, 60), "networks on 12 lags": (12, 100)}
_RECURSIVE |= {"networks on 24 lags": (24, 400)}
_DIRECT_FROM = 300
_MOSTLY = 0.75  # of the rows, that all the targets must span for networks to learn them together
_DRIVER_DELAYS = (0, 1, 2)
_MOST_TAPS = 60  # beyond which Levenberg-Marquardt is slow, and the direct networks do better


@dataclass(frozen=True)
class Reading:
    """How the methods that were fitted to so many rows read a series, or a longer one."""

    rows: int
    seasons: tuple[float, ...] | None  # as far as they were known before any was looked for
    leaves_out_wild: bool
    ready: np.ndarray  # for each target, whether it had values enough by then
    undriven: np.ndarray  # rows that are read as gaps, since a driver was blank there

    def __call__(self, series: Series) -> Series:
        y = without(series.y, self.undriven)
        if self.leaves_out_wild:
            y = np.where(wild(replace(series, y=y), self.rows, self.seasons), np.nan, y)
        return replace(series, y=np.where(self.ready, y, 0.0))


@dataclass(frozen=True)
class Methods:
    reading: Reading
    seasons: tuple[float, ...]
    baselines: tuple[Baseline, ...]  # one a target; none if the delays were given
    others: dict[str, Direct | Recursive | Repeating]
    allow_negative: bool | None  # None: as the history bears out

    @property
    def curved(self) -> np.ndarray:
        """For each target, whether its trend levels off."""
        each = [own.terms.curve is not None for own in self.baselines]
        return np.array(each) if each else np.zeros_like(self.reading.ready)

    def forecasts(
        self, series: Series, origins: np.ndarray, horizon: int, engine: Engine
    ) -> dict[str, np.ndarray]:
        """Each method's, (origins, steps, targets). A target that was not ready has NaN."""
        series, found = self.reading(series), {}
        if self.baselines:
            steps = np.arange(1, horizon + 1)
            each = [
                own.scale.back(own.forecast(series, target, origins[:, None], steps))
                for target, own in enumerate(self.baselines)
            ]
            found[SMOOTHING] = np.stack(each, axis=-1)
        for name, method in self.others.items():
            found[name] = method.forecast(series, origins, horizon, engine)
        values = closed.applied(np.array(list(found.values())), series, origins, self.seasons)
        values = floors.floored(values, series.y, origins, self.seasons, self.allow_negative)
        return dict(zip(found, np.where(self.reading.ready, values, np.nan), strict=True))


@dataclass(frozen=True)
class Plan:
    """What the user has settled."""

    seasons: tuple[float, ...] | None  # None: look for them
    delays: Delays | None
    learner: Learner
    allow_negative: bool | None  # None: as the history bears out
    leaves_out_wild: bool
    undriven: np.ndarray  # rows that are read as gaps, since a driver was blank there

    def names(self, series: Series) -> list[str]:
        """The methods to try. The first is trusted until the back-test shows a better."""
        if self.delays:
            return [SYSTEM]
        seasons = len(REPEATING if self.seasons is None else self.seasons)
        names = [SMOOTHING, *REPEATING[:seasons]] + [DIRECT] * (len(series) >= _DIRECT_FROM)
        shared = len(series) - (~np.isnan(series.y)).argmax(axis=0).max()  # by all the targets
        driver_taps = len(_DRIVER_DELAYS) * series.x.shape[1]
        for name, (lags, fewest) in _RECURSIVE.items():
            taps = lags * series.y.shape[1] + driver_taps
            if shared >= max(fewest, _MOSTLY * len(series)) and taps <= _MOST_TAPS:
                names.append(name)
        return names

    def fewest_rows(self, series: Series) -> int:
        """The first so many rows are the fewest that are worth a back-test."""
        if not self.delays:
            first = int((~np.isnan(series.y)).any(axis=1).argmax())
            seasonal_from = first + seasonal.fewest_rows(max((self.seasons or ())[:1], default=0))
            return seasonal_from if seasonal_from + _FEWEST_TESTS <= len(series) else 1
        times = Lags(self.delays).learnable(series.y)
        if len(times) < recursive.FEWEST_ROWS:
            raise ValueError(
                f"With delays of up to {self.delays.longest}, only {len(times)} of the "
                f"{len(series):,} rows have their own and their earlier values; learning needs "
                f"{recursive.FEWEST_ROWS}. Use shorter delays, or a longer record."
            )
        return int(times[recursive.FEWEST_ROWS - 1]) + 1

    def believed(self, series: Series) -> np.ndarray:
        """y, as it is read with hindsight."""
        return self._reading(series, np.ones(series.y.shape[1], bool))(series).y

    def _reading(self, series: Series, ready: np.ndarray) -> Reading:
        return Reading(len(series), self.seasons, self.leaves_out_wild, ready, self.undriven)

    def fit(self, series: Series, names: list[str]) -> Methods:
        """Nothing but these rows goes into it. A method that cannot be fitted is left out."""
        known = (~np.isnan(without(series.y, self.undriven))).sum(axis=0)
        reading = self._reading(series, known >= FEWEST_TO_FIT)
        series = reading(series)
        seasons = self.seasons
        if seasons is None:
            seasons = baseline.find_seasons(series) or closed.season_of_blanks(series.y)
        seasons = seasonal.usable(seasons, len(series))
        baselines: tuple[Baseline, ...] = ()
        if SMOOTHING in names:
            baselines = tuple(baseline.fit(series, j, seasons) for j in range(series.y.shape[1]))
        others: dict[str, Direct | Recursive | Repeating | None] = {
            name: Repeating.fit(series, round(season))
            for name, season in zip(REPEATING, seasons, strict=False)
            if name in names
        }
        if DIRECT in names:
            others[DIRECT] = direct.fit(series, baselines, self.learner)
        if self.delays:
            others[SYSTEM] = recursive.fit(series, Lags(self.delays), self.learner, thorough=True)
        for name in (name for name in names if name in _RECURSIVE):
            delays = Delays(_DRIVER_DELAYS, tuple(range(1, _RECURSIVE[name][0] + 1)))
            others[name] = recursive.fit(
                series, Lags(delays, seasons), self.learner, thorough=False
            )
        fitted = {name: method for name, method in others.items() if method}
        return Methods(reading, seasons, baselines, fitted, self.allow_negative)
