"""The parts of the array API standard that build nothing: types and their limits."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any, Literal

import numpy as np

from tensorplay.graph import shapes
from tensorplay.graph.aliases import ArrayLike, DTypeLike
from tensorplay.graph.dtypes import (
    FLOAT64,
    INT64,
    SUPPORTED_NAMES,
    Array,
    DType,
    as_storage_dtype,
    widened,
)
from tensorplay.graph.errors import ArgumentError, ArgumentTypeError
from tensorplay.graph.tensor import Tensor
from tensorplay.registry.promotion import is_weak

__all__ = ["broadcast_shapes", "can_cast", "finfo", "iinfo", "isdtype", "result_type"]

API_VERSIONS = ("2021.12", "2022.12", "2023.12", "2024.12", "2025.12")

Casting = Literal["no", "equiv", "safe", "same_kind", "unsafe"]


def _dtype_of(value: Any) -> DType:
    return as_storage_dtype(
        value.dtype if isinstance(value, Tensor | np.ndarray | np.generic) else value
    )


def result_type(*arrays_and_dtypes: ArrayLike | DTypeLike) -> DType:
    """The type that arithmetic on some operands gives.

    Parameters
    ----------
    *arrays_and_dtypes
        Tensors, arrays, types or Python numbers. A number takes the precision of the others.

    Returns
    -------
    numpy.dtype
        Their promoted type. A 16-bit float counts as float32.

    Examples
    --------
    >>> tp.result_type(tp.ones(2, "float32"), 1.0)
    dtype('float32')
    """
    if not arrays_and_dtypes:
        raise ArgumentTypeError("expected at least one tensor or type")
    items: Iterable[Any] = (
        x if is_weak(x) or isinstance(x, bool) else widened(_dtype_of(x)) for x in arrays_and_dtypes
    )
    return widened(np.result_type(*items))


def can_cast(
    from_: Tensor | Array | np.generic | DTypeLike, to: DTypeLike, casting: Casting = "safe"
) -> bool:
    """Whether one type can be converted to another under a rule.

    Parameters
    ----------
    from_
        A type, or a tensor or an array that has it.
    to
        The other type.
    casting
        The rule, as NumPy names it. "safe" allows what promotion does.

    Returns
    -------
    bool
        Known before any run.
    """
    return np.can_cast(_dtype_of(from_), as_storage_dtype(to), casting)


def isdtype(dtype: DTypeLike, kind: DTypeLike | tuple[DTypeLike, ...]) -> bool:
    """Whether a type is of a kind.

    Parameters
    ----------
    dtype
        The type.
    kind
        "bool", "signed integer", "unsigned integer", "integral", "real floating", "complex
        floating" or "numeric"; a type; or a tuple of those, of which any may match.

    Returns
    -------
    bool
        Known before any run.
    """
    own, kinds = as_storage_dtype(dtype), kind if isinstance(kind, tuple) else (kind,)
    try:
        return any(
            np.isdtype(widened(own), each) if isinstance(each, str) else own == np.dtype(each)
            for each in kinds
        )
    except ValueError as error:
        raise ArgumentError(str(error)) from None


def finfo(type: Tensor | Array | np.generic | DTypeLike, /) -> np.finfo[np.floating]:
    """The limits of a floating-point type.

    Parameters
    ----------
    type
        A real or complex floating-point type, or a tensor or an array that has it.

    Returns
    -------
    numpy.finfo
        With `bits`, `eps`, `max`, `min` and `smallest_normal`, among others.
    """
    if _dtype_of(type).name == "bfloat16":
        from tensorplay.graph.bfloat import limits

        return limits
    return np.finfo(_of_kind(type, "fc", "a floating-point"))


def iinfo(type: Tensor | Array | np.generic | DTypeLike, /) -> np.iinfo[np.integer]:
    """The limits of an integer type.

    Parameters
    ----------
    type
        An integer type, or a tensor or an array that has it.

    Returns
    -------
    numpy.iinfo
        With `bits`, `max` and `min`.
    """
    return np.iinfo(_of_kind(type, "iu", "an integer"))


def _of_kind(value: Any, kinds: str, description: str) -> DType:
    if _dtype_of(value).kind not in kinds:
        raise ArgumentError(f"{_dtype_of(value)} is not {description} type")
    return _dtype_of(value)


def broadcast_shapes(*given: Iterable[shapes.Dimension] | int) -> shapes.Shape:
    """The shape that tensors of some shapes broadcast to.

    Parameters
    ----------
    *given
        Shapes as `.shape` gives them, with None or a name for an unknown size.

    Returns
    -------
    tuple
        The common shape, in the same form.

    Examples
    --------
    >>> tp.broadcast_shapes((None, 1), (3,))
    (None, 3)
    """
    return shapes.broadcast_shapes(*map(shapes.as_shape, given))


class NamespaceInfo:
    """What `__array_namespace_info__()` gives. A device of None is whichever the session has."""

    def capabilities(self) -> dict[str, bool | int]:
        """Which optional parts of the standard there are."""
        return {
            "boolean indexing": False,
            "data-dependent shapes": False,
            "max dimensions": shapes.MAX_RANK,
        }

    def default_device(self) -> None:
        """The device of a node that `tp.device` has not marked."""

    def devices(self) -> tuple[None]:
        """The devices that a graph can be built for without knowing its session."""
        return (None,)

    def default_dtypes(self, *, device: str | None = None) -> dict[str, DType]:
        """The types of Python's numbers, and of indices."""
        floating = {"real floating": FLOAT64, "complex floating": np.dtype("complex128")}
        return floating | {"integral": INT64, "indexing": INT64}

    def dtypes(
        self, *, device: str | None = None, kind: DTypeLike | tuple[DTypeLike, ...] | None = None
    ) -> dict[str, DType]:
        """The supported types, or those of a kind."""
        return {n: np.dtype(n) for n in SUPPORTED_NAMES if kind is None or isdtype(n, kind)}
