"""Puts the chosen steps of all layers together into a plan: its order, its arena and its weights."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from litemux.plugin import CompileError
from litemux_gpu_cl.compiler import memory
from litemux_gpu_cl.compiler.choices import Choice, LayerChoices, share_units, storage_type
from litemux_gpu_cl.compiler.emitter import FILL_BYTES, Place
from litemux_gpu_cl.compiler.fusion import fuse
from litemux_gpu_cl.compiler.lowering import Lowered
from litemux_gpu_cl.compiler.nodes import Constant, Node, Reduce, operations, walk
from litemux_gpu_cl.compiler.plan import Artifact, Call, Plan, Slot
from litemux_gpu_cl.compiler.source import number_functions, write_programs
from litemux_gpu_cl.compiler.target import Mode, Target
from litemux_gpu_cl.compiler.tensors import copy
from litemux_gpu_cl.kernels.base import Scope, Step

# Kernels index their buffers with 32-bit integers.
LARGEST_BUFFER = 2**31 - 1
FEW_OUTPUTS = 2048  # elements, which cross the bus in pieces sooner than a further step starts


class Scheduled(NamedTuple):
    level: int
    layer: int
    step: Step


class Assembler:
    def __init__(self, lowered: Lowered, target: Target, mode: Mode) -> None:
        target = replace(target, threads=target.chain_threads) if mode.chained else target
        self.target, self.mode, self.lowered = target, mode, lowered
        self.outputs: list[Node] = []
        read = {operand for node in walk(lowered.outputs) for operand in node.inputs}
        for node in lowered.outputs:
            # A chain's outbox is host memory, which wants whole lines written and nothing read back.
            is_far = mode.chained and (node.size > FEW_OUTPUTS or node in read)
            needs_copy = is_far or not node.inputs or node in self.outputs or node in lowered.arrivals
            self.outputs.append(copy(node) if needs_copy else node)
        pinned = lowered.arrivals if mode.chained else lowered.inputs
        layers = fuse(self.outputs, pinned, mode.items)
        places = {node: Place("mailbox" if mode.chained else "arena", node.dtype) for node in lowered.inputs}
        for layer in layers:
            is_exact = isinstance(layer.root, Reduce) or layer.root in pinned
            places[layer.root] = Place(
                "arena", layer.root.dtype if is_exact else storage_type(layer.root, mode)
            )
        self.places = places | {node: Place("mailbox", node.dtype) for node in self.outputs}
        units = target.compute_units
        shares = share_units(layers, units) if mode.chained else [units] * len(layers)
        self.layers = [
            LayerChoices(layer, Scope(target, mode, self.places, share))
            for layer, share in zip(layers, shares, strict=True)
        ]
        # Like layers share their candidates, their tuning and so their code.
        self.kinds = {layer.key: layer for layer in reversed(self.layers)}

    def first_choices(self) -> dict[str, Choice]:
        return {key: next(iter(layer.candidates)) for key, layer in self.kinds.items()}

    def cycles(self) -> float:
        """A rough estimate of one run."""
        return sum(min(self.kinds[layer.key].candidates.values()) for layer in self.layers)

    def assemble(self, choices: Mapping[str, Choice], most_programs: int = 1) -> Artifact:
        schedule = self._schedule(choices)
        steps = [entry.step for entry in schedule]
        inputs, inbox_bytes = self._slots(self.lowered.inputs)
        outputs, outbox_bytes = self._slots(self.outputs)
        lifetimes = self._lifetimes(schedule)
        placed, arena_bytes = memory.place(list(lifetimes.values()))
        weights, offsets = _join_weights(steps)
        boxed = zip([*self.lowered.inputs, *self.outputs], inputs + outputs, strict=True)
        offsets |= {node: slot.offset for node, slot in boxed}
        offsets |= {node: FILL_BYTES + offset for node, offset in zip(lifetimes, placed, strict=True)}
        numbers = number_functions(steps, most_programs, self.mode.chained)
        calls = []
        for (level, layer, step), (program, function) in zip(schedule, numbers, strict=True):
            arguments = [offsets[node] // unit for node, unit in step.offsets]
            calls.append(Call(program, function, arguments, step.grid, level, layer, *self._describe(step)))
        self._check_limits(
            activations=FILL_BYTES + arena_bytes,
            weights=len(weights),
            outputs=outbox_bytes,
            inputs=inbox_bytes,
        )
        plan = Plan(
            items=self.mode.items,
            threads=self.target.threads,
            chain_groups=self.target.compute_units * self.mode.chained,
            arena_bytes=FILL_BYTES + arena_bytes,
            live_bytes=memory.peak(list(lifetimes.values())),
            inbox_bytes=inbox_bytes,
            outbox_bytes=outbox_bytes,
            inputs=inputs,
            input_offsets=[offsets[node] for node in self.lowered.inputs],
            outputs=outputs,
            faults=self.lowered.faults,
            calls=calls,
        )
        arrivals = dict(zip(self.lowered.arrivals, inputs, strict=True))
        return Artifact(plan, write_programs(plan, steps, arrivals, self.target), weights)

    def _schedule(self, choices: Mapping[str, Choice]) -> list[Scheduled]:
        """Give each step a level: in a chain the earliest that its inputs allow, else one of its own."""
        levels: dict[Node, int] = {}
        schedule: list[Scheduled] = []
        for number, layer in enumerate(self.layers):
            for step in layer.render(choices[layer.key]):
                if not self.mode.chained:
                    level = len(schedule)
                elif step.root in self.lowered.arrivals:
                    level = 0
                else:
                    level = 1 + max(levels.get(node, 0) for node, _ in step.offsets)
                levels[step.root] = level
                schedule.append(Scheduled(level, number, step))
        return sorted(schedule, key=lambda entry: entry.level)

    def _lifetimes(self, schedule: Sequence[Scheduled]) -> dict[Node, memory.Lifetime]:
        lifetimes = {node: memory.Lifetime(self._nbytes(node), 0, 0) for node in self.lowered.inputs}
        for level, _, step in schedule:
            lifetimes[step.root] = memory.Lifetime(self._nbytes(step.root), level, level)
            for node, _ in step.offsets:
                if node in lifetimes:
                    lifetimes[node] = lifetimes[node]._replace(last=level)
        return {node: lifetime for node, lifetime in lifetimes.items() if self._place(node).buffer == "arena"}

    def _place(self, node: Node) -> Place:
        return self.places.get(node) or Place("arena", storage_type(node, self.mode))

    def _nbytes(self, node: Node) -> int:
        if isinstance(node, Constant):
            return node.data.nbytes
        return node.size * self.mode.items * self._place(node).dtype.itemsize

    def _slots(self, nodes: Sequence[Node]) -> tuple[list[Slot], int]:
        slots, offset = [], memory.ALIGNMENT  # a box starts with a line of status words
        for node in nodes:
            slots.append(Slot(offset, node.shape, node.dtype.name))
            offset += memory.aligned(self._nbytes(node))
        return slots, offset

    def _describe(self, step: Step) -> tuple[str, tuple[int, ...], int, int]:
        """A step's name, the file's ops in it, and the least bytes and operations that it takes."""
        touched = {node for node, _ in step.offsets}
        fused = walk([step.root], touched - {step.root})
        ops = tuple(
            sorted({index for node in fused if not isinstance(node, Constant) for index in node.sources})
        )
        name = f"{step.kind} {'x'.join(map(str, step.root.shape))}"
        return name, ops, sum(map(self._nbytes, touched)), sum(map(operations, fused)) * self.mode.items

    def _check_limits(self, **needs: int) -> None:
        limit = min(self.target.buffer_bytes, LARGEST_BUFFER)
        for what, nbytes in needs.items():
            if nbytes > limit:
                raise CompileError(
                    f"the model's {what} need {nbytes:,} bytes in one buffer; the device allows {limit:,}"
                )
        if (total := sum(needs.values())) > self.target.memory_bytes:
            raise CompileError(
                f"the model needs {total:,} bytes; the device has {self.target.memory_bytes:,}"
            )


def _join_weights(steps: Sequence[Step]) -> tuple[bytes, dict[Node, int]]:
    weights = bytearray(memory.ALIGNMENT)
    offsets: dict[Node, int] = {}
    for step in steps:
        for node, _ in step.offsets:
            if isinstance(node, Constant) and node not in offsets:
                offsets[node] = len(weights)
                weights += node.data.tobytes().ljust(memory.aligned(node.data.nbytes), b"\0")
    return bytes(weights), offsets
