"""The processor that code is generated for, and the step from LLVM's text to machine code."""

import ctypes
import os
import sys
from collections.abc import Callable
from functools import cache
from typing import NamedTuple
from weakref import WeakValueDictionary

import llvmlite.binding as llvm

from bpxp.backend.processor import arm_has_bfloat16, processor
from bpxp.jit.cpu import disk

_OPTIMISATION = 2
_LEAST_PANEL, _MOST_PANEL = 1 << 17, 1 << 20  # bytes; virtual machines report odd caches


class Target(NamedTuple):
    triple: str
    cpu: str
    features: str
    vector_bytes: int
    registers: int
    panel_bytes: int = 1 << 19  # of a product's packed operand: half the second-level cache

    @property
    def x86(self) -> bool:
        return self.triple.startswith("x86_64")

    @property
    def has_bfloat16(self) -> bool:
        return ("+avx512bf16" if self.x86 else "+bf16") in self.features.split(",")

    def machine(self) -> llvm.TargetMachine:
        llvm.initialize_all_targets()
        llvm.initialize_all_asmprinters()
        family = llvm.Target.from_triple(self.triple)
        return family.create_target_machine(self.cpu, self.features, opt=_OPTIMISATION, jit=True)


AARCH64 = Target("aarch64-unknown-linux-gnu", "generic", "+neon", 16, 32)
_X86_LEVELS = {"x86-64": (16, 16), "x86-64-v3": (32, 16), "x86-64-v4": (64, 32)}


@cache
def host() -> Target:
    """This machine, or the older x86-64 level that the variable BPXP_CPU names."""
    triple, level = llvm.get_process_triple(), os.environ.get("BPXP_CPU")
    has = llvm.get_host_cpu_features()
    panel = min(max(processor().cache_bytes // 2, _LEAST_PANEL), _MOST_PANEL)
    if not triple.startswith("x86_64"):
        if triple.startswith(("aarch64", "arm64")) and arm_has_bfloat16():
            has["bf16"] = True
        return Target(triple, llvm.get_host_cpu_name(), has.flatten(), 16, 32, panel)
    levels = list(_X86_LEVELS)[: 3 if has.get("avx512vl") else 2 if has.get("avx2") else 1]
    if not level:
        return Target(
            triple, llvm.get_host_cpu_name(), has.flatten(), *_X86_LEVELS[levels[-1]], panel
        )
    if level not in levels:
        raise ValueError(f"BPXP_CPU is {level!r}; this machine can run {', '.join(levels)}.")
    return Target(triple, level, "", *_X86_LEVELS[level], panel)


_in_use: WeakValueDictionary[str, MachineCode] = WeakValueDictionary()


def compile_text(text: str, target: Target) -> MachineCode:
    """Recordings that turn out the same share their code."""
    _in_use[text] = code = _in_use.get(text) or MachineCode(text, target)
    return code


class MachineCode:
    """A compiled module. Its memory is freed with this object."""

    def __init__(self, text: str, target: Target) -> None:
        self._context = llvm.create_context()  # the global one would keep every constant for good
        machine, key = target.machine(), repr((llvm.llvm_version_info, _OPTIMISATION, target, text))
        if (code := disk.find(key)) is None:
            module = self._module(text, target, machine)
            module.verify()  # an exception now, in place of an abort later
            disk.keep(key, code := machine.emit_object(module))
            module.close()
        self._engine = llvm.create_mcjit_compiler(self._module("", target, machine), machine)
        self._engine.add_object_file(llvm.ObjectFileRef.from_data(code))
        self._engine.finalize_object()

    def _module(self, text: str, target: Target, machine: llvm.TargetMachine) -> llvm.ModuleRef:
        module = llvm.parse_assembly(text, self._context)
        module.triple, module.data_layout = target.triple, str(machine.target_data)
        return module

    def __del__(self, finalizing: Callable[[], bool] = sys.is_finalizing) -> None:
        if hasattr(self, "_engine") and not finalizing():  # by then LLVM itself may have gone
            self._engine.close()  # before its context goes

    def function(self, name: str) -> Callable[[int | bytes], None]:
        """A function of one address. Calling it releases the GIL."""
        return ctypes.CFUNCTYPE(None, ctypes.c_void_p)(self._engine.get_function_address(name))
