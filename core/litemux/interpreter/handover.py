"""What lets `get_tensor` return an output itself, where a copy could take longer than the run did."""

from collections.abc import Mapping
from dataclasses import dataclass

from litemux.graph.ir import Array, Shape


@dataclass
class Handover:
    """A program may change that output and then ask for it again, so the input that gave it is kept."""

    last_input: Array
    spare_input: Array
    shapes: Mapping[int, Shape]  # of the outputs, by tensor index

    def writable(self, current: Array) -> Array:
        """The array to overwrite with the next input."""
        if current is self.last_input:
            current, self.spare_input = self.spare_input, current
        return current
