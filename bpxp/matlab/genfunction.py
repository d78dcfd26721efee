"""The .m file that genFunction writes. It is matched line by line, and never executed."""

import re
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from bpxp.matlab.delays import DelayNet, tapped
from bpxp.matlab.net import Net
from bpxp.matlab.processing import Processing
from bpxp.matlab.saved import ONLY, Line, assemble, reading, with_delays

_CONSTANT = re.compile(r"([xy]\d+_step\d+[._]\w+|b\d+|[IL]W\d+_\d+)\s*=\s*\[?([^][]*?)\]?\s*;?")
_BLOCK_COMMENT = re.compile(r"(?ms)^[ \t]*%\{[ \t]*$.*?^[ \t]*%\}[ \t]*$")
# The rest are matched with spaces removed.
_BOOKKEEPING = re.compile(
    r"end|else|if~isCellX|(else)?if~isempty\((X|Xi|Ai)\)|forts=1:TS|isCellX=iscell\(X\)|X=\{X\}"
    r"|Y=cell2mat\(Y\)|(Q|TS)=(0|size\([\w{}]+,[12]\))|(Y|Xf|Af)=cell\(\w+,\w+\)"
    r"|(?P<name>\w+)=(?P=name)'"
)
# What fills the delay lines at the start, turns them, and hands them back at the end.
_DELAY_LINES = re.compile(
    r"(?i)if\(nargin<\d\),error\(.*\)|ifisempty\([xa]i\)|forts=1:\d+|[xa]dts=mod\(ts\+\d+,\d+\)\+1"
    r"|([xa]i|[xa]d\d+|y\d+)=(cell|zeros)\(\w+,\w+\)|[xa]i\(\d+,:\)=\{zeros\(\d+,Q\)\}"
    r"|[xa]d\d+=\[[\w(),:]+(cell|zeros)\(\d+,1\)\]|xd\d+\{ts\}=.*|.*=\w+_apply\(xi.*"
    r"|(final[xa]ts|xits|[xa]ts|[xa]f\d*(\(\d+,:\))?)=.*"
)
_NOW = re.compile(r"\{1,ts\}|\{[xa]dts\}|\(:,([xa]d)?ts\)")  # the index of this time step
_INPUT = re.compile(r"(?:X|x(\d+)|X\{(\d+),ts\})")
# mapminmax_apply(x1,x1_step1)
_STEP = re.compile(r"(\w+)_(apply|reverse)\((\w+|X\{\d+,ts\}),([xy]\d+_step\d+)[\w,]*\)")
# tansig_apply(b1+IW1_1*xp1), and one of its products
_CALL = re.compile(r"(\w+)_apply\((.*)\)")
_TERM = re.compile(r"([IL]W\d+_\d+)\*(\w+)")
# This one needs its spaces: tapdelay1 = cat(1,Xd1{mod(xdts-[1 2]-1,3)+1})
_TAPS = re.compile(
    r"(tapdelay\d+) *= *(?:cat\(1,|reshape\()(\w+)(?:\{|\(:,)"
    r"mod\([xa]dts-\[?([\d ]+)\]?-1,\d+\)\+1.*"
)


class _Signal(NamedTuple):
    """What a variable holds: an input or a layer's output, after some steps, at some delays."""

    kind: str  # "input", "layer" or "output"
    number: int  # of the input or layer, from 1
    steps: tuple[tuple[str, dict[str, np.ndarray]], ...] = ()
    delays: tuple[int, ...] = (0,)


def read_genfunction(path: Path, **options: Any) -> Net | DelayNet:
    text = path.read_text("utf-8-sig", errors="replace")
    if text.splitlines()[1:2] == ["% A neural network, exported by bpxp."]:
        raise ValueError(
            f"{path.name} is an export for MATLAB to run, and cannot be read back. Keep a model "
            "with bpxp.save, and open it with bpxp.load."
        )
    with reading(path):
        flow = _Flow(*_main_function(text))
        output = _processing(len(flow.layers[-1]), flow.result.steps[::-1])
        lines = []
        for source, width in flow.sources:
            if source.kind == "layer":
                lines.append(Line.of(output, source.delays, "closed"))
                continue
            # With constant inputs removed, only the opening comment says how many there were.
            told = re.search(rf"(?:(\d+)x(?:Q|TS)|Qx(\d+)) matrix, input #{source.number}", text)
            size = int(told[1] or told[2]) if told else width // len(source.delays)
            lines.append(Line.of(_processing(size, source.steps), source.delays))
        if lines[-1].kind == "input" and _is_fed_back(lines, output):
            lines[-1] = lines[-1]._replace(kind="open")
        input = tapped([(line.processing, line.delays) for line in lines])
        net = assemble(flow.layers, flow.transfer, input, output, options)
        return with_delays(net, lines, int(lines[-1].kind == "open" and 0 in lines[-1].delays))


def _is_fed_back(lines: list[Line], output: Processing) -> bool:
    """The file does not say. A narxnet's t comes second; a narnet's is scaled as its output."""
    last = lines[-1]
    if last.delays == (0,) or last.processing.size != output.size:
        return False
    fed, given = (np.hstack([each.offset, each.gain]) for each in (last.processing, output))
    return len(lines) > 1 or (output.scales and np.array_equal(fed, given))


def _main_function(text: str) -> tuple[dict[str, np.ndarray], list[str]]:
    """The constants and the other statements, up to the helper functions."""
    code = re.sub(r"%.*", "", _BLOCK_COMMENT.sub("", text))
    code = re.sub(r"\.\.\..*\n", " ", code)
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
        elif _TAPS.fullmatch(line):
            statements.append(line)
        else:
            line = re.sub(r"\s", "", line)
            statements += filter(None, re.sub(r"^(if~\w+),", r"\1;", line).split(";"))
    return constants, statements


class _Flow:
    """Traces the signals from the inputs to the output. Each layer must act on the one before."""

    def __init__(self, constants: dict[str, np.ndarray], statements: list[str]) -> None:
        self.constants, self.held = constants, dict[str, _Signal]()
        self.layers: list[np.ndarray] = []
        self.transfer: list[str] = []
        self.sources: list[tuple[_Signal, int]] = []  # the first layer's, and their columns
        has_delays, name = any(map(_TAPS.fullmatch, statements)), ""
        for statement in statements:
            plain = _NOW.sub("", statement)
            if _BOOKKEEPING.fullmatch(plain) or (has_delays and _DELAY_LINES.fullmatch(statement)):
                continue
            name, _, value = map(str.strip, plain.partition("="))
            if (signal := self._taps(statement) or self._step(value) or self._layer(value)) is None:
                terms = len(_TERM.findall(value))
                what = (
                    "has skip connections or several inputs" if terms > 1 else "is not understood"
                )
                raise ValueError(f"The line {statement[:100]!r} {what}. {ONLY}")
            self.held[name] = signal
        count = len(self.layers)
        if name not in ("Y", "y1") or self.held[name][:2] not in (
            ("layer", count),
            ("output", count),
        ):
            raise ValueError(
                "It lacks the simulation lines, such as a1 = tansig_apply(...), which lead to the "
                "output. Pass the whole file that genFunction wrote."
            )
        if any(each.kind == "layer" and each.number != count for each, _ in self.sources):
            raise ValueError(f"The net has feedback from a hidden layer. {ONLY}")
        self.result = self.held[name]

    def _value(self, name: str) -> _Signal | None:
        if name not in self.held and (input := _INPUT.fullmatch(name)):
            return _Signal("input", int(input[1] or input[2] or 1))
        return self.held.get(name)

    def _taps(self, statement: str) -> _Signal | None:
        if not (taps := _TAPS.fullmatch(statement)):
            return None
        later = re.fullmatch(r"[Aa]d(\d+)", taps[2])  # a layer that is yet to be worked out
        source = self._value(taps[2]) or (_Signal("layer", int(later[1])) if later else None)
        return source and source._replace(delays=tuple(map(int, taps[3].split())))

    def _step(self, value: str) -> _Signal | None:
        """A step of processing, or a plain copy."""
        if not (step := _STEP.fullmatch(value)):
            return self._value(value)
        source, prefix = self._value(step[3]), step[4] + "_"
        if not source or (step[2] == "apply") != (source.kind == "input"):
            return None
        own = {k.removeprefix(prefix): v for k, v in self.constants.items() if k.startswith(prefix)}
        kind = "input" if source.kind == "input" else "output"
        return source._replace(kind=kind, steps=(*source.steps, (step[1], own)))

    def _layer(self, value: str) -> _Signal | None:
        """f(b + W * a + ...), with the terms in any order and the bias repeated or broadcast."""
        call = _CALL.fullmatch(value)
        terms = re.sub(r"repmat\((b\d+),1,Q\)", r"\1", call[2] if call else value).split("+")
        bias, *others = sorted(terms, key=lambda term: "*" in term)
        products = [match for match in map(_TERM.fullmatch, others) if match]
        sources = [source for match in products if (source := self._value(match[2]))]
        if not (re.fullmatch(r"b\d+", bias) and 0 < len(sources) == len(others)):
            return None
        if self.layers and sources != [_Signal("layer", len(self.layers))]:
            return None
        weights = [self.constants[match[1]] for match in products]
        if not self.layers:
            self.sources = [(s, w.shape[1]) for s, w in zip(sources, weights, strict=True)]
        self.layers.append(np.hstack([self.constants[bias], *weights]))
        self.transfer.append(call[1] if call else "purelin")
        return _Signal("layer", len(self.layers))


def _processing(size: int, steps: Any) -> Processing:
    """The chain of steps. `size` is the number of raw columns, unless a step shows more."""
    for _, settings in steps:
        shown = np.append(settings.get("xrows", []), settings.get("keep", []))
        size = int(shown.max(initial=size))
    processing = Processing.none(size)
    for step in steps:
        processing = processing.then(*step)
    return processing
