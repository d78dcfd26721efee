"""A small writer of LLVM's text form, whose values have NumPy dtypes and Python operators."""

import struct
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

BOOL, INDEX, POINTER = np.dtype(bool), np.dtype("int64"), np.dtype(object)
BFLOAT16 = np.dtype("V2")  # NumPy has none, so two raw bytes stand for it
type Integer = Value | int


def type_name(dtype: np.dtype, lanes: int = 1) -> str:
    special = {"b1": "i1", "f4": "float", "f8": "double", "O8": "ptr", "V2": "bfloat"}
    name = special.get(f"{dtype.kind}{dtype.itemsize}", f"i{8 * dtype.itemsize}")
    return name if lanes == 1 else f"<{lanes} x {name}>"


def _arithmetic(floating: str, whole: str, reflected: bool = False) -> Callable[..., Value]:
    def method(self: Value, other: Any) -> Value:
        a, b = (self.like(other), self) if reflected else (self, self.like(other))
        op = f"{floating} contract" if self.dtype.kind == "f" else whole
        return self.f.value(f"{op} {a.typed}, {b}", self.dtype, self.lanes)

    return method


def _comparison(floating: str, whole: str) -> Callable[..., Value]:
    def method(self: Value, other: Any) -> Value:
        op = f"fcmp {floating}" if self.dtype.kind == "f" else f"icmp {whole}"
        return self.f.value(f"{op} {self.typed}, {self.like(other)}", BOOL, self.lanes)

    return method


class Value:
    """A scalar, or a vector of `lanes` items. A pointer is a scalar of dtype POINTER."""

    def __init__(self, f: Function, text: str, dtype: np.dtype, lanes: int = 1) -> None:
        self.f, self.text, self.dtype, self.lanes = f, text, dtype, lanes
        self.type = type_name(dtype, lanes)
        self.typed = f"{self.type} {text}"

    def __str__(self) -> str:
        return self.text

    __add__ = __radd__ = _arithmetic("fadd", "add")
    __mul__ = __rmul__ = _arithmetic("fmul", "mul")
    __sub__, __rsub__ = _arithmetic("fsub", "sub"), _arithmetic("fsub", "sub", True)
    __truediv__, __rtruediv__ = _arithmetic("fdiv", ""), _arithmetic("fdiv", "", True)
    __floordiv__, __mod__ = _arithmetic("", "udiv"), _arithmetic("", "srem")  # both for x >= 0
    __rfloordiv__ = _arithmetic("", "udiv", True)
    __and__, __or__, __xor__ = _arithmetic("", "and"), _arithmetic("", "or"), _arithmetic("", "xor")
    __lshift__, __rshift__ = _arithmetic("", "shl"), _arithmetic("", "ashr")
    __lt__, __le__ = _comparison("olt", "slt"), _comparison("ole", "sle")
    __gt__, __ge__ = _comparison("ogt", "sgt"), _comparison("oge", "sge")
    equal, not_equal = _comparison("oeq", "eq"), _comparison("une", "ne")

    def like(self, other: Any) -> Value:
        return other if isinstance(other, Value) else self.f.constant(other, self.dtype, self.lanes)

    def select(self, yes: Any, no: Any) -> Value:
        yes, no = (yes, yes.like(no)) if isinstance(yes, Value) else (no.like(yes), no)
        return self.f.value(f"select {self.typed}, {yes.typed}, {no.typed}", yes.dtype, yes.lanes)

    def intrinsic(self, name: str, *others: Any) -> Value:
        suffix = f"v{self.lanes}" * (self.lanes > 1) + f"{self.dtype.kind}{8 * self.dtype.itemsize}"
        args = [self, *map(self.like, others)]
        return self.f.external(f"llvm.{name}.{suffix}", args, self.dtype, self.lanes)

    def cast(self, op: str, dtype: np.dtype, lanes: int = 0) -> Value:
        lanes = lanes or self.lanes
        return self.f.value(f"{op} {self.typed} to {type_name(dtype, lanes)}", dtype, lanes)

    def astype(self, dtype: np.dtype) -> Value:
        signed, wider = self.dtype.kind == "i", dtype.itemsize > self.dtype.itemsize
        if dtype.kind == "b":
            return self.not_equal(0)
        if type_name(dtype) == type_name(self.dtype):
            return Value(self.f, self.text, dtype, self.lanes)
        if self.dtype.kind == "f":
            return self.cast(
                "fptosi" if dtype.kind != "f" else "fpext" if wider else "fptrunc", dtype
            )
        if dtype.kind == "f":
            return self.cast("sitofp" if signed else "uitofp", dtype)
        if wider or self.dtype == BOOL:
            return self.cast("sext" if signed else "zext", dtype)
        return self.cast("trunc", dtype)

    def shuffle(self, other: Value, picks: Sequence[int]) -> Value:
        """The given lanes of self followed by other."""
        if len(picks) == 1:
            return self.lane(picks[0])
        mask = f"<{len(picks)} x i32> <{', '.join(f'i32 {i}' for i in picks)}>"
        return self.f.value(
            f"shufflevector {self.typed}, {other.typed}, {mask}", self.dtype, len(picks)
        )

    def lane(self, i: int) -> Value:
        if self.lanes == 1:
            return self
        return self.f.value(f"extractelement {self.typed}, i32 {i}", self.dtype)

    def with_lane(self, i: int, item: Value) -> Value:
        return self.f.value(
            f"insertelement {self.typed}, {item.typed}, i32 {i}", self.dtype, self.lanes
        )

    def splat(self, lanes: int) -> Value:
        if lanes == 1:
            return self
        vector = Value(self.f, "poison", self.dtype, lanes).with_lane(0, self)
        return vector.shuffle(vector, [0] * lanes)

    # Pointers

    def plus(self, items: Integer, dtype: Any = "int8") -> Value:
        if isinstance(items, int) and items == 0:
            return self
        item = f"i{8 * np.dtype(dtype).itemsize}"
        return self.f.value(f"getelementptr {item}, {self.typed}, i64 {items}", POINTER)

    def load(self, dtype: np.dtype, lanes: int = 1, used: int = 0, stride: int = 1) -> Value:
        """A vector whose first `used` lanes are items `stride` apart. Nothing else is read."""
        f, used = self.f, used or lanes
        if dtype == BOOL:
            return self.load(np.dtype("int8"), lanes, used, stride).not_equal(0)
        if lanes > 1 and stride == 0:
            return self.load(dtype).splat(lanes)
        if lanes > 1 and (stride != 1 or used == 1):
            return f.vector([self.plus(i * stride, dtype).load(dtype) for i in range(used)], lanes)
        if used == lanes:
            text = f"load {type_name(dtype, lanes)}, {self.typed}, align {dtype.itemsize}"
            return f.value(text, dtype, lanes)
        zero = f.constant(0, dtype, lanes)
        return f.external(_masked("load", zero), [self, *_mask(zero, used), zero], dtype, lanes)

    def prefetch(self) -> None:
        hints = (self.f.constant(i, np.dtype("int32")) for i in (0, 2, 1))  # read, near, data
        self.f.external("llvm.prefetch.p0", [self, *hints])

    def store(self, value: Value, used: int = 0, stride: int = 1) -> None:
        used, dtype = used or value.lanes, value.dtype
        if dtype == BOOL:
            self.store(value.astype(np.dtype("int8")), used, stride)
        elif value.lanes > 1 and (stride != 1 or used == 1):
            for i in range(used):
                self.plus(i * stride, dtype).store(value.lane(i))
        elif used == value.lanes:
            self.f.emit(f"store {value.typed}, {self.typed}, align {dtype.itemsize}")
        elif used & (used - 1) == 0:
            self.store(value.shuffle(value, range(used)))
        else:
            self.f.external(_masked("store", value), [value, self, *_mask(value, used)])


def _masked(op: str, like: Value) -> str:
    kind = "f" if like.dtype.kind == "f" else "i"
    return f"llvm.masked.{op}.v{like.lanes}{kind}{8 * like.dtype.itemsize}.p0"


def _mask(like: Value, used: int) -> list[Value]:
    """The alignment and the mask of a masked load or store."""
    return [like.f.constant(1, np.dtype("int32")), like.f.first_lanes(used, like.lanes)]


class Function:
    """A function that returns nothing, being written."""

    def __init__(self, module: Module, name: str, kinds: Sequence[np.dtype]) -> None:
        self.module, self.name, self.lines, self.label = module, name, ["entry:"], "entry"
        self.args = [Value(self, f"%a{i}", kind) for i, kind in enumerate(kinds)]
        self._count = 0

    def __str__(self) -> str:
        head = f"define void @{self.name}({', '.join(arg.typed for arg in self.args)}) nounwind {{"
        return "\n".join([head, *self.lines, "ret void", "}"])

    def fresh(self, prefix: str) -> str:
        self._count += 1
        return f"{prefix}{self._count}"

    def emit(self, text: str) -> None:
        self.lines.append(text)

    def value(self, text: str, dtype: np.dtype, lanes: int = 1) -> Value:
        name = self.fresh("%v")
        self.lines.append(f"{name} = {text}")
        return Value(self, name, dtype, lanes)

    def constant(self, number: Any, dtype: np.dtype = INDEX, lanes: int = 1) -> Value:
        if dtype.kind == "f":
            text = "0x" + struct.pack(">d", dtype.type(number)).hex()
        else:
            text = "null" if dtype == POINTER else str(int(number))
        return Value(
            self, text if lanes == 1 else f"splat ({type_name(dtype)} {text})", dtype, lanes
        )

    def first_lanes(self, used: int, lanes: int) -> Value:
        return Value(
            self, f"<{', '.join(f'i1 {int(i < used)}' for i in range(lanes))}>", BOOL, lanes
        )

    def vector(self, items: Sequence[Value], lanes: int) -> Value:
        vector = self.constant(0, items[0].dtype, lanes)
        for i, item in enumerate(items):
            vector = vector.with_lane(i, item)
        return vector

    def call(self, callee: Function | Value, *args: Integer) -> None:
        typed = (arg.typed if isinstance(arg, Value) else f"i64 {arg}" for arg in args)
        name = callee.text if isinstance(callee, Value) else f"@{callee.name}"
        self.emit(f"call void {name}({', '.join(typed)})")

    def external(self, name: str, args: Sequence[Value], dtype: Any = None, lanes: int = 1) -> Any:
        """Call one of LLVM's intrinsics."""
        result = "void" if dtype is None else type_name(dtype, lanes)
        self.module.declared[name] = f"declare {result} @{name}({', '.join(a.type for a in args)})"
        text = f"call {result} @{name}({', '.join(arg.typed for arg in args)})"
        return self.emit(text) if dtype is None else self.value(text, dtype, lanes)

    # Control flow

    def jump(self, label: str) -> None:
        self.emit(f"br label %{label}")

    def branch(self, condition: Value, yes: str, no: str) -> None:
        self.emit(f"br {condition.typed}, label %{yes}, label %{no}")

    def begin(self, label: str) -> None:
        self.emit(f"{label}:")
        self.label = label

    @contextmanager
    def when(self, condition: Value) -> Iterator[None]:
        inside, after = self.fresh("then"), self.fresh("after")
        self.branch(condition, inside, after)
        self.begin(inside)
        yield
        self.jump(after)
        self.begin(after)

    @contextmanager
    def loop(
        self, start: Integer, stop: Integer, carried: list[Value] | None = None
    ) -> Iterator[Integer]:
        """for i in range(start, stop). The body replaces the items of `carried`, in place.

        A loop that carries values must run at least once.
        """
        if isinstance(start, int) and isinstance(stop, int):
            if stop - start == 1:
                yield start
                return
            assert stop > start
            with self._repeat(start, stop, carried or []) as i:
                yield i
        else:
            assert not carried
            first = start if isinstance(start, Value) else self.constant(start)
            with self.when(first < stop), self._repeat(start, stop, []) as i:
                yield i

    @contextmanager
    def _repeat(self, start: Integer, stop: Integer, carried: list[Value]) -> Iterator[Value]:
        before, body, after = self.label, self.fresh("loop"), self.fresh("after")
        initial = [start, *carried]
        self.jump(body)
        self.begin(body)
        line = len(self.lines)
        i = self.value("", INDEX)
        carried[:] = [self.value("", value.dtype, value.lanes) for value in carried]
        phis = [i, *carried]
        yield i
        following = i + 1
        for n, (phi, first, then) in enumerate(
            zip(phis, initial, [following, *carried], strict=True)
        ):
            self.lines[line + n] += f"phi {phi.type} [{first}, %{before}], [{then}, %{self.label}]"
        self.branch(following < stop, body, after)
        self.begin(after)


class Module:
    def __init__(self) -> None:
        self.functions: dict[Hashable, Function] = {}
        self.declared: dict[str, str] = {}

    def __str__(self) -> str:
        return "\n".join([*self.declared.values(), *map(str, self.functions.values())])

    def define(self, name: str, *kinds: np.dtype) -> Function:
        self.functions[name] = Function(self, name, kinds)
        return self.functions[name]

    def shared(self, write: Callable[..., None], kinds: Sequence[np.dtype], *key: Any) -> Function:
        """The function that `write(f, *key)` writes, made once however often it is asked for."""
        if (write, key) not in self.functions:
            name = f"{write.__name__.strip('_')}{len(self.functions)}"
            self.functions[write, key] = f = Function(self, name, kinds)
            write(f, *key)
        return self.functions[write, key]
