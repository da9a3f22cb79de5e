"""Reductions, running totals and sorting."""

from collections.abc import Callable
from functools import partial
from typing import Any

from tensorplay import arrays
from tensorplay.graph.dtypes import FLOAT64
from tensorplay.graph.shapes import as_axes, as_axis
from tensorplay.graph.tensor import Tensor
from tensorplay.onnx.operation import Operation
from tensorplay.onnx.table import converts
from tensorplay.registry import ops
from tensorplay.registry.apply import as_type


def p_norm(x: Tensor, p: int, **attrs: Any) -> Tensor:
    """The p-norm over `axis`, with slope 0 at 0."""
    if p == 1:
        return ops.sum(abs(x), **attrs)
    total = ops.sum(x * x if p == 2 else abs(x) ** p, **attrs)
    return ops.where(total == 0, 0, ops.sqrt(total) if p == 2 else total ** (1 / p))


def _in_floats(reduce: Callable[..., Tensor]) -> Callable[..., Tensor]:
    return lambda x, **attrs: reduce(x if x.dtype.kind == "f" else as_type(x, FLOAT64), **attrs)


_REDUCTIONS: dict[str, Callable[..., Tensor]] = {
    "ReduceSum": ops.sum,
    "ReduceProd": ops.prod,
    "ReduceMax": partial(ops.max, allow_empty=True),
    "ReduceMin": partial(ops.min, allow_empty=True),
    "ReduceMean": _in_floats(ops.mean),
    "ReduceL1": partial(p_norm, p=1),
    "ReduceL2": _in_floats(partial(p_norm, p=2)),
    "ReduceSumSquare": lambda x, **attrs: ops.sum(x * x, **attrs),
    "ReduceLogSum": _in_floats(lambda x, **attrs: ops.log(ops.sum(x, **attrs))),
    "ReduceLogSumExp": _in_floats(ops.logsumexp),
}


@converts(*_REDUCTIONS)
def _reduce(node: Operation, x: Tensor, axes: Tensor | None = None) -> Tensor:
    listed = [] if axes is not None and axes.size == 0 else node.integers("axes", axes)
    if not listed:
        listed = [] if node.attrs.get("noop_with_empty_axes") else list(range(x.ndim))
    chosen = tuple(sorted({as_axis(axis, x.ndim) for axis in listed}))
    result = _REDUCTIONS[node.op_type](x, axis=chosen, keepdims=bool(node.attrs["keepdims"]))
    return as_type(result, x.dtype)


@converts("GlobalAveragePool", "GlobalMaxPool", "GlobalLpPool")
def _global_pool(node: Operation, x: Tensor) -> Tensor:
    reduce = {"GlobalAveragePool": ops.mean, "GlobalMaxPool": ops.max}.get(node.op_type, p_norm)
    return reduce(x, axis=as_axes(range(2, x.ndim), x.ndim), keepdims=True, **node.attrs)


@converts("ArgMax", "ArgMin")
def _position(node: Operation, x: Tensor) -> Tensor:
    find = arrays.argmax if node.op_type == "ArgMax" else arrays.argmin
    axis, keepdims = as_axis(node.attrs["axis"], x.ndim), bool(node.attrs["keepdims"])
    if not node.attrs.get("select_last_index"):
        return find(x, axis, keepdims=keepdims)
    return ops.size_of(x, axis) - 1 - find(arrays.flip(x, axis), axis, keepdims=keepdims)


@converts("CumSum", "CumProd")
def _running(node: Operation, x: Tensor, axis: Tensor) -> Tensor:
    along = as_axis(node.fixed(axis, "the axis").item(), x.ndim)
    run, start = (ops.cumulative_sum, 0) if node.op_type == "CumSum" else (ops.cumulative_prod, 1)
    x = arrays.flip(x, along) if node.attrs["reverse"] else x
    result = run(ops.shifted(x, along, start) if node.attrs["exclusive"] else x, axis=along)
    return arrays.flip(result, along) if node.attrs["reverse"] else result


@converts("TopK")
def _top_k(node: Operation, x: Tensor, k: Tensor) -> list[Tensor]:
    is_largest = bool(node.attrs["largest"])
    return list(arrays.top_k(x, node.size(k, "k"), node.attrs["axis"], largest=is_largest))
