"""Products and linear systems with a sparse matrix.

Each op takes the matrix as its values, `(*batch, entries)`, and three uint32 tensors that give its
pattern both by rows and by columns. So a product with the transpose, which every gradient needs,
also writes each element of its result once:

    row_starts      where each row's entries start, and last their number: CSR's `indptr`
    column_starts   the same for the entries sorted by column
    entries         four lines, each with a number for every entry; see `ROWS` and the others

The dense operand is a stack of matrices, whose batch broadcasts with that of the values. Without a
batch it may be a vector, which saves the copies that adding an axis would take.

All indices are clamped when they are read, so no graph can make a kernel leave its buffers.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

import numpy as np

from tensorplay.graph.dtypes import BOOL, FLOAT64, INT64, Array, DType, is_inexact
from tensorplay.graph.errors import ArgumentTypeError, ShapeError
from tensorplay.graph.node import Node
from tensorplay.graph.shapes import Shape, TensorSpec, broadcast_shapes, may_be_equal, may_match
from tensorplay.graph.tensor import Tensor
from tensorplay.registry import ops
from tensorplay.registry.declare import Builder, built_in
from tensorplay.registry.op import Draw, Kind, Promotion, Sample, sample
from tensorplay.registry.ops.matrices import ON_ERROR, matrix_places
from tensorplay.registry.parameters import COUNTS, FLAG
from tensorplay.registry.promotion import to_common_type, to_linear_algebra_type

if TYPE_CHECKING:
    from scipy.sparse import csr_array
    from scipy.sparse.linalg import SuperLU

SPARSE_MATMUL = "tensorplay.sparse_matmul"
SPARSE_SOLVE = "tensorplay.sparse_solve"

# The lines of `entries`. The first two are in the order of the values. The others are sorted by
# column, and give each entry's row and the position of its value.
ROWS, COLUMNS, SORTED_ROWS, SORTED_POSITIONS = range(4)
_UINT32 = np.dtype("uint32")

Sides = tuple[int, int]


def pattern_operands(row_starts: Array, columns: Array, width: int) -> list[Array]:
    """The three operands for the pattern with this `indptr` and `indices`."""
    rows = np.repeat(np.arange(len(row_starts) - 1, dtype=_UINT32), np.diff(row_starts))
    order = np.argsort(columns, kind="stable")
    column_starts = np.concatenate([[0], np.cumsum(np.bincount(columns, minlength=width))])
    entries = np.array([rows, columns, rows[order], order], _UINT32)
    return [row_starts.astype(_UINT32), column_starts.astype(_UINT32), entries]


def index_ranges(starts: Array, lengths: Array) -> Array:
    """`range(start, start + length)` for each pair, one after another."""
    ends = lengths.cumsum()
    return np.arange(ends[-1] if len(ends) else 0) + (starts - ends + lengths).repeat(lengths)


def oriented(shape: Sides, transposed: bool) -> Sides:
    """The shape of the matrix, or of its transpose."""
    return shape[::-1] if transposed else shape


def as_scipy(values: Array, pattern: Sequence[Array], shape: Sides, transposed: bool) -> csr_array:
    """One matrix, or its transpose, as the kernels read it."""
    import scipy.sparse

    (row_starts, column_starts, entries), count = pattern, len(values)
    starts = np.minimum(column_starts if transposed else row_starts, count).astype(INT64)
    lengths = np.maximum(np.diff(starts), 0)
    read = index_ranges(starts[:-1], lengths)
    last = max(count - 1, 0)
    positions = np.minimum(entries[SORTED_POSITIONS, read], last) if transposed else read
    height, width = oriented(shape, transposed)
    columns = np.minimum(entries[SORTED_ROWS if transposed else COLUMNS, read], max(width - 1, 0))
    parts = values[positions], columns.astype(INT64), np.concatenate([[0], lengths.cumsum()])
    return scipy.sparse.csr_array(parts, shape=(height, width))


def _for_each_matrix(function: Callable[..., Array]) -> Callable[..., Array]:
    def compute(
        values: Array, x: Array, *pattern: Array, shape: Sides, transposed: bool, **options: str
    ) -> Array:
        if x.ndim == 1:
            return function(values, x, pattern, shape, transposed, **options)
        batch = np.broadcast_shapes(values.shape[:-1], x.shape[:-2])
        values = np.broadcast_to(values, (*batch, values.shape[-1]))
        x = np.broadcast_to(x, batch + x.shape[-2:])
        result = np.empty((*batch, oriented(shape, transposed)[0], x.shape[-1]), x.dtype)
        for place in matrix_places(result):
            result[place] = function(values[place], x[place], pattern, shape, transposed, **options)
        return result

    return compute


def _multiply(
    values: Array, x: Array, pattern: Sequence[Array], shape: Sides, transposed: bool
) -> Array:
    matrix = as_scipy(values, pattern, shape, transposed)
    product: Array = matrix @ x
    if not is_inexact(x.dtype) or x.dtype == np.promote_types(x.dtype, FLOAT64):
        return product
    # SciPy adds a long row with less care than a kernel, which a reference must not.
    exact = matrix @ x.astype(np.promote_types(x.dtype, FLOAT64))
    return np.where(np.isfinite(product), exact.astype(x.dtype), product)


@functools.lru_cache(maxsize=2)
def _factorised(values: bytes, dtype: DType, columns: bytes, starts: bytes) -> SuperLU | None:
    """The latest are kept, since a gradient and a loop's later trips solve with the same matrix."""
    import scipy.sparse.linalg

    indices, indptr = (np.frombuffer(each, np.intc) for each in (columns, starts))
    shape = (len(indptr) - 1,) * 2
    matrix = scipy.sparse.csr_array((np.frombuffer(values, dtype), indices, indptr), shape)
    try:
        return scipy.sparse.linalg.splu(matrix.tocsc())
    except RuntimeError:  # The matrix is singular.
        return None


def _solve(
    values: Array, b: Array, pattern: Sequence[Array], shape: Sides, transposed: bool, on_error: str
) -> Array:
    if not np.isfinite(values).all():
        return b * np.nan
    matrix = as_scipy(values, pattern, shape, transposed=False)
    indices = (each.astype(np.intc).tobytes() for each in (matrix.indices, matrix.indptr))
    factors = _factorised(matrix.data.tobytes(), values.dtype, *indices)
    if factors is None and on_error == "raise":
        raise np.linalg.LinAlgError("Singular matrix")
    return b * np.nan if factors is None else factors.solve(b, "T" if transposed else "N")


def _infer_product(
    values: TensorSpec, x: TensorSpec, *pattern: TensorSpec, shape: Sides, transposed: bool
) -> TensorSpec:
    if len(shape) != 2 or values.ndim < 1 or x.ndim < min(values.ndim, 2):
        raise ShapeError("expected two sides, values with an axis of entries, and a dense matrix")
    if x.dtype == BOOL or any(each.dtype != _UINT32 for each in pattern):
        raise ArgumentTypeError("the values must be numbers, and the pattern uint32")
    count = values.shape[-1] if min(shape) else 0
    wanted: list[Shape] = [(shape[0] + 1,), (shape[1] + 1,), (4, count)]
    fits = all(may_match(each.shape, own) for each, own in zip(pattern, wanted, strict=True))
    if not (fits and may_be_equal(values.shape[-1], count)):
        raise ShapeError(f"the pattern is not that of {values.shape[-1]} entries in shape {shape}")
    (height, width), (summed, *columns) = oriented(shape, transposed), x.shape[-2:]
    if not may_be_equal(summed, width):
        raise ShapeError(
            f"the sparse matrix of shape {shape} needs {width} elements along the other operand's "
            f"summed axis, not {summed}"
        )
    batch = broadcast_shapes(values.shape[:-1], x.shape[:-2])
    return TensorSpec((*batch, height, *columns), x.dtype)


def _infer_solution(*operands: TensorSpec, shape: Sides, transposed: bool, **_: str) -> TensorSpec:
    if len(set(shape)) > 1:
        raise ops.MatrixShapeError(f"expected a square matrix, not shape {shape}")
    return _infer_product(*operands, shape=shape, transposed=transposed)


def rows_first(x: Tensor) -> Tensor:
    """A stack of matrices, with their axis of rows before those of the stack."""
    return ops.moved(x, -2, 0)


def rows_back(x: Tensor) -> Tensor:
    """The inverse of `rows_first`."""
    return ops.moved(x, 0, -2)


def rows_at(x: Tensor, entries: Tensor, line: int) -> Tensor:
    """For each entry, the row of the matrices x that a line of `entries` names."""
    x, indices = x[:, None] if x.ndim == 1 else x, ops.as_index(ops.gather(entries, np.int64(line)))
    return ops.gather(x, indices) if x.ndim == 2 else rows_back(ops.gather(rows_first(x), indices))


def entry_lines(transposed: bool) -> tuple[int, int]:
    """The lines of `entries` that index the rows of a product, and of its dense operand."""
    return (COLUMNS, ROWS) if transposed else (ROWS, COLUMNS)


def _sampled_product(node: Node, left: Tensor, right: Tensor) -> Tensor:
    """`left @ right.mT`, only where the node's matrix has entries."""
    first, second = entry_lines(node.attrs["transposed"])
    products = rows_at(left, node.inputs[-1], first) * rows_at(right, node.inputs[-1], second)
    return ops.sum(products, axis=(products.ndim - 1,), keepdims=False)


def with_transpose(op: Builder, node: Node, values: Tensor, x: Tensor) -> Tensor:
    """The op with the transpose of a node's matrix, which is given these values."""
    attrs = {**node.attrs, "transposed": not node.attrs["transposed"]}
    return op(values, x, *node.inputs[2:], **attrs)


def _product_gradient(node: Node, grad: Tensor) -> list[Tensor | None]:
    values, x = node.inputs[:2]
    of_x = with_transpose(sparse_matmul, node, values, grad)
    return [_sampled_product(node, grad, x), of_x, None, None, None]


def _solution_gradient(node: Node, grad: Tensor) -> list[Tensor | None]:
    of_b = with_transpose(sparse_solve, node, node.inputs[0], grad)
    return [-_sampled_product(node, of_b, node.outputs[0]), of_b, None, None, None]


def as_columns(apply: Callable[[Tensor], Tensor], x: Tensor) -> Tensor:
    """`apply` on a stack of matrices side by side, so that one pass over the entries serves all."""
    if x.ndim <= 2:
        return apply(x)
    *batch, height, width = ops.shape_of(x)
    result = apply(ops.reshape(rows_first(x), shape=(height, ops.product([*batch, width]))))
    return rows_back(ops.reshape(result, shape=(ops.size_of(result, 0), *batch, width)))


def _sample(values: Array, x: Array, is_stored: Array, **attrs: object) -> Sample:
    starts = np.concatenate([[0], is_stored.sum(axis=1).cumsum()])
    pattern = pattern_operands(starts, is_stored.nonzero()[1], is_stored.shape[1])
    return sample(values, x, *pattern, **{"shape": is_stored.shape, "transposed": False, **attrs})


def _product_samples(draw: Draw) -> list[Sample]:
    stored = np.array([[1, 0, 1, 1], [0, 0, 0, 0], [0, 0, 1, 1]])
    return [
        _sample(draw(5), draw(4), stored),
        _sample(draw(5), draw(3, 19), stored, transposed=True),
        _sample(draw(2, 1, 5), draw(2, 4, 2), stored),
        _sample(draw(0), draw(0, 2), stored[:, :0]),
    ]


def _system_samples(draw: Draw) -> list[Sample]:
    stored = np.array([[1, 0, 1], [1, 1, 0], [0, 0, 1]])
    one, two = (ops.well_conditioned(draw, *batch, 3, 3)[..., stored > 0] for batch in [(), (2,)])
    return [
        _sample(one, draw(3), stored, on_error="nan"),
        _sample(two, draw(3, 2), stored, transposed=True, on_error="nan"),
        _sample(one, draw(3, 0), stored, on_error="raise"),
    ]


def _with_pattern(promote: Promotion) -> Promotion:
    return lambda types: [*promote(types[:2]), *map(np.dtype, types[2:])]


_PATTERN = "row_starts column_starts entries"
_ATTRS = {"shape": COUNTS, "transposed": FLAG}

sparse_matmul: Builder = built_in(
    "sparse_matmul",
    Kind.CONTRACTION,
    operands=f"values x {_PATTERN}",
    attrs=_ATTRS,
    compute=_for_each_matrix(_multiply),
    infer=_infer_product,
    promote=_with_pattern(to_common_type),
    gradient=_product_gradient,
    samples=_product_samples,
    on_host=True,
)
sparse_solve: Builder = built_in(
    "sparse_solve",
    Kind.OPAQUE,
    operands=f"values b {_PATTERN}",
    attrs=_ATTRS | {"on_error": ON_ERROR},
    compute=_for_each_matrix(_solve),
    infer=_infer_solution,
    promote=_with_pattern(to_linear_algebra_type),
    gradient=_solution_gradient,
    samples=_system_samples,
    on_host=True,
)
