"""A drop-in for `tflite_runtime.interpreter` and `ai_edge_litert.interpreter`, on any backend."""

import enum
import logging
import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from typing import Any

from litemux import demo
from litemux.config import ConfigSource
from litemux.errors import CompileError, ConfigError, DeviceError, InputError, Unavailable, unknown
from litemux.graph.files import read_source
from litemux.graph.ir import Array, ModelFile, Signature
from litemux.graph.reader import read
from litemux.interpreter.subgraph import Subgraph
from litemux.loading import load, load_with
from litemux.model import Model
from litemux.registry import registry
from litemux.report import Report

__all__ = ["Delegate", "Interpreter", "OpResolverType", "SignatureRunner", "load_delegate"]

log = logging.getLogger(__name__)


class OpResolverType(enum.Enum):
    AUTO = 0
    BUILTIN = 1
    BUILTIN_REF = 2
    BUILTIN_WITHOUT_DEFAULT_DELEGATES = 3


class DelegateError(ConfigError, OSError):
    """The stock `load_delegate` raises an OSError for a missing library, and else a ValueError."""


class Delegate:
    """Stands for the backend that drives a delegate library."""

    def __init__(self, library: str | os.PathLike[str], options: Mapping[str, Any] | None = None) -> None:
        choice = _stand_in(Path(library).name) or _stand_in("load_delegate") or {}
        settings = {str(key): str(value) for key, value in (options or {}).items()}
        self.backend = choice | {"library": os.fspath(library), "options": settings}
        # Programs fall back to the CPU by catching this call's error, and only a load starts the library.
        try:
            load(demo.MODEL, self.backend).close()
        except Unavailable as error:
            raise DelegateError(f"Failed to load delegate from {library}\n{error}") from error
        except (CompileError, DeviceError) as error:
            log.debug("%s started, but does not serve the model that it was tried on: %s", library, error)


def load_delegate(library: str | os.PathLike[str], options: Mapping[str, Any] | None = None) -> Delegate:
    return Delegate(library, options)


@dataclass(frozen=True)
class SignatureRunner:
    _subgraph: Subgraph
    _signature: Signature

    def __call__(self, **inputs: Array) -> dict[str, Array]:
        subgraph, tensors = self._subgraph, self._signature.inputs
        if inputs.keys() != tensors.keys():
            raise InputError(f"the signature takes {sorted(tensors)}, but got {sorted(inputs)}")
        with subgraph.signature_lock:
            for name, value in inputs.items():
                subgraph.resize(tensors[name].index, value.shape)
            subgraph.allocate()
            for name, value in inputs.items():
                subgraph.set(tensors[name].index, value)
            subgraph.invoke()
            return {name: subgraph.copy(t.index) for name, t in sorted(self._signature.outputs.items())}

    def get_input_details(self) -> dict[str, dict[str, Any]]:
        return {name: self._subgraph.details(t.index) for name, t in sorted(self._signature.inputs.items())}

    def get_output_details(self) -> dict[str, dict[str, Any]]:
        return {name: self._subgraph.details(t.index) for name, t in sorted(self._signature.outputs.items())}


class Interpreter:
    """The stock class's calls. `backend`, `config` and `custom_ops` are those of `litemux.load`.

    The switches after `experimental_preserve_all_tensors` tune LiteRT's insides, and are ignored.
    """

    def __init__(
        self,
        model_path: str | os.PathLike[str] | None = None,
        model_content: bytes | None = None,
        experimental_delegates: Sequence[Delegate] | None = None,
        num_threads: int | None = None,
        experimental_op_resolver_type: OpResolverType = OpResolverType.AUTO,
        experimental_preserve_all_tensors: bool = False,
        experimental_disable_delegate_clustering: bool = False,
        experimental_default_delegate_latest_features: bool = False,
        experimental_compress_quantization_zero_points: bool = False,
        experimental_disable_delegate_node_fusion: bool = False,
        experimental_force_delegate_node_profiling: bool = False,
        *,
        backend: Any = None,
        config: ConfigSource = None,
        custom_ops: Mapping[str, Any] | None = None,
    ) -> None:
        if bool(model_path) == bool(model_content):
            raise ConfigError("give either `model_path` or `model_content`")
        if num_threads is not None and (not isinstance(num_threads, int) or num_threads < 1):
            raise ConfigError(f"num_threads must be an int of at least 1, not {num_threads!r}")
        backend = backend or _backends(experimental_delegates or (), experimental_op_resolver_type)
        data, name = read_source(model_path or model_content)
        self._file = file = read(data, name)
        self._outputs = [tensor.index for tensor in file.graphs[0].outputs]
        if experimental_preserve_all_tensors:
            data = _expose_all_tensors(file)
        common = {"num_threads": num_threads} if num_threads else {}
        # As in LiteRT, a model that cannot run still tells its details, and fails in `allocate_tensors`.
        self._model = cache(
            partial(load_with, data, backend, config=config, custom_ops=custom_ops, common=common)
        )
        keys = {signature.graph: key for key, signature in file.signatures.items()}
        self._subgraphs = [
            Subgraph(graph, tensors, cache(partial(_entry_point, self._model, keys.get(graph))))
            for graph, tensors in zip(file.graphs, file.tensors, strict=True)
        ]
        self._main = self._subgraphs[0]

    @property
    def report(self) -> Report:
        """What runs where, and why."""
        return self._model().report

    def allocate_tensors(self) -> None:
        self._main.allocate()

    def resize_tensor_input(self, input_index: int, tensor_size: Any, strict: bool = False) -> None:
        self._main.resize(input_index, tensor_size, strict)

    def set_tensor(self, tensor_index: int, value: Any) -> None:
        self._main.set(tensor_index, value)

    def invoke(self) -> None:
        self._main.invoke()

    def get_tensor(self, tensor_index: int, subgraph_index: int = 0) -> Any:
        return self._subgraph(subgraph_index).copy(tensor_index)

    def tensor(self, tensor_index: int) -> Callable[[], Array]:
        return partial(self._main.lend, tensor_index)

    def reset_all_variables(self) -> None:
        self._main.reset()

    def num_subgraphs(self) -> int:
        return len(self._subgraphs)

    def get_input_details(self) -> list[dict[str, Any]]:
        return [self._main.details(tensor.index) for tensor in self._main.graph.inputs]

    def get_output_details(self) -> list[dict[str, Any]]:
        return [self._main.details(index) for index in self._outputs]

    def get_tensor_details(self, subgraph_index: int = 0) -> list[dict[str, Any]]:
        subgraph = self._subgraph(subgraph_index)
        return [subgraph.details(tensor.index) for tensor in subgraph.tensors]

    def get_signature_list(self) -> dict[str, dict[str, list[str]]]:
        signatures = self._get_full_signature_list().items()
        return {key: {side: list(names) for side, names in sides.items()} for key, sides in signatures}

    def get_signature_runner(self, signature_key: str | None = None) -> SignatureRunner:
        signatures = self._file.signatures
        if signature_key is None and len(signatures) == 1:
            (signature_key,) = signatures
        if signature_key is None or signature_key not in signatures:
            raise InputError(unknown("signature", signature_key, signatures))
        signature = signatures[signature_key]
        return SignatureRunner(self._subgraphs[self._file.graphs.index(signature.graph)], signature)

    def _get_full_signature_list(self) -> dict[str, dict[str, dict[str, int]]]:
        """Private in LiteRT, but pycoral's adapters call it."""
        return {
            key: {
                side: {name: tensor.index for name, tensor in sorted(tensors.items())}
                for side, tensors in (("inputs", signature.inputs), ("outputs", signature.outputs))
            }
            for key, signature in sorted(self._file.signatures.items())
        }

    def _subgraph(self, index: int) -> Subgraph:
        if not 0 <= index < len(self._subgraphs):
            raise InputError(f"there is no subgraph {index}: the model has {len(self._subgraphs)}")
        return self._subgraphs[index]


def _stand_in(setting: str) -> dict[str, Any] | None:
    """The backend, with options, that declares itself the counterpart of a stock setting."""
    found = (b for b in registry().by_name.values() if setting in b.stands_in_for)
    return next(({"name": backend.name, **backend.stands_in_for[setting]} for backend in found), None)


def _backends(delegates: Sequence[Delegate], resolver: OpResolverType) -> list[Any] | None:
    """None leaves the choice to the config, the environment or `auto`."""
    if getattr(resolver, "name", None) not in OpResolverType.__members__:
        raise ConfigError(unknown("op resolver type", resolver, OpResolverType.__members__))
    if not all(isinstance(delegate, Delegate) for delegate in delegates):
        raise ConfigError("make each delegate with litemux.interpreter.load_delegate")
    cpu: list[Any] = [kernels] if (kernels := _stand_in(resolver.name)) else []
    if not delegates:
        return cpu or None
    # As in LiteRT, a model of which the delegates take nothing runs on the CPU.
    return [delegate.backend for delegate in delegates] + (cpu or [b.name for b in registry().fallbacks])


def _entry_point(model: Callable[[], Model], signature: str | None) -> Model:
    return model() if signature is None else model().signature(signature)


def _expose_all_tensors(file: ModelFile) -> bytes:
    main = file.graphs[0]
    inner = (tensor for op in main.ops for tensor in op.outputs if tensor.dtype.kind != "V")
    main.outputs = main.outputs + [tensor for tensor in inner if tensor not in main.outputs]
    return file.to_tflite()
