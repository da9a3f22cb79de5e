"""Sparse matrices of a fixed pattern. `tp.sparse` publishes them; `matmul` needs them here."""

from __future__ import annotations

import copy
import sys
from dataclasses import dataclass
from functools import cached_property, partial
from typing import TYPE_CHECKING, NoReturn, TypeAlias

import numpy as np

from tensorplay.graph.aliases import ArrayLike
from tensorplay.graph.building import builds_nodes, current_graph
from tensorplay.graph.dtypes import BOOL, INT64, Array, DType, frozen_copy
from tensorplay.graph.errors import ArgumentError, ArgumentTypeError, ShapeError
from tensorplay.graph.graph import append_node
from tensorplay.graph.nesting import Wrapper
from tensorplay.graph.shapes import TensorSpec
from tensorplay.graph.tensor import Tensor
from tensorplay.registry import ops
from tensorplay.registry.apply import CONSTANT, as_tensor, as_type
from tensorplay.registry.declare import Builder

if TYPE_CHECKING:
    from scipy.sparse import csr_array, sparray, spmatrix

SciPyMatrix: TypeAlias = "sparray | spmatrix"
Operand: TypeAlias = "SparseTensor | SciPyMatrix | ArrayLike"

# Of entries, rows or columns. Indices have 32 bits, and SuperLU's have a sign.
LARGEST_COUNT = 2**31 - 1


@dataclass(frozen=True, eq=False)
class Pattern:
    """Where a matrix has entries: CSR's `indptr` and `indices`."""

    row_starts: Array
    columns: Array
    shape: tuple[int, int]

    @classmethod
    def of(cls, matrix: csr_array) -> Pattern:
        """That of a SciPy matrix, whatever becomes of the matrix later."""
        indices = (each.astype(np.int32) for each in (matrix.indptr, matrix.indices))
        row_starts, columns = map(frozen_copy, indices)
        return cls(row_starts, columns, (int(matrix.shape[0]), int(matrix.shape[1])))

    @cached_property
    def arrays(self) -> list[Array]:
        """The pattern as the sparse ops take it."""
        operands = ops.pattern_operands(self.row_starts, self.columns, self.shape[1])
        return list(map(frozen_copy, operands))

    def constants(self) -> list[Tensor]:
        """New nodes of those very arrays, which the compiler therefore stores only once."""
        specs = [TensorSpec(array.shape, array.dtype) for array in self.arrays]
        return [
            append_node(current_graph(), CONSTANT, (), [spec], {"value": array}).outputs[0]
            for spec, array in zip(specs, self.arrays, strict=True)
        ]

    def __call__(self, leaves: list[object]) -> SparseTensor | csr_array:
        """The matrix with other values: SciPy's if they are an array, as those of a fetch are."""
        (values,) = leaves
        if not isinstance(values, np.ndarray):
            return SparseTensor._of(self, values)
        _require_one_matrix(values.shape, self)
        # SciPy's constructor would take longer to check the pattern than a run takes.
        matrix = copy.copy(self._template)
        matrix.data = values
        matrix.indices, matrix.indptr = self.columns.copy(), self.row_starts.copy()
        return matrix

    @cached_property
    def _template(self) -> csr_array:
        import scipy.sparse

        parts = np.zeros(len(self.columns), BOOL), self.columns, self.row_starts
        return scipy.sparse.csr_array(parts, shape=self.shape)

    def __eq__(self, other: object) -> bool:
        return self is other or (
            isinstance(other, Pattern)
            and self.shape == other.shape
            and np.array_equal(self.row_starts, other.row_starts)
            and np.array_equal(self.columns, other.columns)
        )

    def __hash__(self) -> int:
        return hash((self.shape, len(self.columns)))

    def __repr__(self) -> str:
        return f"<pattern of {len(self.columns)} entries in shape {self.shape}>"


def _require_one_matrix(shape: tuple[object, ...], pattern: Pattern) -> None:
    if shape != pattern.columns.shape:
        raise ShapeError(
            f"a sparse matrix of {len(pattern.columns)} entries cannot have values of shape "
            f"{shape}; to stack or map over sparse matrices, pass or return their .values"
        )


class SparseTensor(Wrapper):
    """A matrix with a fixed pattern of entries, whose values are a tensor.

    It multiplies dense operands with `@`, on either side. It nests wherever a tensor does, and a
    session gives it as a `scipy.sparse.csr_array`.
    """

    _pattern: Pattern
    _values: Tensor

    # These make an array or a table on the left of `@` defer to `__rmatmul__`.
    __array_ufunc__ = None
    __pandas_priority__ = Tensor.__pandas_priority__

    def __init__(self) -> None:
        raise ArgumentTypeError("make a sparse tensor with tp.sparse.matrix")

    @classmethod
    def _of(cls, pattern: Pattern, values: object) -> SparseTensor:
        made = object.__new__(cls)
        made._pattern, made._values = pattern, as_tensor(values)
        _require_one_matrix(made._values.shape, pattern)
        return made

    def _unwrapped(self) -> tuple[Pattern, Tensor]:
        return self._pattern, self._values

    @property
    def values(self) -> Tensor:
        """The entries' values, row by row, in the order of the fetched matrix's `data`."""
        return self._values

    @property
    def shape(self) -> tuple[int, int]:
        """The numbers of rows and of columns."""
        return self._pattern.shape

    @property
    def dtype(self) -> DType:
        """The type of the values."""
        return self._values.dtype

    @property
    def T(self) -> SparseTensor:
        """The transpose, whose values are these in another order."""
        return transpose(self)

    @builds_nodes
    def todense(self) -> Tensor:
        """The matrix as an ordinary tensor.

        Returns
        -------
        Tensor
            With zeros where the matrix has no entry. Gradients pass to `values`.
        """
        rows, columns = self._pattern.arrays[-1][[ops.ROWS, ops.COLUMNS]].astype(INT64)
        return ops.scatter_add(ops.filled(self.shape, 0, self.dtype), self.values, rows, columns)

    def __matmul__(self, other: ArrayLike) -> Tensor:
        return self._values._call("matmul", self, other)

    def __rmatmul__(self, other: ArrayLike) -> Tensor:
        return self._values._call("matmul", other, self)

    def __array__(self, *args: object, **kwargs: object) -> NoReturn:
        raise ArgumentTypeError(
            f"{self!r} is not a dense array; multiply a dense one by it with @, or take its "
            ".values or .todense()"
        )

    def __repr__(self) -> str:
        return f"<SparseTensor {self.dtype}{self.shape} of {len(self._pattern.columns)} entries>"


@builds_nodes
def transpose(a: SparseTensor) -> SparseTensor:
    """`a.T`."""
    _, column_starts, entries = a._pattern.arrays
    indices = (each.astype(np.int32) for each in (column_starts, entries[ops.SORTED_ROWS]))
    row_starts, columns = map(frozen_copy, indices)
    values = ops.gather(a.values, entries[ops.SORTED_POSITIONS].astype(INT64))
    return SparseTensor._of(Pattern(row_starts, columns, a.shape[::-1]), values)


def is_sparse(value: object) -> bool:
    """Whether it is a sparse tensor or one of SciPy's. There is none before SciPy is imported."""
    scipy_sparse = sys.modules.get("scipy.sparse")
    return isinstance(value, SparseTensor) or bool(scipy_sparse and scipy_sparse.issparse(value))


def as_sparse(a: SparseTensor | SciPyMatrix, values: ArrayLike | None = None) -> SparseTensor:
    """A sparse tensor with a's pattern, and these values or else its own."""
    if not is_sparse(a):
        raise ArgumentTypeError(
            f"expected a SciPy sparse matrix, not {type(a).__name__}; "
            "scipy.sparse.csr_array makes one from a dense array"
        )
    if isinstance(a, SparseTensor):
        pattern, own = a._unwrapped()
    else:
        matrix = _checked_csr(a)
        pattern, own = Pattern.of(matrix), matrix.data
    if values is None:
        return SparseTensor._of(pattern, own)
    given, shape = as_tensor(values), pattern.columns.shape
    if given.shape != shape:
        given = ops.ensure_shape(given, shape=shape, what="the values, one for each entry,")
    return SparseTensor._of(pattern, given)


def _checked_csr(a: SciPyMatrix) -> csr_array:
    if a.ndim != 2:
        raise ShapeError(f"a sparse matrix must have two dimensions, not shape {a.shape}")
    if max(*a.shape, a.nnz) > LARGEST_COUNT:
        raise ShapeError(
            f"a sparse matrix may have at most {LARGEST_COUNT} rows, columns or entries"
        )
    try:
        # SciPy's conversions trust the indices, and its check may change them in place.
        own = a.copy()
        if hasattr(own, "check_format"):
            own.check_format()
        return own.tocsr()
    except ValueError as error:
        raise ArgumentError(f"the sparse matrix is malformed: {error}") from None


def apply_sparse(op: Builder, a: SparseTensor, x: Tensor, transposed: bool = False) -> Tensor:
    """A sparse op on a vector, or on a stack of matrices."""
    if x.ndim == 0:
        raise ShapeError("the dense operand must be a vector or a matrix, not a scalar")
    pattern, build = a._pattern.constants(), partial(op, shape=a.shape, transposed=transposed)
    return ops.as_columns(lambda wide: build(a.values, wide, *pattern), x)


def sparse_product(x1: Operand, x2: Operand) -> Tensor:
    """`x1 @ x2`, where one is sparse."""
    if is_sparse(x1) and is_sparse(x2):
        raise ArgumentTypeError(
            "one operand must be dense; write a @ (b @ x), or take .todense() of the smaller"
        )
    if is_sparse(x1):
        return _times(as_sparse(x1), as_tensor(x2), transposed=False)
    x = as_tensor(x1)
    # Nobody holds the values of SciPy's matrix, so it can be transposed once and for all.
    transposed = isinstance(x2, SparseTensor)
    a = as_sparse(x2 if transposed else _checked_csr(x2).T)
    return _times(a, x.mT, transposed).mT if x.ndim > 1 else _times(a, x, transposed)


def _times(a: SparseTensor, x: Tensor, transposed: bool) -> Tensor:
    if a.dtype == x.dtype == BOOL:
        return apply_sparse(ops.sparse_matmul, a, as_type(x, INT64), transposed) > 0
    return apply_sparse(ops.sparse_matmul, a, x, transposed)
