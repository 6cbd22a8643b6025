"""The ways in which one layer can be run."""

from collections import ChainMap, defaultdict
from collections.abc import Sequence
from functools import cached_property

import xxhash

from litemux_gpu_cl.compiler.emitter import Place
from litemux_gpu_cl.compiler.fusion import Layer
from litemux_gpu_cl.compiler.nodes import FLOAT16, FLOAT32, DType, Matmul, Node, Reduce, operations, walk
from litemux_gpu_cl.compiler.target import Mode
from litemux_gpu_cl.kernels.base import Kernel, Scope, Step, Tiling
from litemux_gpu_cl.kernels.map import MapKernel
from litemux_gpu_cl.kernels.matmul import MatmulKernel
from litemux_gpu_cl.kernels.reduce import ReduceKernel

# One tiling, or two if the layer's operand is stored by a step of its own first.
Choice = tuple[Tiling, ...]

# Smaller tensors gain nothing from half storage, and are often statistics that need the range.
SMALLEST_HALF_TENSOR = 4096
ELEMENT_WORK = 25  # operations that take as long as moving one element
GRAIN = 4
# Measured on an H200: a shorter layer never gained from being parted, and a chain's estimates err this much.
STEPS_WORTH_PARTING, PARTED_IN_A_CHAIN = 5, 0.86


def storage_type(node: Node, mode: Mode) -> DType:
    is_halved = mode.precision != "fp32" and node.dtype == FLOAT32 and node.size >= SMALLEST_HALF_TENSOR
    return FLOAT16 if is_halved else node.dtype


def share_units(layers: Sequence[Layer], compute_units: int) -> list[int]:
    """Divide a chain's compute units among the layers that run side by side, by their work."""
    levels: dict[Node, int] = {}
    works: dict[int, dict[Node, int]] = defaultdict(dict)
    for layer in layers:
        fused = walk([layer.root], levels)
        read = {n for node in fused for n in node.inputs if n in levels or not n.inputs}
        levels[layer.root] = level = 1 + max((levels.get(node, 0) for node in read), default=0)
        work = ELEMENT_WORK * sum(node.size for node in (layer.root, *read))
        works[level][layer.root] = work + sum(map(operations, fused))
    shares: dict[Node, int] = {}
    for crowd in works.values():
        # In whole grains, so that like layers still share their code.
        grain = max(min(GRAIN, compute_units // len(crowd) // 2), 1) if len(crowd) > 1 else 1
        spare, total = max(compute_units // grain - len(crowd), 0), sum(crowd.values())
        shares |= {root: grain * (1 + spare * work // total) for root, work in crowd.items()}
    return [shares[layer.root] for layer in layers]


class LayerChoices:
    def __init__(self, layer: Layer, scope: Scope) -> None:
        self.layer = layer
        self.scope = scope
        self.fused = _kernel(layer, scope)
        self._rendered: dict[Choice, list[Step]] = {}

    @cached_property
    def key(self) -> str:
        """Equal for layers that the same choice suits, in any model."""
        facts = (self.fused.signature, self.layer.operand is None, self.scope.compute_units)
        return xxhash.xxh3_64_hexdigest(repr(facts).encode())

    @cached_property
    def candidates(self) -> dict[Choice, float]:
        """Each legal choice with its estimate, best first."""
        ranked: list[tuple[float, Choice]] = [(cycles, (t,)) for cycles, t in self.fused.candidates()]
        if ranked[0][0] > STEPS_WORTH_PARTING * self.scope.step_cycles and self._apart:
            operand, product = (kernel.candidates() for kernel in self._apart)
            pairs = [(operand[0], other) for other in product] + [
                (other, product[0]) for other in operand[1:]
            ]
            bias = PARTED_IN_A_CHAIN if self.scope.mode.chained else 1
            ranked += [(bias * (first[0] + second[0]), (first[1], second[1])) for first, second in pairs]
        return {choice: cycles for cycles, choice in sorted(ranked)}

    def render(self, choice: Choice) -> list[Step]:
        if choice not in self._rendered:
            kernels = self._apart if len(choice) > 1 else [self.fused]
            self._rendered[choice] = [kernel.render(t) for kernel, t in zip(kernels, choice, strict=True)]
        return self._rendered[choice]

    @cached_property
    def _apart(self) -> list[Kernel]:
        if (operand := self.layer.operand) is None:
            return []
        extra = {operand: Place("arena", storage_type(operand, self.scope.mode))}
        scope = self.scope._replace(places=ChainMap(extra, self.scope.places))
        return [MapKernel(operand, scope), _kernel(self.layer, scope)]


def _kernel(layer: Layer, scope: Scope) -> Kernel:
    if isinstance(layer.anchor, Matmul):
        return MatmulKernel(layer.root, layer.anchor, scope)
    if isinstance(layer.anchor, Reduce):
        return ReduceKernel(layer.root, layer.anchor, scope)
    return MapKernel(layer.root, scope)
