"""Threads that share a call's work: Python's own threads, spinning in generated code.

Each helper has a mailbox. The leader posts a part of the work to each, does its own, then takes
back any that has not been picked up. So a helper that is late, or never starts, costs nothing,
and who does a part never changes the result.
"""

import ctypes
import os
import queue
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import cache

import numpy as np

from bpxp.jit.cpu.ir import BOOL, INDEX, POINTER, Function, Integer, Module, Value
from bpxp.jit.cpu.target import Target

TASK = (POINTER, INDEX, INDEX)  # a task's arguments: its context, its part, the number of parts
_STATE, _FUNCTION, _CONTEXT, _PART, _PARTS, _YIELD = range(6)  # a mailbox's cells
_IDLE, _POSTED, _RUNNING, _CLOSED = range(4)
_CELLS = 32  # mailboxes are far enough apart to share no cache line
_SPINS = 256  # between offers of the core to another thread


def cell(pointer: Value, i: Integer) -> Value:
    return pointer.plus(i, INDEX)


def write_parallel(module: Module, target: Target) -> Function:
    """parallel(team, task, context) runs every part of a task. A null team means one part."""
    f = module.define("parallel", POINTER, POINTER, POINTER)
    team, task, context = f.args
    with f.when(team.equal(0)):
        f.call(task, context, 0, 1)
    with f.when(team.not_equal(0)):
        parts = cell(team, _PARTS).load(INDEX)
        with f.loop(1, parts) as part:
            box = cell(team, part * _CELLS)
            cell(box, _FUNCTION).store(task)
            cell(box, _CONTEXT).store(context)
            _set(box, _POSTED)
        f.call(task, context, 0, parts)
        with f.loop(1, parts) as part:
            box = cell(team, part * _CELLS)
            _work(box)
            _wait(box, target, lambda state: state.equal(_IDLE))

    serve = module.define("serve", POINTER)
    with flushing_subnormals(serve, target):
        again, done = serve.fresh("again"), serve.fresh("done")
        serve.jump(again)
        serve.begin(again)
        state = _wait(serve.args[0], target, lambda s: s.equal(_POSTED) | s.equal(_CLOSED))
        _work(serve.args[0])
        serve.branch(state.equal(_CLOSED), done, again)
        serve.begin(done)
    return f


def _set(box: Value, state: int) -> None:
    box.f.emit(f"store atomic i64 {state}, {box.typed} release, align 8")


def _work(box: Value) -> None:
    """Run the posted part, unless the other side has claimed it."""
    f = box.f
    swap = f.value(f"cmpxchg {box.typed}, i64 {_POSTED}, i64 {_RUNNING} acq_rel acquire", INDEX)
    with f.when(f.value(f"extractvalue {{i64, i1}} {swap}, 1", BOOL)):
        task, context = (cell(box, i).load(POINTER) for i in (_FUNCTION, _CONTEXT))
        f.call(task, context, *(cell(box, i).load(INDEX) for i in (_PART, _PARTS)))
        _set(box, _IDLE)


def _wait(box: Value, target: Target, ready: Callable[[Value], Value]) -> Value:
    f = box.f
    again, done = f.fresh("again"), f.fresh("done")
    f.jump(again)
    f.begin(again)
    with f.loop(0, _SPINS):
        state = f.value(f"load atomic i64, {box.typed} acquire, align 8", INDEX)
        f.branch(ready(state), done, spin := f.fresh("spin"))
        f.begin(spin)
        if target.x86:
            f.external("llvm.x86.sse2.pause", [])
    f.call(cell(box, _YIELD).load(POINTER))
    f.jump(again)
    f.begin(done)
    return state


@contextmanager
def flushing_subnormals(f: Function, target: Target) -> Iterator[None]:
    """Treat subnormal numbers, on which x86 is slow, as zero; then put the mode back."""
    with ExitStack() as stack:
        if target.x86:
            word = np.dtype("int32")
            mode = f.value("alloca i32", POINTER)
            f.external("llvm.x86.sse.stmxcsr", [mode])
            found = mode.load(word)
            mode.store(found | 0x8040)
            f.external("llvm.x86.sse.ldmxcsr", [mode])
            stack.callback(f.external, "llvm.x86.sse.ldmxcsr", [mode])
            stack.callback(mode.store, found)
        yield


@cache
def _yield_address() -> int:
    if sys.platform == "win32":
        function = ctypes.windll.kernel32.SwitchToThread
    else:
        function = ctypes.CDLL(None).sched_yield
    return ctypes.cast(function, ctypes.c_void_p).value or 0


class _Helpers:
    """Daemon threads, started as needed, that sleep between calls."""

    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self.jobs: queue.SimpleQueue[tuple[Callable[[int], None], int, object]] = (
            queue.SimpleQueue()
        )
        self.count = 0

    def ensure(self, count: int) -> None:
        while self.count < count:
            self.count += 1
            with suppress(RuntimeError):  # no more threads: the leader does their parts
                threading.Thread(target=self._serve, name="bpxp", daemon=True).start()

    def _serve(self) -> None:
        while True:
            serve, box, kept_alive = self.jobs.get()
            serve(box)
            del kept_alive


_helpers = _Helpers()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_helpers.reset)


@contextmanager
def team(parts: int, serve: Callable[[int], None], code: object) -> Iterator[int]:
    """The address of a team of `parts` threads, the caller among them, for one call of `code`."""
    boxes = np.zeros((parts, _CELLS), np.int64)
    boxes[:, _PART], boxes[:, _PARTS], boxes[:, _YIELD] = range(parts), parts, _yield_address()
    address = boxes.ctypes.data
    _helpers.ensure(parts - 1)
    try:
        for part in range(1, parts):
            _helpers.jobs.put((serve, address + 8 * _CELLS * part, (boxes, code)))
        yield address
    finally:
        boxes[:, _STATE] = _CLOSED
