"""Choices made on rows held out: an epoch, a sharpening, a blend.

Each also gives outputs that are fair to score, in which no row had a say in its own.
"""

from dataclasses import dataclass, replace

import numpy as np
from scipy.special import log_softmax

from bpxp.evaluation.rows import labels_of, sums
from bpxp.evaluation.splits import parts
from bpxp.nn.losses import BinaryCrossEntropy, Loss

_SHARPENINGS = np.geomspace(0.25, 3, 21)
_DOUBT = 0.5  # in log likelihood: the factor is one standard error below the likeliest
# Twice the log of the likelihood ratio that is needed to leave a linear model; and how much more
# if it has a weight for each row, since it then does far better on all the rows than on a fold's.
# For values it is at least Schwarz's log n, as a network's least share would bend a trend's sequel.
_EVIDENCE, _STARVED = 2, 12
_TOO_MANY_TO_FLATTER = 5000  # groups: fitting a few shares to these gains under a part in 1,000


@dataclass(frozen=True)
class Judge:
    t: np.ndarray  # (rows, outputs)
    weight: np.ndarray
    groups: np.ndarray
    loss: Loss

    def only(self, rows: np.ndarray) -> Judge:
        groups = labels_of(self.groups[rows])
        return replace(self, t=self.t[rows], weight=self.weight[rows], groups=groups)

    @np.errstate(all="ignore")
    def errors(self, y: np.ndarray) -> np.ndarray:
        """Each row's weighted error, for (..., rows, outputs). A probability's is Brier's."""
        terms = (y - self.t) ** 2 if self.loss.link else self.loss.value(y, self.t, np)
        return np.nan_to_num(terms.sum(axis=-1) * self.weight, nan=np.inf, posinf=np.inf)

    def best_for_others(self, each: np.ndarray) -> np.ndarray:
        """For each row, its outputs in whichever of `each` does best on the other groups."""
        own = sums(np.minimum(self.errors(each), 1e100).T, self.groups)
        best = len(each) - 1 - (own.sum(axis=0) - own)[:, ::-1].argmin(axis=1)  # the last of equals
        return each[best[self.groups], np.arange(len(self.t))]

    def sharpening(self, p: np.ndarray) -> tuple[float, np.ndarray]:
        """A factor on the logits that suits the labels, and the new probabilities.

        This is temperature scaling (Guo et al. 2017). It takes the least factor that the labels
        allow and not the likeliest, or a few lucky rows would ask for certainty.
        """
        alone = isinstance(self.loss, BinaryCrossEntropy)
        both, t = (np.stack([1 - a, a], axis=-1) if alone else a[:, None, :] for a in (p, self.t))
        logits = np.log(np.maximum(both, 1e-300))
        each = [-(t * log_softmax(f * logits, axis=-1)).sum(axis=(1, 2)) for f in _SHARPENINGS]
        own = sums((np.nan_to_num(each) * self.weight).T, self.groups)
        totals = own.sum(axis=0) - np.vstack([own, 0 * own[0]])  # without each group; then with all
        factors = _SHARPENINGS[(totals <= totals.min(axis=1)[:, None] + _DOUBT).argmax(axis=1)]
        sharp = np.exp(log_softmax(factors[self.groups, None, None] * logits, axis=-1))
        return float(factors[-1]), sharp[..., 1] if alone else sharp[:, 0]

    def weigh(
        self, outputs: np.ndarray, rounds: int, linear_weights: int
    ) -> tuple[np.ndarray, np.ndarray]:
        """The shares, and the blend. If the last candidate is linear, give its weights an output.

        It then stands alone unless it is beaten by a margin.
        """
        shares = self._shares(outputs, rounds)
        blended = _mix(shares, outputs)
        if len(outputs) == 1:
            return shares, blended
        masks = parts(self.groups) if 0 < self.groups.max() < _TOO_MANY_TO_FLATTER else []
        for part in masks:
            blended[part] = _mix(
                self.only(~part)._shares(outputs[:, ~part], rounds), outputs[:, part]
            )
        if not linear_weights:
            return shares, blended
        ours, linear = self.errors(blended), self.errors(outputs[-1])

        def linear_stands(rows: np.ndarray) -> bool:
            n = len(np.unique(self.groups[rows]))
            needed = _EVIDENCE if self.loss.link else max(_EVIDENCE, np.log(n))
            margin = np.exp(-(needed + _STARVED * min(1, linear_weights / n) ** 2) / n)
            return bool(ours[rows].sum() >= margin * linear[rows].sum())

        everyone = np.ones(len(ours), bool)
        for part, others in [(part, ~part) for part in masks] or [(everyone, everyone)]:
            if linear_stands(others):
                blended[part] = outputs[-1, part]
        return np.eye(len(shares))[-1] if linear_stands(everyone) else shares, blended

    def _shares(self, outputs: np.ndarray, rounds: int) -> np.ndarray:
        """By adding to the mean whichever helps most, again and again (Caruana et al. 2004)."""
        counts, total = np.zeros(len(outputs)), np.zeros_like(outputs[0])
        for size in range(1, rounds + 1):
            best = np.argmin([self.errors((total + each) / size).sum() for each in outputs])
            counts[best] += 1
            total += outputs[best]
        return counts / rounds


def _mix(shares: np.ndarray, outputs: np.ndarray) -> np.ndarray:
    return np.tensordot(shares[shares > 0], outputs[shares > 0], 1)
