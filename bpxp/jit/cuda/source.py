"""What both GPU paths are made of: a call's arguments, and runs of kernels in one thread block."""

import itertools
import math
import struct
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from bpxp.backend import Array
from bpxp.jit.cuda.loops import Text, braced, write_loop
from bpxp.jit.cuda.products import write_product
from bpxp.jit.kernels import Buffer, Kernel, Loop, Product, View
from bpxp.jit.trace import ARRAYS, OUT, TOTAL, Trace

_NARROW_BELOW = 1 << 30  # items


class Call(NamedTuple):
    """Every kernel's one argument. It keeps the arrays alive until their launches are queued."""

    own: dict[int, Array]  # by slot, with one row a network
    shared: dict[int, Array]  # by slot
    numbers: list[float]
    count: int  # type: ignore[assignment]  # of rows; in a scan, the most in any step
    counts: Array | None = None  # in a scan, each step's
    first: int = 0  # the first row of a launch for one block, or the first step of one for several
    latest: Array | None = None  # in a captured launch, a `packed` call with what may change

    @property
    def networks(self) -> int:
        return len(self.own[ARRAYS])

    @property
    def slots(self) -> int:
        return 1 + max([*self.own, *self.shared])

    def given(self, arrays: dict[int, Array]) -> Call:
        """This call with more arrays that have one row a network."""
        return self._replace(own=self.own | arrays)

    def declaration(self) -> str:
        fields = [
            f"struct {{ char* address; long long distance; }} slot[{self.slots}];",
            f"union {{ long long whole; double real; }} number[{len(self.numbers) + 1}];",
            "const Call* latest;",
            "const int* counts;",
            "long long steps, count, first;",
        ]
        return braced("struct Call", fields) + ";"

    def places(self, address: Callable[[Array], int]) -> list[tuple[int, int]]:
        """Each slot's address, and its distance from one network to the next."""
        known = {slot: (address(a), a.strides[0]) for slot, a in self.own.items()}
        known |= {slot: (address(a), 0) for slot, a in self.shared.items()}
        return [known.get(slot, (0, 0)) for slot in range(self.slots)]

    def packed(self, address: Callable[[Array], int]) -> np.ndarray:
        """The `declaration`'s bytes as an array of one item, which CuPy passes by value."""
        kinds = "".join("qd"[type(x) is float] for x in self.numbers)
        steps = (0, 0) if self.counts is None else (address(self.counts), len(self.counts))
        latest = 0 if self.latest is None else address(self.latest)
        cells = *itertools.chain(*self.places(address)), *self.numbers, 0, latest, *steps
        data = struct.pack(f"{2 * self.slots}q{kinds}6q", *cells, self.count, self.first)
        return np.frombuffer(data, [("cells", np.int64, len(data) // 8)])


def module(call: Call, trace: Trace, functions: Sequence[str]) -> str:
    """Indices are 32 bits wide where they can be, since a GPU's registers are."""
    kernels = [*trace.block.kernels, *(trace.update.kernels if trace.update else ())]
    sizes = [max(view.buffer.size, math.prod(view.shape)) for k in kernels for view in _views(k)]
    index = "int" if max(sizes) < _NARROW_BELOW else "long long"
    types = f"typedef {index} Index;\ntypedef unsigned {index} Item;"
    return "\n\n".join([types, call.declaration(), *functions]) + "\n"


def function(name: str, threads: int, abreast: int, lines: Sequence[str]) -> str:
    """A kernel for a grid of (networks, parts) thread blocks, `abreast` to a processor or more."""
    bounds = f"__launch_bounds__({threads}, {abreast})"
    return braced(f'extern "C" __global__ void {bounds} {name}(const Call call)', lines)


def in_memory(slot: int, call: str = "call") -> str:
    """This network's address for a slot, in the card's main memory."""
    return f"{call}.slot[{slot}].address + blockIdx.x * {call}.slot[{slot}].distance"


def write(kernel: Kernel, threads: int) -> Text:
    if isinstance(kernel, Product):
        return write_product(kernel, threads)
    return write_loop(kernel, threads)


def in_order(kernels: Sequence[Kernel], threads: int) -> list[str]:
    """Kernels for one thread block, with a barrier wherever one must wait, and at the end."""
    lines: list[str] = []
    running: list[Kernel] = []
    for kernel in kernels:
        if any(_disturbs(kernel, other) or _disturbs(other, kernel) for other in running):
            lines, running = [*lines, "__syncthreads();"], []
        lines.append(write(kernel, threads).code)
        running.append(kernel)
    return [*lines, "__syncthreads();"]


def adding(trace: Trace) -> Loop:
    """TOTAL += OUT."""
    n, dtype = trace.starts[-1], trace.dtype
    return Loop.add(*(Buffer(slot, 0, n, dtype).whole([n]) for slot in (TOTAL, OUT)))


def _views(kernel: Kernel) -> list[View]:
    return [*kernel.reads(), *kernel.writes()]


def _disturbs(writer: Kernel, other: Kernel) -> bool:
    """Whether one kernel writes memory that a different thread may use in the other."""
    plain = all(isinstance(k, Loop) and not k.reduction for k in (writer, other))
    for written, used in itertools.product(writer.writes(), _views(other)):
        (low, high), (start, stop) = _extent(written), _extent(used)
        if written.buffer.slot == used.buffer.slot and low < stop and start < high:
            layouts = {(v.shape, v.strides, v.buffer.dtype, v.index) for v in (written, used)}
            if not (plain and low == start and len(layouts) == 1):  # each thread keeps its items
                return True
    return False


def _extent(view: View) -> tuple[int, int]:
    """The bytes of its slot that a view may touch."""
    spans = [(n - 1) * stride for n, stride in zip(view.shape, view.strides, strict=True)]
    low = view.offset + sum(span for span in spans if span < 0)
    high = view.offset + sum(span for span in spans if span > 0) + 1
    start, size = view.buffer.start, view.buffer.dtype.itemsize
    low, high = (0, view.buffer.size) if view.index else (low, high)
    return start + low * size, start + high * size
