"""Functions with a name of NumPy's and another meaning. They warn where NumPy's seems meant."""

from __future__ import annotations

import functools
import warnings
from collections.abc import Callable, Sequence
from numbers import Integral, Real
from typing import ParamSpec

import numpy as np

from tensorplay.graph.aliases import ArrayLike
from tensorplay.graph.building import builds_nodes
from tensorplay.graph.errors import ArgumentTypeError
from tensorplay.graph.source import user_source
from tensorplay.graph.tensor import Tensor
from tensorplay.registry import ops

__all__ = ["copy", "identity"]

Parameters = ParamSpec("Parameters")

# A larger number is likelier to be a bound or a scale than a count of draws.
_MOST_DRAWS = 10**7


def _names_eye(function: Callable[Parameters, Tensor]) -> Callable[Parameters, Tensor]:
    """Make `identity` point to `tp.eye` when it is called as NumPy's is: with a size."""

    @functools.wraps(function)
    def checked(*args: Parameters.args, **kwargs: Parameters.kwargs) -> Tensor:
        size = args[0] if args else kwargs.get("n")
        if _is_size(size):
            advice = f"for NumPy's identity matrix write tp.eye({size})"
            if len(args) != 1 or kwargs.keys() - {"name"}:
                raise ArgumentTypeError(f"identity() takes one tensor, and gives it back; {advice}")
            _warn(
                f"tp.identity({size}) is the number {size}; {advice}, "
                f"and for the number tp.constant({size})"
            )
        return function(*args, **kwargs)

    return checked


@_names_eye
@builds_nodes
def identity(x: ArrayLike, /, *, name: str | None = None) -> Tensor:
    """x itself, as a new tensor. NumPy's `identity`, the unit matrix, is `tp.eye`.

    Parameters
    ----------
    x
        A tensor, an array or a number.
    name
        The new tensor's name, by which `graph[name]` finds it.

    Returns
    -------
    Tensor
        The value of x.

    Warns
    -----
    UserWarning
        If x is a whole number, which NumPy takes for the size of a matrix.
    """
    return ops.identity(x, name=name)


@builds_nodes
def copy(x: ArrayLike, /, order: str = "C", *, name: str | None = None) -> Tensor:
    """x itself, as a new tensor. Tensors cannot change, so nothing is copied.

    Parameters
    ----------
    x
        A tensor or an array.
    order
        Without effect, since a tensor has no layout in memory.
    name
        The new tensor's name.

    Returns
    -------
    Tensor
        The value of x.
    """
    return ops.identity(x, name=name)


def shape_comes_first(
    makes_sense: Callable[[float, float], bool],
) -> Callable[[Callable[Parameters, Tensor]], Callable[Parameters, Tensor]]:
    """Make a draw warn when it is called as NumPy's is: with two parameters, and then a size.

    `makes_sense` tells whether the first two arguments could be those parameters.
    """

    def decorate(draw: Callable[Parameters, Tensor]) -> Callable[Parameters, Tensor]:
        @functools.wraps(draw)
        def checked(*args: Parameters.args, **kwargs: Parameters.kwargs) -> Tensor:
            result = draw(*args, **kwargs)
            if not kwargs and _is_in_numpys_order(args, makes_sense):
                _warn(
                    f"tp.random.{draw.__name__} takes the shape first, unlike NumPy's, so this "
                    f"draws the shape ({args[0]},); if that is meant, write it as that tuple"
                )
            return result

        return checked

    return decorate


def _is_in_numpys_order(
    arguments: Sequence[object], makes_sense: Callable[[float, float], bool]
) -> bool:
    if len(arguments) not in (2, 3):
        return False
    first, second, *size = arguments
    if not (isinstance(first, Integral) and isinstance(second, Real)):
        return False
    return all(map(_is_shape, size)) and makes_sense(float(first), float(second))


def _is_size(value: object) -> bool:
    return isinstance(value, int | np.integer) and not isinstance(value, bool) and int(value) >= 0


def _is_shape(value: object) -> bool:
    if isinstance(value, tuple | list):
        return all(map(_is_size, value))
    return isinstance(value, int | np.integer) and 0 <= int(value) <= _MOST_DRAWS


def _warn(message: str) -> None:
    warnings.warn_explicit(message, UserWarning, *user_source())
