"""C99 with no allocation, which needs only math.h."""

import re
from collections.abc import Sequence
from string import Template

import numpy as np

from bpxp.fitted.cells import UNKNOWN
from bpxp.formats.export import text
from bpxp.formats.export.formula import OPERATORS, Dialect, calls
from bpxp.formats.export.plan import Elementwise, Layer, Networks, Plan
from bpxp.formats.export.text import indent

_SOURCE = Template("""\
/* A neural network, exported by bpxp. C99: link with -lm, and do not use -ffast-math.
 *
 *   void ${name}_predict(const $real x[$n_inputs], $real y[$n_outputs]);
 *
 * x holds one row of raw inputs, in the order of ${name}_inputs, and y receives ${name}_outputs.
 * A blank is NAN, and a date is days since 1970. It keeps no state, so threads may share it.
 */
#include <math.h>

$tables

void ${name}_predict(const $real x[$n_inputs], $real y[$n_outputs])
{
    $real u[$n_units], a[$widest], z[$widest], total[$width] = {0};
$body
}
""")
_CLASSIFY = Template("""
/* The likeliest class, as a position in ${name}_classes. */
int ${name}_classify(const $real x[$n_inputs])
{
    $real y[$n_outputs];
    int best = 0;
    ${name}_predict(x, y);
    for (int i = 1; i < $n_outputs; i++)
        if (y[i] > y[best]) best = i;
    return best;
}
""")
_CATEGORY = Template("""
/* What to put in x[column] for a text in UTF-8. NULL and "" are blanks. */
$real ${name}_category(int column, const char *text)
{
    for (int trim = 0; trim < 2; trim++) { /* as it is, and then without spaces around it */
        while (trim && *text == ' ') text++;
        if (!text || !*text) return NAN;
        for (long i = category_starts[column]; i < category_starts[column + 1]; i++) {
            const char *known = categories[i], *given = text;
            while (*known && *known == *given) known++, given++;
            while (trim && !*known && *given == ' ') given++;
            if (*known != *given) continue;
            if (category_codes[i] < 0) return NAN;
            return ($real)category_codes[i];
        }
    }
    return $unknown;
}
""")


def _dialect(single: bool) -> Dialect:
    f = "f" * single
    names = "sqrt exp expm1 log log1p tanh sin cos tan atan sinh cosh floor ceil"
    return Dialect(
        OPERATORS | {"not_equal": "!=", "bitwise_and": "&&", "bitwise_or": "||"},
        calls(f"@{f}({{}})", names)
        | {"abs": f"fabs{f}({{}})", "pow": f"pow{f}({{}}, {{}})", "isnan": "isnan({})"}
        | {"where": "({} ? {} : {})", "not": "(!{x})", "take": "{}[(long)({})]"},
        "INFINITY",
        (lambda value: f"{np.float32(value)!s}f") if single else repr,
        assignment="{} = {};",
        declaration="const float " if single else "const double ",
    )


def write(plan: Plan) -> bytes:
    name, single = _identifier(plan.name), plan.dtype == "float32"
    real, dialect = "float" if single else "double", _dialect(single)
    texts = {"inputs": [c.name for c in plan.columns], "outputs": plan.outputs}
    texts |= {"classes": plan.classes} if plan.classes else {}
    tables = [_strings(f"{name}_{kind}", each) for kind, each in texts.items()]
    numbers = plan.tables
    if plan.categories:
        known = plan.spellings()
        each = [known.get(i, {}) for i in range(len(plan.columns))]
        tables.append("static " + _strings("categories", [c for cs in each for c in cs] or [""]))
        numbers["category_starts"] = np.cumsum([0, *map(len, each)])
        numbers["category_codes"] = np.array([j for cs in each for j in cs.values()] or [0])
    for key, values in numbers.items():
        kind, number = ("long", repr) if values.dtype.kind == "i" else (real, dialect.number)
        rows = ",\n    ".join(text.lines(values, ", ", number))
        tables.append(f"static const {kind} {key}[{values.size}] = {{\n    {rows}\n}};")

    body = [line for step in plan.steps for line in _step(step, dialect, real)]
    source = _SOURCE.template + _CLASSIFY.template * bool(plan.classes)
    source += _CATEGORY.template * bool(plan.categories)
    filled = Template(source).substitute(
        name=name,
        real=real,
        tables="\n".join(tables),
        body="\n".join(indent(body)),
        n_inputs=len(plan.columns),
        n_outputs=len(plan.outputs),
        n_units=max(step.start + len(step) for step in plan.steps if isinstance(step, Elementwise)),
        widest=max(layer.units for layer in plan.layers),
        width=plan.layers[-1].units,
        unknown=UNKNOWN,
    )
    # Each table takes the model's name, so that exports can share a file. No text is touched.
    private = rf'"[^"\n]*"|\b({"|".join([*numbers, "categories"])})\b'
    filled = re.sub(private, lambda found: f"{name}_{found[1]}" if found[1] else found[0], filled)
    return filled.encode("ascii")


def _identifier(stem: str) -> str:
    words = re.findall(r"[A-Za-z0-9]+", stem)
    return "_".join(words if words and words[0][0].isalpha() else ["model", *words])


def _strings(name: str, texts: Sequence[object]) -> str:
    """All but plain characters are octal escapes of UTF-8, which also rules out trigraphs."""
    plain = re.compile(rb"[^\w .,:;()\[\]<>=+%#@!'-]")
    escaped = (plain.sub(lambda m: b"\\%03o" % m[0][0], str(t).encode()).decode() for t in texts)
    items = "".join(f'    "{item}",\n' for item in escaped)
    return f"const char *const {name}[{len(texts)}] = {{\n{items}}};"


def _loop(count: int, body: list[str], index: str = "i") -> list[str]:
    return [f"for (long {index} = 0; {index} < {count}; {index}++) {{", *indent(body), "}"]


def _step(step: Elementwise | Networks, dialect: Dialect, real: str) -> list[str]:
    if isinstance(step, Elementwise):
        target = f"{step.target}[{step.start} + i]" if step.start else f"{step.target}[i]"
        variables = [f"{step.source}[{step.name}_picks[i]]", *(f"{t}[i]" for t in step.table_names)]
        return _loop(len(step), dialect.assign(target, step.formula, variables + step.list_names))
    network = []
    for i, layer in enumerate(step.layers):
        network += _layer(layer, "a" if i else "u", dialect, real)
    network += _loop(step.layers[-1].units, [f"total[i] += {step.name}[k] * a[i];"])
    return _loop(len(step.shares), network, "k")


def _layer(layer: Layer, source: str, dialect: Dialect, real: str) -> list[str]:
    n, exp = layer.units, dialect.templates["exp"].format("z[i] - top")
    unit = [
        f"const {real} *w = {layer.name} + (k * {n} + i) * {1 + layer.inputs};",
        f"{real} sum = w[0];",
        f"for (long j = 0; j < {layer.inputs}; j++) sum += w[1 + j] * {source}[j];",
        "z[i] = sum;",
    ]
    if layer.activation:
        return _loop(n, unit) + _loop(n, dialect.assign("a[i]", layer.activation, ["z[i]"]))
    softmax = [
        f"{real} top = z[0], all = 0;",
        f"for (long i = 1; i < {n}; i++) top = z[i] > top ? z[i] : top;",
        f"for (long i = 0; i < {n}; i++) all += a[i] = {exp};",
        f"for (long i = 0; i < {n}; i++) a[i] /= all;",
    ]
    return _loop(n, unit) + softmax
