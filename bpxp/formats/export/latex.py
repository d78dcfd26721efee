"""A LaTeX document with the model's equations and the tables of their numbers."""

import re
import unicodedata
from collections.abc import Sequence
from itertools import groupby

from bpxp.formats.export.formula import OPERATORS, Dialect, Formula, calls
from bpxp.formats.export.plan import Elementwise, Networks, Plan

MAX_WEIGHTS = 250_000
_ACROSS, _DOWN = 4, 20  # the numbers in one table

_PREAMBLE = r"""% A neural network, exported by bpxp.
% Names in scripts other than Latin need xelatex or lualatex, and the fonts named below.
% Without those, they are printed as code points.
\documentclass{article}
\usepackage[margin=2cm]{geometry}
\usepackage{amsmath,array,booktabs,graphicx,iftex}
\ifPDFTeX
  \usepackage[T1]{fontenc}
  \usepackage{lmodern}
  \newcommand{\script}[3]{#3}
\else
  \usepackage{fontspec}
  \newcommand{\script}[3]{\IfFontExistsTF{#1}{{\fontspec{#1}#2}}{#3}}
\fi
% An equation, shrunk if it is wider than the page.
\newcommand{\fitted}[1]{%
  \[\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{$\displaystyle #1$}\]}
\newcolumntype{T}{>{\raggedright\arraybackslash}p{0.35\linewidth}}
\setlength{\parindent}{0pt}
\begin{document}"""
_SPECIAL = {c: rf"\{c}" for c in "#$%&_{}"} | {c: f"{{{c}}}" for c in "[]*-,"}
_SPECIAL |= {"\\": r"\textbackslash{}", "^": r"\textasciicircum{}", "~": r"\textasciitilde{}"}
_SPECIAL |= {'"': r"\textquotedbl{}", "'": r"\textquotesingle{}", "`": r"\textasciigrave{}"}
_SPECIAL |= {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}"}
_NOT_IN_T1 = "ĦħĸĿŀŉŦŧſ"  # of the Latin letters up to U+017F
_GREEK = "αβγδεζηθικλμνξπρστυφχψωΓΔΘΛΞΠΣΥΦΨΩ"  # those that maths mode has
_CJK = "CJK HIRAGANA KATAKANA KATAKANA-HIRAGANA HANGUL FULLWIDTH HALFWIDTH IDEOGRAPHIC BOPOMOFO"


def _number(value: float, digits: int = 10) -> str:
    text = f"{value:.{digits}g}" if digits else repr(value).removesuffix(".0")
    return re.sub(r"e\+?(-?)0*(\d+)", r"{\\times}10^{\1\2}", text)


_DIALECT = Dialect(
    OPERATORS
    | {"multiply": r"\cdot", "less_equal": r"\le", "greater_equal": r"\ge", "equal": "="}
    | {"not_equal": r"\ne", "bitwise_and": r"\text{ and }", "bitwise_or": r"\text{ or }"},
    calls(r"\@\left({}\right)", "exp tanh sin cos tan sinh cosh")
    | {"log": r"\ln\left({}\right)", "atan": r"\arctan\left({}\right)", "sqrt": r"\sqrt{{{}}}"}
    | {"divide": r"\frac{{{}}}{{{}}}", "pow": "{{{x}}}^{{{1}}}", "abs": r"\left|{}\right|"}
    | {"floor": r"\left\lfloor {}\right\rfloor", "not": r"\neg {x}"}
    | {"isnan": r"{x}\text{{ is blank}}", "take": r"{}\left[{}\right]"}
    | {"where": r"\begin{{cases}}{1} & \text{{if }}{0}\\ {2} & \text{{otherwise}}\end{{cases}}"},
    r"\infty",
    _number,
    r"\left({}\right)",
    r"\fitted{{{} = {}}}",
)


def write(plan: Plan) -> bytes:
    plan.limit(".tex", MAX_WEIGHTS)
    rows = []
    for i, column in enumerate(plan.columns):
        meaning = {
            "number": "a number",
            "date": "days since 1970",
            "category": "$-2$ if it is none of these:",
        }
        rows.append([f"$x_{{{i + 1}}}$", _text(column.name), meaning[column.kind]])
        rows += [["", "", f"{j} for {_text(c)}"] for j, c in enumerate(plan.categories.get(i, []))]
    parts = [_PREAMBLE, r"\section*{Inputs}", _table(["Input", "Name", "Value"], rows, "lTT")]
    shares, inputs, weights = list[float](), list[str](), list[str]()
    for step in plan.steps:
        if isinstance(step, Networks):
            numbers = range(len(shares) + 1, len(shares) + 1 + len(step.shares))
            which = f"s {numbers[0]}--{numbers[-1]}" if len(numbers) > 1 else f" {numbers[0]}"
            parts += [rf"\section*{{Network{which}}}", *inputs, *_equations(step)]
            shares, inputs = shares + step.shares.tolist(), []
            weights += _weights(step, numbers)
        elif step.target == "u":
            inputs += _transform(step, "x")
        else:
            parts += [r"\section*{Answers}", r"\fitted{\bar y = \sum_k s_k\, y^{(k)}}"]
            rows = [[str(k), f"${_number(share)}$"] for k, share in enumerate(shares, 1)]
            parts.append(_table(["$k$", "$s_k$"], rows))
            parts += _transform(step, r"\bar y", [_text(name) for name in plan.outputs])
    return "\n".join([*parts, r"\section*{Weights}", *weights, r"\end{document}", ""]).encode()


def _equations(group: Networks) -> list[str]:
    parts = ["Network $k$ then applies its own weights $W$ and biases $b$:"]
    for i, layer in enumerate(group.layers, 1):
        target = "y^{(k)}" if i == len(group.layers) else f"a_{{{i}}}"
        source = f"a_{{{i - 1}}}" if i > 1 else "u"
        parts.append(rf"\fitted{{{target} = f_{{{i}}}(W_{{{i}}}\, {source} + b_{{{i}}})}}")
        if layer.activation:
            parts += _equation(f"f_{{{i}}}(z)", layer.activation, ["z"])
        else:
            parts.append(rf"\fitted{{f_{{{i}}}(z) = \frac{{\exp(z)}}{{\sum_j \exp(z_j)}}}}")
    return parts


def _equation(target: str, formula: Formula, variables: list[str]) -> list[str]:
    lines = _DIALECT.assign(target, formula, variables)
    return [re.sub(r"\bt(\d+)", r"t_{\1}", line) for line in lines]


def _transform(step: Elementwise, source: str, names: Sequence[str] = ()) -> list[str]:
    """Its equation and table. The numbers are exact: a centre may dwarf its scale."""
    symbols = [rf"\mathrm{{{name}}}_i" for name in step.tables]
    lists = {rf"\mathrm{{{name}}}": values.tolist() for name, values in step.lists.items()}
    equation = _equation(f"{step.target}_i", step.formula, [f"{source}_j", *symbols, *lists])
    numbers = [[f"${_number(x, 0)}$" for x in table.tolist()] for table in step.tables.values()]
    entries = zip(step.picks, *numbers, *[names] * bool(names), strict=True)
    rows = [[str(i), str(j + 1), *rest] for i, (j, *rest) in enumerate(entries, step.start + 1)]
    header = ["$i$", "$j$", *(f"${symbol}$" for symbol in symbols), *["Name"] * bool(names)]
    return [
        *equation,
        _table(header, rows, "r" * (2 + len(symbols)) + "T" * bool(names)),
        *(
            _table(
                ["$k$", f"${symbol}[k]$"], [[str(k), f"${_number(v)}$"] for k, v in enumerate(each)]
            )
            for symbol, each in lists.items()
        ),
    ]


def _weights(group: Networks, networks: range) -> list[str]:
    parts = []
    for k, number in enumerate(networks):
        for i, layer in enumerate(group.layers, 1):
            parts.append(rf"\subsection*{{Network {number}, layer {i}}}")
            header = [
                f"$b_{{{i}}}$",
                *(f"$W_{{{i}}}$, column {j + 1}" for j in range(layer.inputs)),
            ]
            for start in range(0, len(header), _ACROSS):
                block = layer.table[k, :, start : start + _ACROSS].tolist()
                rows = [
                    [str(n), *(f"${_number(w)}$" for w in row)] for n, row in enumerate(block, 1)
                ]
                parts.append(_table(["Row", *header[start : start + _ACROSS]], rows))
    return parts


def _table(header: list[str], rows: list[list[str]], align: str = "") -> str:
    """Plain tabulars of a part of a page each, which are right after one pass."""
    head, *body = (" & ".join(row) + r" \\" for row in [header, *rows])
    start = rf"\begin{{center}}\small\begin{{tabular}}{{{align or 'r' * len(header)}}}\toprule"
    end = r"\bottomrule\end{tabular}\end{center}"
    parts = (body[i : i + _DOWN] for i in range(0, len(body), _DOWN))
    return "\n".join(line for part in parts for line in [start, head, r"\midrule", *part, end])


def _text(text: object) -> str:
    """Text that prints as itself. Each run of another script names a font that has it."""
    parts = []
    for font, run in groupby(re.sub(r"\s", " ", str(text)), _font):
        characters = "".join(run)
        if font == "Latin":
            parts.append("".join(_SPECIAL.get(c, c) for c in characters))
        elif font:
            parts.append(rf"\script{{{font}}}{{{characters}}}{{{_without_font(characters)}}}")
        else:
            parts.append(_without_font(characters))
    return "".join(parts)


def _without_font(characters: str) -> str:
    """Greek letters as maths symbols, and anything else as code points."""
    if not set(characters) <= set(_GREEK):
        return f"({' '.join(f'U+{ord(c):04X}' for c in characters)})"
    names = [unicodedata.name(c).split()[-1].replace("LAMDA", "LAMBDA") for c in characters]
    cased = (
        n.title() if c.isupper() else n.lower() for c, n in zip(characters, names, strict=True)
    )
    return "".join(rf"$\{name}$" for name in cased)


def _font(character: str) -> str | None:
    script = unicodedata.name(character, "?").split()[0]
    if not character.isprintable():
        return None
    if (character <= "\u017f" and character not in _NOT_IN_T1) or character in "–—‘’“”€‰":
        return "Latin"
    if script in _CJK.split() or "\u3000" <= character <= "\u33ff":
        return "Noto Sans CJK SC"
    own_font = "\u0700" <= character <= "\u109f" or "\u1200" <= character <= "\u1cff"
    return f"Noto Sans {script.title()}" if own_font else "DejaVu Sans"
