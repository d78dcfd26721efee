"""Engines that run pure array functions: eagerly, or recorded, fused and compiled.

Nothing here knows of layers, losses or optimisers. See `program.py` for what an engine offers.
"""

from dataclasses import dataclass

from bpxp.backend import Backend
from bpxp.jit.eager import EagerProgram
from bpxp.jit.program import Block, Job, Program, Table

__all__ = ["Block", "Engine", "Job", "Program", "Table"]


@dataclass(frozen=True)
class Engine:
    """A backend, and whether to compile for it."""

    backend: Backend
    compiled: bool

    @classmethod
    def choose(cls, backend: Backend, jit: bool | None) -> "Engine":
        """Compile where that is possible and proven, unless `jit` says otherwise."""
        if jit and backend.module != "numpy":
            raise ValueError(f"There is no compiler for {backend.name}; leave jit unset.")
        return cls(backend, backend.module == "numpy" if jit is None else bool(jit))

    def program(self, job: Job) -> Program:
        if not self.compiled:
            return EagerProgram(job, self.backend)
        from bpxp.jit.cpu.program import CpuProgram  # LLVM is loaded on first use

        return CpuProgram(job)
