"""Several Edge TPUs as one runner. They start no thread: the core's executor overlaps the calls."""

from collections.abc import Sequence
from queue import SimpleQueue

from litemux.plugin import Array, Graph
from litemux.plugin.delegate.runner import DelegateRunner


class Pipeline:
    """A call passes through the stages in turn, and the next call follows one stage behind."""

    def __init__(self, graph: Graph, stages: Sequence[Graph], runners: Sequence[DelegateRunner]) -> None:
        self._graph = graph
        self._stages = list(zip(stages, runners, strict=True))
        self.concurrency = len(stages)
        self.device = ", then ".join(runner.device for runner in runners)
        position = {op: number for number, op in enumerate(graph.ops)}
        self.left_on_cpu = {
            position[stage.ops[number]]: reason
            for stage, runner in self._stages
            for number, reason in runner.left_on_cpu.items()
        }

    def run(self, inputs: Sequence[Array]) -> list[Array]:
        values = dict(zip(self._graph.inputs, inputs, strict=True))
        for stage, runner in self._stages:
            outputs = runner.run([values[tensor] for tensor in stage.inputs])
            values.update(zip(stage.outputs, outputs, strict=True))
        return [values[tensor] for tensor in self._graph.outputs]

    def close(self) -> None:
        for _, runner in self._stages:
            runner.close()


class Pool:
    """A call takes the pipeline that has had room for longest."""

    def __init__(self, lanes: Sequence[Pipeline]) -> None:
        self._lanes = lanes
        self._free: SimpleQueue[Pipeline] = SimpleQueue()
        for lane in [*lanes] * lanes[0].concurrency:
            self._free.put(lane)
        self.concurrency = self._free.qsize()
        self.device = "; ".join(lane.device for lane in lanes)
        self.left_on_cpu = lanes[0].left_on_cpu

    def run(self, inputs: Sequence[Array]) -> list[Array]:
        lane = self._free.get()
        try:
            return lane.run(inputs)
        finally:
            self._free.put(lane)

    def close(self) -> None:
        for lane in self._lanes:
            lane.close()
