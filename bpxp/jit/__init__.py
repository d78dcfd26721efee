"""Engines that run pure array functions: eagerly, or recorded, fused and compiled.

Nothing here knows of layers, losses or optimisers. See `program.py` for what an engine offers.
"""

from dataclasses import dataclass
from typing import Literal, TypeAlias

from bpxp.backend import Backend
from bpxp.jit.eager import EagerProgram
from bpxp.jit.program import Block, Job, Program, Table

__all__ = ["Block", "Engine", "Jit", "Job", "Program", "Table"]

Jit: TypeAlias = bool | Literal["tf32"] | None


@dataclass(frozen=True)
class Engine:
    """A backend, and whether to compile for it."""

    backend: Backend
    compiled: bool
    tf32: bool = False  # whether large products may round their operands to 10 bits of mantissa

    @classmethod
    def choose(cls, backend: Backend, jit: Jit) -> "Engine":
        """Compile where that is possible and proven, unless `jit` says otherwise."""
        if jit not in (None, True, False, "tf32"):
            raise ValueError(f"jit must be True, False or 'tf32', not {jit!r}.")
        if jit == "tf32":
            _check_tf32(backend)
        if jit and backend.module not in ("numpy", "cupy"):
            raise ValueError(f"There is no compiler for {backend.name}; leave jit unset.")
        return cls(backend, backend.module == "numpy" if jit is None else bool(jit), jit == "tf32")

    def program(self, job: Job) -> Program:
        if not self.compiled:
            return EagerProgram(job, self.backend)
        if self.backend.module == "cupy":
            from bpxp.jit.cuda.card import card
            from bpxp.jit.cuda.program import CudaProgram

            return CudaProgram(job, card(self.backend.device.id), self.tf32)
        from bpxp.jit.cpu.program import CpuProgram  # LLVM is loaded on first use

        return CpuProgram(job)


def _check_tf32(backend: Backend) -> None:
    if backend.module != "cupy" or backend.precision != "float32":
        found = f"{backend.precision} on {backend.name}"
        raise ValueError(f"jit='tf32' is for float32 on cupy, not {found}. Leave jit unset.")
    if int(backend.device.compute_capability) < 80:
        raise ValueError(
            f"jit='tf32' needs compute capability 8.0, which {backend.name} lacks. Use jit=True."
        )
