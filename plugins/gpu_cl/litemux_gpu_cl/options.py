"""The options of `gpu_cl`."""

from typing import Annotated, Any, Literal, Self

from pydantic import model_validator
from pydantic.json_schema import SkipJsonSchema

from litemux.plugin import Field, PartitionOptions

Precision = Literal["fp32", "fp16", "half"]
Usage = Literal["fast_single_answer", "balanced", "sustained_speed"]
Priority = Literal["auto", "precision", "latency", "memory"]


class OpenCLOptions(PartitionOptions):
    device: Annotated[int, Field(ge=0)] | str | None = Field(
        default=None,
        description="A device's position in `litemux backends`, or part of its name. Default: the best.",
    )
    precision: Precision | None = Field(
        default=None,
        description="fp32 (the default); fp16, which stores activations as halves and sums in fp32; "
        "or half, which also multiplies halves on tensor cores where the device has them.",
    )
    allow_precision_loss: bool | None = Field(
        default=None, description='TFLite\'s way to ask for precision "half".'
    )
    priorities: tuple[Priority, ...] = Field(
        default=(),
        max_length=3,
        description='TFLite\'s priorities, first to last. Any first but "precision" means "half".',
    )
    usage: Usage = Field(
        default="balanced", description="How long a first load may tune: never, seconds, or a minute."
    )
    single_launch: bool = Field(
        default=True, description="Run a whole model in one launch where the device can."
    )
    flush_every: int | None = Field(
        default=None, ge=1, description="Flush the queue after this many launches."
    )
    queue: SkipJsonSchema[Any] = Field(
        default=None, exclude=True, description="The pyopencl queue on which to take and fill device arrays."
    )

    @model_validator(mode="after")
    def _check_precision(self) -> Self:
        named = tuple(priority for priority in self.priorities if priority != "auto")
        if self.priorities and (
            not named or self.priorities[: len(named)] != named or len(set(named)) < len(named)
        ):
            raise ValueError(
                'priorities must start with one that is not "auto", repeat none and put "auto" last'
            )
        if len(set(self._wishes_for_loss)) > 1:
            raise ValueError("precision, allow_precision_loss and priorities contradict each other")
        return self

    @property
    def arithmetic(self) -> Precision:
        """The precision that the three ways of saying it come to."""
        return self.precision or ("half" if any(self._wishes_for_loss) else "fp32")

    @property
    def _wishes_for_loss(self) -> list[bool]:
        wishes = (
            self.precision and self.precision != "fp32",
            self.allow_precision_loss,
            self.priorities[0] != "precision" if self.priorities else None,
        )
        return [wish for wish in wishes if wish is not None]
