"""TensorPlay behind the interface of `onnx.backend.base`. The module serves as the class does.

A device is "CPU", or any name that `tp.Session` takes.
"""

from __future__ import annotations

import threading
from collections import OrderedDict
from collections.abc import Hashable, Mapping, Sequence
from typing import Any, TypeAlias

from tensorplay.backends.discovery import devices
from tensorplay.graph.aliases import ArrayLike
from tensorplay.graph.dtypes import Array, as_array
from tensorplay.graph.errors import ArgumentError, TensorPlayError
from tensorplay.graph.scope import checked_device_name
from tensorplay.graph.traversal import with_bodies
from tensorplay.onnx.dependency import onnx
from tensorplay.onnx.errors import NotStaticError, UnsupportedError
from tensorplay.onnx.files import ModelSource, read_model
from tensorplay.onnx.loading import Model, build, fed_inputs
from tensorplay.onnx.survey import require_supported
from tensorplay.onnx.table import NEWEST_OPSET, plain_domain
from tensorplay.onnx.types import CODES, dtype_of
from tensorplay.registry import ops
from tensorplay.session import Session

__all__ = [
    "Backend",
    "BackendRep",
    "is_compatible",
    "prepare",
    "run_model",
    "run_node",
    "supports_device",
]

_MAX_VARIANTS = 8

# An array for each input: in a list in the model's order, or in a dict by name.
Inputs: TypeAlias = ArrayLike | Mapping[str, ArrayLike]


class BackendRep(onnx.backend.base.BackendRep):
    """A model that is ready to run.

    One that takes axes or the like as inputs is loaded again for each value that they are given.

    Parameters
    ----------
    model
        A path, an `onnx.ModelProto` or its bytes.
    device
        "CPU", or any name that `tp.Session` takes.
    seed
        Seeds the random draws. A model that makes any is refused without it.
    """

    def __init__(self, model: ModelSource, device: str = "CPU", seed: int | None = None) -> None:
        self._model, self._path = read_model(model)
        require_supported(self._model)
        self._device, self._seed, self._lock = _device_name(device), seed, threading.Lock()
        self._names = [value.name for value in fed_inputs(self._model.graph)]
        self._types = {v.name: v.type.tensor_type.elem_type for v in self._model.graph.input}
        self._results = onnx.backend.base.namedtupledict(
            "Outputs", [value.name for value in self._model.graph.output]
        )
        self._variants: OrderedDict[Hashable, tuple[Model, Session]] = OrderedDict()
        # Whether loading needs the inputs' shapes, and the inputs whose values it needs.
        self._needs_shapes, self._deciding = False, set[str]()
        try:
            self._variant({})
        except NotStaticError:
            self._needs_shapes = True

    def run(self, inputs: Inputs, **kwargs: object) -> tuple[Array, ...]:
        """Run the model once.

        Parameters
        ----------
        inputs
            An array for each input, in a list or in a dict by name. An only one may be bare.
        **kwargs
            Without effect. ONNX's interface allows any.

        Returns
        -------
        tuple
            The outputs, which can be indexed by position or by name.
        """
        arrays = self._arrays(inputs)
        with self._lock:
            model, session = self._specialised(arrays)
            feeds = {x: arrays[name] for name, x in model.inputs.items()}
            fetches = [model.outputs[value.name] for value in self._model.graph.output]
            return self._results(*session.run(fetches, feeds))

    def _arrays(self, inputs: Any) -> dict[str, Array]:
        if not isinstance(inputs, Mapping):
            listed = inputs if isinstance(inputs, list | tuple) else [inputs]
            if len(listed) != len(self._names):
                raise ArgumentError(f"expected the inputs {self._names}, not {len(listed)} arrays")
            inputs = dict(zip(self._names, listed, strict=True))
        if not set(self._names) <= set(inputs) <= set(self._types):
            raise ArgumentError(f"expected the inputs {self._names}, not {list(inputs)}")
        return {name: as_array(x, dtype_of(self._types[name])) for name, x in inputs.items()}

    def _specialised(self, arrays: Mapping[str, Array]) -> tuple[Model, Session]:
        while True:
            try:
                return self._variant(arrays)
            except NotStaticError as error:
                if self._needs_shapes and self._deciding.issuperset(error.inputs):
                    raise
                self._needs_shapes = True
                self._deciding.update(error.inputs)

    def _variant(self, arrays: Mapping[str, Array]) -> tuple[Model, Session]:
        fed = [name for name in self._names if name not in self._deciding]
        constants = {name: x for name, x in arrays.items() if name not in fed}
        shapes = {name: arrays[name].shape for name in fed if self._needs_shapes}
        key = (*shapes.items(), *((name, x.shape, x.tobytes()) for name, x in constants.items()))
        if key not in self._variants:
            model = build(self._model, self._path, shapes, constants)
            if self._seed is None and any(
                node.op == ops.STREAM_KEY for node in with_bodies(model.graph.nodes)
            ):
                raise UnsupportedError(
                    "the model draws random numbers, so its inputs do not decide its outputs; "
                    "pass seed= to choose the draws"
                )
            self._variants[key] = model, Session(model.graph, self._device, seed=self._seed)
            if len(self._variants) > _MAX_VARIANTS:
                self._variants.popitem(last=False)[1][1].close()
        self._variants.move_to_end(key)
        return self._variants[key]


class Backend(onnx.backend.base.Backend):
    """Runs ONNX models and single nodes."""

    @classmethod
    def is_compatible(cls, model: ModelSource, device: str = "CPU", **kwargs: object) -> bool:
        """Whether a model can be run on a device.

        Parameters
        ----------
        model, device
            As for `prepare`.
        **kwargs
            Without effect. ONNX's interface allows any.

        Returns
        -------
        bool
            True if the device is present, and the model has only ops and types that load.
        """
        try:
            require_supported(read_model(model)[0])
        except TensorPlayError:
            return False
        return cls.supports_device(device)

    @classmethod
    def prepare(
        cls, model: ModelSource, device: str = "CPU", *, seed: int | None = None, **kwargs: object
    ) -> BackendRep:
        """Load a model, to run it many times.

        Parameters
        ----------
        model
            A path, an `onnx.ModelProto` or its bytes.
        device
            "CPU", or any name that `tp.Session` takes.
        seed
            Seeds the random draws. A model that makes any is refused without it.
        **kwargs
            Without effect. ONNX's interface allows any.

        Returns
        -------
        BackendRep
            Its `run(inputs)` gives the outputs.
        """
        return BackendRep(model, device, seed)

    @classmethod
    def run_node(  # type: ignore[override, unused-ignore]
        cls,
        node: onnx.NodeProto,
        inputs: Sequence[ArrayLike] | Mapping[str, ArrayLike],
        device: str = "CPU",
        outputs_info: Sequence[object] | None = None,
        *,
        opset_version: int | None = None,
        **kwargs: object,
    ) -> tuple[Array, ...]:
        """Run one node, as a model of its own.

        Parameters
        ----------
        node
            The node.
        inputs
            An array for each input that it names, in a list or in a dict by name.
        device
            "CPU", or any name that `tp.Session` takes.
        outputs_info
            Without effect, since the outputs' types and shapes follow from the inputs.
        opset_version
            The version of the node's domain. By default the newest that loads, or 1 for a domain
            that is not the standard's.
        **kwargs
            Passed to `prepare`.

        Returns
        -------
        tuple
            The outputs, which can be indexed by position or by name.
        """
        names = list(filter(None, node.input))
        if not isinstance(inputs, Mapping):
            if len(inputs) != len(names):
                raise ArgumentError(f"expected the inputs {names}, not {len(inputs)} arrays")
            inputs = dict(zip(names, inputs, strict=True))
        arrays = {name: as_array(x) for name, x in inputs.items()}
        helper = onnx.helper
        graph = helper.make_graph(
            [node],
            node.op_type,
            [helper.make_tensor_value_info(n, CODES[x.dtype], x.shape) for n, x in arrays.items()],
            [helper.make_empty_tensor_value_info(name) for name in node.output if name],
        )
        newest = (
            1 if plain_domain(node.domain) else min(onnx.defs.onnx_opset_version(), NEWEST_OPSET)
        )
        opset = helper.make_opsetid(node.domain, newest if opset_version is None else opset_version)
        return cls.run_model(
            helper.make_model(graph, opset_imports=[opset]), arrays, device, **kwargs
        )

    @classmethod
    def supports_device(cls, device: str) -> bool:
        """Whether this machine has a device.

        Parameters
        ----------
        device
            "CPU", or any name that `tp.Session` takes.

        Returns
        -------
        bool
            False also for a name that is no device's.
        """
        try:
            name = _device_name(device)
        except TensorPlayError:
            return False
        return not name.startswith("opencl") or any(name in (d, d.split(":")[0]) for d in devices())


def _device_name(device: Any) -> str:
    name = device.lower() if isinstance(device, str) else device
    return checked_device_name("cpu" if name == "cpu:0" else name)


is_compatible, supports_device = Backend.is_compatible, Backend.supports_device
prepare, run_model, run_node = Backend.prepare, Backend.run_model, Backend.run_node
