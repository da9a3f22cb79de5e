"""Constants, shapes, ranges and random draws."""

import math
from typing import Any

import numpy as np

from tensorplay import arrays, random
from tensorplay.arrays.arguments import larger
from tensorplay.graph.dtypes import BOOL, FLOAT32, INT64, DType, widened
from tensorplay.graph.tensor import Tensor
from tensorplay.onnx.converters.common import ceil_divide, counted, scalar
from tensorplay.onnx.errors import MISSING_TYPE, UnsupportedError
from tensorplay.onnx.folding import is_size
from tensorplay.onnx.operation import Operation
from tensorplay.onnx.table import converts
from tensorplay.onnx.types import dtype_of
from tensorplay.registry import ops
from tensorplay.registry.apply import as_tensor, as_type, constant_node


@converts("Constant")
def _constant(node: Operation) -> Tensor:
    ((name, value),) = counted(list(node.attrs.items()), 1, "a constant's attributes")
    if "string" in name:
        raise UnsupportedError("there are no tensors of type string", MISSING_TYPE)
    dtype = None if name == "value" else FLOAT32 if "float" in name else INT64
    return constant_node(np.asarray(value, dtype))


@converts("ConstantOfShape")
def _constant_of_shape(node: Operation, shape: Tensor) -> Tensor:
    value = node.attrs.get("value", np.float32(0)).reshape(())
    return arrays.full(node.sizes(shape), value, value.dtype)


@converts("Shape")
def _shape(node: Operation, x: Tensor) -> Tensor:
    return arrays.asarray(ops.shape_of(x)[node.attrs.get("start") : node.attrs.get("end")], INT64)


@converts("Size")
def _size(node: Operation, x: Tensor) -> Tensor:
    return as_tensor(ops.product(ops.shape_of(x)))


@converts("Range")
def _range(node: Operation, start: Tensor, limit: Tensor, delta: Tensor) -> Tensor:
    first, last, step = (node.size(x, "a bound of a range") for x in (start, limit, delta))
    if start.dtype.kind == "f":
        steps = (last - first) / step
        count = as_type(ops.ceil(steps), INT64) if isinstance(steps, Tensor) else math.ceil(steps)
        places = as_type(ops.iota(shape=(larger(count, 0),)), start.dtype)
        return scalar(start) + places * scalar(delta)
    if isinstance(first, int) and isinstance(step, int) and (first, step) == (0, 1):
        return as_type(ops.iota(shape=(last if is_size(last) else larger(last, 0),)), start.dtype)
    places = ops.iota(shape=(larger(ceil_divide(last - first, step), 0),))
    return as_type(first + places * step, start.dtype)


def _type_like(node: Operation, x: Tensor) -> DType:
    return dtype_of(node.attrs["dtype"]) if "dtype" in node.attrs else x.dtype


@converts("EyeLike")
def _eye(node: Operation, x: Tensor) -> Tensor:
    rows, columns = counted(ops.shape_of(x), 2, "the input's shape")
    return arrays.eye(rows, columns, node.attrs["k"], _type_like(node, x))


def _require_unseeded(node: Operation) -> None:
    if "seed" in node.attrs:
        raise UnsupportedError(
            "the draws for a node's own seed are those of another generator; remove the "
            "attribute, and seed the session"
        )


@converts("RandomNormal", "RandomNormalLike", "RandomUniform", "RandomUniformLike")
def _draw(node: Operation, x: Any = None) -> Tensor:
    _require_unseeded(node)
    attrs, dtype = node.attrs, _type_like(node, x)
    shape = attrs["shape"] if x is None else ops.shape_of(x)
    if "Normal" in node.op_type:
        return as_type(random.normal(shape, attrs["mean"], attrs["scale"], widened(dtype)), dtype)
    return as_type(random.uniform(shape, attrs["low"], attrs["high"], widened(dtype)), dtype)


@converts("Bernoulli")
def _bernoulli(node: Operation, p: Tensor) -> Tensor:
    _require_unseeded(node)
    return as_type(random.bernoulli(p, dtype=BOOL), _type_like(node, p))


@converts("Dropout")
def _dropout(node: Operation, x: Tensor, ratio: Any = None, training: Any = None) -> list[Tensor]:
    is_off = training is None or ((value := node.known(training)) is not None and not value.any())
    if is_off or (ratio is not None and "seed" in node.attrs and not node.fixed(ratio).any()):
        return [x, ops.filled(ops.shape_of(x), True, BOOL)]
    if "seed" in node.attrs:
        node.fixed(training, "the mode of a dropout with a seed")
    _require_unseeded(node)
    rate = ops.where(scalar(training), 0.5 if ratio is None else scalar(ratio), 0)
    kept = random.uniform(ops.shape_of(x)) >= as_type(rate, FLOAT32)
    return [ops.where(kept, x / (1 - as_type(rate, x.dtype)), 0), kept]
