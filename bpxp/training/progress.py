"""A progress bar that appears only once a run has proved long."""

import sys
import time
from typing import Any

import numpy as np

from bpxp.training.history import History

_QUIET_SECONDS = 2.0


class Progress:
    def __init__(self, epochs: int, shown: bool | None) -> None:
        """`shown` is None to show a bar on long runs, if a person is there to see it."""
        watched = "ipykernel" in sys.modules or bool(sys.stderr and sys.stderr.isatty())
        wait = 0.0 if shown else _QUIET_SECONDS if shown is None and watched else np.inf
        self.epochs, self.due = epochs, time.perf_counter() + wait
        self.bar: Any = None

    def show(self, history: History) -> None:
        self.history = history
        if time.perf_counter() >= self.due:
            self.due = time.perf_counter() + 0.1
            self._draw()

    def _draw(self) -> None:
        from tqdm import tqdm

        history = self.history
        if self.bar is None:
            self.bar = tqdm(total=self.epochs, initial=history.epochs, unit="epoch", mininterval=0)
        curves = {"loss": history.loss, "validation": history.validation_loss}
        last = {name: np.nanmean(c[-1]) for name, c in curves.items() if c is not None and len(c)}
        self.bar.set_postfix({name: f"{value:.4g}" for name, value in last.items()}, refresh=False)
        self.bar.update(history.epochs - self.bar.n)

    def close(self) -> None:
        if self.bar is not None:
            self._draw()
            self.bar.close()
