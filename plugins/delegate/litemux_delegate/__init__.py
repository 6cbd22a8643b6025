"""The `delegate` backend: any external TFLite delegate library."""

from collections.abc import Mapping
from functools import partial
from typing import Any, ClassVar

from litemux.plugin import Backend, Context, Device, Field, Graph, Runner, Unavailable, hookimpl
from litemux.plugin.delegate import DelegateOptions, Library


class ExternalOptions(DelegateOptions):
    library: Library | None = Field(
        default=None, description="The delegate's shared library, by path or name."
    )
    options: dict[str, bool | int | float | str] = Field(
        default={}, description="The library's own options. It gets each value as Python's `str` writes it."
    )


class DelegateBackend(Backend):
    name = "delegate"
    Options = ExternalOptions
    takes_unknown_ops = True  # Vendors' compilers turn a model into a custom op of their own.
    stands_in_for: ClassVar[Mapping[str, Mapping[str, Any]]] = {"load_delegate": {}}

    def probe(self, options: ExternalOptions) -> list[Device]:
        if options.library is None:
            raise Unavailable("no delegate library is named", fix="set the option `library` to its path")
        return [Device(options.library)]

    def compile(self, graph: Graph, options: ExternalOptions, context: Context) -> Runner:
        from litemux.plugin.delegate.runner import DelegateRunner

        library = self.probe(options)[0].name
        opener = partial(_open_delegate, library, options.options, options.runtime)
        # Many NPUs serve one process only, so all of a library's models share theirs.
        return DelegateRunner(graph, opener, options, device=library, share=(self.name, library))


def _open_delegate(library: str, options: Mapping[str, object], runtime: str) -> Any:
    from litemux.plugin.delegate.runner import create_delegate, load_library
    from litemux.plugin.worker import printed

    load_library(library, fix="set `library` to the path of a delegate built for this machine")
    try:
        return create_delegate(library, options, runtime)
    except ValueError as error:
        said = str(error).splitlines()[1:] or printed().strip().splitlines()[-1:] or ["it gave no reason"]
        raise Unavailable(
            f"{library} refused to start: {' '.join(said)}", fix="check its `options` and its device"
        ) from error


@hookimpl
def litemux_backends() -> list[Backend]:
    return [DelegateBackend()]
