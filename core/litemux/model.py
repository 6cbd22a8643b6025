"""A loaded model."""

from __future__ import annotations

from collections.abc import Callable, Coroutine, Iterable, Sequence
from concurrent.futures import Future
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any, Self

from litemux import arrays
from litemux.engine import batches
from litemux.engine.executor import Executor
from litemux.engine.plan import Plan
from litemux.engine.pool import item
from litemux.engine.session import Session
from litemux.engine.stream import Stream
from litemux.errors import InputError
from litemux.graph.ir import Array
from litemux.source import Source
from litemux.specs import Outputs, TensorSpec

if TYPE_CHECKING:
    from litemux.profile import Profile
    from litemux.report import Report


class Model:
    """Safe to call from many threads, to pickle, and to use after `fork`."""

    def __init__(self, session: Session, signature: str | None) -> None:
        source = session.source
        self._session = session
        self._signature = signature
        self._ambiguous = signature is None and len(source.signatures) > 1
        self._entry = entry = source.entry(signature)
        self.inputs, self.outputs = entry.inputs, entry.outputs
        self._engine = engine = session.engine(entry)
        self._run: Callable[[Sequence[Array]], Sequence[Array]] = engine.run
        if self._ambiguous:
            self._run = partial(_ask_for_signature, self.signatures)
        elif engine.job.entry.subgraph != entry.subgraph:
            self._run = partial(engine.run_signature, entry)
        self._executor = Executor(engine, self._run)
        session.executors.add(self._executor)

    @property
    def file(self) -> Source:
        return self._session.source

    @property
    def signatures(self) -> tuple[str, ...]:
        return tuple(self.file.signatures)

    @property
    def stateful(self) -> bool:
        return self._engine.job.stateful

    @property
    def report(self) -> Report:
        """What ran where, and why, as of now."""
        from litemux.report import Placement

        report = self._engine.report()
        if self._engine.job.entry.subgraph == self._entry.subgraph:
            return report
        ops = (Placement(index, op, report.backend) for index, op in enumerate(self._entry.op_types))
        return replace(report, ops=tuple(ops))

    def signature(self, name: str) -> Model:
        """Return another entry point of the same loaded model, which shares its state."""
        return Model(self._session, name)

    def run(self, *inputs: Any, out: Any = None) -> Outputs:
        """Take one array per input, or a mapping by name. Return new arrays, or fill those in `out`."""
        if out is None and arrays.exact(self.inputs, inputs):
            return Outputs(self._run(inputs), self.outputs)
        values, shapes = self._fit(inputs, arrays.fit)
        targets = arrays.targets(self.outputs, out)
        results = None
        if any(map(arrays.on_device, (*values, *targets))):
            results = self._engine.call(shapes, batches.run_in_place, (values, targets, None))
        if results is None:
            host = list(map(arrays.download, self.inputs, values, shapes))
            results = list(map(arrays.fill, targets, self._run(host)))
        return Outputs(results, self.outputs)

    def run_batch(self, *inputs: Any, out: Any = None) -> Outputs:
        """Run N items. A leading axis of 1 becomes N, and any other shape gains an axis of N."""
        columns, shapes = self._fit(inputs, arrays.fit_batch)
        counts = [len(column) if isinstance(column, list) else column.shape[0] for column in columns]
        if len(set(counts)) != 1:
            raise InputError(f"every input of a batch needs the same number of items, got {counts}")
        count, targets = counts[0], arrays.targets(self.outputs, out)
        results = None
        if count and (out is not None or any(map(arrays.on_device, columns))):
            results = self._engine.call(shapes, batches.run_in_place, (columns, targets, count))
        if results is None:
            host = list(map(arrays.download, self.inputs, columns, ((count, *shape) for shape in shapes)))
            results = self._engine.call(shapes, batches.run_at_once, (host, targets, count))
        if results is None:
            items = [item(host, index) for index in range(count)]
            if count < 2 or self._executor.pace().serial:
                results = batches.stack(self.outputs, map(self._run, items), targets, count)
            else:
                with self.map(items) as stream:
                    results = batches.stack(self.outputs, stream, targets, count)
        return Outputs(results, self.outputs)

    def map(self, items: Iterable[Any], latest: bool = False) -> Stream:
        """Run a stream of items in order. With `latest`, only the newest of those that wait is kept."""
        self._require_ready()
        return Stream(self._executor, self.inputs, self.outputs, items, latest)

    def submit(self, *inputs: Any) -> Future[Outputs]:
        """Queue one item, waiting if the queue is full."""
        return self._executor.submit(self._copies(inputs), self.outputs, wait=True)

    def run_async(self, *inputs: Any) -> Coroutine[Any, Any, Outputs]:
        """Copy the inputs now, and run them when awaited."""
        import asyncio

        copies = self._copies(inputs)

        async def result() -> Outputs:
            future: Future[Outputs] = self._executor.submit(copies, self.outputs, wait=False)
            return await asyncio.wrap_future(future)

        return result()

    def staged_inputs(self) -> Sequence[Array] | None:
        """Return new arrays to fill, which `run` need not copy to the device; None if there is no gain."""
        self._require_ready()
        return self._engine.call(tuple(spec.shape for spec in self.inputs), Plan.staged_inputs)

    def resize(self, *shapes: Sequence[int]) -> None:
        """Take inputs of these shapes from now on, even where the file declares them fixed."""
        wanted = tuple(tuple(map(int, shape)) for shape in shapes)
        if len(wanted) != len(self.inputs) or any(size < 0 for shape in wanted for size in shape):
            raise InputError(f"resize needs one shape for each of {', '.join(map(str, self.inputs))}")
        self._session.require_open()
        results = replace(self._engine.job, entry=self._entry).resolve(wanted).outputs
        self.inputs = tuple(map(TensorSpec.resized, self._entry.inputs, wanted))
        self.outputs = tuple(map(TensorSpec.resized, self._entry.outputs, (t.shape for t in results)))

    def profile(self, *inputs: Any, runs: int = 20) -> Profile:
        """Time each op or launch, on these inputs or on made-up ones. The model's state stays as it is."""
        from litemux.profile import profile

        self._require_ready()
        given = arrays.fit_all(self.inputs, inputs) if inputs else None
        return profile(self._engine, self._entry, self.inputs, given, runs)

    def reset(self) -> None:
        """Clear the model's state."""
        self._session.require_open()
        self._engine.reset()

    def close(self) -> None:
        """Free everything, for every signature. Calls in progress still finish."""
        self._session.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __reduce__(self) -> tuple[Any, ...]:
        from litemux.loading import start

        session = self._session
        settings = replace(session.settings, signature=self._signature)
        ends = {"inputs": self.inputs, "outputs": self.outputs}
        return start, (self.file.data, self.file.name, settings, session.custom_ops), ends

    def __repr__(self) -> str:
        return f"<litemux.Model {self.file.name!r} on {self._engine.latest.choice.backend.name}>"

    def _begin(self, staged: Array, value: Array) -> bool:
        """For the drop-in, which sees to it that `staged` does not change until it is run."""
        return self._engine.call((staged.shape,), Plan.begin, ((staged,), (value,)))

    def _fit(self, inputs: Sequence[Any], fit: Callable[..., Any]) -> tuple[list[Any], Any]:
        self._require_ready()
        fitted = list(map(fit, self.inputs, arrays.in_order(self.inputs, inputs)))
        return [value for value, _ in fitted], tuple(shape for _, shape in fitted)

    def _require_ready(self) -> None:
        self._session.require_open()
        if self._ambiguous:
            _ask_for_signature(self.signatures)

    def _copies(self, inputs: Sequence[Any]) -> Sequence[Array] | None:
        self._require_ready()
        if len(inputs) == 1 and inputs[0] is None:
            return None
        return self._executor.copy(arrays.fit_all(self.inputs, inputs))


def _ask_for_signature(names: Sequence[str], *_: object) -> Any:
    raise InputError(
        f"the model has several signatures: {', '.join(map(repr, names))}. "
        "Choose one with model.signature(name) or load(..., signature=name)."
    )
