"""Threads that share a call's work: Python's own threads, spinning in generated code.

Each helper has a mailbox. The leader posts a share of the work to each, does its own, then takes
back any that has not been picked up. A long task is cut into several parts a share, and a thread
that has done its own goes on to the others'. So a helper that is late, or on a slow core, costs
little; and who does a part never changes the result.
"""

import ctypes
import os
import queue
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import cache
from typing import Protocol

import numpy as np

from bpxp.jit.cpu.ir import BOOL, INDEX, POINTER, Function, Integer, Module, Value
from bpxp.jit.cpu.target import Target

TASK = (POINTER, INDEX, INDEX, INDEX)  # its context, the thread, the part, the number of parts
_STATE, _FUNCTION, _CONTEXT, _THREAD, _THREADS, _EACH, _YIELD = range(7)  # a mailbox's cells
_OPEN = 7  # the cell that is not 0 during a call, so that its helper stays awake
_TAKEN = 16  # the cell, in a cache line of its own, that counts the parts taken from a share
_IDLE, _POSTED, _RUNNING = range(3)
_CELLS = 32  # mailboxes are far enough apart to share no cache line
_YIELD_HINT = 1  # Arm's number for the instruction
_SPINS = 256  # between offers of the core to another thread
# Waking a thread takes as long as a small call, and another call often follows. So a helper waits
# for so many rounds of _SPINS, about half a millisecond, before it sleeps.
_LINGER = 64


def cell(pointer: Value, i: Integer) -> Value:
    return pointer.plus(i, INDEX)


def write_parallel(module: Module, target: Target) -> Function:
    """parallel(team, task, context, each) runs a task in `each` parts for each thread.

    A null team means one part in all.
    """
    share = _write_share(module)
    f = module.define("parallel", POINTER, POINTER, POINTER, INDEX)
    team, task, context, each = f.args
    with f.when(team.equal(0)):
        f.call(task, context, 0, 0, 1)
    with f.when(team.not_equal(0)):
        threads = cell(team, _THREADS).load(INDEX)
        with f.when(each > 1), f.loop(0, threads) as thread:  # before any can be taken from
            cell(team, thread * _CELLS + _TAKEN).store(f.constant(0))
        with f.loop(0, threads) as thread:
            box = cell(team, thread * _CELLS)
            for i, value in (_FUNCTION, task), (_CONTEXT, context), (_EACH, each):
                cell(box, i).store(value)
            _set(box, _POSTED)
        with f.loop(0, threads) as thread:
            box = cell(team, thread * _CELLS)
            _work(box, share)
            with _spinning(box, target, _IDLE):
                pass

    serve = module.define("serve", POINTER)
    (box,), done = serve.args, serve.fresh("done")
    offers = serve.value("alloca i64", POINTER)  # made since the team's last call ended
    with flushing_subnormals(serve, target):
        serve.jump(again := serve.fresh("again"))
        serve.begin(again)
        offers.store(serve.constant(0))
        with _spinning(box, target, _POSTED):
            offers.store(_get(cell(box, _OPEN)).equal(0).select(offers.load(INDEX) + 1, 0))
            serve.branch(offers.load(INDEX) > _LINGER, done, waiting := serve.fresh("waiting"))
            serve.begin(waiting)
        _work(box, share)
        serve.jump(again)
        serve.begin(done)
    return f


def _get(pointer: Value) -> Value:
    return pointer.f.value(f"load atomic i64, {pointer.typed} acquire, align 8", INDEX)


def _set(box: Value, state: int) -> None:
    box.f.emit(f"store atomic i64 {state}, {box.typed} release, align 8")


def _work(box: Value, share: Function) -> None:
    """Run the posted share, unless the other side has claimed it."""
    f = box.f
    swap = f.value(f"cmpxchg {box.typed}, i64 {_POSTED}, i64 {_RUNNING} acq_rel acquire", INDEX)
    with f.when(f.value(f"extractvalue {{i64, i1}} {swap}, 1", BOOL)):
        f.call(share, box)
        _set(box, _IDLE)


def _write_share(module: Module) -> Function:
    """share(mailbox) runs that thread's parts, and then any that the others have not begun."""
    f = module.define("share", POINTER)
    (box,) = f.args
    task, context = (cell(box, i).load(POINTER) for i in (_FUNCTION, _CONTEXT))
    thread, threads, each = (cell(box, i).load(INDEX) for i in (_THREAD, _THREADS, _EACH))
    with f.when(each < 2):
        f.call(task, context, thread, thread, threads)
    with f.when(each > 1), f.loop(0, threads) as step:
        owner = (thread + step) % threads
        taken, done = cell(box, (owner - thread) * _CELLS + _TAKEN), f.fresh("done")
        with f.loop(0, each):
            part = f.value(f"atomicrmw add {taken.typed}, i64 1 monotonic", INDEX)
            f.branch(part < each, mine := f.fresh("mine"), done)
            f.begin(mine)
            f.call(task, context, thread, owner * each + part, threads * each)
        f.jump(done)
        f.begin(done)
    return f


@contextmanager
def _spinning(box: Value, target: Target, wanted: int) -> Iterator[None]:
    """Wait for a state. The body runs each time that the core has been offered to others."""
    f = box.f
    again, done = f.fresh("again"), f.fresh("done")
    f.jump(again)
    f.begin(again)
    with f.loop(0, _SPINS):
        f.branch(_get(box).equal(wanted), done, spin := f.fresh("spin"))
        f.begin(spin)
        if target.x86:
            f.external("llvm.x86.sse2.pause", [])
        elif target.triple.startswith(("aarch64", "arm64")):
            f.external("llvm.aarch64.hint", [f.constant(_YIELD_HINT, np.dtype("int32"))])
    f.call(cell(box, _YIELD).load(POINTER))
    yield
    f.jump(again)
    f.begin(done)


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


class _Team:
    """Mailboxes, the first of them the leader's, and a daemon thread for each of the rest."""

    def __init__(self, size: int) -> None:
        self.boxes = np.zeros((size, _CELLS), np.int64)
        self.boxes[:, _THREAD], self.boxes[:, _YIELD] = range(size), _yield_address()
        self.address = self.boxes.ctypes.data
        self.calls: list[queue.SimpleQueue[_Code]] = [queue.SimpleQueue() for _ in range(1, size)]
        for thread in range(1, size):
            with suppress(RuntimeError):  # no more threads: the leader does their parts
                threading.Thread(target=self._help, args=[thread], name="bpxp", daemon=True).start()

    def _help(self, thread: int) -> None:
        while True:  # any program's `serve` runs any other's tasks
            code = self.calls[thread - 1].get()  # held, so that it is not freed as it runs
            code.serve(self.address + 8 * _CELLS * thread)


class _Code(Protocol):
    @property
    def serve(self) -> Callable[[int], None]: ...


_idle: list[_Team] = []
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_idle.clear)


@contextmanager
def team(threads: int, most: int, code: _Code) -> Iterator[int]:
    """The address of a team of so many threads, the caller among them, for one call of `code`."""
    try:
        crew = _idle.pop()
    except IndexError:
        crew = _Team(most)
    if len(crew.boxes) < threads:  # the limit has been raised
        crew = _Team(most)
    try:
        crew.boxes[:threads, _THREADS] = crew.boxes[:threads, _OPEN] = threads
        for calls in crew.calls[: threads - 1]:
            if calls.empty():
                calls.put(code)
        yield crew.address
    finally:
        crew.boxes[:, _OPEN] = 0
        _idle.append(crew)
