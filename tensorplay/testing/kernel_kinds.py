"""A case for each kind of kernel, just large enough to get its schedule, and with ragged edges."""

from collections.abc import Callable, Sequence

import numpy as np
import scipy.sparse

import tensorplay as tp
from tensorplay.graph.dtypes import Array

# A function of tensors, and the arrays to feed it.
Kind = tuple[Callable[..., Sequence[tp.Tensor]], *tuple[Array, ...]]


def _normal(*shape: int, dtype: str = "float32") -> Array:
    return np.random.default_rng(sum(shape)).normal(size=shape).astype(dtype)


def _indices(count: int, below: int) -> Array:
    return np.random.default_rng(count).integers(0, below, count)


def _definite(count: int, side: int) -> Array:
    root = _normal(count, side, side)
    return root @ root.mT + side * np.eye(side, dtype="float32")


def _pooled_convolution(x: tp.Tensor, kernel: tp.Tensor) -> list[tp.Tensor]:
    y = tp.sum(tp.nn.max_pool2d(tp.nn.conv2d(x, kernel, padding="same"), 2) ** 2)
    return tp.gradients(y, [x, kernel])


def _grouped_convolution(
    x: tp.Tensor, kernel: tp.Tensor, stride: int, groups: int
) -> list[tp.Tensor]:
    y = tp.nn.conv2d(x, kernel, stride, 1, groups=groups)
    return [y, *tp.gradients(y * y, [x, kernel])]


def _systems(a: tp.Tensor, b: tp.Tensor) -> list[tp.Tensor]:
    solution, determinant = tp.linalg.solve(a, b), tp.linalg.det(a)
    slopes = tp.gradients(tp.sum(solution) + tp.sum(determinant), a)
    return [solution, determinant, *slopes, tp.linalg.inv(a), *tp.linalg.slogdet(a)]


def _sparse_products(x: tp.Tensor, long: tp.Tensor) -> list[tp.Tensor]:
    a = tp.sparse.matrix(scipy.sparse.csr_array(np.maximum(_normal(67, 67) - 1.5, 0)))
    row = scipy.sparse.csr_array(_normal(1, 4200))
    large = tp.sparse.matrix(scipy.sparse.csr_array(_normal(67, 241)))
    return [a @ x, a @ x[:, 0], x.T @ a, a @ (x[:, :2] * 1j), tp.matmul(row, long), x[:, 0] @ large]


def _banded(bands: tp.Tensor, b: tp.Tensor) -> list[tp.Tensor]:
    def solved(upper: int) -> tp.Tensor:
        is_main = (np.arange(upper + 3) == upper)[:, None]
        return tp.linalg.solve_banded((2, upper), tp.where(is_main, 6, bands[:, : upper + 3]), b)

    solution = solved(1) + solved(5)
    return [solution, *tp.gradients(solution, [bands, b])]


def _attention(query: tp.Tensor, key: tp.Tensor, mask: tp.Tensor | None = None) -> list[tp.Tensor]:
    y = tp.nn.scaled_dot_product_attention(query, key, key[..., 1:], mask, is_causal=True)
    return [y, *tp.gradients(tp.sum(y * y), [query, key])]


def _halves(x: tp.Tensor, w: tp.Tensor) -> list[tp.Tensor]:
    # Many of the float16s are subnormal.
    small = (x / 4096).astype("float16")
    return [x @ w.astype("bfloat16"), small @ x.T]


def _loop(x: tp.Tensor) -> tp.Tensor:
    return tp.while_loop(lambda y: tp.sum(y * y) < 500, lambda y: y * 1.5, x)


KINDS: dict[str, Kind] = {
    "map": (lambda x, y: [tp.tanh(x) + y, x.T > 0], _normal(7, 19), _normal(19)),
    "powers of one base": (lambda x, y: [abs(x) ** y, x**-3], _normal(7, 1), _normal(19)),
    "pad and join": (lambda x: [tp.concat([tp.pad(x, 1)[1:-1], x], axis=1)], _normal(5, 9)),
    "rows": (lambda x: [tp.sum(x, axis=1), tp.max(x, axis=1) * 2], _normal(3, 301)),
    "rows of booleans": (lambda x: [tp.any(x > 2, axis=1), tp.argmax(x, axis=1)], _normal(3, 70)),
    "columns": (lambda x: [tp.sum(x, axis=0)], _normal(131, 37)),
    "sum in parts": (lambda x: [tp.mean(x), tp.exp(x)], _normal(33_001)),
    "several axes": (lambda x: [tp.sum(x, axis=(0, 2))], _normal(5, 3, 67, dtype="float64")),
    "product": (lambda a, b: [tp.nn.relu(a @ b + 1)], _normal(35, 19), _normal(19, 37)),
    "product in vectors": (lambda a, b: [tp.tanh(a) @ b + b[0]], _normal(9, 20), _normal(20, 36)),
    "transposed product": (lambda a, b: [a.mT @ b.mT], _normal(2, 17, 9), _normal(11, 17)),
    "deep product": (lambda a, b: [a.T @ b * 2], _normal(1100, 3), _normal(1100, 5)),
    "convolution": (_pooled_convolution, _normal(2, 4, 4, 3), _normal(3, 3, 3, 4)),
    "convolution by stencils": (
        lambda x, kernel: _grouped_convolution(x, kernel, stride=2, groups=9),
        _normal(1, 24, 24, 9),
        _normal(3, 3, 1, 9),
    ),
    "convolution of unpacked windows": (
        lambda x, kernel: _grouped_convolution(x, kernel, stride=1, groups=2),
        _normal(1, 5, 7, 10),
        _normal(3, 3, 5, 14),
    ),
    "16-bit weights": (_halves, _normal(2, 259), (30 * _normal(259, 261)).astype("int16")),
    "gather": (lambda x, i: [x[i]], _normal(9, 5), _indices(21, 9)),
    "scatter": (
        lambda x, i, v: [x.at[i].add(v), x.at[i].set(v), x[:, 0].at[i].add(v[:, 0])],
        _normal(9, 5),
        _indices(41, 9),
        _normal(41, 5),
    ),
    "long scatter": (
        lambda x, i, v: [x.at[i].add(v)],
        _normal(9, 3),
        _indices(4099, 9),
        _normal(4099, 3),
    ),
    "long scatter into a large table": (
        lambda x, i, v: [x.at[i * 1000].add(v)],
        _normal(20_001, 3),
        _indices(4099, 21),
        _normal(4099, 3),
    ),
    "running sum": (lambda x: [tp.cumulative_sum(x, axis=a) for a in (0, 1)], _normal(5, 19)),
    "parallel scans": (
        lambda x: [tp.cumulative_sum(x), tp.cumulative_prod(x[:9933].reshape(-1, 33) | 1, axis=0)],
        _indices(16_401, 99),
    ),
    "scatter of long runs": (
        lambda x, i: [x.at[i // 90].add(i), x.at[i // 90].max(i), x.at[i // 90].set(i)],
        _indices(99, 9),
        _indices(8203, 99),
    ),
    "cholesky": (lambda a: [tp.linalg.cholesky(a)], _definite(2, 5)),
    "long cholesky": (lambda a: [tp.linalg.cholesky(a)], _definite(1, 27)),
    "triangular solve": (
        lambda a, b: [tp.linalg.solve_triangular(a, x, lower=True) for x in (b, b[:, :1])],
        _definite(2, 27),
        _normal(27, 19),
    ),
    "counting sort": (lambda x: [tp.argsort(x), *tp.top_k(x, 5)], _normal(3, 21)),
    "selection": (lambda x: tp.top_k(x, 3), _normal(2101)),
    "element of a rank": (lambda x: [tp.median(x, 1), tp.argpartition(x[0], 7)], _normal(3, 171)),
    "compaction": (lambda x: [tp.flatnonzero(x > 0, size=30)], _normal(43)),
    "radix sort": (lambda x: [tp.argsort(x)], _indices(2101, 300).astype("int16")),
    "short transforms": (
        lambda x: [tp.fft.irfft2(tp.fft.rfft2(x)), tp.fft.rfft(x[:, :9])],
        _normal(11, 20),
    ),
    "transform of a large prime": (lambda x: [tp.fft.irfft(tp.fft.rfft(x))], _normal(5, 38)),
    "long transform": (lambda x: [tp.fft.irfft(tp.fft.rfft(x))], _normal(540)),
    "systems": (_systems, _normal(2, 4, 4), _normal(4, 3)),
    "tiled systems": (_systems, _definite(1, 19) / 38, _normal(19, 11)),
    "tiny determinants": (
        lambda a: [y := tp.linalg.det(a), *tp.gradients(tp.sum(y), a), tp.linalg.det(a[:, 1:, 1:])],
        _normal(37, 3, 3),
    ),
    "stretches between seams": (lambda x: [tp.roll(x, 70, 1), tp.tile(x, 2)], _normal(29, 151)),
    "factors and pivots": (
        lambda a, b: [tp.linalg.lu_solve(tp.linalg.lu_factor(a), b, n) for n in (0, 1)],
        _definite(2, 5)[:, ::-1],
        _normal(5, 3),
    ),
    "banded systems": (_banded, _normal(2, 8, 7), _normal(7, 3)),
    "reflections": (lambda a: [*tp.linalg.qr(a), *tp.linalg.eigh(a[:, :4])], _normal(2, 5, 4)),
    "sparse products": (_sparse_products, _normal(67, 19), _normal(4200)),
    "attention in parts": (_attention, _normal(67, 3), _normal(9, 3)),
    "masked attention": (_attention, _normal(2, 9, 11), _normal(13, 11), _normal(9, 13) > -1),
    "short rows": (lambda x: [tp.exp(tp.sum(x * x, axis=1) / 9), x * 2], _normal(77, 3)),
    "short axes first": (
        lambda x, m: [tp.sum(tp.exp(-((x[:, None] - x) ** 2)), axis=0), m @ m @ m, m * x[:, None]],
        _normal(37, 3),
        _normal(37, 3, 3),
    ),
    "strips of columns": (
        lambda x: [tp.sum(x.astype("float32") / 8, axis=0), tp.max(x, axis=0)],
        (30 * _normal(230, 291)).astype("int16"),
    ),
    "pairs": (
        lambda z, x: [z * z, tp.stack([x, x[::-1] > 0], axis=1)],
        _normal(3, 37, dtype="complex64") * 1j + 1,
        _normal(21),
    ),
    "prefetched products": (
        lambda x, w: [x[:, :241] @ w, x @ w.T],
        _normal(5, 271),
        _normal(241, 271) / 16,
    ),
    "packed weights": (lambda x: [x @ (_normal(271, 123) / 16)], _normal(7, 271)),
    "transpose": (lambda x: [x.T + 1], _normal(131, 133)),
    "loop": (lambda x: [_loop(x)], _normal(40)),
}
