"""Engines that run pure array functions: eagerly, or recorded, fused and compiled.

Nothing here knows of layers, losses or optimisers. See `program.py` for what an engine offers.
"""

from dataclasses import dataclass, field
from typing import Any, Literal, TypeAlias

from bpxp.backend import Backend
from bpxp.jit.eager import EagerProgram
from bpxp.jit.program import Block, Job, Program, Table

__all__ = ["Block", "Engine", "Jit", "Job", "Program", "Table", "has_compiler"]

Jit: TypeAlias = bool | Literal["tf32"] | None


@dataclass(frozen=True)
class Engine:
    """A backend, and whether to compile for it."""

    backend: Backend
    compiled: bool
    tf32: bool = False  # whether large products may round their operands to 10 bits of mantissa
    graphs: dict[Any, Any] = field(default_factory=dict, compare=False)  # kept between calls

    def __reduce__(self) -> tuple[Any, ...]:
        return Engine, (self.backend, self.compiled, self.tf32)

    @property
    def jit(self) -> Jit:
        """What `choose` takes to give this engine again."""
        return "tf32" if self.tf32 else self.compiled

    @property
    def queues(self) -> bool:
        """Whether a call returns long before its work is done, so that reading a result stalls."""
        return self.compiled and self.backend.is_gpu

    @classmethod
    def choose(cls, backend: Backend, jit: Jit) -> "Engine":
        """Compile where that is possible, unless `jit` says otherwise."""
        if jit not in (None, True, False, "tf32"):
            raise ValueError(f"jit must be True, False or 'tf32', not {jit!r}.")
        if jit == "tf32":
            _check_tf32(backend)
        if jit and not has_compiler(backend):
            raise ValueError(f"There is no compiler for {backend.name}; leave jit unset.")
        return cls(backend, has_compiler(backend) if jit is None else bool(jit), jit == "tf32")

    def program(self, job: Job) -> Program:
        if not self.compiled:
            return EagerProgram(job, self.backend)
        if self.backend.is_gpu:
            from bpxp.jit.cuda.program import CudaProgram

            return CudaProgram(job, self.backend, self.tf32, self.graphs)
        from bpxp.jit.cpu.program import CpuProgram  # LLVM is loaded on first use

        return CpuProgram(job)


def has_compiler(backend: Backend) -> bool:
    return backend.module in ("numpy", "cupy")


def _check_tf32(backend: Backend) -> None:
    if not backend.is_gpu or backend.precision != "float32":
        found = f"{backend.precision} on {backend.name}"
        raise ValueError(f"jit='tf32' is for float32 on cupy, not {found}. Leave jit unset.")
    if int(backend.device.compute_capability) < 80:
        raise ValueError(
            f"jit='tf32' needs compute capability 8.0, which {backend.name} lacks. Use jit=True."
        )
