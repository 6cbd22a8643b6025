"""Limits on a model, set well above real ones, so that a damaged file cannot exhaust the machine."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from litemux.errors import ModelError

GIB = 1 << 30


class Limit(NamedTuple):
    what: str
    most: int

    def check(self, amount: int) -> None:
        if amount > self.most:
            raise ModelError(f"{self.what} is {amount:,}, past the limit of {self.most:,}")


FILE_BYTES = Limit("the file's size in bytes", 16 * GIB)
BUNDLED_BYTES = Limit("the unpacked size of a bundled model in bytes", 2 * GIB)
SUBGRAPHS = Limit("the number of subgraphs", 20_000)
CALL_DEPTH = Limit("the depth of calls between subgraphs", 64)
OPS = Limit("the number of ops", 200_000)
TENSORS = Limit("the number of tensors", 1_000_000)
OPERANDS = Limit("the number of inputs and outputs of all ops", 4_000_000)
RANK = Limit("the rank of a tensor", 16)
TENSOR_ELEMENTS = Limit("the number of elements in a tensor", 2**31 - 1)
COMPUTED_BYTES = Limit("the declared size of an input or computed tensor in bytes", 2 * GIB)
TENSOR_BYTES = Limit("the declared size of all tensors in bytes", 256 * GIB)
SPARSE_BYTES = Limit("the dense size of all sparse tensors in bytes", GIB // 2)
METADATA_BYTES = Limit("the unpacked size of the metadata in bytes", GIB // 4)


def check_shape(shape: Sequence[int]) -> None:
    RANK.check(len(shape))
    if min(shape, default=0) < 0:
        raise ModelError(f"a tensor has the negative shape {list(shape)}")
    TENSOR_ELEMENTS.check(math.prod(max(size, 1) for size in shape))
