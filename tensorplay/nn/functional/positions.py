"""Telling attention where each token is."""

from __future__ import annotations

import numpy as np

from tensorplay import arrays
from tensorplay.graph.aliases import ArrayLike
from tensorplay.graph.building import builds_nodes
from tensorplay.graph.dtypes import FLOAT32
from tensorplay.graph.errors import ArgumentError, ShapeError
from tensorplay.graph.tensor import Tensor
from tensorplay.registry import ops
from tensorplay.registry.apply import as_tensor, as_type, as_widened

__all__ = ["rotary_embedding"]


@builds_nodes
def rotary_embedding(
    x: ArrayLike,
    positions: ArrayLike | None = None,
    *,
    base: float = 10_000.0,
    interleaved: bool = False,
) -> Tensor:
    """Rotate pairs of features by angles in proportion to their position (Su et al., 2021).

    The product of a rotated query and key then depends on their positions only by the difference.

    Parameters
    ----------
    x
        Queries or keys, of shape (..., tokens, features). The number of features is known and even.
    positions
        They broadcast to x's shape without its features, and by default count the tokens from 0.
    base
        Pair i turns by `base ** (-2 * i / features)` radians for each position.
    interleaved
        Whether a pair is two neighbours, as in GPT-J. By default it is a feature of the first half
        and the same one of the second, as in Llama's published weights.

    Returns
    -------
    Tensor
        Of x's shape. Floating-point positions are differentiable too.
    """
    x = as_widened(x)
    features = x.shape[-1] if x.ndim >= 2 else None
    if not isinstance(features, int) or features % 2:
        raise ShapeError(f"expected tokens with a known, even number of features, not {x.shape}")
    if not base > 0:
        raise ArgumentError(f"base must be positive, not {base!r}")
    half, dtype, sizes = features // 2, np.promote_types(x.dtype, FLOAT32), ops.shape_of(x)
    places = ops.iota(shape=sizes[-2:-1]) if positions is None else as_tensor(positions)
    angles = as_type(places, dtype)[..., None] * (base ** (-np.arange(half) / half)).astype(dtype)
    # With an axis for the pair, its partner is a flip and nothing need be joined.
    axis, shape = (-1, (half, 2)) if interleaved else (-2, (2, half))
    pairs, angles = x.reshape(*sizes[:-1], *shape), arrays.expand_dims(angles, axis)
    signs = np.array([-1, 1] if interleaved else [[-1], [1]], dtype)
    rotated = pairs * ops.cos(angles) + arrays.flip(pairs, axis) * (signs * ops.sin(angles))
    return ops.shaped_like(rotated, pairs, "x broadcast with the positions").reshape(sizes)
