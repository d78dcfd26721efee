"""`bpxp forecast`: say what was decided, fit and back-test, and write the three files."""

import re
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

import bpxp
from bpxp.cli import files, models, series, times
from bpxp.cli.console import count, listed, say, say_decisions, typed
from bpxp.common import checks
from bpxp.forecast.forecaster import Forecaster
from bpxp.formats.model_file import summary
from bpxp.report import forecasts

RESULTS = (models.FILE_NAME, "report.html", "forecast.csv")
_NOTES = "bpxp forecast"
_PARTS = ("forecast", "low", "high")  # forecast.csv has these for each target, after the time


class Options(NamedTuple):
    asked: dict[str, Any]
    reading: dict[str, Any]
    fitting: dict[str, Any]
    place: dict[str, Any]
    future: Path | None
    model: Path | None


def forecast(
    file: Path,
    horizon: int | None,
    coverage: float,
    options: Options,
    out: Path | None,
    overwrite: bool,
) -> None:
    asked, reading, fitting, place, future, saved = options
    checks.number("--coverage", coverage, "(0, 1)")
    out = out or files.folder_for(file, "forecast")
    files.check_folder(out, RESULTS, overwrite, [file, future])
    where = {"backend": place["backend"] or "numpy", "jit": place["jit"]}
    forecaster, used = _loaded(saved, fitting, where) if saved else (_new(fitting, where), {})
    used |= {name: value for name, value in asked.items() if value}

    frame = times.unfolded(files.read(file, None, None, None, reading))
    source = files.announce(frame, file)
    alike = {k: v for k, v in reading.items() if k in ("decimal", "date_order", "blanks")}
    record = series.ask(frame, future and files.read(future, None, None, None, alike), **used)
    if saved and not forecaster.fitted_.layout.drivers.columns:
        record.x, record.decisions = None, record.decisions[:2]
    if saved and (timeline := forecaster.fitted_.layout.timeline) and timeline.zone:
        zone, in_utc = timeline.zone, _in_utc(file, reading, record.time)
        record.y = times.in_zone(record.y, zone, in_utc)
        record.x = None if record.x is None else times.in_zone(record.x, zone, in_utc)
        in_utc = _in_utc(future, alike, record.time) if future else in_utc
        record.ahead = times.in_zone(record.ahead, zone, in_utc)
    horizon = _horizon(horizon, record)
    say_decisions(record.decisions)

    if saved:
        _go_on(forecaster, record)
    else:
        forecaster.fit(record.y, record.x)
    timed = record.ahead.index.name is not None
    ahead = None if record.x is None else record.ahead if timed else record.ahead[:horizon]
    table = _table(forecaster, horizon, ahead, coverage)

    given = asked | reading | fitting | place | {"future": future, "model": saved}
    given |= {"horizon": horizon, "coverage": coverage, "out": f"{out.resolve().name}-again"}
    command = typed("bpxp", "forecast", file, options=given)
    facts = [source]
    facts += [(subject, said) for subject, said, _ in record.decisions] + _facts(forecaster)
    page = forecasts.render(forecaster, horizon, ahead, coverage, file.name, facts, command)
    roles = {"time": used.get("time"), "group": used.get("group"), "target": record.targets}
    roles["inputs"] = [] if record.x is None else list(record.x)
    models.write_results(out, RESULTS, forecaster, {_NOTES: roles}, page, files.as_csv(table))
    say_decisions((subject, said, "") for subject, said in _facts(forecaster))
    say("\n".join([*(f"Wrote {out / name}" for name in RESULTS), ""]))
    say(str(forecaster.backtest(horizon)))
    blank = table.isna().to_numpy()[:, 1:].reshape(horizon, -1, len(_PARTS))
    if blank[..., 0].any():
        say("\nA forecast is blank at a step of the season that is blank in the history.")
    if (blank[..., 1] & ~blank[..., 0]).any():
        say("\nAn interval is blank where the back-test had too few errors to give one.")


def _new(fitting: dict[str, Any], where: dict[str, Any]) -> Forecaster:
    named = {"none": "1", "auto": None}.get(str(fitting["season"]).lower(), fitting["season"])
    fitting = fitting | {"season": fitting["season"] and named}
    settings = {name: value for name, value in fitting.items() if value is not None}
    for name in settings.keys() & {"season", "feedback_delays", "input_delays"}:
        if not re.fullmatch(
            r"\d+(\.\d+)?([,， ]+\d+(\.\d+)?)*", text := settings[name].strip("[] ")
        ):
            option = typed(options={name: settings[name]})
            raise ValueError(f"Cannot read {option}: give numbers, such as 12 or 1,2,3.")
        settings[name] = [float(number) for number in re.split("[,， ]+", text)]
    return Forecaster(random_state=settings.pop("seed", 0), **settings, **where)


def _loaded(
    path: Path, fitting: dict[str, Any], where: dict[str, Any]
) -> tuple[Forecaster, dict[str, Any]]:
    """And the roles that its columns had."""
    path = path / models.FILE_NAME if path.is_dir() else path
    if idle := [name for name, value in fitting.items() if value is not None]:
        raise ValueError(
            f"With --model nothing is fitted, so leave out --{idle[0].replace('_', '-')}."
        )
    forecaster = bpxp.load(path, **where)
    if not (isinstance(forecaster, Forecaster) and forecaster.__sklearn_is_fitted__()):
        raise ValueError(f"{path} holds no fitted forecaster. For other models, use bpxp predict.")
    layout, notes = forecaster.fitted_.layout, summary(path)["metadata"]
    roles = {"target": layout.targets.names, "inputs": layout.drivers.names}
    return forecaster, roles | (notes.get(_NOTES, {}) if isinstance(notes, dict) else {})


def _in_utc(file: Path, reading: dict[str, Any], time: list[str]) -> bool:
    """Whether its dates have offsets, of which reading them as dates leaves no trace."""
    names = [
        name for name in files.match(files.read(file, None, None, None, reading), time) if name
    ]
    written = files.read(file, None, None, None, reading | {"text": names})
    return any(times.have_offsets(written[name]) for name in names)


def _horizon(asked: int | None, record: series.Record) -> int:
    given = len(record.ahead)
    if not (asked or given):
        raise ValueError("Say how many steps ahead to forecast, as in --horizon 12.")
    if record.x is not None and (asked or 0) > given:
        raise ValueError(
            f"The future of {listed(record.x)} is given for {count(given, 'row')}, not {asked:,}, "
            "and is never made up. Add rows, lower --horizon, or --ignore those columns."
        )
    return asked or given


def _go_on(forecaster: Forecaster, record: series.Record) -> None:
    """Add the rows that the forecaster has not seen. Any that it has must be as they were."""
    y, past = record.y, forecaster.fitted_.history.y
    layout = forecaster.fitted_.layout
    if list(y) != layout.targets.names and layout.targets.named:
        raise ValueError(f"The model is of {listed(layout.targets.names)}, not of {listed(y)}.")
    rows = layout.rows_of(y)
    if rows.max() < len(past) - 1:
        raise ValueError(
            f"The file ends before the model's history does, at {layout.spelt(len(past) - 1)}. "
            "Give the later rows, or leave out --model."
        )
    seen = (rows >= 0) & (rows < len(past))
    if not np.allclose(y[seen].astype(float), past[rows[seen]], rtol=1e-9, atol=0, equal_nan=True):
        raise ValueError(
            "The file's earlier rows differ from those in the model. Leave out --model, to fit "
            "again; or, if the rows have no times, give the whole series."
        )
    if (new := rows >= len(past)).any():
        forecaster.update(y[new], None if record.x is None else record.x[new])
    say(f"Added {count(int(new.sum()), 'new row')}, and fitted nothing.\n")


def _table(forecaster: Forecaster, horizon: int, X: Any, coverage: float) -> pd.DataFrame:
    layout, n = forecaster.fitted_.layout, len(forecaster.fitted_.history)
    low, high = forecaster.predict_interval(horizon, X, coverage)
    parts = dict(zip(_PARTS, (forecaster.predict(horizon, X), low, high), strict=True))
    values = {
        f"{part}_{name}": np.reshape(np.asarray(each), (horizon, -1))[:, j]
        for j, name in enumerate(layout.targets.names)
        for part, each in parts.items()
    }
    when = {"step": 1 + np.arange(horizon)}
    if timeline := layout.timeline:
        spelt = timeline.index if timeline.zone else timeline.times
        when = {timeline.column.name or "time": spelt(n + np.arange(horizon))}
    return files.beside(pd.DataFrame(when), pd.DataFrame(values).replace([-np.inf, np.inf], np.nan))


def _facts(forecaster: Forecaster) -> list[tuple[str, str]]:
    choices, fitted = forecaster.choices_, forecaster.fitted_
    y, layout = fitted.history.y, fitted.layout
    history = count(len(y), "step")
    if layout.timeline:
        history += f", {choices['frequency']}, from {layout.spelt(0)} to {layout.spelt(len(y) - 1)}"
    if gaps := int(np.isnan(y).any(axis=1).sum()):
        history += f"; {gaps:,} of them missing"
    return [
        ("History", history),
        ("Seasons", listed(f"{each:g} steps" for each in choices["seasons"]) or "none"),
        ("Methods", listed(f"{name} {share:.0%}" for name, share in choices["shares"].items())),
    ]


def outline(forecaster: Forecaster) -> list[str]:
    """For `bpxp info`."""
    if not forecaster.__sklearn_is_fitted__():
        return ["Forecaster that has not been fitted"]
    layout = forecaster.fitted_.layout
    facts = [("Drivers", listed(layout.drivers.names) or "none"), *_facts(forecaster)]
    lines = [f"  {subject:<9}{said}" for subject, said in facts]
    return [f"Forecaster of {listed(layout.targets.names)}", *lines]
