"""From recorded nodes to kernels: give each value a place, fuse loops, and share scratch memory."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from operator import itemgetter
from typing import NamedTuple

import numpy as np

from bpxp.jit.kernels import Buffer, Instruction, Kernel, Loop, Product, Reduction, View
from bpxp.jit.record import Node, Recorder

SCRATCH = 0  # the slot of the temporary buffers
ALIGNMENT = 64
_NO_KERNEL = ("input", "data", "const", "view", "concat")
_REDUCTIONS = ("sum", "max")
_ALONE = ("matmul", "transpose")


class Stage(NamedTuple):
    """Kernels to run in order, and the bytes of scratch memory that they need."""

    kernels: list[Kernel]
    scratch: int


def aligned(n_bytes: int) -> int:
    return -(-n_bytes // ALIGNMENT) * ALIGNMENT


def fuse(xp: Recorder, given: dict[Node, Buffer], results: Sequence[tuple[Node, Buffer]]) -> Stage:
    """Kernels that compute each result into its buffer, which may be that of a given node."""
    results = [(xp.copy(node), buffer) for node, buffer in results if given.get(node) is not buffer]
    kernels = _Fusion(xp, given, results).kernels()
    reused = [(node, buffer) for node, buffer in results if buffer in given.values()]
    late = {buffer: _scratch(node) for node, buffer in reused if _clobbers(kernels, buffer)}
    if late:  # these are still being read when their new value is ready: copy them last
        kernels = _Fusion(xp, given, [(node, late.get(b, b)) for node, b in results]).kernels()
        kernels += [Loop.copy(new.whole([new.size]), b.whole([b.size])) for b, new in late.items()]
    return Stage(kernels, _share_scratch(kernels))


def _scratch(node: Node) -> Buffer:
    return Buffer(SCRATCH, 0, node.size, node.dtype)


class _Fusion:
    def __init__(
        self, xp: Recorder, given: dict[Node, Buffer], results: Sequence[tuple[Node, Buffer]]
    ) -> None:
        live = {node for node, _ in results}
        self.users: dict[Node, list[Node]] = defaultdict(list)
        for node in reversed(xp.nodes):
            for arg in node.args if node in live else ():
                live.add(arg)
                self.users[arg].append(node)
        self.nodes = [node for node in xp.nodes if node in live]
        self.place = {node: buffer.whole(node.shape) for node, buffer in (*given.items(), *results)}
        self.elided: set[Node] = set()
        for node in reversed(self.nodes):
            if node.op == "concat":
                self._place_parts(node)
            elif node.op == "copy" and node in self.place:
                self._elide(node)

    def view(self, node: Node) -> View:
        """Where a node's value is kept; in scratch memory if nowhere else."""
        if node.op == "view":
            base, (offset, strides) = self.view(node.args[0]), node.detail
            return View(base.buffer, node.shape, base.offset + offset, strides)
        if node not in self.place:
            self.place[node] = _scratch(node).whole(node.shape)
        return self.place[node]

    def _place_parts(self, concat: Node) -> None:
        """A concatenation costs nothing: each part is computed where it belongs."""
        start = 0
        for part in concat.args:
            stop = start + part.shape[concat.detail]
            key = (slice(None),) * concat.detail + (slice(start, stop),)
            self.place[part] = self.view(concat).seen(itemgetter(key))
            start = stop

    def _elide(self, copy: Node) -> None:
        """Drop a copy if its source can be computed at the destination."""
        (source,), target = copy.args, self.place[copy]
        if source.op == "view" and target.contiguous:
            (base,) = source.args
            in_order = View(target.buffer, source.shape, *source.detail).contiguous
            if base.size != source.size or not in_order:
                return
            source, target = base, target.seen(lambda a: a.reshape(base.shape))
        if source in self.place or source.op in ("const", "view"):
            return
        if target.contiguous or all(user.op != "view" for user in self.users[source]):
            self.place[source] = target
            self.elided.add(copy)

    def kernels(self) -> list[Kernel]:
        """Each node joins the loop of its first user if that runs over the same shape."""
        position = {node: i for i, node in enumerate(self.nodes)}
        root: dict[Node, Node] = {}
        for node in reversed(self.nodes):
            if node.op in _NO_KERNEL or node in self.elided:
                continue
            users = self.users[node]
            loops = (root.get(user, user) for user in users)
            first = min(loops, key=position.__getitem__, default=node)
            joins = (
                node.op not in (*_ALONE, *_REDUCTIONS)
                and first.op not in (*_ALONE, *_NO_KERNEL)
                and _loop_shape(first) == node.shape
                and all(user.op != "take" for user in users)
                and first not in self.elided
            )
            root[node] = first if joins else node
        groups: dict[Node, list[Node]] = {node: [] for node in self.nodes if root.get(node) is node}
        for node in reversed(root):
            groups[root[node]].append(node)
        return [self._product(n) if n.op == "matmul" else self._loop(g) for n, g in groups.items()]

    def _product(self, node: Node) -> Product:
        lead = node.shape[:-2]
        views = [self.view(x).broadcast((*lead, *x.shape[-2:])) for x in (*node.args, node)]
        squeeze = itemgetter(tuple(slice(None) if n > 1 else 0 for n in lead))
        a, b, c = (view.seen(squeeze) for view in views)
        return Product(a, b, c, node.detail)

    def _loop(self, members: list[Node]) -> Loop:
        loop, last = Loop(_loop_shape(members[-1]), [], []), members[-1]
        values: dict[Node, int] = {}
        inside = set(members)

        def value(node: Node) -> int:
            if node not in values:
                if node.op == "const":
                    line = Instruction("const", (), node.dtype, node.detail)
                elif node not in inside:
                    view = self.view(node).broadcast(loop.shape)
                    line = Instruction("load", (), node.dtype, view)
                elif node.op == "take":
                    line = Instruction("load", (), node.dtype, self._indexed(node))
                elif node.op in ("copy", "transpose"):
                    return value(node.args[0])
                else:
                    line = Instruction(node.op, tuple(map(value, node.args)), node.dtype)
                values[node] = len(loop.body)
                loop.body.append(line)
            return values[node]

        for node in members:
            if node.op in _REDUCTIONS:
                total = self.view(last).broadcast(loop.shape)
                loop.reduction = Reduction(node.op, total, value(node.args[0]))
            elif node in self.place or not inside.issuperset(self.users[node]):
                loop.stores.append((self.view(node), value(node)))
        return loop.merged()

    def _indexed(self, take: Node) -> View:
        (source, indices), axis = map(self.view, take.args), take.detail
        along = (slice(None),) + (None,) * (take.ndim - axis - 1)
        index = indices.seen(lambda a: np.broadcast_to(a[along], take.shape))
        strides = (*source.strides[:axis], 0, *source.strides[axis + 1 :])
        return replace(
            source, shape=take.shape, strides=strides, index=index, step=source.strides[axis]
        )


def _loop_shape(node: Node) -> tuple[int, ...]:
    return node.args[0].shape if node.op in _REDUCTIONS else node.shape


def _in_step(kernel: Kernel, buffer: Buffer, target: View) -> bool:
    """Whether the kernel reads the buffer only at the element that it is about to write."""
    return all(
        isinstance(kernel, Loop) and replace(view, buffer=target.buffer) == target
        for view in kernel.reads()
        if view.buffer is buffer
    )


def _can_overwrite(kernel: Kernel, old: Buffer, target: View) -> bool:
    alike = old.dtype == target.buffer.dtype and old.size == target.buffer.size
    return alike and old.size == np.prod(target.shape) and _in_step(kernel, old, target)


def _clobbers(kernels: Sequence[Kernel], buffer: Buffer) -> bool:
    """Whether anything might read the buffer's old value after part of it has been written."""
    for i, kernel in enumerate(kernels):
        for target in (view for view in kernel.writes() if view.buffer is buffer):
            later = (view.buffer for k in kernels[i + 1 :] for view in k.reads())
            if buffer in later or not _in_step(kernel, buffer, target):
                return True
    return False


def _share_scratch(kernels: Sequence[Kernel]) -> int:
    """Give each scratch buffer the lowest free addresses for its life. Returns the bytes used."""
    last_use = {v.buffer: i for i, k in enumerate(kernels) for v in (*k.reads(), *k.writes())}
    held: dict[Buffer, int] = {}  # each live buffer's end
    top = 0
    for i, kernel in enumerate(kernels):
        for target in kernel.writes():
            new = target.buffer
            if new.slot != SCRATCH or new in held:
                continue
            dying = [
                old
                for old in (view.buffer for view in kernel.reads())
                if old in held and last_use[old] == i and _can_overwrite(kernel, old, target)
            ]
            n_bytes = aligned(new.size * new.dtype.itemsize)
            if dying:  # overwrite an input, which is warm in the cache
                new.start = held.pop(dying[0]) - n_bytes
            else:
                new.start = min(
                    start
                    for start in (0, *held.values())
                    if all(end <= start or start + n_bytes <= b.start for b, end in held.items())
                )
            held[new] = new.start + n_bytes
            top = max(top, held[new])
        held = {buffer: end for buffer, end in held.items() if last_use[buffer] > i}
    return top
