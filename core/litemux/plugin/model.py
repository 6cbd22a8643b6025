"""For a plugin that reads model files itself."""

from typing import Any

from litemux.graph.files import read_source
from litemux.graph.ir import Graph
from litemux.graph.reader import read


def read_graph(source: Any) -> Graph:
    """Return the main graph of a model, given as a path or as bytes."""
    return read(*read_source(source)).graphs[0]
