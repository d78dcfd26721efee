"""What `Forecaster.backtest` returns: the error at each step ahead, beside two simple rules."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from bpxp.forecast.rolling import Trial
from bpxp.forecast.series import held, same_phase

_MOST_LINES = 12


@dataclass(frozen=True, repr=False)
class Backtest:
    """Print it for a table and a verdict.

    Errors are mean absolute ones, in the target's units. They have a row for each step, and with
    several targets a column for each. A step that the history is too short to test has NaN.
    """

    targets: tuple[str, ...]
    origins: Any  # the last time that each forecast knew
    forecasts: np.ndarray  # (origins, steps), or (origins, steps, targets)
    actual: np.ndarray  # likewise, with NaN in a gap or past the end
    count: np.ndarray  # of the forecasts that could be checked
    error: np.ndarray
    rmse: np.ndarray
    naive: np.ndarray  # the error of repeating the last value
    seasonal_naive: np.ndarray | None  # and the last season, of the length that does best

    @classmethod
    def of(cls, trial: Trial, horizon: int, targets: list[str], origins: Any) -> Backtest:
        def to_horizon(values: np.ndarray) -> np.ndarray:
            more = max(horizon - values.shape[1], 0)
            values = np.pad(
                values[:, :horizon], ((0, 0), (0, more), (0, 0)), constant_values=np.nan
            )
            return values[..., 0] if len(targets) == 1 else values

        forecasts, actual = to_horizon(trial.forecasts), to_horizon(trial.actual)
        count = (~np.isnan(actual)).sum(axis=0)

        def mean(values: np.ndarray) -> np.ndarray:
            return np.nansum(values, axis=0) / np.where(count > 0, count, np.nan)

        def of_repeating(season: Any) -> np.ndarray:
            steps = np.arange(1, trial.forecasts.shape[1] + 1)
            rows = same_phase(trial.origins[:, None], steps, season)
            return mean(abs(actual - to_horizon(held(trial.y)[rows])))

        error, seasonal = mean(abs(actual - forecasts)), None
        if (trial.seasons > 1).any():
            each = np.array(
                [of_repeating(s[:, None]) for s in np.rint(trial.seasons.T).astype(int)]
            )
            best = np.nansum(each, axis=1, keepdims=True).argmin(axis=0, keepdims=True)
            seasonal = np.take_along_axis(each, best, axis=0)[0]
        unit = np.where(error > 0, error, 1)  # in which no square overflows
        rmse = unit * np.sqrt(mean(((actual - forecasts) / unit) ** 2))
        errors = error, rmse, of_repeating(1), seasonal
        return cls(tuple(targets), origins, forecasts, actual, count, *errors)

    def errors_of(self, target: int) -> dict[str, np.ndarray]:
        """The forecaster's and each rule's, at each step."""
        each = {
            "forecaster": self.error,
            "naive": self.naive,
            "seasonal naive": self.seasonal_naive,
        }
        return {
            name: errors.reshape(len(errors), -1)[:, target]
            for name, errors in each.items()
            if errors is not None
        }

    def means(self, target: int = 0) -> dict[str, float]:
        """The forecaster's and each rule's error, over the steps that were tested."""
        each = self.errors_of(target)
        tested = ~np.isnan(each["forecaster"])
        return {name: float(e[tested].mean()) for name, e in each.items()} if tested.any() else {}

    def wins_on(self, target: int) -> bool:
        means = self.means(target)
        return bool(means) and means.pop("forecaster") < min(means.values())

    @property
    def wins(self) -> bool:
        """Whether it beat both rules, on every target."""
        return all(map(self.wins_on, range(len(self.targets))))

    def verdict(self, target: int = 0) -> str:
        if not (means := self.means(target)):
            return "The history is too short for a back-test."
        own, errors = means.pop("forecaster"), self.errors_of(target)["forecaster"]
        rule, last = min(means, key=means.__getitem__), np.flatnonzero(~np.isnan(errors))[-1] + 1
        span = f"steps 1 to {last}" if last > 1 else "one step"
        said = f"Over {span} its mean error was {own:.4g}"
        if own < means[rule]:
            said += (
                f", {min(1 - own / means[rule], 0.99):.0%} less than {rule}'s {means[rule]:.4g}."
            )
        elif own == means[rule]:
            said += f", the same as {rule}'s."
        else:
            said += f". It loses to {rule}, whose error was {means[rule]:.4g}."
        return said + (" Further steps could not be tested." if last < len(errors) else "")

    def table(self, target: int = 0) -> list[list[str]]:
        """A header, and a line for some of the steps."""
        each = self.errors_of(target)
        tested = np.flatnonzero(~np.isnan(each["forecaster"]))
        if len(tested) > _MOST_LINES:
            tested = tested[
                np.unique(np.geomspace(1, len(tested), _MOST_LINES).round().astype(int)) - 1
            ]
        count = self.count.reshape(len(self.count), -1)[:, target]
        lines = [
            [f"{h + 1}", f"{count[h]}", *(f"{e[h]:.4g}" for e in each.values())] for h in tested
        ]
        return [["step", "tests", *each], *lines]

    def __repr__(self) -> str:
        lines = []
        for j, name in enumerate(self.targets):
            table = self.table(j)
            widths = [max(map(len, column)) for column in zip(*table, strict=True)]
            lines.append(f"Mean absolute error of {name}, from {len(self.origins)} origins")
            lines += ["  ".join(map(str.rjust, line, widths, strict=True)) for line in table]
            lines += [self.verdict(j), ""]
        return "\n".join(lines[:-1])
