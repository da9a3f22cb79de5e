"""The derivatives of a determinant in NumPy, by formulas that hold at any rank.

With `a = u @ diag(s) @ vh`, the directions are turned by u and vh, and what is left is a derivative
at a diagonal matrix. Each of its terms leaves out as many singular values as the order of the
derivative. So the product of the largest is its scale, and the formulas give the rest in ratios.
"""

import itertools
from collections.abc import Sequence

import numpy as np

from tensorplay.graph.dtypes import Array

# Dividing by a ratio that is at least this costs two bits or less for each order.
_SAFE_RATIO = 0.25
# How much larger than their difference the two terms of a Hessian by the inverse may be.
_MOST_CANCELLATION = 64


def cofactor_derivative(a: Array, *directions: Array) -> Array:
    """`det(a) * inv(a).T`, differentiated once along each of the directions."""
    size, order = a.shape[-1], len(directions) + 1
    if order > size:
        return np.zeros(np.broadcast_shapes(*(x.shape for x in (a, *directions))), a.dtype)
    # LAPACK may hang on what is not finite. The last derivative is a constant, and exact at I.
    is_finite = np.isfinite(a).all(axis=(-2, -1), keepdims=True)
    a = np.where(is_finite & (order < size), a, np.eye(size, dtype=a.dtype))
    result = _by_inverse(a, directions) if order <= 2 < size else None
    result = _by_singular_values(a, directions) if result is None else result
    return result if is_finite.all() else np.where(is_finite, result, result * np.nan)


def _by_inverse(a: Array, directions: Sequence[Array]) -> Array | None:
    """The quick way to the first two orders, if every matrix is well conditioned."""
    determinant, limits = np.asarray(np.linalg.det(a)), np.finfo(a.dtype)
    if not ((limits.tiny < abs(determinant)) & (abs(determinant) < limits.max)).all():
        return None
    inverse = _transposed(np.linalg.inv(a))
    # The terms exceed the result by the ratio of the last two singular values, which this bounds.
    squared = _squared_norm(a) * _squared_norm(inverse)
    if not (squared <= _MOST_CANCELLATION**2 * (a.shape[-1] - 1)).all():
        return None
    cofactors = determinant[..., None, None] * inverse
    if not directions:
        return cofactors
    inner, own = -inverse @ _transposed(directions[0]), np.arange(a.shape[-1])
    inner[..., own, own] -= np.trace(inner, axis1=-2, axis2=-1)[..., None]
    return inner @ cofactors


def _squared_norm(x: Array) -> Array:
    return (abs(x) ** 2).sum(axis=(-2, -1))


def _by_singular_values(a: Array, directions: Sequence[Array]) -> Array:
    size, order = a.shape[-1], len(directions) + 1
    u, s, vh = np.linalg.svd(a)
    scale = np.linalg.det(u) * np.linalg.det(vh) * _product(s[..., : size - order])
    left, right = np.conj(u), np.conj(vh)
    turned = [_transposed(left) @ each @ _transposed(right) for each in directions]
    if order == 1:
        half = left * _ratio(s[..., -1:], s)[..., None, :]
    else:
        half = left @ (_second(s, *turned) if order == 2 else _higher(s, turned))
    result = half @ right
    return np.multiply(result, scale[..., None, None], out=result)


def _transposed(x: Array) -> Array:
    return np.swapaxes(x, -2, -1)


def _product(values: Array) -> Array:
    """In double precision. The largest come first, and may overflow though the whole does not."""
    wide = values.astype(np.float64)
    plain = wide.prod(axis=-1)
    return np.where(np.isfinite(plain), plain, np.exp(np.log(wide).sum(axis=-1)))


def _ratio(small: Array, large: Array) -> Array:
    """`small / large`, and 1 where it is not less, which includes 0 / 0."""
    return np.where(small < large, small / large, 1)


def _second(s: Array, direction: Array) -> Array:
    """The closed form, in the products of all singular values but two."""
    upper = np.triu(_ratio(s[..., -2:-1], s)[..., None] * _ratio(s[..., -1:], s)[..., None, :], 1)
    others, own = upper + _transposed(upper), np.arange(s.shape[-1])
    result = -others * _transposed(direction)
    result[..., own, own] = (others @ direction[..., own, own, None])[..., 0]
    return result


def _higher(s: Array, directions: Sequence[Array]) -> Array:
    """The formula by the inverse, which is taken only where nothing in it cancels.

    The result is affine in each singular value. So for one that is too small to divide by, it is
    interpolated between two of a good size, with either sign.
    """
    first_small = s.shape[-1] - len(directions) - 1
    unit = s[..., max(first_small - 1, 0), None]

    def settled(reciprocals: Array, position: int) -> Array:
        if position == s.shape[-1]:
            divided = [reciprocals[..., None] * each for each in directions]
            return _adjugate_term(divided) * reciprocals[..., None, :]

        def at(value: Array) -> Array:
            changed = np.where(np.arange(s.shape[-1]) == position, 1 / value, reciprocals)
            return value[..., None] * settled(changed, position + 1)

        actual = _ratio(s[..., position, None], unit)
        if (actual >= _SAFE_RATIO).all():
            return at(actual)
        above, below = at(np.ones_like(actual)), at(-np.ones_like(actual))
        return ((above + below) + actual[..., None] * (above - below)) / 2

    return _transposed(settled(_ratio(unit, s), first_small))


def _adjugate_term(directions: Sequence[Array]) -> Array:
    """The coefficient of `t[0] * t[1] * ...` in the adjugate of `m = I + sum(t * directions)`.

    That for a set of directions follows from those for one fewer, since `m @ adj(m)` is
    `det(m) * I`, and the slope of `det(m)` along a direction is `trace(direction @ adj(m))`.
    """
    identity = np.eye(directions[0].shape[-1], dtype=directions[0].dtype)
    terms: dict[frozenset[int], Array] = {}
    for count in range(1, len(directions) + 1):
        fewer, terms = terms, {}
        for chosen in map(frozenset, itertools.combinations(range(len(directions)), count)):
            parts = [
                directions[i] @ fewer[chosen - {i}] if count > 1 else directions[i] for i in chosen
            ]
            slope = np.trace(parts[0], axis1=-2, axis2=-1)
            terms[chosen] = slope[..., None, None] * identity - sum(parts[1:], parts[0])
    (term,) = terms.values()
    return term
