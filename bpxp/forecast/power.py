"""The scale on which a series' swings are of one size (Box and Cox 1964)."""

from dataclasses import dataclass, replace

import numpy as np

from bpxp.fitted.inputs import moments, scale_for

_MOST_ZEROS = 0.1  # of the values. With more, any power would only make a spike of them
_SHIFT = 0.1  # of the mean, that is added to a series with zeros
_LARGEST_LOG = 200.0


@dataclass(frozen=True)
class Power:
    """z = (u^power - 1) / power, or log u for a power of 0, where u = (y - zero) / unit.

    Below u = `least` it goes on as a straight line, so that any later value has a z.
    """

    power: float
    zero: float
    unit: float
    least: float

    @classmethod
    def plain(cls, y: np.ndarray) -> Power:
        mean, deviation = moments(y[:, None], None)
        return cls(1.0, float(mean[0]), float(scale_for(mean, deviation)[0]), 1.0)

    @staticmethod
    def suits(y: np.ndarray) -> bool:
        """Whether these values allow any power but 1."""
        y = y[~np.isnan(y)]
        return bool(y.max() > y.min() >= 0 and np.mean(y == 0) <= _MOST_ZEROS)

    @classmethod
    def each(cls, y: np.ndarray, powers: list[float]) -> list[Power]:
        """Those of the powers that these values allow, which include 1."""
        y = y[~np.isnan(y)]
        if not cls.suits(y):
            return [cls.plain(y)]
        zero, unit = 0.0 if y.min() > 0 else -_SHIFT * float(y.mean()), float(y.mean())
        one = cls(1.0, zero, unit, float(y.min() - zero) / unit / 2)
        return [replace(one, power=power) for power in powers]

    def forward(self, y: np.ndarray) -> np.ndarray:
        u = (y - self.zero) / self.unit
        if self.power == 1:
            return u
        above = np.maximum(u, self.least)
        curved = (above**self.power - 1) / self.power if self.power else np.log(above)
        return curved + (u - above) * self.least ** (self.power - 1)

    def back(self, z: np.ndarray) -> np.ndarray:
        if self.power == 1:
            return self.zero + self.unit * z
        above = np.maximum(z, self.forward(np.array(self.zero + self.unit * self.least)))
        log = np.log1p(self.power * above) / self.power if self.power else above
        u = np.exp(np.minimum(log, _LARGEST_LOG)) + (z - above) * self.least ** (1 - self.power)
        return self.zero + self.unit * u

    def slope(self, y: np.ndarray) -> np.ndarray:
        """dz / dy."""
        return np.maximum((y - self.zero) / self.unit, self.least) ** (self.power - 1) / self.unit
