"""Prints the manual's table of ops: python -m litemux_gpu_cl.ops"""

from collections import defaultdict

from litemux_gpu_cl.compiler.lowering import RULES


def table() -> str:
    by_types = defaultdict(list)
    for name, entry in sorted(RULES.items()):
        by_types[entry.types].append(f"`{name}`")
    rows = [f"| {', '.join(names)} | {types} |" for types, names in by_types.items()]
    return "\n".join(["| Ops | Types |", "|---|---|", *rows])


if __name__ == "__main__":
    print(table())
