"""The `openvino` backend. It uses nothing of litemux but `litemux.plugin`."""

from collections.abc import Mapping
from importlib import metadata

from litemux.plugin import Backend, Context, Device, Field, Graph, Op, PartitionOptions, Runner, hookimpl
from litemux_openvino.claims import refusal


class OpenVinoOptions(PartitionOptions):
    device: str = Field("CPU", description='OpenVINO\'s name for the device, such as "CPU" or "GPU.1".')
    num_threads: int | None = Field(None, ge=1, description="Threads for one call on the CPU.")


class OpenVinoBackend(Backend):
    name = "openvino"
    api_version = 1
    Options = OpenVinoOptions
    static_shapes = True
    auto = True
    survives_fork = False  # Its thread pool does not.

    # litemux imports every plugin at each start, so the runtime is imported only where it is used.
    def probe(self, options: OpenVinoOptions) -> list[Device]:
        from litemux_openvino.runtime import find_device

        return [find_device(options.device)]

    def claim(self, graph: Graph, options: OpenVinoOptions) -> Mapping[Op, str]:
        return {op: reason for op in graph.ops if (reason := refusal(op))}

    def compile(self, graph: Graph, options: OpenVinoOptions, context: Context) -> Runner:
        from litemux_openvino.runtime import OpenVinoRunner

        return OpenVinoRunner(graph, options.device, options.num_threads)

    def fingerprint(self) -> str:
        return metadata.version("openvino")


@hookimpl
def litemux_backends() -> list[Backend]:
    return [OpenVinoBackend()]
