"""The back-test: live through the later part of the history, knowing only the past.

The history is cut in a few places. At each cut every method is fitted afresh, and forecasts from
each origin up to the next cut. Their shares there come from errors that were known at the cut.
"""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from bpxp.forecast.methods import FEWEST_TO_FIT, REPEATING, Methods, Plan
from bpxp.forecast.series import Series
from bpxp.forecast.shares import Shares
from bpxp.jit import Engine

# As shares of the rows. Forecasts from the first stretch only choose, and are not reported.
_CUTS, _CUTS_WHEN_LONG, _LONG = (0.35, 0.5, 0.625, 0.75, 0.875), (0.55, 0.7, 0.85), 1000
_FEWEST_REPORTED = 8  # rows; or else the first stretch is reported too
MOST_STEPS = 400  # and as many origins
_MOST_FORECASTS = 2_000_000  # origins times steps times targets, for memory
_RULES = 3  # seasons that seasonal naive may repeat
_HOPELESS = 1.25  # times the least error at every step, for a method to be given up


@dataclass(frozen=True)
class Trial:
    """Forecasts that knew nothing of what followed their origins."""

    y: np.ndarray  # the history then, without any values that were left out
    origins: np.ndarray
    forecasts: np.ndarray  # (origins, steps, targets)
    seasons: np.ndarray  # (origins, some): those that were known at each origin; or 1

    @property
    def actual(self) -> np.ndarray:
        """NaN too where there was no forecast."""
        values = following(self.y, self.origins, self.forecasts.shape[1])
        return np.where(np.isnan(self.forecasts), np.nan, values)


def following(y: np.ndarray, origins: np.ndarray, steps: int) -> np.ndarray:
    """(origins, steps, targets), with NaN past the end."""
    padded = np.vstack([y, np.full((steps, y.shape[1]), np.nan)])
    return padded[origins[:, None] + np.arange(1, steps + 1)]


def run(series: Series, plan: Plan, engine: Engine) -> tuple[Methods, Shares, Trial]:
    """The methods fitted to all the rows, their shares, and how such forecasts have done."""
    names, (rows, targets) = plan.names(series), series.y.shape
    cuts = _cuts(series, plan)
    can_spare = len(cuts) > 2 and rows - cuts[1] >= _FEWEST_REPORTED
    reported_from = cuts[1] if can_spare else cuts[0]
    if len(names) == 1:  # there is nothing to choose
        cuts = cuts[cuts.index(reported_from) :]
    most = min(MOST_STEPS, int(np.sqrt(_MOST_FORECASTS / targets)))
    steps = max(1, min(rows - reported_from, most))
    starts = np.arange(cuts[0], rows)  # the first row of each forecast, just after its origin
    if len(starts) > most:  # at random, so that they do not keep time with a season
        starts = np.sort(np.random.default_rng(0).choice(starts, most, replace=False))

    shares, padded = Shares.trusting(names[0], targets), series.padded(steps)
    tried = {name: np.empty((0, steps, targets)) for name in names}
    blends, seasons = [np.empty((0, steps, targets))], [np.empty((0, _RULES))]
    curved, levelled = np.empty((0, targets), bool), {}
    for cut, next_cut in pairwise(cuts):
        if not (origins := starts[(starts >= cut) & (starts < next_cut)] - 1).size:
            continue
        methods = plan.fit(series.before(cut), list(tried))
        found = methods.forecasts(padded, origins, steps, engine)
        blends.append(shares.blend(found))
        seasons.append(np.tile(np.resize(methods.seasons or 1.0, _RULES), (len(origins), 1)))

        curved = np.vstack([curved, np.tile(methods.curved, (len(origins), 1))])
        tried = {
            name: np.vstack([earlier, found.get(name, found[names[0]])])
            for name, earlier in tried.items()
        }
        so_far = starts[starts < next_cut] - 1
        actual = following(plan.believed(series.before(next_cut)), so_far, steps)
        errors = {name: actual - each for name, each in tried.items()}
        stretches = np.searchsorted(cuts, so_far + 1, side="right")
        levelled = _levelled(errors, stretches)
        shares = Shares.of(levelled, so_far)
        tried = {name: tried[name] for name in _hopeful(errors, shares)}

    shown = starts >= reported_from
    results = (np.vstack(each)[shown] for each in (blends, seasons))
    trial = Trial(plan.believed(series), starts[shown] - 1, *results)
    methods = plan.fit(series, list(shares.names))
    if (unlike := methods.curved & ~curved).any():
        # How far a straight trend overshot is no reason to distrust the curve that replaces it.
        like = {name: np.where(unlike[:, None], np.nan, levelled[name]) for name in shares.names}
        shares = Shares.of(like, starts - 1)
    return methods, shares, trial


def _levelled(errors: dict[str, np.ndarray], stretches: np.ndarray) -> dict[str, np.ndarray]:
    """Each stretch's, over the first method's there. Or the early, poor fits would rule."""
    first = next(iter(errors.values()))
    units = np.ones((len(first), 1, first.shape[2]))
    for stretch in np.unique(stretches):
        own = abs(first[stretches == stretch])
        mean = np.nansum(own, axis=(0, 1)) / np.maximum((~np.isnan(own)).sum(axis=(0, 1)), 1)
        units[stretches == stretch] = np.where(mean > 0, mean, np.finfo(float).eps)
    return {name: each / units for name, each in errors.items()}


def _cuts(series: Series, plan: Plan) -> list[int]:
    """The last is the end of the rows."""
    known, rows = np.cumsum(~np.isnan(series.y), axis=0), len(series)
    firsts, ready = (1 + (known >= count).argmax(axis=0) for count in (1, FEWEST_TO_FIT))
    first, earliest = firsts.min() - 1, max(ready.min(), plan.fewest_rows(series))
    long = rows - first >= _LONG or plan.delays
    cuts = [first + round(share * (rows - first)) for share in (_CUTS_WHEN_LONG if long else _CUTS)]
    if (young := ready > cuts[-1]).any():  # targets that no cut would test
        cuts.append(max((firsts[young].min() + rows) // 2, ready[young].min()))
    return sorted({int(np.clip(cut, earliest, rows)) for cut in cuts} | {rows})


def _hopeful(errors: dict[str, np.ndarray], shares: Shares) -> list[str]:
    """Those that are worth fitting again. Repeating a season costs nothing."""
    totals = {name: np.nansum(abs(each), axis=0) for name, each in errors.items()}
    near = _HOPELESS * np.min(list(totals.values()), axis=0)
    return [
        name
        for name in errors
        if name in (*shares.names, *REPEATING) or (totals[name] < near).any()
    ]
