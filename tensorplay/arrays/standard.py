"""The parts of the array API standard that build nothing: types and their limits."""

from typing import Any, Literal

import numpy as np

from tensorplay.graph import shapes
from tensorplay.graph.dtypes import (
    FLOAT64,
    INT64,
    SUPPORTED_NAMES,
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


def result_type(*arrays_and_dtypes: Any) -> DType:
    """The type that these promote to. Python numbers are weak."""
    if not arrays_and_dtypes:
        raise ArgumentTypeError("expected at least one tensor or type")
    items = (
        x if is_weak(x) or isinstance(x, bool) else widened(_dtype_of(x)) for x in arrays_and_dtypes
    )
    return widened(np.result_type(*items))


def can_cast(from_: Any, to: Any, casting: Casting = "safe") -> bool:
    """Whether promotion, or another of NumPy's rules, can take a type or a tensor's to another."""
    return np.can_cast(_dtype_of(from_), as_storage_dtype(to), casting)


def isdtype(dtype: Any, kind: Any) -> bool:
    """Whether a type is of a kind, such as "real floating", or of one of several."""
    own, kinds = as_storage_dtype(dtype), kind if isinstance(kind, tuple) else (kind,)
    try:
        return any(
            np.isdtype(widened(own), each) if isinstance(each, str) else own == np.dtype(each)
            for each in kinds
        )
    except ValueError as error:
        raise ArgumentError(str(error)) from None


def finfo(type: Any, /) -> Any:
    """The limits of a floating-point type, or of a tensor's."""
    if _dtype_of(type).name == "bfloat16":
        from tensorplay.graph.bfloat import limits

        return limits
    return np.finfo(_of_kind(type, "fc", "a floating-point"))


def iinfo(type: Any, /) -> Any:
    """The limits of an integer type, or of a tensor's."""
    return np.iinfo(_of_kind(type, "iu", "an integer"))


def _of_kind(value: Any, kinds: str, description: str) -> DType:
    if _dtype_of(value).kind not in kinds:
        raise ArgumentError(f"{_dtype_of(value)} is not {description} type")
    return _dtype_of(value)


def broadcast_shapes(*given: Any) -> shapes.Shape:
    """The shape that shapes, as `.shape` gives them, broadcast to."""
    return shapes.broadcast_shapes(*map(shapes.as_shape, given))


class NamespaceInfo:
    """What `__array_namespace_info__()` gives. A device of None is whichever the session has."""

    def capabilities(self) -> dict[str, Any]:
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

    def default_dtypes(self, *, device: Any = None) -> dict[str, DType]:
        """The types of Python's numbers, and of indices."""
        floating = {"real floating": FLOAT64, "complex floating": np.dtype("complex128")}
        return floating | {"integral": INT64, "indexing": INT64}

    def dtypes(self, *, device: Any = None, kind: Any = None) -> dict[str, DType]:
        """The supported types, or those of a kind."""
        return {n: np.dtype(n) for n in SUPPORTED_NAMES if kind is None or isdtype(n, kind)}
