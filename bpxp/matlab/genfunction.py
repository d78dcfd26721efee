"""The .m file that genFunction writes. It is matched line by line, and never executed."""

import re
from pathlib import Path
from typing import Any

import numpy as np

from bpxp.matlab.net import Net
from bpxp.matlab.processing import Processing
from bpxp.matlab.saved import assemble, reading

_CONSTANT = re.compile(r"([xy]\d+_step\d+[._]\w+|b\d+|[IL]W\d+_\d+)\s*=\s*\[?([^][]*?)\]?\s*;?")
# These are matched with spaces removed.
_BOOKKEEPING = re.compile(
    r"end|else|if~isCellX|if~isempty\(X\)|forts=1:TS|isCellX=iscell\(X\)|X=\{X\}|Y=cell2mat\(Y\)"
    r"|(Q|TS)=(0|size\([\w{}]+,[12]\))|(Y|Xf|Af)=cell\(\w+,\w+\)|(?P<name>\w+)=(?P=name)'"
)
_STEP = re.compile(r"(\w+)_(apply|reverse)\((\w+),([xy]1_step\d+)[\w,]*\)")
_CALL = re.compile(r"(\w+)_apply\((.*)\)")
_SUM = re.compile(r"(?P<b>b\d+)\+(?P<w>[IL]W\d+_\d+)\*(?P<a>\w+)")
_BLOCK_COMMENT = re.compile(r"(?ms)^[ \t]*%\{[ \t]*$.*?^[ \t]*%\}[ \t]*$")


def read_genfunction(path: Path, **options: Any) -> Net:
    text = path.read_text("utf-8-sig", errors="replace")
    with reading(path):
        constants, statements = _main_function(text)
        layers, transfer, steps = _follow(statements, constants)
        # With constant inputs removed, only the opening comment says how many there were.
        told = re.search(r"(?:(\d+)xQ|Qx(\d+)) matrix, input #1", text)
        inputs = int(told[1] or told[2]) if told else layers[0].shape[1] - 1
        input = _processing(inputs, steps["apply"])
        output = _processing(len(layers[-1]), steps["reverse"][::-1])
        return assemble(layers, transfer, input, output, options)


def _main_function(text: str) -> tuple[dict[str, np.ndarray], list[str]]:
    """The constants and the other statements, up to the helper functions."""
    code = re.sub(r"%.*", "", _BLOCK_COMMENT.sub("", text))
    code = re.sub(r"\.\.\..*\n", " ", code)
    if "tapdelay" in code:
        raise ValueError("The net has delays (tapdelay). Only plain feed-forward nets load.")
    parts = re.split(r"(?m)^[ \t]*function\b.*", code)
    body = next(filter(str.strip, parts), "")  # it may have been copied without its first line
    constants = {}
    statements: list[str] = []
    for line in map(str.strip, body.splitlines()):
        if match := _CONSTANT.fullmatch(line):
            rows = [row.replace(",", " ").split() for row in match[2].split(";")]
            try:
                constants[match[1].replace(".", "_")] = np.array(rows, float)
            except ValueError:
                raise ValueError(f"{match[1]} is not a plain matrix of numbers.") from None
        else:
            line = re.sub(r"\s|\{1,ts\}", "", line)
            statements += filter(None, re.sub(r"^(if~\w+),", r"\1;", line).split(";"))
    return constants, statements


def _follow(
    statements: list[str], constants: dict[str, np.ndarray]
) -> tuple[list[np.ndarray], list[str], dict[str, list[Any]]]:
    """Trace the signal from input to output. Each statement must act on the last one's result."""
    layers: list[np.ndarray] = []
    steps: dict[str, list[Any]] = {"apply": [], "reverse": []}
    transfer, signal = [], {"X", "x1"}
    for statement in statements:
        if _BOOKKEEPING.fullmatch(statement):
            continue
        name, _, value = statement.partition("=")
        step, call = _STEP.fullmatch(value), _CALL.fullmatch(value)
        layer = _weighted_sum(call[2] if call else value)
        if step and step[3] in signal and (step[2] == "reverse") == bool(layers):
            prefix = step[4] + "_"
            own = {k.removeprefix(prefix): v for k, v in constants.items() if k.startswith(prefix)}
            steps[step[2]].append((step[1], own))
        elif layer and layer["a"] in signal and not steps["reverse"]:
            layers.append(np.hstack([constants[layer["b"]], constants[layer["w"]]]))
            transfer.append(call[1] if call else "purelin")
        elif value not in signal:
            terms = len(re.findall(r"[IL]W\d+_\d+", value))
            what = "has skip connections or several inputs" if terms > 1 else "is not understood"
            raise ValueError(
                f"The line {statement[:100]!r} {what}. Only plain feed-forward nets load, as "
                "genFunction writes them."
            )
        signal = {name}
    if not layers or not signal <= {"Y", "y1"}:
        raise ValueError(
            "It lacks the simulation lines, such as a1 = tansig_apply(...), which lead to the "
            "output. Pass the whole file that genFunction wrote."
        )
    return layers, transfer, steps


def _weighted_sum(text: str) -> re.Match[str] | None:
    """b + W * a, with the terms in either order and the bias repeated or broadcast."""
    terms = re.sub(r"repmat\((b\d+),1,Q\)", r"\1", text).split("+")
    return _SUM.fullmatch("+".join(sorted(terms, key=lambda term: "*" in term)))


def _processing(size: int, steps: list[Any]) -> Processing:
    """The chain of steps. `size` is the number of raw columns, unless a step shows more."""
    for _, settings in steps:
        shown = np.append(settings.get("xrows", []), settings.get("keep", []))
        size = int(shown.max(initial=size))
    processing = Processing.none(size)
    for step in steps:
        processing = processing.then(*step)
    return processing
