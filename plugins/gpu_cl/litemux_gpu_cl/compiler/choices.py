"""The ways in which one layer can be run."""

from collections import ChainMap, Counter
from collections.abc import Sequence
from functools import cached_property

import xxhash

from litemux_gpu_cl.compiler.emitter import Place
from litemux_gpu_cl.compiler.fusion import Layer
from litemux_gpu_cl.compiler.nodes import FLOAT16, FLOAT32, DType, Matmul, Node, Reduce, walk
from litemux_gpu_cl.compiler.target import Mode
from litemux_gpu_cl.kernels.base import Kernel, Scope, Step, Tiling
from litemux_gpu_cl.kernels.map import MapKernel
from litemux_gpu_cl.kernels.matmul import MatmulKernel
from litemux_gpu_cl.kernels.reduce import ReduceKernel

# One tiling, or two if the layer's operand is stored by a step of its own first.
Choice = tuple[Tiling, ...]

# Smaller tensors gain nothing from half storage, and are often statistics that need the range.
SMALLEST_HALF_TENSOR = 4096
MOST_CROWDED = 8


def storage_type(node: Node, mode: Mode) -> DType:
    is_halved = mode.precision != "fp32" and node.dtype == FLOAT32 and node.size >= SMALLEST_HALF_TENSOR
    return FLOAT16 if is_halved else node.dtype


def crowding(layers: Sequence[Layer]) -> list[int]:
    """For each layer of a chain, about how many of its size run beside it, itself included."""
    levels: dict[Node, int] = {}
    totals: Counter[int] = Counter()
    for layer in layers:
        read = (operand for node in walk([layer.root], levels) for operand in node.inputs)
        levels[layer.root] = 1 + max((levels[node] for node in read if node in levels), default=0)
        totals[levels[layer.root]] += layer.root.size
    return [min(round(totals[levels[layer.root]] / layer.root.size), MOST_CROWDED) for layer in layers]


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
        if self._apart:
            operand, product = (kernel.candidates() for kernel in self._apart)
            pairs = [(operand[0], other) for other in product] + [
                (other, product[0]) for other in operand[1:]
            ]
            ranked += [(first[0] + second[0], (first[1], second[1])) for first, second in pairs]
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
