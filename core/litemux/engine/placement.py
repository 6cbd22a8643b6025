"""Decide where each op runs."""

from collections.abc import Iterable

from litemux.engine.job import Choice, Job, Shapes
from litemux.engine.partition import Piece, Places, Role, partition
from litemux.errors import CompileError, ConfigError, unknown
from litemux.graph.ir import Graph, Op
from litemux.plugin import PartitionOptions


def place(job: Job, choice: Choice, shapes: Shapes) -> tuple[Graph, list[Piece], Places]:
    """Return the graph to run and its pieces. It is the file's own graph if one runner takes it as it is."""
    graph = job.graph
    static = choice.backend.static_shapes
    if not (static or choice.rewrite or _places(job, choice, graph)):
        return graph, [Piece(Role.BACKEND, graph)], {}
    if job.shares_state:
        raise CompileError("its signatures share state, so one runner must take the whole file as it is")
    graph = job.resolve(shapes)
    if static or choice.rewrite:
        from litemux.graph.rewrites import optimize, optimize_for_cpu

        graph = optimize_for_cpu(graph, job.given_ops) if choice.on_cpu else optimize(graph)
    places = _places(job, choice, graph)
    limits = choice.options if isinstance(choice.options, PartitionOptions) else None
    pieces = partition(graph, places, limits, insist=len(job.settings.backends) == 1)
    if len(pieces) == 1 and sorted(map(id, pieces[0].graph.outputs)) == sorted(map(id, graph.outputs)):
        pieces = [Piece(pieces[0].role, graph)]  # in the model's order, so that calls need no routing
    return graph, pieces, places


def _places(job: Job, choice: Choice, graph: Graph) -> Places:
    backend = choice.backend
    refused = {**backend.claim(graph, choice.options), **_kept_off(job, choice, graph)}
    places: Places = {}
    for op in graph.ops:
        reason = refused.get(op)
        if backend.static_shapes and any(tensor.dynamic for tensor in (*op.operands, *op.outputs)):
            reason = reason or "its shapes depend on values"
        if op.is_custom:
            native = op.type in backend.custom_ops or (
                backend.takes_unknown_ops and op.type not in job.numpy_ops
            )
            if op.type in job.given_ops:
                places[op] = Role.NUMPY, "given in custom_ops"
            elif reason or not native:
                on_cpu = not choice.on_cpu and op.type in job.fallbacks[0].backend.custom_ops
                role = Role.NUMPY if op.type in job.numpy_ops and not on_cpu else Role.CPU
                places[op] = role, reason or f"a custom op that {backend.name} lacks"
        elif reason:
            places[op] = Role.CPU, reason
    return places


def _kept_off(job: Job, choice: Choice, graph: Graph) -> dict[Op, str]:
    listed = set(choice.options.cpu_ops) if isinstance(choice.options, PartitionOptions) else set()
    types = job.entry.op_types
    _check_names(listed, types)
    indices = {index for index, name in enumerate(types) if index in listed or name in listed}
    return {
        op: "listed in cpu_ops" for op in graph.ops if op.type in listed or indices.intersection(op.sources)
    }


def _check_names(listed: Iterable[int | str], types: list[str]) -> None:
    """A type that this model lacks is fine, since one setting may serve many models."""
    from litemux.graph.schema import OP_CODES

    for op in listed:
        if isinstance(op, int) and not 0 <= op < len(types):
            raise ConfigError(f"cpu_ops: there is no op {op}; the model has {len(types)}")
        if isinstance(op, str) and op not in types and op not in OP_CODES:
            raise ConfigError(f"cpu_ops: {unknown('op', op, sorted(set(types)))}")
