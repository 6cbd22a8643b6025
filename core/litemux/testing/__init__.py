"""A model builder and the conformance suite, for the authors of backends."""

from litemux.graph.oracle import distance, oracle
from litemux.testing.builder import Builder
from litemux.testing.cases import CASES, Case
from litemux.testing.conformance import Result, assert_conforms, run_suite
from litemux.testing.networks import mobilenet_v2, resnet50
from litemux.testing.random_graphs import random_graph

__all__ = [
    "CASES",
    "Builder",
    "Case",
    "Result",
    "assert_conforms",
    "distance",
    "mobilenet_v2",
    "oracle",
    "random_graph",
    "resnet50",
    "run_suite",
]
