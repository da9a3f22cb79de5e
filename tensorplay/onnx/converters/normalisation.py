"""Softmax and the normalisations. Channels are the second axis."""

from typing import Any

from tensorplay import arrays
from tensorplay.arrays.variables import Variable
from tensorplay.graph.shapes import as_axis
from tensorplay.graph.tensor import Tensor
from tensorplay.onnx.converters.common import along
from tensorplay.onnx.converters.movement import as_matrix
from tensorplay.onnx.converters.reductions import p_norm
from tensorplay.onnx.operation import Operation
from tensorplay.onnx.table import converts
from tensorplay.onnx.types import dtype_of
from tensorplay.registry import ops
from tensorplay.registry.apply import as_type


def _hardmax(x: Tensor, axis: int) -> Tensor:
    return as_type(arrays.argmax(x, axis, keepdims=True) == ops.positions_along(x, axis), x.dtype)


def _over_trailing(function: Any, x: Tensor, axis: int, **attrs: Any) -> Tensor:
    """A function of lines, where a line is all the axes from `axis` on."""
    if axis == x.ndim - 1:
        return function(x, axis=axis, **attrs)
    return ops.reshape(function(as_matrix(x, axis), axis=1, **attrs), shape=ops.shape_of(x))


@converts("Softmax", "LogSoftmax", "Hardmax")
def _softmax(node: Operation, x: Tensor) -> Tensor:
    functions = {"Softmax": ops.softmax, "LogSoftmax": ops.log_softmax}
    function: Any = functions.get(node.op_type, _hardmax)
    axis = as_axis(node.attrs["axis"], x.ndim)
    return function(x, axis=axis) if node.opset >= 13 else _over_trailing(function, x, axis)


def _moments(x: Tensor, axes: Any) -> tuple[Tensor, Tensor]:
    return arrays.mean(x, axes, keepdims=True), arrays.var(x, axes, keepdims=True)


@converts("LayerNormalization")
def _layer_norm(
    node: Operation, x: Tensor, scale: Tensor, bias: Tensor | None = None
) -> list[Tensor]:
    axis, eps = as_axis(node.attrs["axis"], x.ndim), node.attrs["epsilon"]
    y = _over_trailing(ops.standardize, x, axis, eps=eps) * scale
    outputs = [y if bias is None else y + bias]
    if node.output_count > 1:
        mean, variance = _moments(x, range(axis, x.ndim))
        stash = dtype_of(node.attrs["stash_type"])
        outputs += [as_type(mean, stash), as_type(1 / ops.sqrt(variance + eps), stash)]
    return outputs


@converts("RMSNormalization")
def _rms_norm(node: Operation, x: Tensor, scale: Tensor) -> Tensor:
    axes = range(as_axis(node.attrs["axis"], x.ndim), x.ndim)
    size = ops.sqrt(arrays.mean(x * x, axes, keepdims=True) + node.attrs["epsilon"])
    return as_type(x / size, scale.dtype) * scale


def _by_channel(x: Tensor, *parameters: Tensor) -> list[Tensor]:
    return [along(as_type(p, x.dtype), min(1, x.ndim - 1), x.ndim) for p in parameters]


@converts("BatchNormalization")
def _batch_norm(node: Operation, x: Tensor, *parameters: Tensor) -> list[Tensor]:
    (scale, bias, mean, variance), statistics = _by_channel(x, *parameters), parameters[2:]
    if is_training := node.attrs.get("training_mode"):
        mean, variance = _moments(x, [axis for axis in range(x.ndim) if axis != 1])
    y = (x - mean) * (scale / ops.sqrt(variance + node.attrs["epsilon"])) + bias
    running = []
    for old, moment in zip(statistics, (mean, variance), strict=True) if is_training else ():
        new, rate = as_type(arrays.ravel(moment), old.dtype), 1 - node.attrs["momentum"]
        running.append(old * node.attrs["momentum"] + new * rate)
        if node.updates_statistics and isinstance(old, Variable):
            y = ops.moving_average(y, old, new, as_type(rate, old.dtype))
    return [y, *running]


@converts("InstanceNormalization")
def _instance_norm(node: Operation, x: Tensor, *parameters: Tensor) -> Tensor:
    scale, bias = _by_channel(x, *parameters)
    return _over_trailing(ops.standardize, x, 2, eps=node.attrs["epsilon"]) * scale + bias


@converts("GroupNormalization")
def _group_norm(node: Operation, x: Tensor, *parameters: Tensor) -> Tensor:
    (batch, channels, *rest), groups = ops.shape_of(x), node.attrs["num_groups"]
    lines = ops.reshape(x, shape=(batch, groups, ops.product([channels // groups, *rest])))
    y = ops.standardize(lines, axis=2, eps=node.attrs["epsilon"])
    if node.opset < 21:  # There was a scale and a bias for each group.
        parameters = tuple(arrays.repeat(p, channels // groups) for p in parameters)
    scale, bias = _by_channel(x, *parameters)
    return ops.reshape(y, shape=ops.shape_of(x)) * scale + bias


@converts("LpNormalization")
def _lp_norm(node: Operation, x: Tensor) -> Tensor:
    axis = (as_axis(node.attrs["axis"], x.ndim),)
    norm = p_norm(x, node.option("p", (1, 2)), axis=axis, keepdims=True)
    return ops.where(norm == 0, 0, x / norm)


@converts("LRN")
def _local_response_norm(node: Operation, x: Tensor) -> Tensor:
    attrs, taps, channels = node.attrs, node.attrs["size"], ops.size_of(x, 1)
    squares = ops.pad_along(x * x, 1, (taps - 1) // 2, channels + taps - 1)
    total = arrays.sum(ops.sliding(squares, 1, taps, 1, 1, channels), axis=2)
    return x / (attrs["bias"] + attrs["alpha"] / taps * total) ** attrs["beta"]
