"""bfloat16 on a GPU: operands are stored as 16 bits, in rows that the tensor cores can load."""

import numpy as np

from bpxp.jit.cuda.blas import ALIGNED_BYTES
from bpxp.jit.precision import Bfloat16Recorder
from bpxp.jit.record import Node

_BITS = np.dtype("int16")


class HalfRecorder(Bfloat16Recorder):
    def stored_axis(self, summed: int) -> int:
        return -1

    def stored(self, x: Node, axis: int) -> Node:
        halves, items = self.astype(self.bits(x) >> 16, _BITS), ALIGNED_BYTES // _BITS.itemsize
        spare = -x.shape[-1] % items
        return self.padded(halves, x.shape[-1] + spare) if spare else halves
