"""The reference device, with each intermediate that is not exact rounded in another way.

How far that moves a result is how far a correct device may be from the reference. Arithmetic that
IEEE 754 defines, movement and integers are left alone, so a graph of those gets no such allowance,
only the `ULPS` that every float has.
"""

from contextlib import contextmanager
from functools import partial, reduce
from unittest import mock

import numpy as np

from tensorplay.backends import reference
from tensorplay.graph.dtypes import is_half, is_inexact
from tensorplay.registry.op import Kind
from tensorplay.registry.table import find_op

ULPS = 4

# Functions that are within a few ulp of the exact result.
_ROUNDED = {
    *("exp", "expm1", "log", "log1p", "log2", "log10", "pow", "hypot", "erf", "erfc"),
    *("sin", "cos", "tan", "asin", "acos", "atan", "atan2"),
    *("sinh", "cosh", "tanh", "asinh", "acosh", "atanh", "tensorplay.cbrt"),
}
_TRANSFORMS = {"fft", "tensorplay.rfft", "tensorplay.hfft"}
# Ops of several roundings, which are nearly exact for operands that are a few ulp away.
_COMPOUND = {
    *("sum", "sum_to_shape", "prod", "matmul", "scatter_add"),
    *("tensorplay.sparse_matmul", "tensorplay.sparse_solve"),
    *("tensorplay.convolve", "tensorplay.polynomial", "tensorplay.scatter_multiply"),
    *_TRANSFORMS,
    *("cumulative_sum", "cumulative_prod", "linear_recurrence"),
    *("gammaln", "digamma", "erfinv", "logit", "xlogy", "log_ndtr", "logaddexp", "softplus"),
    "polygamma",
}
_COMPOUND_IF_COMPLEX = {"multiply", "divide", "square", "abs", "sqrt", *_ROUNDED}
# Which of two zeros these give depends on the order of their operands or their sums, in NumPy too.
_EITHER_ZERO = {"maximum", "minimum", "clip", "max", "min", "matmul"}
_EITHER_ZERO |= {"tensorplay.scatter_max", "tensorplay.scatter_min", *_TRANSFORMS}
_SUMS = {"add", "subtract", "add_n", "accumulate_n"}
_MOST_PRODUCTS = 2**21
# A prime, by whose remainders values choose their moves.
_HASHES = 4093
# A product adds up to 512 terms in a row. The roundings of more than this many partial sums come
# to as much as those of the terms themselves, so such a product is moved twice as far.
_DEEP = 256


@contextmanager
def other_rounding(rng, share, is_unfused, cancels, keeps_ties):
    """Move the inexact values of a share of the nodes by up to `ULPS`.

    NumPy fuses multiply-adds in matrix and complex products. `is_unfused` rounds each product,
    adds the terms of a double scatter or sparse product in extended precision, and finds singular
    values by the algorithm that LAPACK has for them alone.
    With `cancels`, what is mere rounding error in a factor, a spectrum, a sum along an axis or
    a complex sum becomes 0.
    With `keeps_ties`, equal values move alike, so that the errors of their sum do not cancel.
    """

    class Run(reference.Run):
        def compute(self, node, values):
            ulps = 2 * ULPS if _is_deep_product(node, values) else ULPS
            is_moved = rng.random() < share
            move = partial(_moved, rng, ulps, keeps_ties) if is_moved else lambda x: x
            is_compound = _is_compound(node)
            if is_compound:
                values = {x: move(values[x]) for x in node.inputs if x in values}
            if is_compound and node.op in ("matmul", "multiply", "square"):
                a, b = values[node.inputs[0]], values[node.inputs[-1]]
                matmul = _unfused_matmul if is_unfused else np.matmul
                outputs = [_product(matmul if node.op == "matmul" else np.multiply, move, a, b)]
            elif is_compound and node.op == "divide":
                # A complex quotient's intermediates round apart even where it is z / z.
                a, b = (values[x] for x in node.inputs)
                outputs = [move(np.asarray(move(a) / b))]
            elif is_unfused and node.op == "scatter_add" and node.outputs[0].dtype == "float64":
                outputs = [_in_extended_precision(node, values)]
            elif is_unfused and node.op == "tensorplay.sparse_matmul" and _is_double(node):
                outputs = [move(_in_extended_precision(node, values))]
            elif cancels and node.op in _SUMS and node.outputs[0].dtype.kind == "c":
                (y,), terms = super().compute(node, values), [values[x] for x in node.inputs]
                outputs = [_cancelled(y, reduce(np.maximum, map(abs, terms)))]
            elif cancels and is_compound and node.op == "sum":
                (y,), sizes = super().compute(node, values), abs(values[node.inputs[0]])
                largest = sizes.max(tuple(node.attrs["axis"]), initial=0).reshape(np.shape(y))
                outputs = [_cancelled(y, largest)]
            else:
                outputs = list(super().compute(node, values))
                if is_unfused and node.op == "svd" and np.isfinite(values[node.inputs[0]]).all():
                    outputs[1] = np.linalg.svd(values[node.inputs[0]], compute_uv=False)
                outputs = map(move, outputs) if is_compound or node.op in _ROUNDED else outputs
                if find_op(node.op).kind is Kind.MATRIX or node.op in _TRANSFORMS:
                    axes = (node.attrs["axis"],) if node.op in _TRANSFORMS else (-2, -1)
                    outputs = [_beside_the_largest(rng, move, y, axes, cancels) for y in outputs]
                    outputs = _open_beside_nan(rng, node.op, outputs)
            return [_resigned(rng, y, node.op in _EITHER_ZERO) for y in outputs]

    with mock.patch.object(reference, "Run", Run), np.errstate(all="ignore"):
        yield


def _is_compound(node):
    kinds = {x.dtype.kind for x in node.inputs}
    if "c" in kinds and node.op in _COMPOUND_IF_COMPLEX:
        return True
    return bool(kinds & {"f", "c"}) and (
        node.op in _COMPOUND or find_op(node.op).kind is Kind.MATRIX
    )


def _is_deep_product(node, values):
    if node.op == "tensorplay.sparse_matmul":
        return len(values[node.inputs[1]]) > _DEEP
    return node.op == "matmul" and values[node.inputs[0]].shape[-1] > _DEEP


def _product(multiply, move, a, b):
    """The four real products that make a complex one are intermediates too."""

    def of(x, y):
        return move(np.asarray(multiply(x, y)))

    result = np.array(of(a.real, b.real), a.dtype)
    if a.dtype.kind == "c":
        result.real -= of(a.imag, b.imag)
        result.imag = of(a.real, b.imag) + of(a.imag, b.real)
    return result


def _beside_the_largest(rng, move, y, axes, cancels):
    """Each element of a factor or a spectrum comes from intermediates as large as the largest."""
    if y.ndim < len(axes) or y.dtype.kind not in "fc":
        return y
    size = np.max(abs(y), axis=axes, keepdims=True, initial=0, where=np.isfinite(y))
    if cancels:
        return _cancelled(y, size)
    largest = np.broadcast_to(size * (1 + 1j if y.dtype.kind == "c" else 1), y.shape)
    # Where the largest cancel early, the error is that of smaller intermediates.
    return y + (move(largest) - largest) / [1, 1, 1, 2**5, 2**10][rng.integers(5)]


def _cancelled(y, size):
    return _partwise(lambda x: np.where(abs(x) <= ULPS * np.spacing(size), 0, x), y)


def _is_double(node):
    return node.outputs[0].dtype in ("float64", "complex128")


def _in_extended_precision(node, values):
    """NumPy and SciPy add many terms in order, and moving those barely changes that rounding."""
    operands = [values[x] for x in node.inputs]
    wide = [
        x.astype(np.result_type(x, np.longdouble)) if is_inexact(x.dtype) else x for x in operands
    ]
    if node.op == "scatter_add":
        np.add.at(wide[0], tuple(wide[2:]), wide[1])
        return wide[0].astype(node.outputs[0].dtype)
    return find_op(node.op).compute(*wide, **node.attrs).astype(node.outputs[0].dtype)


def _open_beside_nan(rng, op, outputs):
    """What a NaN leaves open in a factorisation's results. The NaN itself stays.

    Pivots among NaN are arbitrary, and so is the sign of such a determinant. And BLAS scales a
    solution by 1 + 0j, which spreads a NaN from one part of a number to the other.
    """
    if op == "slogdet":
        sign, logarithm = outputs
        is_flipped = rng.random(np.shape(sign)) < rng.choice([0.5, 1])
        return [np.where(np.isnan(logarithm) & is_flipped, -sign, sign), logarithm]
    if op == "solve_triangular" and outputs[0].dtype.kind == "c":
        solution = np.array(outputs[0])
        is_spread = np.isnan(solution.real) & np.isnan(solution.imag)
        (solution.real, solution.imag)[rng.integers(2)][is_spread] = 0
        return [solution]
    return outputs


def _unfused_matmul(a, b):
    product = a @ b
    if product.size * a.shape[-1] > _MOST_PRODUCTS:
        return product
    return np.sum(a[..., None] * b[..., None, :, :], axis=-2)


def _partwise(function, array):
    if is_half(array.dtype):
        return _partwise(function, array.astype("float32")).astype(array.dtype)
    if array.dtype.kind not in "fc":
        return array
    if array.dtype.kind == "f":
        return np.asarray(function(array), array.dtype)
    result = np.array(array)
    result.real, result.imag = function(array.real), function(array.imag)
    return result


def _moved(rng, ulps, keeps_ties, array):
    def move(x):
        # Neighbouring floats are neighbouring integers, apart from the sign.
        sizes = np.asarray(abs(x)).view(f"i{x.itemsize}")
        infinity = np.array(np.inf, x.dtype).view(sizes.dtype)
        steps = rng.integers(-ulps, ulps + 1, _HASHES if keeps_ties else x.shape, "int8")
        steps = steps[sizes % _HASHES] if keeps_ties else steps
        moved = np.asarray(np.minimum(np.maximum(sizes + steps, 0), infinity)).view(x.dtype)
        return np.where((sizes < infinity) & (sizes != 0), np.copysign(moved, x), x)

    return _partwise(move, array)


def _resigned(rng, array, zeros_too):
    """The sign of a NaN is anything, though `signbit` and `copysign` can see it."""

    def resign(x):
        is_free = np.isnan(x) | (zeros_too & (x == 0))
        return np.where(is_free & (rng.random(x.shape) < 0.5), -x, x) if is_free.any() else x

    may_change = is_inexact(array.dtype) and (zeros_too or np.isnan(array).any())
    return _partwise(resign, array) if may_change else array
