"""A `Forecaster` in a model file. It is apart from `tags`, so that other models load no SciPy."""

from dataclasses import fields

from bpxp.backend import resolve
from bpxp.forecast import baseline, clock, direct, layout, methods, recursive, rolling
from bpxp.forecast.curves import Curve
from bpxp.forecast.fitted import Fitted
from bpxp.forecast.forecaster import Forecaster
from bpxp.forecast.months import Schedule
from bpxp.forecast.power import Power
from bpxp.forecast.repeating import Repeating
from bpxp.forecast.series import Series
from bpxp.forecast.shares import Shares
from bpxp.forecast.smoothers import LONGEST_TO_ADAPT, Smoother
from bpxp.forecast.spread import Spread
from bpxp.forecast.swing import Swing
from bpxp.forecast.timeline import Timeline
from bpxp.formats.model_file import tags
from bpxp.formats.model_file.shapes import check_model, expect
from bpxp.formats.model_file.training import Parts, Place
from bpxp.formats.model_file.tree import record
from bpxp.jit import Engine

_RECORDS: dict[str, type] = {
    "fitted_forecaster": Fitted,
    "series_layout": layout.Layout,
    "timeline": Timeline,
    "clock": clock.Clock,
    "monthly_schedule": Schedule,
    "series": Series,
    "forecast_methods": methods.Methods,
    "baseline": baseline.Baseline,
    "baseline_terms": baseline.Terms,
    "growth_curve": Curve,
    "power": Power,
    "smoother": Smoother,
    "direct_networks": direct.Direct,
    "recursive_networks": recursive.Recursive,
    "repeated_seasons": Repeating,
    "series_reading": methods.Reading,
    "lags": recursive.Lags,
    "forecast_shares": Shares,
    "forecast_trial": rolling.Trial,
    "spread": Spread,
    "swing": Swing,
}
KINDS = tags.KINDS | {tag: record(cls) for tag, cls in _RECORDS.items()}


def of_forecaster(forecaster: Forecaster) -> Parts:
    names = (each.name for each in fields(forecaster) if each.name not in ("backend", "jit"))
    parameters = {name: getattr(forecaster, name) for name in names}
    return {"parameters": parameters, "fitted": vars(forecaster).get("fitted_")}


def to_forecaster(parts: Parts, place: Place) -> Forecaster:
    forecaster = Forecaster(**parts["parameters"], backend=place["backend"], jit=place["jit"])
    if parts["fitted"] is not None:
        _check(parts["fitted"])
        forecaster.fitted_ = parts["fitted"]
    return forecaster


def _check(fitted: Fitted) -> None:
    """Compiled code checks no index, so one forecast is first made with plain NumPy."""
    history, trial = fitted.history, fitted.trial
    sizes = {"k": len(fitted.layout.targets.columns), "p": len(fitted.layout.driver_names)}
    expect("history", history.y, "nk", sizes)
    expect("drivers", history.x, "np", sizes)
    expect("back-test", trial.forecasts, "osk", sizes)
    expect("origins", trial.origins, "o", sizes, "i")
    for method in fitted.methods.others.values():
        if isinstance(method, recursive.Recursive):
            check_model(method.model)
        for model in method.models if isinstance(method, direct.Direct) else ():
            check_model(model)
    if any(s.m > LONGEST_TO_ADAPT for b in fitted.methods.baselines for s in b.smoothers):
        raise ValueError("its smoothers' season is impossibly long")
    fitted.forecast(history.padded(1), 1, Engine(resolve(), False))
