"""Nets with tapped delay lines: `narnet`, `narxnet` and `timedelaynet`."""

from copy import copy
from dataclasses import replace
from typing import Any, Self

import numpy as np

from bpxp.backend import to_numpy
from bpxp.common import checks
from bpxp.fitted import FittedModel, Schema
from bpxp.fitted.feedback import Delays, closed_loop
from bpxp.matlab.net import Net
from bpxp.matlab.processing import Processing, column_names, table


class DelayNet:
    """A `Net` behind delay lines. Time steps are rows, and the first `delay` fill the lines.

    Methods take (x, t), as `preparets` does; a `narnet`'s take just t. Settings and weights, such
    as `trainParam` and `IW`, are those of `net`, whose inputs are x and then t at each delay.
    """

    net: Net
    delays: Delays
    closed: bool  # whether its own outputs are fed back, in place of t
    ahead: int  # how many steps early it answers, after `removedelay`
    names: tuple[str, ...]  # of x's columns, if it was a DataFrame

    def __init__(
        self,
        net: Net,
        delays: Delays,
        closed: bool = False,
        ahead: int = 0,
        names: tuple[str, ...] = (),
    ) -> None:
        if not (delays.inputs or delays.feedback):
            raise ValueError("Give at least one delay.")
        if not 0 <= ahead <= min(delays.inputs + delays.feedback):
            raise ValueError(f"A net cannot answer {ahead} steps early with a shorter delay.")
        vars(self).update(net=net, delays=delays, closed=closed, ahead=ahead, names=names)

    def __getattr__(self, name: str) -> Any:
        if name not in _SHARED:
            raise AttributeError(f"A net with delays has no {name!r}.")
        return getattr(self.net, name)

    def __setattr__(self, name: str, value: Any) -> None:
        setattr(self.net, name, value)

    def __copy__(self) -> DelayNet:
        return DelayNet(copy(self.net), self.delays, self.closed, self.ahead, self.names)

    def __repr__(self) -> str:
        inputs, feedback = map(list, (self.delays.inputs, self.delays.feedback))
        return f"DelayNet({self.net}, {inputs=}, {feedback=}, closed={self.closed})"

    @property
    def delay(self) -> int:
        """The longest. Outputs are for the rows from this one on."""
        return self.delays.longest

    @property
    def inputs(self) -> tuple[Any, ...]:
        # x, and then t, which is processed as the output is.
        lines = (self.net.input, self.delays.inputs), (self.net.output, self.delays.feedback)
        return tuple(end for end, delays in lines if delays)

    input = property(lambda self: self.inputs[0])

    def closeloop(self) -> DelayNet:
        """A copy that feeds back its own outputs."""
        if not self.delays.feedback:
            raise ValueError("A timedelaynet has no feedback, so it has no loop to close.")
        return DelayNet(copy(self.net), self.delays, True, 0, self.names)

    def openloop(self) -> DelayNet:
        """A copy that reads the true t at each step."""
        return DelayNet(copy(self.net), self.delays, False, 0, self.names)

    def removedelay(self, n: int = 1) -> DelayNet:
        """A copy that answers n steps early, so that its last answers lie past the data."""
        if self.closed:
            raise ValueError("removedelay is for an open loop. Call openloop() first.")
        ahead = self.ahead + checks.whole("n", n)
        return DelayNet(copy(self.net), self.delays, False, ahead, self.names)

    def init(self) -> Self:
        self.net.init()
        return self

    def revert(self) -> Self:
        self.net.revert()
        return self

    def setwb(self, wb: Any) -> Self:
        self.net.setwb(wb)
        return self

    def configure(self, x: Any, t: Any = None) -> Self:
        """Take the sizes and ranges from these series, and `init`. The first `fit` does so."""
        inputs, targets = self._series(x, t, fresh=True)
        self._check_lengths(inputs, targets)
        given = x if t is None else t
        output = Processing.fitted("t", targets, self.net.steps[1], column_names(given))
        lines = [(output, self.delays.feedback)]
        if self.delays.inputs:
            lines.insert(
                0, (Processing.fitted("x", inputs, self.net.steps[0], ()), self.delays.inputs)
            )
        self.net.adopt(tapped(lines), output).init()
        self.net.flat_targets = to_numpy(given).ndim == 1
        vars(self)["names"] = column_names(x) if self.delays.inputs else ()
        return self

    def fit(self, x: Any, t: Any = None, split: Any = None, **parameters: Any) -> Self:
        """Train in open loop, as `Net.fit` does. `split` and `record_` count from row `delay`."""
        if self.closed:
            raise ValueError("Training is in open loop: net.openloop().fit(...).closeloop().")
        trial = copy(self)  # so that an error leaves self as it was
        if not self.__sklearn_is_fitted__():
            trial.configure(x, t)
        inputs, targets = trial._series(x, t)
        self._check_lengths(inputs, targets)
        times = np.arange(self.delay, len(targets))
        flat = to_numpy(x if t is None else t).ndim == 1
        taps, answers = self.delays.taps(inputs, targets, times), targets[times]
        try:
            trial.net.fit(taps, answers[:, 0] if flat else answers, split, **parameters)
        finally:
            if hasattr(trial.net, "record_"):
                vars(self).update(net=trial.net, names=trial.names)
        return self

    def predict(self, x: Any, t: Any = None) -> np.ndarray:
        """The outputs for the rows from `delay` on. A closed loop reads only t's first rows."""
        inputs, targets = self._series(x, t, needs_t=bool(self.delays.feedback))
        if self.closed:
            rows = len(inputs if self.delays.inputs else targets)
            return self._like(self._closed(inputs, targets[: self.delay], rows - self.delay), x, t)
        if self.delays.feedback:
            self._check_lengths(inputs, targets)
        self._check_enough(len(inputs) + self.ahead - 1)
        times = np.arange(self.delay, len(inputs) + self.ahead)
        return self._like(self.net.predict(self.delays.taps(inputs, targets, times)), x, t)

    __call__ = predict

    def forecast(self, x: Any, t: Any = None, *, steps: int | None = None) -> np.ndarray:
        """Go on from t's end in closed loop: to x's end or, for a `narnet`, for `steps`."""
        if not self.delays.feedback:
            raise ValueError("A timedelaynet has no feedback to go on from. Use predict(x).")
        if bool(self.delays.inputs) == (steps is not None):
            raise ValueError("Use forecast(x, t), with x longer than t; or forecast(t, steps=n).")
        inputs, targets = self._series(x, t)
        steps = len(inputs) - len(targets) if steps is None else checks.whole("steps", steps)
        return self._like(self._closed(inputs, targets, steps), x, t)

    def describe(self) -> FittedModel:
        """The one-step network, with a column such as "y1(t-1)" for each delayed value."""
        model, (inputs, output) = self.net.describe(), self._lines()
        names = self.delays.names(inputs.labels("x"), output.labels("y"))
        return replace(model, schema=Schema.of_numbers(names, True))

    def _closed(self, x: np.ndarray, t: np.ndarray, steps: int) -> np.ndarray:
        self._check_enough(len(t))
        if steps < 1:
            raise ValueError("The series must go on past the rows of t that it starts from.")
        start, engine = np.array([len(t)]), self.net.network.engine
        return closed_loop(self.net.describe(), self.delays, x, t, start, steps, engine)[0]

    def _like(self, y: np.ndarray, x: Any, t: Any) -> np.ndarray:
        """A vector if t is one."""
        given = t if self.delays.inputs else x
        if given is None:
            return y
        return y.reshape(-1) if len(np.shape(given)) == 1 else y.reshape(len(y), -1)

    def _lines(self) -> tuple[Processing, Processing]:
        """Stand-ins for x and t, that know their sizes and names."""
        net, (of_x, of_t) = (
            self.net.configured(),
            map(len, (self.delays.inputs, self.delays.feedback)),
        )
        size = (net.x_map.size - of_t * net.t_map.size) // max(of_x, 1)
        zeros = np.zeros(size)
        return Processing(np.arange(size), zeros, zeros, zeros, zeros, self.names), net.t_map

    def _series(
        self, x: Any, t: Any, fresh: bool = False, needs_t: bool = True
    ) -> tuple[np.ndarray, np.ndarray]:
        """x and t as tables. One that the net does without has no columns."""
        if not self.delays.inputs:
            if t is not None:
                raise TypeError("A narnet takes one series, t. Leave the other out.")
            x, t = None, x
        elif t is None and needs_t:
            raise TypeError("This net takes two series, x and t. Give both.")
        readers = (table, table) if fresh else (each.read for each in self._lines())
        found = [
            None if v is None else read(n, v)
            for read, n, v in zip(readers, "xt", (x, t), strict=True)
        ]
        none = np.empty((max(len(each) for each in found if each is not None), 0))
        return none if found[0] is None else found[0], none if found[1] is None else found[1]

    def _check_lengths(self, x: np.ndarray, t: np.ndarray) -> None:
        if len(x) != len(t):
            raise ValueError(
                f"x has shape {x.shape} and t {t.shape}, but each needs one row a time step. If "
                "time runs along the columns, as in MATLAB, pass the transpose (.T)."
            )
        self._check_enough(len(t) + self.ahead - 1)

    def _check_enough(self, rows: int) -> None:
        if rows < self.delay:
            raise ValueError(
                f"The series is too short for a delay of {self.delay}. Time runs down the rows: "
                "pass the transpose (.T) of MATLAB's matrix."
            )

    def __sklearn_is_fitted__(self) -> bool:
        return self.net.__sklearn_is_fitted__()


_SHARED = {
    *("trainFcn", "divideFcn", "performFcn", "trainParam", "divideParam", "performParam"),
    *("IW", "LW", "b", "getwb", "perform", "record_", "history", "transferFcn", "frozen"),
    *("layers", "divideMode", "output", "outputs", "numWeightElements"),
}


def tapped(lines: list[tuple[Processing, tuple[int, ...]]]) -> Processing:
    """One processing for the series side by side, each as often as it has delays."""
    each = [processing for processing, delays in lines for _ in delays]
    starts = np.cumsum([0, *(processing.size for processing in each)])
    keep = np.concatenate([p.keep + start for p, start in zip(each, starts, strict=False)])
    names = ("offset", "gain", "level", "constants")
    parts: dict[str, Any] = {n: np.concatenate([getattr(p, n) for p in each]) for n in names}
    return Processing(keep, **parts)
