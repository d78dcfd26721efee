"""bfloat16 on a CPU, whose instruction adds two products to each float32 of a vector.

An operand is stored as 32-bit *pairs*, so a product in bfloat16 is tiled like one in float32 of
half the depth. The order of the terms is free, so term p is paired with term p + depth / 2.
"""

import numpy as np

from bpxp.jit.cpu.ir import BFLOAT16, Value
from bpxp.jit.cpu.target import Target
from bpxp.jit.precision import Bfloat16Recorder
from bpxp.jit.record import Node

_LINE = 16  # pairs in a cache line


class PairRecorder(Bfloat16Recorder):
    def stored(self, x: Node, axis: int) -> Node:
        def terms(start: int, stop: int) -> Node:
            return self.bits(x[..., start:stop] if axis == -1 else x[..., start:stop, :])

        half, odd = divmod(x.shape[axis], 2)
        parts = []
        if half:
            parts.append(terms(0, half) >> 16 & 0xFFFF | terms(half, 2 * half) & ~0xFFFF)
        if odd:  # the last term is paired with 0
            parts.append(terms(2 * half, 2 * half + 1) & ~0xFFFF)
        pairs = self.concat(parts, axis=axis) if len(parts) > 1 else parts[0]
        if len(parts) == 1 and pairs.shape[-1] % (8 * _LINE) == 0:
            return self.padded(pairs, pairs.shape[-1] + _LINE)  # or a column would crowd the cache
        return pairs


def add_pairs(target: Target, a: Value, b: Value, total: Value) -> Value:
    """total + a₀ b₀ + a₁ b₁, in each lane."""
    name = "x86.avx512bf16.dpbf16ps.512" if target.x86 else "aarch64.neon.bfdot.v4f32.v8bf16"
    halves = [x.cast("bitcast", BFLOAT16, 2 * x.lanes) for x in (a, b)]
    return total.f.external(f"llvm.{name}", [total, *halves], np.dtype("float32"), total.lanes)
