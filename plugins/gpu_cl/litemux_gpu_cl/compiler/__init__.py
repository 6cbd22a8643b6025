"""From a graph to a plan: lowering, fusion, memory and kernel choice."""
