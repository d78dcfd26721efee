"""The fits of `bpxp train`: one for each split of its test, and one on all the rows."""

import itertools
import sys
import time
import warnings
from collections.abc import Iterator, Sequence
from contextlib import nullcontext
from typing import Any

import numpy as np
from joblib import Parallel, delayed
from sklearn.base import clone

from bpxp.backend.blas import one_blas_thread
from bpxp.backend.processor import at_most, thread_count
from bpxp.cli.console import count, say
from bpxp.cli.question import Question
from bpxp.cli.testing import Test

_SLOW_ROWS = 10_000  # from here, a fit shows its epochs as well
_ABREAST_CELLS = 500_000  # of a table; a larger one's fit keeps every core busy by itself
_FEWEST_ABREAST = 120  # rows; a smaller fit is nearly all Python, and threads only slow it down
_MOST_ABREAST = 6  # more would only queue for Python


class Fits:
    """A small fit leaves cores idle while Python runs, so several go at once, to the same bits."""

    def __init__(self, estimator: Any, question: Question, test: Test) -> None:
        self.estimator, self.question, self.test = estimator, question, test
        self._numbers, self._whole = itertools.count(1), None
        small = len(test.y) < _SLOW_ROWS and test.x.size <= _ABREAST_CELLS
        self.side_by_side = small and estimator.backend == "numpy" and not estimator.time_limit
        most = min(_MOST_ABREAST, test.fits + 1) if self.side_by_side else 1
        most = most if len(test.y) >= _FEWEST_ABREAST else 1
        self.abreast = min(thread_count(), most)

    def each(self, parts: Sequence[np.ndarray]) -> Iterator[Any]:
        """A model of each set of rows, in order. The first call also fits all the rows."""
        whole = [np.arange(len(self.test.y))] if self._whole is None else []
        threads = -(-thread_count() // self.abreast)
        # BLAS's limit is the whole process's, so it must not come and go with another fit.
        limit = one_blas_thread() if self.side_by_side else nullcontext()
        with limit, warnings.catch_warnings():
            # The test uses the groups, even if a fit holds out nothing.
            warnings.filterwarnings("ignore", "groups has no effect")
            run = Parallel(self.abreast, backend="threading", return_as="generator", batch_size=1)
            models = run(delayed(self._fit)(rows, threads) for rows in (*parts, *whole))
            for i, model in enumerate(models):
                if i < len(parts):
                    yield model
                else:
                    self._whole = model

    def on_all_rows(self) -> Any:
        return self._whole

    def _fit(self, rows: np.ndarray, threads: int) -> Any:
        start, question, test = time.perf_counter(), self.question, self.test
        verbose = len(rows) >= _SLOW_ROWS and sys.stderr.isatty()
        model = clone(self.estimator).set_params(verbose=verbose)
        groups = None if question.groups is None else question.groups[rows]
        groups = groups if groups is not None and np.ptp(groups) else None
        answers = test.y.iloc[rows, 0] if question.classify else test.y.iloc[rows]
        with at_most(threads):
            model.fit(test.x.iloc[rows], answers, groups=groups)
        seconds, fit = time.perf_counter() - start, f"Fit {next(self._numbers)} of {test.fits + 1}"
        say(f"{fit}, on {count(len(rows), 'row')}: {seconds:.1f} s", aside=True)
        return model.set_params(verbose=False)
