"""An ONNX graph of standard operators, with all the networks of a group along one axis."""

import json
from typing import Any

import numpy as np
from onnx import TensorProto, helper, numpy_helper

import bpxp
from bpxp.fitted.cells import UNKNOWN
from bpxp.formats.export.formula import Formula
from bpxp.formats.export.plan import BLANK, Elementwise, Networks, Plan

MAX_BYTES = 2 * 10**9  # protobuf's limit is 2 GiB

_SAME_NAME = "add abs sqrt exp log tanh sin cos floor ceil pow less greater equal not"
_OPERATORS = {
    **{name: name.title() for name in _SAME_NAME.split()},
    "subtract": "Sub",
    "multiply": "Mul",
    "divide": "Div",
    "negative": "Neg",
    "less_equal": "LessOrEqual",
    "greater_equal": "GreaterOrEqual",
    "bitwise_and": "And",
    "bitwise_or": "Or",
    "isnan": "IsNaN",
    "where": "Where",
    "take": "Gather",
}
_SINGLE_ONLY = {"atan": "Atan"}  # ONNX Runtime has no float64 kernel


class _Graph:
    def __init__(self, dtype: str) -> None:
        self.dtype, self.real = dtype, helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
        self.operators = _OPERATORS | (_SINGLE_ONLY if dtype == "float32" else {})
        self.nodes: list[Any] = []
        self.tensors: list[Any] = []

    def add(self, operator: str, *inputs: str, output: str = "", **attributes: Any) -> str:
        output = output or f"{operator.lower()}{len(self.nodes)}"
        self.nodes.append(helper.make_node(operator, inputs, [output], output, **attributes))
        return output

    def constant(self, values: Any, name: str = "", dtype: Any = None) -> str:
        name = name or f"constant{len(self.tensors)}"
        self.tensors.append(numpy_helper.from_array(np.asarray(values, dtype or self.dtype), name))
        return name

    def pick(self, source: str, columns: Any) -> str:
        return self.add("Gather", source, self.constant(columns, dtype=np.int64), axis=1)

    def formula(self, formula: Formula, variables: list[str]) -> str:
        def apply(op: str, operands: list[str], again: bool) -> str:
            if op == "take":
                operands[1] = self.add("Cast", operands[1], to=TensorProto.INT64)
            return self.add(self.operators[op], *operands)

        return formula.fold(variables, self.constant, apply, self.operators)

    def step(self, step: Elementwise | Networks, vectors: dict[str, str]) -> None:
        """`vectors` names the tensor that now holds each of the plan's vectors."""
        if isinstance(step, Elementwise):
            arrays = (step.tables | step.lists).values()
            tables = map(self.constant, arrays, step.table_names + step.list_names, strict=False)
            new = self.formula(step.formula, [self.pick(vectors[step.source], step.picks), *tables])
            joined = self.add("Concat", vectors[step.target], new, axis=1) if step.start else new
            vectors[step.target] = joined
            return
        a = vectors["u"]
        for layer in step.layers:  # a becomes (networks, rows, units)
            z = self.add("MatMul", a, self.constant(layer.table.mT[:, 1:], f"{layer.name}_weights"))
            z = self.add("Add", z, self.constant(layer.table.mT[:, :1], f"{layer.name}_bias"))
            a = self.formula(layer.activation, [z]) if layer.activation else self.add("Softmax", z)
        shared = self.add("Mul", a, self.constant(step.shares[:, None, None], step.name))
        new = self.add("ReduceSum", shared, self.constant([0], dtype=np.int64), keepdims=0)
        vectors["total"] = self.add("Add", vectors["total"], new) if "total" in vectors else new

    def raw_inputs(self, plan: Plan, numeric: list[int]) -> str:
        """The inputs "x" and "text" as one matrix, with the columns in their own order."""
        if not plan.categories:
            return "x"
        parts = ["x"] * bool(numeric)
        for i, exact in enumerate(plan.spellings().values()):
            exact |= {"": BLANK}
            # This opset cannot trim text, so a stray space at either end is listed too.
            spaced = {
                form % text: j for text, j in exact.items() for form in (" %s", "%s ", " %s ")
            }
            codes = {
                text: np.nan if j == BLANK else float(j) for text, j in (spaced | exact).items()
            }
            encoded = self.add(
                "LabelEncoder",
                self.pick("text", [i]),
                domain="ai.onnx.ml",
                keys_strings=list(codes),
                values_floats=list(codes.values()),
                default_float=float(UNKNOWN),
            )
            parts.append(self.add("Cast", encoded, to=self.real))
        joined = self.add("Concat", *parts, axis=1)
        return self.pick(joined, np.argsort(numeric + list(plan.categories)))


def write(plan: Plan) -> bytes:
    plan.limit(".onnx", MAX_BYTES // np.dtype(plan.dtype).itemsize)
    graph, info = _Graph(plan.dtype), helper.make_tensor_value_info
    numeric = [i for i, column in enumerate(plan.columns) if column.kind != "category"]
    given = {"x": (graph.real, numeric), "text": (TensorProto.STRING, list(plan.categories))}
    inputs = [
        info(name, kind, ["rows", len(which)]) for name, (kind, which) in given.items() if which
    ]

    vectors = {"x": graph.raw_inputs(plan, numeric)}
    first = "probabilities" if plan.classes else "y"
    for step in plan.steps:
        graph.step(step, vectors)
    graph.add("Identity", vectors["y"], output=first)
    outputs = [info(first, graph.real, ["rows", len(plan.outputs)])]
    if plan.classes:
        labels = np.array(plan.classes)
        if labels.dtype.kind not in "bif":
            labels = np.array(list(map(str, plan.classes)), object)
        best = graph.add("ArgMax", first, axis=1, keepdims=0)
        graph.add("Gather", graph.constant(labels, "classes", labels.dtype), best, output="label")
        outputs.append(info("label", helper.np_dtype_to_tensor_dtype(labels.dtype), ["rows"]))

    opsets = [helper.make_opsetid("", 17)]
    opsets += [helper.make_opsetid("ai.onnx.ml", 2)] * bool(plan.categories)
    model = helper.make_model(
        helper.make_graph(graph.nodes, "network", inputs, outputs, graph.tensors),
        opset_imports=opsets,
        ir_version=helper.find_min_ir_version_for(opsets),
        producer_name="bpxp",
        producer_version=bpxp.__version__,
    )
    names = {key: [str(plan.columns[i].name) for i in which] for key, (_, which) in given.items()}
    names["outputs"] = plan.outputs
    helper.set_model_props(model, {key: json.dumps(each) for key, each in names.items() if each})
    return model.SerializeToString()
