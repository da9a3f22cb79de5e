"""Products of a few rows and a large 16-bit matrix, which are bound by reading the matrix."""

from tensorplay.compiler.frontend.symbols import Space, nominal_count, squeezed
from tensorplay.compiler.tensor_ir.emitter import Emitter
from tensorplay.compiler.tensor_ir.simplify import matmul_as_sum
from tensorplay.compiler.tensor_ir.values import Value, static_count
from tensorplay.compiler.traits import VIEWS, traits_of

_LARGE_MATRIX = 2**16
# Tiles are as quick with more rows than this, or with a transposed matrix, which they read in runs.
_FEW_ROWS = 4


def product_of_few_rows(emit: Emitter, a: Value, b: Value, shape: Space) -> Value | None:
    """`a @ b` in a form that reads b once, if b is such a matrix and the usual form would not."""
    rows = static_count(a.shape[:-1])
    if rows in (0, 1) or not _is_large_half_matrix(b):
        return None
    if rows is not None and rows <= _FEW_ROWS and b.op != "permute_dims":
        return emit.view("reshape", _row_by_row(emit, a, b, rows), shape)
    if a.shape[-2] != 1:
        return None
    # A batch of single rows, as when several texts each grow by a token, is one matrix.
    batch = squeezed(a.shape[:-1])
    matrix = emit.view("reshape", a, (*batch, b.shape[0]))
    product = emit.make("matmul", [matrix, b], (*batch, b.shape[1]), b.dtype)
    return emit.view("reshape", product, shape)


def _is_large_half_matrix(b: Value) -> bool:
    source = b
    while source.op in VIEWS:
        source = source.inputs[0]
    is_large = len(b.shape) == 2 and 1 not in b.shape and nominal_count(b.shape) >= _LARGE_MATRIX
    return is_large and traits_of(source.op).widens


def _row_by_row(emit: Emitter, a: Value, b: Value, rows: int) -> Value:
    """A sum for each row. Fusion merges them, so b is read in order, and is not packed."""
    (depth, columns), products = b.shape, []
    matrix = emit.view("reshape", a, (rows, depth))
    for position in range(rows):
        row = emit.view("slice", matrix, (1, depth), starts=(position, 0), steps=(1, 1))
        products.append(matmul_as_sum(emit, row, b, (1, columns)))
    return emit.make("concat", products, (rows, columns), b.dtype, axis=0)
