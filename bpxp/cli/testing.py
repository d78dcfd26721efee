"""The test that `bpxp train` puts a model to, and the intervals that follow from it."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from bpxp.cli.question import Question
from bpxp.evaluation import series, trial
from bpxp.evaluation.calibration import calibrated
from bpxp.evaluation.series import Order
from bpxp.evaluation.trial import Trial
from bpxp.fitted import FittedModel
from bpxp.fitted.intervals import Intervals, Separate
from bpxp.report.assessment import Assessment, Fit, assess

# A drift is measured on about three stretches, each of which errs as one. This is Student's 90%
# point for so few, over the normal's.
_FEW_TESTS = 1.43


@dataclass
class Test:
    x: pd.DataFrame
    y: pd.DataFrame
    classes: np.ndarray | None  # each row's, as a number
    main: Trial
    in_time: bool  # whether the main trial is of later rows
    later: Trial | None = None  # if it is not, and the rows are known to be a series
    time: str | None = None  # the column that shows it

    @property
    def fits(self) -> int:
        """As far as is known."""
        return len(self.main.splits) + (len(self.later.splits) if self.later else 0)

    def run(self, fit: Fit) -> Assessment:
        """The main trial; and one on later rows too, if the rows are or turn out to be a series."""
        classify = self.classes is not None
        found = assess(fit, self.x, self.y, classify, self.main)
        if not (self.later or self.in_time) and _follow_on(found):
            self.later = trial.ahead(_as_filed(self.y), self.main.groups, self.classes)
        if self.later:
            found.later = assess(fit, self.x, self.y, classify, self.later)
        return found

    def with_intervals(self, model: FittedModel, found: Assessment) -> FittedModel:
        """From the test's errors. Where rows are a series, new ones are taken to come later."""
        x, later, time = model.schema.read(self.x), found.later, self.time
        if isinstance(model.intervals, Separate):
            return self._each_with_intervals(model, model.intervals, found)
        if model.intervals and model.intervals.posterior and not (later or self.in_time):
            return model  # a surface has left out each row in turn, and knows where it is unsure
        if later and time not in self.x and (_squares(later) > _squares(found)).any():
            found = _from_all(later, len(x))
        actual = found.actual.to_numpy()
        outputs = np.where(np.isnan(actual), np.nan, found.outputs)
        model = calibrated(model, x[found.rows], outputs, actual, found.groups, learnt_from=x)
        assert isinstance(model.intervals, Intervals)
        if not (later and time in self.x and model.intervals.extent):
            return model
        # As in a random walk, the variance grows in step with the time since the last row known.
        column, extent = self.x.columns.get_loc(time), model.intervals.extent
        waits = [x[held, column] - np.nanmax(x[learn, column]) for learn, held in later.splits]
        drift = np.zeros_like(extent.drift)
        added = np.fmax(_squares(later) - _squares(found), 0)
        drift[:, column] = _FEW_TESTS * np.sqrt(added / np.hstack(waits).mean())
        return replace(
            model, intervals=replace(model.intervals, extent=replace(extent, drift=drift))
        )

    def _each_with_intervals(
        self, model: FittedModel, own: Separate, found: Assessment
    ) -> FittedModel:
        parts = []
        for which, schema, intervals in own.parts:
            part = replace(model.only(which), schema=schema, intervals=intervals)
            parts.append((which, schema, self.with_intervals(part, found.only(which)).intervals))
        return replace(model, intervals=Separate(tuple(parts)))  # type: ignore[arg-type]


def plan(
    question: Question,
    whole: pd.DataFrame,
    seed: int,
    folds: int | None = None,
    time_order: bool | None = None,
) -> Test:
    """`whole` has every column of the rows to learn from, since any may hold the time."""
    x, y = question.x.loc[question.y.index], question.y
    classes = pd.factorize(y.iloc[:, 0], sort=True)[0] if question.classify else None
    t = y.fillna(y.mean()).to_numpy() if classes is None else np.eye(classes.max() + 1)[classes]
    groups = trial.related_rows(x, t, question.groups)
    order = series.order_in_time(whole.drop(columns=question.targets))
    if not time_order:
        main = trial.at_random(
            groups, np.zeros(len(y)) if classes is None else classes, folds, seed
        )
        if question.groups is not None and groups.max() < question.groups.max():
            main = main._replace(method=f"{main.method}, as those that share settings are joined")
        main = main if question.classify else trial.sparing_the_centre(main, x)
    elif order and order.time.min() < 0:
        raise ValueError(f"--time-order needs a date in every row of {order.column!r}.")
    else:
        main = trial.in_time(order or _as_filed(y), groups, folds)
    if classes is not None and any(np.ptp(classes[learn]) == 0 for learn, _ in main.splits):
        rare = y.iloc[:, 0].value_counts().index[-1]
        remedy = "leave out --time-order" if time_order else f"add rows of the class “{rare}”"
        raise ValueError(f"The test would leave only one class to learn from; {remedy}.")
    if order and not time_order and (later := trial.ahead(order, groups, classes)):
        return Test(x, y, classes, main, False, later, order.column)
    return Test(x, y, classes, main, bool(time_order))


def _as_filed(rows: pd.DataFrame) -> Order:
    return Order(np.arange(len(rows)), None)


def _from_all(later: Assessment, rows: int) -> Assessment:
    """The forecasts as they would be after all the rows, for a model that cannot see the time.

    Such a model lags behind a trend, and further the more rows it has averaged over.
    """
    errors, ends = later.targets - later.outputs, np.cumsum([len(s.held) for s in later.splits])
    lags = [
        np.tile(np.nanmean(part, axis=0) * (rows / len(split.learn) - 1), (len(part), 1))
        for split, part in zip(later.splits, np.split(errors, ends[:-1]), strict=True)
    ]
    return replace(later, outputs=later.outputs - np.vstack(lags))


def _follow_on(found: Assessment) -> bool:
    order = np.argsort(found.rows)
    t = np.where(np.isnan(found.targets), found.outputs, found.targets)
    return series.errors_follow_on((t - found.outputs)[order], t[order], found.groups[order])


def _squares(found: Assessment) -> np.ndarray:
    return np.nanmean(np.square(found.targets - found.outputs), axis=0)
