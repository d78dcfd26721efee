"""A Python module that needs only NumPy."""

import re
from string import Template

from bpxp.fitted.cells import UNKNOWN
from bpxp.formats.export import text
from bpxp.formats.export.formula import OPERATORS, Dialect, calls
from bpxp.formats.export.plan import Elementwise, Networks, Plan

_DIALECT = Dialect(
    OPERATORS | {"not_equal": "!=", "bitwise_and": "&", "bitwise_or": "|"},
    calls("np.@({})", "abs sqrt exp expm1 log log1p tanh sin cos tan sinh cosh floor ceil isnan")
    | {"atan": "np.arctan({})", "pow": "np.power({}, {})", "where": "np.where({}, {}, {})"}
    | {"not": "np.logical_not({})", "take": "{}[({}).astype(int)]"},
    "np.inf",
)

_SOURCE = Template('''\
"""A neural network, exported by bpxp. It needs only NumPy.

x holds rows of raw inputs in the order of INPUTS, or is a DataFrame or dict with those columns.
A blank is None or NaN. A date is a date, ISO text, or days since 1970.
"""

import numpy as np

inf = np.inf
INPUTS = $inputs
OUTPUTS = $outputs
CATEGORIES = $categories  # by the position of their column
SPELLINGS = $spellings  # other ways to write them, with -1 for a blank
DATES = $dates


def predict(x):
    """$returns"""
    x = _numbers(x)
    total = 0.0
    with np.errstate(all="ignore"):
$body
    return $result
$classify

def _numbers(x):
    if hasattr(x, "keys") and all(name in x for name in INPUTS):
        given = [x[name] for name in INPUTS]
        columns = [np.atleast_1d(c if hasattr(c, "dtype") else np.array(c, object)) for c in given]
    elif hasattr(x, "keys") and $named and not np.ndim(x) == len(INPUTS) == 1:
        raise ValueError(f"x lacks the columns {[name for name in INPUTS if name not in x]}.")
    else:
        rows = np.asarray(x, None if hasattr(x, "shape") else object)
        rows = rows.reshape(-1, 1) if rows.ndim < 2 and len(INPUTS) == 1 else np.atleast_2d(rows)
        if rows.shape[1:] != (len(INPUTS),):
            raise ValueError(f"x has shape {rows.shape}; each row needs {len(INPUTS)} inputs.")
        columns = rows.T
    return np.column_stack([_column(i, values) for i, values in enumerate(columns)])


def _column(i, values):
    if i not in CATEGORIES and values.dtype.kind in "biuf":
        return values.astype(float)
    if i not in CATEGORIES and values.dtype.kind == "m":
        return values / np.timedelta64(1, "D")
    codes = {category: code for code, category in enumerate(CATEGORIES.get(i, ()))}
    numerals = [c for c in codes if str(c).removeprefix("-").replace(".", "", 1).isdecimal()]
    others = {text: np.nan if code < 0 else code for text, code in SPELLINGS.get(i, {}).items()}
    codes = {"": np.nan} | others | {float(c): codes[c] for c in numerals} | codes
    if values.dtype.kind in "Mm":
        values = values.astype(values.dtype.kind + "8[us]")

    def number(value):
        if value is None or repr(value) in ("''", "<NA>", "NaT") or value != value:
            return np.nan
        if i in CATEGORIES:
            forms = value, str(value), str(value).strip()
            return next((codes[form] for form in forms if form in codes), $unknown)
        if i in DATES and not isinstance(value, (int, float, np.number)):
            if getattr(value, "tzinfo", None):
                value = value.replace(tzinfo=None) - value.utcoffset()
            return (np.datetime64(value, "us") - np.datetime64(0, "us")) / np.timedelta64(1, "D")
        return float(value)

    return np.array([number(value) for value in values.tolist()], float)


def _table(numbers, dtype, shape):
    return np.array(numbers.split(), dtype).reshape(shape)


$tables
''')
_SOFTMAX = ["a = np.exp(z - z.max(axis=1, keepdims=True))", "a /= a.sum(axis=1, keepdims=True)"]
_CLASSIFY = '''

def classify(x):
    """The likeliest class of each row."""
    return np.array({!r})[predict(x).argmax(axis=1)]
'''


def write(plan: Plan) -> bytes:
    body = [line for step in plan.steps for line in _step(step)]
    tables = [
        "\n".join([f'{name} = _table("""', *text.lines(values, " "), '"""'])
        + f", {'int' if values.dtype.kind == 'i' else 'float'}, {values.shape})"
        for name, values in plan.tables.items()
    ]
    names, flat = [str(column.name) for column in plan.columns], len(plan.outputs) == 1
    returns = "The output for each row." if flat else "A row of OUTPUTS for each row."
    filled = _SOURCE.substitute(
        inputs=repr(names),
        outputs=repr(plan.outputs),
        categories=repr(plan.categories),
        spellings=repr(plan.other_spellings()),
        dates=[i for i, column in enumerate(plan.columns) if column.kind == "date"],
        named=not all(re.fullmatch(r"x?\d+", name) for name in names),
        returns=returns,
        body="\n".join(text.indent(text.indent(body))),
        result="y[:, 0]" if flat else "y",
        classify=_CLASSIFY.format(plan.classes) if plan.classes else "",
        unknown=UNKNOWN,
        tables="\n".join(tables),
    )
    return filled.encode()


def _step(step: Elementwise | Networks) -> list[str]:
    if isinstance(step, Elementwise):
        code = [f"v = {step.source}[:, {step.name}_picks]"]
        code += _DIALECT.assign(
            "v" if step.start else step.target,
            step.formula,
            ["v", *step.table_names, *step.list_names],
        )
        return [*code, f"{step.target} = np.hstack([{step.target}, v])"] if step.start else code
    code = []
    for i, layer in enumerate(step.layers):
        code.append(f"z = {'a' if i else 'u'} @ {layer.name}[k, :, 1:].T + {layer.name}[k, :, 0]")
        code += _DIALECT.assign("a", layer.activation, ["z"]) if layer.activation else _SOFTMAX
    code.append("total = total + share * a")
    return [f"for k, share in enumerate({step.name}):", *text.indent(code)]
