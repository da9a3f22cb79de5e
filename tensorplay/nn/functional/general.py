"""Dense layers, embeddings and dropout."""

from __future__ import annotations

from typing import TypeAlias

import numpy as np

from tensorplay import arrays, random
from tensorplay.arrays.arguments import as_size
from tensorplay.graph.aliases import ArrayLike, DTypeLike, SizeLike
from tensorplay.graph.building import builds_nodes
from tensorplay.graph.dtypes import FLOAT32, as_dtype
from tensorplay.graph.errors import ArgumentError, ArgumentTypeError, ShapeError
from tensorplay.graph.tensor import Tensor
from tensorplay.registry import ops
from tensorplay.registry.apply import as_tensor, as_type, as_widened

__all__ = ["dropout", "embedding", "linear", "one_hot"]

# Whether a layer trains. A scalar bool tensor leaves the choice to each run.
Mode: TypeAlias = bool | np.bool_ | Tensor


@builds_nodes
def linear(x: ArrayLike, weight: ArrayLike, bias: ArrayLike | None = None) -> Tensor:
    """A dense layer: `x @ weight + bias`.

    Parameters
    ----------
    x
        Of shape (..., in).
    weight
        Of shape (in, out), which is the transpose of PyTorch's.
    bias
        Of shape (out,), or None for none.

    Returns
    -------
    Tensor
        Of shape (..., out).
    """
    y = arrays.matmul(x, weight)
    return y if bias is None else y + bias


@builds_nodes
def embedding(indices: ArrayLike, weight: ArrayLike) -> Tensor:
    """Look up a row of a table for each index.

    Parameters
    ----------
    indices
        Integers of any shape. One that is negative, or beyond the table, fails the run.
    weight
        The table, of shape (rows, ...).

    Returns
    -------
    Tensor
        Of shape `indices.shape + weight.shape[1:]`. A row's gradient is the sum over the places
        where it was looked up.

    Examples
    --------
    >>> tp.nn.embedding([1, 1, 0], [[0.0, 0.5], [1.0, 1.5]]).eval().tolist()
    [[1.0, 1.5], [1.0, 1.5], [0.0, 0.5]]
    """
    weight = as_tensor(weight)
    if weight.ndim < 1:
        raise ShapeError("the weight needs an axis of rows")
    return ops.gather(
        weight, ops.check_indices(indices, ops.size_of(weight, 0), what="index", wrap=False)
    )


@builds_nodes
def one_hot(labels: ArrayLike, classes: SizeLike, dtype: DTypeLike = FLOAT32) -> Tensor:
    """For each label, a vector with 1 at that position and 0 elsewhere.

    Parameters
    ----------
    labels
        Integers of any shape. One outside [0, classes) fails the run.
    classes
        The length of the vectors.
    dtype
        Their type.

    Returns
    -------
    Tensor
        Of shape `(*labels.shape, classes)`. It has no gradient, since labels are integers.

    Examples
    --------
    >>> tp.nn.one_hot([2, 0], 3, "int64").eval().tolist()
    [[0, 0, 1], [1, 0, 0]]
    """
    checked = ops.check_indices(labels, as_size(classes), what="label", wrap=False)
    return as_type(checked[..., None] == ops.iota(shape=(as_size(classes),)), as_dtype(dtype))


@builds_nodes
def dropout(x: ArrayLike, *, rate: float = 0.5, training: Mode = True) -> Tensor:
    """Set elements to 0 at random, and scale the others so that each keeps its expected value.

    Parameters
    ----------
    x
        The input.
    rate
        The chance that an element is dropped, from 0 to 1. Each run draws afresh.
    training
        A bool or a scalar bool tensor. If it is false, x passes unchanged.

    Returns
    -------
    Tensor
        Of x's shape. Its gradient sees the same draws, and is 0 for what was dropped.
    """
    x, training, rate = as_widened(x), as_mode(training), checked_probability(rate)
    if training is False or rate == 0:
        return x
    is_kept = ~random.bernoulli(rate, ops.shape_of(x), "bool")
    dropped = ops.where(is_kept, x * (1 / (1 - rate) if rate < 1 else 0.0), 0)
    return dropped if training is True else ops.where(training, dropped, x)


def as_mode(training: object) -> bool | Tensor:
    """A `training=` argument: a bool, or a scalar tensor of one."""
    if isinstance(training, bool | np.bool_):
        return bool(training)
    if not (isinstance(training, Tensor) and training.dtype.kind == "b" and not training.ndim):
        raise ArgumentTypeError(
            f"training must be a bool or a scalar bool tensor, not {training!r}"
        )
    return training


def checked_probability(value: object, what: str = "the rate") -> float:
    """An argument that must be a number from 0 to 1."""
    if not (isinstance(value, int | float | np.floating) and 0 <= float(value) <= 1):
        raise ArgumentError(f"{what} must be a number from 0 to 1, not {value!r}")
    return float(value)
