"""A function file for MATLAB and GNU Octave, which needs no toolbox."""

import re
from collections.abc import Iterable
from string import Template

import numpy as np

from bpxp.fitted.cells import UNKNOWN
from bpxp.formats.export import text
from bpxp.formats.export.formula import OPERATORS, Dialect, calls
from bpxp.formats.export.plan import BLANK, Elementwise, Networks, Plan, plain

_DIALECT = Dialect(
    OPERATORS
    | {"multiply": ".*", "divide": "./", "not_equal": "~=", "bitwise_and": "&", "bitwise_or": "|"},
    calls("@({})", "abs exp expm1 tanh sin cos tan atan sinh cosh floor ceil isnan")
    | {f: f"real_or_nan({f}({{}}))" for f in ("sqrt", "log", "log1p")}
    | {"pow": "real_or_nan(power({}, {}))", "where": "choose({}, {}, {})", "not": "not({})"}
    | {"take": "reshape({0}(1 + {y}), size({1}))"},
    "Inf",
    assignment="{} = {};",
)
_SOFTMAX = ["a = exp(z - max(z, [], 2));", "a = a ./ sum(a, 2);"]
_KEYWORDS = "break case catch classdef continue do else global otherwise parfor return spmd switch"
_KEYWORDS += " try until while endif endfor endwhile endfunction"

_SOURCE = Template("""\
function [y, label, names] = $name(x)
% A neural network, exported by bpxp.
%   Each row of x holds the raw inputs names.inputs, and each row of y the answers names.outputs.
%   For a classifier these are probabilities, and label is the likeliest class. A blank is NaN,
%   and a date is days since 1970. If some columns are text, x is a cell array.
    persistent m
    if isempty(m)
        m = model_tables();
    end
    names = m.names;
    if ~ismatrix(x) || size(x, 2) ~= numel(names.inputs)
        error('x must have one sample in each row, and %d columns.', numel(names.inputs));
    end
    x = input_numbers(x, m.categories, m.codes);
    total = 0;
$body
end

function x = input_numbers(given, categories, codes)
    if ~iscell(given)
        if any(cellfun(@iscell, categories))
            error('Some inputs are categories, so x must be a cell array.');
        end
        x = double(given);
        return
    end
    x = NaN(size(given));
    for i = 1:size(x, 1)
        for j = 1:size(x, 2)
            v = given{i, j};
            if isempty(v) || (isnumeric(v) && isnan(v))
                continue
            elseif iscell(categories{j})
                same = @(known) isequal(known, v) && ischar(known) == ischar(v);
                found = find(cellfun(same, categories{j}));
                if ischar(v)
                    found = [found, find(strcmp(categories{j}, strtrim(v)))];
                    if isempty(strtrim(v)) && isempty(found)
                        continue
                    end
                end
                found = [codes{j}(found), $unknown];
                v = found(1);
            elseif ischar(v)
                error('Column %d of x must hold numbers.', j);
            end
            x(i, j) = v;
        end
    end
end

function y = choose(condition, yes, no)
    blank = zeros(size(condition + yes + no));
    condition = logical(condition + blank);
    y = no + blank;
    yes = yes + blank;
    y(condition) = yes(condition);
end

function y = real_or_nan(y)
    y(imag(y) ~= 0) = NaN;
    y = real(y);
end

function m = model_tables()
% Page k of a layer belongs to network k. It has a column for each unit, with the bias first.
$tables
end
""")


def write(plan: Plan) -> bytes:
    body = [line for step in plan.steps for line in _step(step)]
    best = ["[~, best] = max(y, [], 2);", "label = reshape(names.classes(best), [], 1);"]
    body += best if plan.classes else ["label = [];"]

    known, codes = plan.categories, {}
    for i, others in plan.other_spellings().items():
        codes[i] = [*range(len(known[i])), *("NaN" if j == BLANK else j for j in others.values())]
        known[i] += others
    rows = (f"[{' '.join(map(str, codes.get(i, ())))}]" for i in range(len(plan.columns)))
    kinds = (_cell(known[i]) if i in known else "0" for i in range(len(plan.columns)))
    tables = [
        f"m.names.inputs = {_cell(str(column.name) for column in plan.columns)};",
        f"m.names.outputs = {_cell(plan.outputs)};",
        f"m.categories = {{{', '.join(kinds)}}};",
        f"m.codes = {{{', '.join(rows)}}};",
    ]
    if plan.classes:
        numeric = not any(isinstance(label, str) for label in plan.classes)
        classes = f"cell2mat({_cell(plan.classes)})" if numeric else _cell(plan.classes)
        tables.append(f"m.names.classes = {classes};")
    for name, values in plan.tables.items():
        numbers = text.lines(values + (values.dtype.kind == "i"), " ")  # positions count from 1
        shape = ", ".join(map(str, np.atleast_2d(values).shape[:: -1 if values.ndim > 1 else 1]))
        tables += [f"m.{name} = reshape([ ...", *(f"    {line} ..." for line in numbers)]
        tables.append(f"], {shape});")

    parts = {"body": "\n".join(text.indent(body)), "unknown": UNKNOWN}
    _check_name(
        plan.name, _SOURCE.substitute(parts, name="", tables="cell2mat char reshape true false inf")
    )
    return _SOURCE.substitute(parts, name=plan.name, tables="\n".join(text.indent(tables))).encode()


def _check_name(name: str, code: str) -> None:
    """The function must not hide one that its own code calls. A variable may share its name."""
    code = re.sub(r"(?m)^%.*|'.*'", "", code)
    variables = re.findall(r"(\w+) = ", code)
    taken = {*re.findall(r"(?<![.\w])\w+", code), *_KEYWORDS.split()} - {*variables}
    if not re.fullmatch(r"[A-Za-z][A-Za-z0-9_]{0,62}", name) or name in taken:
        raise ValueError(
            f"MATLAB calls a function by its file's name, and {name!r} will not do. Use a letter "
            "and then letters, digits or _, and no word of the language: say my_model.m."
        )


def _cell(values: Iterable[object]) -> str:
    return "{" + ", ".join(_literal(plain(value)) for value in values) + "}"


def _literal(value: object) -> str:
    if not isinstance(value, str):
        return repr(value).lower()
    quoted = re.sub(r"[\x00-\x1f]", lambda m: f"' char({ord(m[0])}) '", value.replace("'", "''"))
    return f"'{quoted}'" if min(value, default=" ") >= " " else f"['{quoted}']"


def _step(step: Elementwise | Networks) -> list[str]:
    if isinstance(step, Elementwise):
        variables = ["v", *(f"m.{name}" for name in step.table_names + step.list_names)]
        code = [f"v = {step.source}(:, m.{step.name}_picks);"]
        code += _DIALECT.assign("v" if step.start else step.target, step.formula, variables)
        return [*code, f"{step.target} = [{step.target}, v];"] if step.start else code
    code = []
    for i, layer in enumerate(step.layers):
        w = f"m.{layer.name}"
        code.append(f"z = {'a' if i else 'u'} * {w}(2:end, :, k) + {w}(1, :, k);")
        code += _DIALECT.assign("a", layer.activation, ["z"]) if layer.activation else _SOFTMAX
    code.append(f"total = total + m.{step.name}(k) * a;")
    return [f"for k = 1:numel(m.{step.name})", *text.indent(code), "end"]
