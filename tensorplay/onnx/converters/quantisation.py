"""Linear quantisation to integers of 8 bits and more. Gradients stop where values are rounded."""

from typing import Any

import numpy as np

from tensorplay import arrays
from tensorplay.graph.dtypes import DType, widened
from tensorplay.graph.shapes import as_axis
from tensorplay.graph.tensor import Tensor
from tensorplay.onnx.converters.common import along, scalar
from tensorplay.onnx.converters.windows import convolve
from tensorplay.onnx.operation import Operation
from tensorplay.onnx.table import converts
from tensorplay.onnx.types import dtype_of
from tensorplay.registry import ops
from tensorplay.registry.apply import as_type, as_widened

_INT32 = np.dtype("int32")


def _type(node: Operation, name: str, default: DType) -> DType:
    return dtype_of(node.attrs[name]) if node.attrs.get(name) else default


def _broadcastable(node: Operation, parameter: Tensor, x: Tensor) -> Tensor:
    """A scale or a zero point for the tensor, for an axis or for blocks, to broadcast against x."""
    if parameter.size == 1:
        return scalar(parameter)
    axis, block = as_axis(node.attrs.get("axis", 1), x.ndim), node.attrs.get("block_size")
    if not block:
        return along(parameter, axis, x.ndim)
    return arrays.take(parameter, ops.iota(shape=(ops.size_of(x, axis),)) // block, axis=axis)


def _rounded(x: Tensor, zero: Tensor | None, dtype: DType) -> Tensor:
    """The cast saturates."""
    return as_type(ops.round(x) if zero is None else ops.round(x) + as_type(zero, x.dtype), dtype)


def _centred(x: Tensor, zero: Tensor | None) -> Tensor:
    return as_type(x, _INT32) if zero is None else as_type(x, _INT32) - as_type(zero, _INT32)


@converts("QuantizeLinear")
def _quantise(node: Operation, x: Tensor, scale: Tensor, zero: Tensor | None = None) -> Tensor:
    precision = _type(node, "precision", scale.dtype)
    scaled = as_type(x, precision) / as_type(_broadcastable(node, scale, x), precision)
    scaled = as_widened(as_type(scaled, precision))  # A quotient of 16-bit floats is rounded too.
    if zero is None:
        return _rounded(scaled, None, _type(node, "output_dtype", np.dtype("uint8")))
    return _rounded(scaled, _broadcastable(node, zero, x), zero.dtype)


@converts("DequantizeLinear")
def _dequantise(node: Operation, x: Tensor, scale: Tensor, zero: Tensor | None = None) -> Tensor:
    dtype = _type(node, "output_dtype", scale.dtype)
    centred = _centred(x, None if zero is None else _broadcastable(node, zero, x))
    factors = (as_type(each, widened(dtype)) for each in (centred, _broadcastable(node, scale, x)))
    return as_type(ops.multiply(*factors), dtype)


def _by_row(parameter: Any) -> Any:
    is_vector = parameter is not None and parameter.ndim == 1 and parameter.size != 1
    return parameter[:, None] if is_vector else parameter


@converts("MatMulInteger")
def _matmul(
    node: Operation,
    a: Tensor,
    b: Tensor,
    a_zero: Tensor | None = None,
    b_zero: Tensor | None = None,
) -> Tensor:
    return _centred(a, _by_row(a_zero)) @ _centred(b, b_zero)


@converts("QLinearMatMul")
def _quantised_matmul(node: Operation, *inputs: Tensor) -> Tensor:
    a, a_scale, a_zero, b, b_scale, b_zero, scale, zero = inputs
    product = as_type(_matmul(node, a, b, a_zero, b_zero), scale.dtype)
    return _rounded(product * (_by_row(a_scale) * b_scale / scale), zero, zero.dtype)


@converts("ConvInteger")
def _conv(
    node: Operation,
    x: Tensor,
    w: Tensor,
    x_zero: Tensor | None = None,
    w_zero: Tensor | None = None,
) -> Tensor:
    by_feature = None if w_zero is None else along(w_zero, 0, w.ndim)
    return convolve(node, _centred(x, x_zero), _centred(w, by_feature))


@converts("QLinearConv")
def _quantised_conv(node: Operation, *inputs: Any) -> Tensor:
    x, x_scale, x_zero, w, w_scale, w_zero, scale, zero, *bias = inputs
    total = _conv(node, x, w, x_zero, w_zero)
    total = total + along(bias[0], 1, x.ndim) if bias and bias[0] is not None else total
    factor = along(x_scale * w_scale / scale, 1, x.ndim)
    return _rounded(as_type(total, scale.dtype) * factor, zero, zero.dtype)
