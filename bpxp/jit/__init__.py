"""Engines that run pure array functions: eagerly, or recorded, fused and compiled.

Nothing here knows of layers, losses or optimisers. See `program.py` for what an engine offers.
"""

from dataclasses import dataclass, field
from importlib.util import find_spec
from typing import Any

from bpxp.backend import Backend
from bpxp.jit.eager import EagerProgram
from bpxp.jit.precision import Precision, unsuited
from bpxp.jit.program import Block, Job, Program, Table

__all__ = ["Block", "Engine", "Job", "Precision", "Program", "Table", "has_compiler"]

_HAS_LLVM = find_spec("llvmlite") is not None  # Intel Macs have no wheel of it


@dataclass(frozen=True)
class Engine:
    """A backend, whether to compile for it, and the precision of its products."""

    backend: Backend
    compiled: bool
    precision: Precision = None
    graphs: dict[Any, Any] = field(default_factory=dict, compare=False)  # kept between calls

    def __reduce__(self) -> tuple[Any, ...]:
        return Engine, (self.backend, self.compiled, self.precision)

    @property
    def queues(self) -> bool:
        """Whether a call returns long before its work is done, so that reading a result stalls."""
        return self.compiled and self.backend.is_gpu

    @classmethod
    def choose(cls, backend: Backend, jit: bool | None, precision: Precision = None) -> Engine:
        """Compile where that is possible, unless `jit` says otherwise."""
        if jit not in (None, True, False):
            raise ValueError(
                f"jit must be True, False or None, not {jit!r}. For TF32, pass precision='tf32'."
            )
        if jit and not has_compiler(backend):
            remedy = "install llvmlite, or " if backend.module == "numpy" else ""
            raise ValueError(f"There is no compiler for {backend.name}; {remedy}leave jit unset.")
        compiled = has_compiler(backend) if jit is None else bool(jit)
        if reason := unsuited(precision, backend, compiled):
            raise ValueError(reason)
        return cls(backend, compiled, precision)

    def inheriting(self, precision: Precision) -> Engine:
        """This engine with the precision that a network had elsewhere, if it suits here."""
        suits = not unsuited(precision, self.backend, self.compiled)
        return Engine(self.backend, self.compiled, precision if suits else None)

    def program(self, job: Job) -> Program:
        if not self.compiled:
            return EagerProgram(job, self.backend, self.precision)
        if self.backend.is_gpu:
            from bpxp.jit.cuda.program import CudaProgram

            return CudaProgram(job, self.backend, self.precision, self.graphs)
        from bpxp.jit.cpu.program import CpuProgram  # LLVM is loaded on first use

        return CpuProgram(job, self.precision)


def has_compiler(backend: Backend) -> bool:
    return backend.is_gpu or (backend.module == "numpy" and _HAS_LLVM)
