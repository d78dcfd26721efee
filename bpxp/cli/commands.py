"""The commands and their options. docs/command-line.md is their manual."""

import inspect
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Exit, Option, Typer

import bpxp
from bpxp.cli.console import say

app = Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False)

READING = {
    "sheet": (str, "A workbook's sheet, by name or number."),
    "header": (int, "The row of column names; 0 if there is none."),
    "first_row": (int, "The row where the data start."),
    "footer": (int, "How many last rows are not data; 0 keeps totals too."),
    "transpose": (bool, "Whether samples are in columns."),
    "encoding": (str, "Such as gbk or cp932."),
    "separator": (str, "One character, tab or space."),
    "quotes": (bool, "Whether quotation marks enclose cells."),
    "decimal": (str, "The decimal mark: . or ,"),
    "date_order": (str, "dmy or mdy."),
    "blanks": (list[str], "A word or code that means no value, such as -999."),
    "text": (list[str], "A column that holds categories, though they look like numbers."),
    "numbers": (list[str], "A column that holds numbers, despite leading zeros or -999."),
    "variables": (list[str], "A variable of a .mat file to read."),
}


ASKING = {
    "maximize": (list[str], "An output to make large; for classes, a class."),
    "minimize": (list[str], "An output to make small."),
    "target": (list[str], "OUTPUT=VALUE, to come near to."),
    "limit": (list[str], "OUTPUT=LOW..HIGH; either end may be left out."),
    "bounds": (list[str], "INPUT=LOW..HIGH, or INPUT=A,B,C for a choice."),
    "fix": (list[str], "INPUT=VALUE."),
    "whole": (list[str], "Inputs that take whole numbers."),
    "constraint": (
        list[str],
        'Such as "a + b + c = 1"; or none, to drop those of the training rows.',
    ),
}
Command = Callable[..., None]


def _with_options(
    options: dict[str, Any], panel: str, metavar: str
) -> Callable[[Command], Command]:
    """Turn a command's last parameter, its `**keywords`, into these options."""

    def decorate(command: Command) -> Command:
        *own, _ = inspect.signature(command).parameters.values()
        for name, (kind, text) in options.items():
            option = Option(
                help=text, metavar=metavar if kind == list[str] else None, rich_help_panel=panel
            )
            hint = Annotated[kind | None, option]  # type: ignore
            command.__annotations__[name] = hint
            own.append(inspect.Parameter(name, _.KEYWORD_ONLY, default=None, annotation=hint))
        command.__signature__ = inspect.Signature(own)  # type: ignore[attr-defined]
        return command

    return decorate


reads_a_table = _with_options(READING, "Reading the file", "NAME")
asks_a_question = _with_options(ASKING, "The question", "TEXT")


def _columns(text: str, panel: str | None = "What to learn") -> Any:
    return Option(help=text, metavar="NAMES", rich_help_panel=panel)


def _training(text: str, *names: str, **limits: Any) -> Any:
    return Option(*names, help=text, rich_help_panel="Training and testing", **limits)


Names = list[str] | None
Table = Annotated[Path, Argument(help="CSV or other text, a workbook, Parquet or .mat.")]
Targets = Annotated[Path | None, Argument(help="The targets, if they have a file of their own.")]
Model = Annotated[Path, Argument(help="A model file or its folder, or a net saved by MATLAB.")]
Overwrite = Annotated[bool, Option("--overwrite", help="Replace an earlier result.")]
Csv = Annotated[Path | None, Option(help="A CSV file to write as well.")]
Backend = Annotated[str | None, Option(help="numpy, cupy, cupy:1 or torch.")]
Jit = Annotated[bool | None, Option(help="--no-jit uses plain array calls, and compiles nothing.")]


@app.callback(invoke_without_command=True)
def version(show: Annotated[bool, Option("--version", help="Show the version.")] = False) -> None:
    """From a spreadsheet to a neural network and a report. To see it work: bpxp demo"""
    if show:
        say(f"bpxp {bpxp.__version__}")
        raise Exit


@app.command()
@reads_a_table
def train(
    file: Table,
    target_file: Targets = None,
    out: Annotated[Path | None, Option(help="The folder to write; FILE-model if left out.")] = None,
    overwrite: Overwrite = False,
    backend: Backend = None,
    jit: Jit = None,
    target: Annotated[Names, _columns("What to predict; the last column if left out.")] = None,
    inputs: Annotated[Names, _columns("Use exactly these columns or .mat variables.")] = None,
    ignore: Annotated[Names, _columns("Leave these columns out.")] = None,
    keep: Annotated[Names, _columns("Use these, though they look like IDs.")] = None,
    task: Annotated[
        str | None, Option(help="regression or classification.", rich_help_panel="What to learn")
    ] = None,
    outliers: Annotated[
        str | None,
        Option(
            help="keep learns from targets that look mistyped.", rich_help_panel="What to learn"
        ),
    ] = None,
    layers: Annotated[str | None, _training("Hidden layer sizes, such as 16,8.")] = None,
    solver: Annotated[
        str | None, _training("adam, sgd, lm, bayesian_lm, lbfgs, scg or rprop.")
    ] = None,
    epochs: Annotated[int | None, _training("The most epochs to train.", min=1)] = None,
    time_limit: Annotated[
        float | None, _training("Seconds to share among the fits.", min=0.001)
    ] = None,
    networks: Annotated[int | None, _training("How many networks to average.", min=1)] = None,
    seed: Annotated[int, _training("Fixes the weights and the folds.", min=0, max=2**32 - 1)] = 0,
    folds: Annotated[int | None, _training("Folds to test on; 1 holds out a fifth.", min=1)] = None,
    group: Annotated[
        Names, _training("Rows that are equal in these columns are tested together; or none.")
    ] = None,
    time_order: Annotated[
        bool | None, _training("Test on later rows, having learnt from earlier.", "--time-order")
    ] = None,
    **reading: Any,
) -> None:
    """Learn from a table, and write model.bpxp, report.html and predictions.csv."""
    from bpxp.cli import training

    asked = {"target": target, "inputs": inputs, "ignore": ignore, "keep": keep, "task": task}
    asked |= {"group": group, "outliers": outliers}
    fitting: dict[str, Any] = {
        "layers": layers,
        "solver": solver,
        "epochs": epochs,
        "networks": networks,
    }
    fitting["time_limit"] = time_limit
    testing = {"folds": folds, "time_order": time_order or None, "seed": seed}
    options = training.Options(asked, reading, fitting | {"backend": backend, "jit": jit}, testing)
    training.train(file, target_file, options, out, overwrite)


@app.command()
@reads_a_table
def predict(
    model: Model,
    file: Table,
    target_file: Targets = None,
    out: Annotated[Path | None, Option(help="The CSV file to write; else it is printed.")] = None,
    overwrite: Overwrite = False,
    backend: Backend = None,
    jit: Jit = None,
    inputs: Annotated[
        Names, _columns("The model's inputs in order, if they have other names here.", None)
    ] = None,
    target: Annotated[
        Names, _columns("The true values, if they have other names here.", None)
    ] = None,
    coverage: Annotated[
        float | None, Option(help="The share of true values in the intervals; 0.9 if left out.")
    ] = None,
    **reading: Any,
) -> None:
    """Add predictions to a table, with intervals or probabilities."""
    from bpxp.cli import files, models, prediction

    files.check_csv(out, overwrite, [file, target_file])
    saved = models.load(model, backend, jit)
    prediction.predict(saved, file, target_file, inputs, target, coverage, reading, out)


@app.command()
@reads_a_table
def forecast(
    file: Table,
    horizon: Annotated[
        int | None, Option(help="Steps ahead; by default, the rows that await a target.", min=1)
    ] = None,
    out: Annotated[
        Path | None, Option(help="The folder to write; FILE-forecast if left out.")
    ] = None,
    overwrite: Overwrite = False,
    coverage: Annotated[float, Option(help="The share of true values in the intervals.")] = 0.9,
    model: Annotated[
        Path | None, Option(help="A saved forecaster to go on with, and not fit again.")
    ] = None,
    backend: Backend = None,
    jit: Jit = None,
    target: Annotated[Names, _columns("What to forecast; the last column if left out.")] = None,
    time: Annotated[Names, _columns("The dates, or their parts; or none.")] = None,
    inputs: Annotated[Names, _columns("Use exactly these drivers.")] = None,
    ignore: Annotated[Names, _columns("Leave these columns out.")] = None,
    group: Annotated[Names, _columns("The column that says which series a row is of.")] = None,
    future: Annotated[
        Path | None, Option(help="A table of the drivers' future.", rich_help_panel="What to learn")
    ] = None,
    season: Annotated[str | None, _training("Rows in a season: 12, or 24,168; 1 for none.")] = None,
    feedback_delays: Annotated[str | None, _training("A system's, such as 1,2.")] = None,
    input_delays: Annotated[str | None, _training("Its drivers', such as 0,1,2.")] = None,
    allow_negative: Annotated[
        bool | None,
        _training(
            "Whether it may go below 0 for the first time; its history decides if left out.",
            "--allow-negative/--no-allow-negative",
        ),
    ] = None,
    outliers: Annotated[str | None, _training("keep believes values that look mistyped.")] = None,
    seed: Annotated[int | None, _training("Fixes the weights.", min=0, max=2**32 - 1)] = None,
    **reading: Any,
) -> None:
    """Forecast a series, and write forecast.csv, model.bpxp and report.html."""
    from bpxp.cli import forecasting

    asked = {"target": target, "time": time, "inputs": inputs, "ignore": ignore, "group": group}
    fitting = {"season": season, "feedback_delays": feedback_delays, "input_delays": input_delays}
    others = {"allow_negative": allow_negative, "outliers": outliers, "seed": seed}
    place = {"backend": backend, "jit": jit}
    options = forecasting.Options(asked, reading, fitting | others, place, future, model)
    forecasting.forecast(file, horizon, coverage, options, out, overwrite)


@app.command()
@asks_a_question
def optimize(model: Model, out: Csv = None, overwrite: Overwrite = False, **asked: Any) -> None:
    """Find the settings at which a model's answers are best."""
    from bpxp.cli import exploring, files, models

    files.check_csv(out, overwrite, [model])
    exploring.optimize(models.load(model), asked, out)


@app.command()
@asks_a_question
def suggest(
    model: Annotated[Path | None, Argument(help="A model; with none, a first design.")] = None,
    runs: Annotated[int, Option(help="How many to suggest.", min=1)] = 3,
    seed: Annotated[int, Option(help="Another gives other runs.", min=0)] = 0,
    out: Csv = None,
    overwrite: Overwrite = False,
    **asked: Any,
) -> None:
    """Choose the next experiments: towards a goal, or where the model knows least."""
    from bpxp.cli import exploring, files, models

    files.check_csv(out, overwrite, [model])
    exploring.suggest(models.load(model) if model else None, runs, asked, out, seed)


@app.command()
def export(
    model: Model,
    out: Annotated[
        Path, Argument(help="A file ending in .onnx, .c, .py, .m, .xlsx, .tex or .txt.")
    ],
    overwrite: Overwrite = False,
    dtype: Annotated[str | None, Option(help="float32 or float64, for .onnx and .c.")] = None,
    max_weights: Annotated[
        int | None, Option(help="Export a small network that imitates it.", min=2)
    ] = None,
    data: Annotated[
        Path | None, Option(help="Rows to imitate it on; by default, training's.")
    ] = None,
) -> None:
    """Write a model as ONNX, source code, a spreadsheet or equations."""
    from bpxp.cli import exploring, files, models

    files.check_free([out], overwrite, [model, data])
    saved = models.load(model)
    if data and not max_weights:
        raise ValueError("--data is for --max-weights; give both, or neither.")
    if max_weights and saved.model.n_weights > max_weights:
        saved = exploring.compressed(saved, model, data, max_weights)
    if saved.kind == "Network" and out.suffix.lower() in (".onnx", ".c"):  # in its own dtype
        dtype = dtype or saved.model.members[0].weights.dtype.name
    written = bpxp.export(saved.model, out, dtype=dtype)
    say(f"Wrote {written}".replace("bpxp.compress", "--max-weights"))


@app.command()
def info(
    model: Annotated[Path | None, Argument(help="A model file or its folder.")] = None,
) -> None:
    """Describe a model, or else this machine's backends."""
    from bpxp.cli import models

    say("\n".join(models.info(model) if model else models.backends()))


@app.command()
def demo(
    out: Annotated[Path | None, Option(help="The folder to write; bpxp-demo if left out.")] = None,
    overwrite: Overwrite = False,
    backend: Backend = None,
    jit: Jit = None,
) -> None:
    """Learn to read handwritten digits, and write a report. It needs no download."""
    from bpxp.cli import training

    training.demo(out, overwrite, backend, jit)
