"""The loops around a trace's kernels: over networks, steps and blocks of rows.

A call is described by a row of 64-bit cells: the slots, the settings below, the Python numbers,
and then each slot's distance from one network to the next. Each thread copies the first three
to the head of its own workspace, which goes on with scratch memory, a panel, and partial sums.

The blocks of a sum are added within *lanes*, and the lanes then in order. The number of lanes
does not depend on the number of threads, so neither does the result.
"""

from enum import IntEnum, auto

from bpxp.jit.cpu.ir import INDEX, POINTER, Function, Integer, Module, Value
from bpxp.jit.cpu.loops import Site, share, write_loop
from bpxp.jit.cpu.products import write_product
from bpxp.jit.cpu.target import Target
from bpxp.jit.cpu.team import TASK, cell, flushing_subnormals, write_parallel
from bpxp.jit.fuse import SCRATCH, Stage, aligned
from bpxp.jit.kernels import Buffer, Kernel, Loop, Product
from bpxp.jit.trace import CURSOR, NUMBERS, OUT, RECORD, TERM, TOTAL, Trace

_SHARE_ABOVE = 4000  # the work, in vector operations, that repays a visit to the mailboxes
# A thread's share is cut into parts of at least so much work, which others may take over.
# Each part of a product packs a panel again, and so must be longer than a part of the rows.
_PART_AT_LEAST, _ROWS_PART_AT_LEAST, _MOST_PARTS = 2_000_000, 100_000, 4


class Setting(IntEnum):
    """The cells after the slots. At most one of the three teams is set."""

    FIRST = 0  # these three are the trace's cursor
    COUNT = auto()
    STEP = auto()
    START = auto()  # the first row of this call
    COUNTS = auto()  # in a scan, the address of each step's count
    STEPS = auto()
    NETWORKS = auto()
    LANES = auto()
    WORKSPACE = auto()
    NETWORK_TEAM = auto()
    ROW_TEAM = auto()
    KERNEL_TEAM = auto()


class Driver:
    def __init__(
        self, trace: Trace, target: Target, size: int, summed: bool, slots: int, numbers: int
    ) -> None:
        self.trace, self.target, self.size = trace, target, size
        self.summed, self.slots = summed, slots
        self.numbers = slots + len(Setting)  # the first number's cell
        self.cells = self.numbers + numbers
        stages = [stage for stage in (trace.block, trace.update) if stage]
        self.work = sum(self._work(kernel) for kernel in trace.block.kernels)
        self.result_bytes = trace.starts[-1] * trace.dtype.itemsize
        self.lane_bytes = aligned(self.result_bytes)
        self.most_lanes = 32 if self.lane_bytes <= 1 << 18 else 1
        # Offsets within a workspace.
        self.scratch = aligned(8 * self.cells)
        self.panel = self.scratch + max(stage.scratch for stage in stages)
        self.spare = self.panel + target.panel_bytes
        self.lanes = self.spare + self.lane_bytes
        self.workspace_bytes = self.lanes + self.lane_bytes * self.most_lanes * summed

    def _work(self, kernel: Kernel) -> int:
        vectors = kernel.work * self.trace.dtype.itemsize // self.target.vector_bytes
        return vectors if isinstance(kernel, Product) else 2 * vectors

    def text(self) -> str:
        """The module. Its entry points are run(call), and serve(mailbox) for the helpers."""
        self._module = Module()
        self._parallel = write_parallel(self._module, self.target)
        run = self._module.define("run", POINTER)
        with flushing_subnormals(run, self.target):
            self._in_parallel(run.args[0], Setting.NETWORK_TEAM, self._networks(), _MOST_PARTS)
        text = str(self._module)
        del self._module, self._parallel
        return text

    def _setting(self, context: Value, setting: Setting) -> Value:
        return cell(context, self.slots + setting)

    def _get(self, context: Value, setting: Setting) -> Value:
        return self._setting(context, setting).load(INDEX)

    def _in_parallel(self, context: Value, team: Setting, task: Function, each: Integer) -> None:
        f = context.f
        threads = self._setting(context, team).load(POINTER)
        f.call(self._parallel, threads, Value(f, f"@{task.name}", POINTER), context, each)

    def _copy_cells(self, source: Value, target: Value) -> None:
        with source.f.loop(0, self.cells) as i:
            cell(target, i).store(cell(source, i).load(INDEX))

    def _networks(self) -> Function:
        f = self._module.define("networks", *TASK)
        call, thread, part, parts = f.args
        context = (
            self._setting(call, Setting.WORKSPACE).load(POINTER).plus(thread * self.workspace_bytes)
        )
        self._copy_cells(call, context)
        with f.loop(*share(self._get(call, Setting.NETWORKS), part, parts)) as network:
            with f.loop(0, self.slots) as i:
                distance = cell(call, i + self.cells).load(INDEX)
                cell(context, i).store(cell(call, i).load(INDEX) + distance * network)
            if not self.trace.update:
                self._sum(context)
                return f
            cell(context, TOTAL).store(context.plus(self.lanes))
            with f.loop(0, self._get(call, Setting.STEPS)) as step:
                assert isinstance(step, Value)
                counts = self._setting(call, Setting.COUNTS).load(POINTER)
                self._setting(context, Setting.STEP).store(step)
                self._setting(context, Setting.COUNT).store(cell(counts, step).load(INDEX))
                self._sum(context)
                f.call(self._stage("update", self.trace.update), context)
                record = cell(context, RECORD)
                record.store(record.load(POINTER).plus(self.trace.record_bytes))
        return f

    def _blocks_and_lanes(self, context: Value) -> tuple[Value, Value]:
        rows = self._get(context, Setting.COUNT) - self._get(context, Setting.START)
        blocks = (rows + (self.size - 1)) // self.size
        return blocks, blocks.intrinsic("smin", self._get(context, Setting.LANES))

    def _lane(self, context: Value, lane: Integer) -> Value:
        return context.plus(self.lanes).plus(lane * self.lane_bytes)

    def _sum(self, context: Value) -> None:
        """Run every block. If they are summed, the sum is left at TOTAL."""
        work = self._blocks_and_lanes(context)[0] * self.work
        each = (work // _ROWS_PART_AT_LEAST).intrinsic("smin", _MOST_PARTS)
        self._in_parallel(context, Setting.ROW_TEAM, self._rows(), each)
        if self.summed:
            with context.f.loop(1, self._blocks_and_lanes(context)[1]) as lane:
                self._add(context, cell(context, TOTAL).load(POINTER), self._lane(context, lane))

    def _rows(self) -> Function:
        f = self._module.define("rows", *TASK)
        leader, thread, part, parts = f.args
        context = leader.plus(thread * self.workspace_bytes)
        with f.when(thread > 0):
            self._copy_cells(leader, context)
        blocks, lanes = self._blocks_and_lanes(context)
        total = cell(context, TOTAL).load(POINTER)
        with f.loop(*share(lanes, part, parts)) as lane:
            assert isinstance(lane, Value)
            start, stop = share(blocks, lane, lanes)
            with f.loop(start, stop) as i:
                self._setting(context, Setting.FIRST).store(
                    self._get(context, Setting.START) + i * self.size
                )
                if self.summed:
                    partial = lane.equal(0).select(total, self._lane(leader, lane))
                    out = start.equal(i).select(partial, context.plus(self.spare))
                else:
                    out = total.plus(i * self.result_bytes)
                cell(context, OUT).store(out)
                f.call(self._stage("block", self.trace.block), context)
                if self.summed:
                    with f.when(start < i):
                        self._add(context, partial, out)
        return f

    def _add(self, context: Value, total: Value, term: Value) -> None:
        """total += term. The kernel finds them at OUT and TERM."""
        if "add" not in self._module.functions:
            n, dtype = self.trace.starts[-1], self.trace.dtype
            a, b = (Buffer(slot, 0, n, dtype).whole([n]) for slot in (OUT, TERM))
            self._stage("add", Stage([Loop.add(a, b)], 0))
        cell(context, OUT).store(total)
        cell(context, TERM).store(term)
        context.f.call(self._module.functions["add"], context)

    def _stage(self, name: str, stage: Stage) -> Function:
        f = self._module.define(name, POINTER)
        site = self._site(f)
        for i, kernel in enumerate(stage.kernels):
            if self._work(kernel) > _SHARE_ABOVE:
                task = self._module.define(f"{name}_{i}", *TASK)
                _, thread, part, parts = task.args
                self._write(self._site(task)._replace(part=part, parts=parts), kernel, thread)
                each = min(self._work(kernel) // _PART_AT_LEAST, _MOST_PARTS)
                self._in_parallel(f.args[0], Setting.KERNEL_TEAM, task, each)
            else:
                self._write(site, kernel)
        return f

    def _site(self, f: Function) -> Site:
        context = f.args[0]
        inside = {SCRATCH: self.scratch, CURSOR: 8 * self.slots, NUMBERS: 8 * self.numbers}
        # Every address is loaded up front; the code generator drops those that go unused.
        slots = [
            context.plus(inside[slot]) if slot in inside else cell(context, slot).load(POINTER)
            for slot in range(self.slots)
        ]
        return Site(f, self.target, lambda buffer: slots[buffer.slot].plus(buffer.start))

    def _write(self, site: Site, kernel: Kernel, thread: Integer = 0) -> None:
        if isinstance(kernel, Product):
            panel = site.f.args[0].plus(thread * self.workspace_bytes + self.panel)
            write_product(site, kernel, panel)
        else:
            write_loop(site, kernel)
