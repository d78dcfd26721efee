"""Standard test functions of computer experiments, each with its lower and upper bounds."""

from typing import Any

import numpy as np
from numpy import cos, exp, log, pi, sin, sqrt


def borehole(rw, r, tu, hu, tl, hl, length, kw):
    ratio = log(r / rw)
    return (
        2 * pi * tu * (hu - hl) / (ratio * (1 + 2 * length * tu / (ratio * rw**2 * kw) + tu / tl))
    )


def otl_circuit(rb1, rb2, rf, rc1, rc2, beta):
    base, gain = 12 * rb2 / (rb1 + rb2), beta * (rc2 + 9)
    return ((base + 0.74) * gain + 11.35 * rf + 0.74 * rf * gain / rc1) / (gain + rf)


def piston(mass, area, v0, k, p0, ta, t0):
    force, gas = p0 * area + 19.62 * mass - k * v0 / area, p0 * v0 * ta / t0
    volume = area / (2 * k) * (sqrt(force**2 + 4 * k * gas) - force)
    return 2 * pi * sqrt(mass / (k + area**2 * gas / volume**2))


def wing_weight(area, fuel, aspect, sweep, q, taper, thickness, load, gross, paint):
    c = cos(np.radians(sweep))
    shape = (aspect / c**2) ** 0.6 * taper**0.04 * (100 * thickness / c) ** -0.3
    return (
        0.036 * area**0.758 * fuel**0.0035 * q**0.006 * shape * (load * gross) ** 0.49
        + area * paint
    )


def ishigami(a, b, c):
    return sin(a) * (1 + 0.1 * c**4) + 7 * sin(b) ** 2


def branin(a, b):
    return (b - 5.1 * (a / (2 * pi)) ** 2 + 5 * a / pi - 6) ** 2 + (10 - 1.25 / pi) * cos(a) + 10


def friedman(a, b, c, d, e, *_):
    return 10 * sin(pi * a * b) + 20 * (c - 0.5) ** 2 + 10 * d + 5 * e


def franke(a, b):
    a, b = 9 * a, 9 * b
    hills = 0.75 * (
        exp(-((a - 2) ** 2 + (b - 2) ** 2) / 4) + exp(-((a + 1) ** 2) / 49 - (b + 1) / 10)
    )
    return (
        hills
        + 0.5 * exp(-((a - 7) ** 2 + (b - 3) ** 2) / 4)
        - 0.2 * exp(-((a - 4) ** 2) - (b - 7) ** 2)
    )


def robot_arm(*x):
    return abs((np.array(x[4:]) * exp(1j * np.cumsum(x[:4], axis=0))).sum(axis=0))


def sobol_g(*x):
    a = np.array([0, 1, 4.5, 9, 99])[:, None]
    return ((abs(4 * np.array(x) - 2) + a) / (1 + a)).prod(axis=0)


def rosenbrock(*x):
    x = np.array(x)
    return (100 * (x[1:] - x[:-1] ** 2) ** 2 + (x[:-1] - 1) ** 2).sum(axis=0)


def hartmann(*x):
    widths = np.array([[3, 10, 30], [0.1, 10, 35]] * 2)
    centres = 1e-4 * np.array(
        [[3689, 1170, 2673], [4699, 4387, 7470], [1091, 8732, 5547], [381, 5743, 8828]]
    )
    return -exp(-(widths * (np.array(x).T[:, None] - centres) ** 2).sum(axis=2)) @ [1, 1.2, 3, 3.2]


def currin(a, b):
    above, below = np.polyval([2300, 1900, 2092, 60], a), np.polyval([100, 500, 4, 20], a)
    return (1 - exp(-1 / (2 * b))) * above / below


def park(a, b, c, d):
    return a / 2 * (sqrt(1 + (b + c**2) * d / a**2) - 1) + (a + 3 * d) * exp(1 + sin(c))


def dette_pepelyshev(a, b, c, *rest):
    tail = np.arange(4, 9) @ log(1 + c + np.cumsum(rest, axis=0))
    curved = 4 * (a - 2 + 8 * b - 8 * b**2) ** 2 + (3 - 4 * b) ** 2
    return curved + 16 * sqrt(c + 1) * (2 * c - 1) ** 2 + tail


def camel(a, b):
    return (4 - 2.1 * a**2 + a**4 / 3) * a**2 + a * b + (4 * b**2 - 4) * b**2


def cantilever(modulus, across, down, width, thickness):
    loads = np.hypot(down / thickness**2, across / width**2)
    return 4e6 / (modulus * width * thickness) * loads


def gramacy_lee(a, b, c, d, *_):
    return exp(sin((0.9 * (a + 0.48)) ** 10)) + b * c + d


def impedance_angle(resistance, frequency, inductance, capacitance):
    return np.arctan((frequency * inductance - 1 / (frequency * capacitance)) / resistance)


def _cube(d: int, low: float = 0, high: float = 1) -> tuple[list[float], list[float]]:
    return [low] * d, [high] * d


def _by_name(*entries: tuple[Any, ...]) -> dict[str, tuple[Any, ...]]:
    return {entry[0].__name__: entry for entry in entries}


TUNING = _by_name(
    (
        borehole,
        [0.05, 100, 63070, 990, 63.1, 700, 1120, 9855],
        [0.15, 5e4, 115600, 1110, 116, 820, 1680, 12045],
    ),
    (otl_circuit, [50, 25, 0.5, 1.2, 0.25, 50], [150, 70, 3, 2.5, 1.2, 300]),
    (piston, [30, 0.005, 0.002, 1000, 9e4, 290, 340], [60, 0.02, 0.01, 5000, 11e4, 296, 360]),
    (
        wing_weight,
        [150, 220, 6, -10, 16, 0.5, 0.08, 2.5, 1700, 0.025],
        [200, 300, 10, 10, 45, 1, 0.18, 6, 2500, 0.08],
    ),
    (ishigami, *_cube(3, -pi, pi)),
    (branin, [-5, 0], [10, 15]),
    (friedman, *_cube(10)),
    (franke, *_cube(2)),
    (robot_arm, [0] * 8, [2 * pi] * 4 + [1] * 4),
    (sobol_g, *_cube(5)),
    (rosenbrock, *_cube(4, -2, 2)),
)
SET_ASIDE = _by_name(
    (hartmann, *_cube(3)),
    (currin, *_cube(2)),
    (park, *_cube(4)),
    (dette_pepelyshev, *_cube(8)),
    (camel, [-2, -1], [2, 1]),
    (cantilever, [2.5e7, 200, 700, 2, 2], [3.3e7, 800, 1300, 4, 4]),
    (gramacy_lee, *_cube(6)),
    (impedance_angle, [0, 40 * pi, 0, 1], [100, 560 * pi, 1, 11]),
)
