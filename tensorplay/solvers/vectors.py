"""A user's nested unknowns as one real vector, which is all that the algorithms know."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from tensorplay.autograd.traced import is_numbers
from tensorplay.graph.aliases import Nested
from tensorplay.graph.dtypes import FLOAT32, FLOAT64, DType, is_inexact, real_dtype
from tensorplay.graph.errors import ArgumentError, ArgumentTypeError, ShapeError
from tensorplay.graph.nesting import Structure, flatten, leaves_like, unflatten
from tensorplay.graph.node import Subgraph
from tensorplay.graph.shapes import TensorSpec, may_match
from tensorplay.graph.subgraphs import trace
from tensorplay.graph.tensor import Tensor
from tensorplay.registry import ops
from tensorplay.registry.apply import as_tensor, as_type
from tensorplay.registry.promotion import is_weak, promoted
from tensorplay.registry.table import checked_callable
from tensorplay.solvers.closures import Closure, hoisted


@dataclass(frozen=True)
class Packing:
    """How a nest of tensors lies in a vector. A complex one has its real parts first."""

    structure: Structure
    leaves: Sequence[Tensor]

    def pack(self, leaves: Sequence[Tensor]) -> Tensor:
        """The vector that holds tensors like these."""
        parts = [
            _flat(part)
            for x in leaves
            for part in ((ops.real(x), ops.imag(x)) if x.dtype.kind == "c" else (x,))
        ]
        return ops.concat(*parts, axis=0) if len(parts) > 1 else parts[0]

    def unpack(self, vectors: Tensor) -> Nested:
        """The nest in the last axis of `vectors`. Any other axes come first in each tensor."""
        axis, rows = vectors.ndim - 1, ops.shape_of(vectors)[:-1]
        is_alone = len(self.leaves) == 1 and self.leaves[0].dtype.kind == "f"
        start, found = ops.product([0]), []
        for leaf in self.leaves:
            shape, parts = ops.shape_of(leaf), []
            for _ in range(1 + (leaf.dtype.kind == "c")):
                count = ops.product(shape)
                part = vectors if is_alone else ops.slice_along(vectors, axis, start, count)
                parts.append(part if leaf.ndim == 1 else ops.reshape(part, shape=(*rows, *shape)))
                start = start + count
            found.append(ops.complex(*parts) if len(parts) == 2 else parts[0])
        return unflatten(self.structure, found)


def packed_problem(
    fn: Callable[..., Nested], start: Nested, *, takes_time: bool = False, is_residual: bool = False
) -> tuple[Closure, Tensor, Packing]:
    """`fn` as a function of a vector, `start` as that vector, and how it was packed.

    `fn` returns a nest like `start`, or if it `is_residual`, any nest with as many elements. Should
    that have a wider type, the unknowns take it, and `fn` is traced again.
    """
    checked_callable(fn, "the function")
    given, structure = ([start], ...) if is_numbers(start) else flatten(start)
    if not given:
        raise ArgumentError(f"there is nothing to solve for in {start!r}")
    strong = [None if is_weak(x) or is_numbers(x) else as_tensor(x) for x in given]
    floating = [real_dtype(x.dtype) for x in strong if x is not None and is_inexact(x.dtype)]
    leaves = [as_tensor(x) if own is None else own for x, own in zip(given, strong, strict=True)]

    def attempt(dtypes: Sequence[DType]) -> tuple[Subgraph, Tensor, Packing, list[DType]]:
        packing = Packing(structure, list(map(as_type, leaves, dtypes)))
        vector, needed = packing.pack(packing.leaves), list(dtypes)

        def of_vector(*arguments: Tensor) -> list[Tensor]:
            returned = fn(*arguments[:-1], packing.unpack(arguments[-1]))
            results = _any_leaves(returned) if is_residual else _leaves_like(returned, packing)
            needed[:] = _widened(dtypes, results, is_residual)
            typed = [as_type(y, _with_precision(y.dtype, vector.dtype)) for y in results]
            if needed != dtypes:
                return []
            if not is_residual:
                typed = list(map(as_type, typed, dtypes))
            return [_as_long_as(packing.pack(typed), arguments[-1])]

        specs = [TensorSpec((), vector.dtype)] * takes_time + [vector.spec]
        return trace(of_vector, specs), vector, packing, needed

    dtypes = [_with_precision(x.dtype, promoted(floating or [FLOAT64])) for x in leaves]
    body, vector, packing, needed = attempt(dtypes)
    # Python's numbers have the precision of the tensors that the function closes over.
    closed_over = {real_dtype(x.dtype) for x in body.captures if is_inexact(x.dtype)}
    if not floating and closed_over == {FLOAT32}:
        needed = [_with_precision(dtype, FLOAT32) for dtype in needed]
    while needed != dtypes:
        dtypes = needed
        body, vector, packing, needed = attempt(dtypes)
    return hoisted(body), vector, packing


def largest(x: Tensor) -> Tensor:
    """The largest size of a vector's entries. It is NaN if any is, and 0 if there are none."""
    found = ops.max(ops.abs(x), axis=(0,), keepdims=False, allow_empty=True)
    return found if isinstance(x.shape[0], int) and x.shape[0] else ops.maximum(found, 0)


def dot(x: Tensor, y: Tensor) -> Tensor:
    """The inner product of two vectors."""
    return ops.sum(x * y, axis=(0,), keepdims=False)


def everywhere(holds: Tensor) -> Tensor:
    """Whether every entry of a boolean vector is true."""
    return ops.all_(holds, axis=(0,), keepdims=False)


def halves(pair: Tensor) -> list[Tensor]:
    """The two halves of a tensor's first axis."""
    size = ops.size_of(pair, 0) // 2
    return [ops.slice_along(pair, 0, start, size) for start in (0, size)]


def joined(first: Tensor, second: Tensor, like: Tensor) -> Tensor:
    """The vector with these halves, in the shape of another."""
    return ops.shaped_like(ops.concat(first, second, axis=0), like, "y with its tangent")


def or_one(scale: Tensor) -> Tensor:
    """A scale that is safe to divide by."""
    return ops.where(scale == 0, 1, scale)


def finite_part(x: Tensor) -> Tensor:
    """x with 0 for each NaN and infinity."""
    return ops.where(ops.isfinite(x), x, 0)


def epsilon(x: Tensor) -> float:
    """The spacing of x's type at 1."""
    return float(np.finfo(x.dtype).eps)


def _flat(x: Tensor) -> Tensor:
    return x if x.ndim == 1 else ops.reshape(x, shape=(ops.product(ops.shape_of(x)),))


def _with_precision(dtype: DType, precision: DType) -> DType:
    return promoted([precision, complex]) if dtype.kind == "c" else precision


def _widened(dtypes: Sequence[DType], results: Sequence[Tensor], is_residual: bool) -> list[DType]:
    """The types of unknowns that can hold the results."""
    inexact = [dtypes[0], *(y.dtype for y in results if is_inexact(y.dtype))]
    precision = promoted(list(map(real_dtype, inexact)))
    if is_residual:
        return [_with_precision(dtype, precision) for dtype in dtypes]
    pairs = zip(dtypes, results, strict=True)
    return [_with_precision(promoted([dtype, y.dtype]), precision) for dtype, y in pairs]


def _any_leaves(returned: Nested) -> list[Tensor]:
    leaves = flatten(returned)[0]
    if not leaves:
        raise ArgumentTypeError(f"the function must return its residual, not {returned!r}")
    return [as_type(y, FLOAT32) if is_weak(y) else as_tensor(y) for y in leaves]


def _leaves_like(returned: Nested, packing: Packing) -> list[Tensor]:
    """A list may stand for one array, and a Python number fills its array."""
    is_one = packing.structure is ... and not (returned is None or isinstance(returned, dict))
    leaves = [returned] if is_one else leaves_like(packing.structure, returned)
    if leaves is None:
        raise ArgumentTypeError("the function's result must be nested as its argument is")
    return list(itertools.starmap(_leaf_like, zip(leaves, packing.leaves, strict=True)))


def _leaf_like(leaf: object, model: Tensor) -> Tensor:
    if is_weak(leaf):
        return ops.filled(ops.shape_of(model), leaf, promoted([model.dtype, type(leaf)]))
    y = as_tensor(leaf)
    if not may_match(y.shape, model.shape):
        raise ShapeError(
            f"the function returns shape {y.shape} for an argument of shape {model.shape}; "
            "they must be the same"
        )
    return ops.shaped_like(y, model, "the function's result")


def _as_long_as(result: Tensor, x: Tensor) -> Tensor:
    if not may_match(result.shape, x.shape):
        raise ShapeError(
            f"there are {result.shape[0]} real equations for {x.shape[0]} real unknowns, and there "
            "must be as many; a complex number counts as two"
        )
    return ops.shaped_like(result, x, "the residual, with an equation for each unknown,")
