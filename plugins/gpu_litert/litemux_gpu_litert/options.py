"""The options of the `gpu_litert` backend."""

from typing import Literal

from litemux.plugin import Field, PartitionOptions


class GpuLiteRTOptions(PartitionOptions):
    precision: Literal["fp32", "fp16"] = Field(
        default="fp32", description="The type that the GPU computes in."
    )
    quantized_as_float: bool = Field(
        default=False,
        description="Take quantized ops, which this GPU computes in floats and so with other results.",
    )
    timeout: float = Field(
        default=120, gt=0, le=86_400, description="Seconds for loading a model, and for a call."
    )
