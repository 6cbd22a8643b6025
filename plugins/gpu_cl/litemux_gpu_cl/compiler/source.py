"""Writes the programs that hold a plan's steps."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence

from litemux_gpu_cl.compiler.memory import ALIGNMENT
from litemux_gpu_cl.compiler.nodes import Node
from litemux_gpu_cl.compiler.plan import ALL_ARRIVED, GATE_STRIDE, LINKS_IN_A_KERNEL, STALL_WORD, Plan, Slot
from litemux_gpu_cl.compiler.target import Target
from litemux_gpu_cl.kernels.base import Step, render

# Polls, of about half a microsecond each, before a work-group of a chain stops waiting.
PATIENCE = 200_000
# A program of this many statements takes about a second to build.
PROGRAM_STATEMENTS = 1500
LINK_STATEMENTS = 4  # what a link of a chain weighs in that count


def number_functions(steps: Sequence[Step], most_programs: int, chained: bool) -> list[tuple[int, int]]:
    """Return each step's program and function. Like steps share a function; programs build side by side."""
    lengths = {step.body: step.body.count(";") for step in steps}
    link = LINK_STATEMENTS * chained
    total = sum(lengths.values()) + link * len(steps)
    programs = min(max(total // PROGRAM_STATEMENTS, 1), most_programs)
    share, written = total / programs, 0
    first_use: dict[tuple[str, int], tuple[int, int]] = {}
    numbers = []
    for step in steps:
        current = min(int(written / share), programs - 1)
        program, function = first_use.setdefault((step.body, len(step.offsets)), (current, len(first_use)))
        written += lengths.pop(step.body, 0) + link
        # A chain's programs run one after the other, so each needs its own copy of a function.
        numbers.append((current if chained else program, function))
    used = sorted({program for program, _ in numbers})
    return [(used.index(program), function) for program, function in numbers]


def write_programs(
    plan: Plan, steps: Sequence[Step], inputs: Mapping[Node, Slot], target: Target
) -> list[str]:
    links = _links(plan, steps, inputs) if plan.chain_groups else []
    constants = {
        "levels": plan.levels,
        "gate_stride": GATE_STRIDE,
        "links_in_a_kernel": LINKS_IN_A_KERNEL,
        "patience": PATIENCE,
        "stall_word": STALL_WORD,
        "all_arrived": ALL_ARRIVED,
    }
    return [
        render(
            "program.cl",
            target=target,
            functions={
                c.function: step for c, step in zip(plan.calls, steps, strict=True) if c.program == program
            },
            links=[link for link in links if link["program"] == program],
            is_last=program + 1 == plan.programs,
            **constants,
        )
        for program in range(plan.programs)
    ]


def _links(plan: Plan, steps: Sequence[Step], inputs: Mapping[Node, Slot]) -> list[dict[str, object]]:
    """For each step of a chain: which work-groups take its tiles, and the count that opens its gate."""
    groups = plan.chain_groups
    finishers: Counter[int] = Counter()
    links = []
    dealt = 0
    for number, (call, step) in enumerate(zip(plan.calls, steps, strict=True)):
        tiles = call.grid.tiles(1)
        expected = str(finishers[call.level - 1])
        if slot := inputs.get(step.root):
            lines = math.ceil(call.grid.work_per_tile * step.root.dtype.itemsize / ALIGNMENT)
            expected = f"{slot.offset // ALIGNMENT} + (tile + 1) * {lines}"
        links.append(
            vars(call)
            | {"number": number, "first_group": dealt % groups, "tiles": tiles, "expected": expected}
        )
        finishers[call.level] += min(tiles, groups)
        dealt += tiles
    return links
