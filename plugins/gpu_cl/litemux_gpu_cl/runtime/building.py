"""Gets the executable for a graph and a way of running it: from the cache, or by compiling and tuning."""

import logging
import time
from contextlib import closing
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING

import pyopencl as cl
import xxhash

from litemux.plugin import CompileError, Context, Graph, code_version
from litemux_gpu_cl.compiler.plan import Artifact, Plan
from litemux_gpu_cl.compiler.target import Mode, Target
from litemux_gpu_cl.options import OpenCLOptions
from litemux_gpu_cl.runtime.compilers import Compilers, making_kernels
from litemux_gpu_cl.runtime.devices import Session, describe, raising
from litemux_gpu_cl.runtime.executable import Executable, link

if TYPE_CHECKING:
    from litemux_gpu_cl.compiler.lowering import Lowered

log = logging.getLogger("litemux.gpu_cl")

# Seconds that a whole first build may take if there is time to tune.
BUDGETS = {"fast_single_answer": 0.0, "balanced": 10.0, "sustained_speed": 30.0}
# A run that is longer than this, and whose layers are too, gains little from saving their launches.
SHORT_RUN_CYCLES, SHORT_LAYER_CYCLES = 3_000_000, 10_000
MOST_CHAINED_CYCLES = 30_000_000  # well within the patience of a work-group that waits for the last layer


class Builder:
    def __init__(self, graph: Graph, options: OpenCLOptions, context: Context, session: Session) -> None:
        self._graph, self._options, self._context, self._session = graph, options, context, session
        # Tuning for a CPU takes long and gains little, so it must be asked for.
        is_idle = describe(session.device).kind == "cpu" and options.usage == "balanced"
        self._budget = 0.0 if is_idle else BUDGETS[options.usage]

    def executable(self, items: int = 1, chained: bool = False) -> Executable:
        session, cache = self._session, self._context.cache
        mode = Mode(self._options.arithmetic, items, chained)
        facts = (session.model_name, session.driver, session.target, mode, self._budget)
        key = [self._graph.digest, code_version("litemux_gpu_cl"), repr(facts)]
        with raising(CompileError, "building the model"):
            if executable := self._restore(key):
                return executable
            with closing(Compilers(session, len(self._graph.ops))) as compilers:
                artifact, executable = self._compile(compilers, session.target, mode)
            plan, binaries = artifact.plan.to_json(), executable.binaries()
        # Two processes may tune the same model differently, so the parts are filed under their own plan.
        part_key = [*key, xxhash.xxh3_128_hexdigest(plan + "".join(artifact.sources).encode())]
        for number, binary in enumerate(binaries):
            cache.put("kernels", [*part_key, str(number)], binary)
        cache.put("weights", part_key, artifact.weights)
        cache.put("plan", key, part_key[-1].encode() + b"\n" + plan)
        return executable

    def _restore(self, key: list[str]) -> Executable | None:
        cache = self._context.cache
        if (entry := cache.get("plan", key)) is None:
            return None
        version, text = entry.split(b"\n", 1)
        plan, part_key = Plan.from_json(text), [*key, version.decode()]
        weights = cache.get("weights", part_key)
        binaries = [cache.get("kernels", [*part_key, str(number)]) or b"" for number in range(plan.programs)]
        if weights is None or not all(binaries):
            return None
        try:
            return link(Compilers(self._session), plan, binaries, weights)
        except cl.Error as error:
            log.info("the driver refused cached kernels, so they are built again: %s", error)
            return None

    @cached_property
    def _lowered(self) -> "Lowered":
        from litemux_gpu_cl.compiler.lowering import lower

        return lower(self._graph, self._context.run_reference)

    def _compile(self, compilers: Compilers, target: Target, mode: Mode) -> tuple[Artifact, Executable]:
        from litemux_gpu_cl.compiler.assembly import Assembler
        from litemux_gpu_cl.runtime.local_memory import widened
        from litemux_gpu_cl.runtime.tuning import Tuner

        started = time.monotonic()
        self._context.progress(f"building kernels for {self._session.device.name}")
        assembler = Assembler(self._lowered, widened(target, mode, compilers), mode)
        short = max(SHORT_RUN_CYCLES, SHORT_LAYER_CYCLES * len(assembler.layers))
        if mode.chained and assembler.cycles() > min(short, MOST_CHAINED_CYCLES):
            return self._compile(compilers, target, replace(mode, chained=False))
        tuner = Tuner(assembler, compilers, self._context.cache, self._context.progress)
        artifact, executable = tuner.build(self._budget, started)
        # On some devices a kernel that needs many registers allows fewer threads than the device does.
        allowed = min(
            kernel.get_work_group_info(cl.kernel_work_group_info.WORK_GROUP_SIZE, self._session.device)
            for program in executable.programs
            for kernel in making_kernels(program.all_kernels)
        )
        if allowed < target.threads and not target.ptx:
            return self._compile(compilers, replace(target, threads=1 << (allowed.bit_length() - 1)), mode)
        return artifact, executable
