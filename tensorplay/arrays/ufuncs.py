"""NumPy's ufuncs on tensors: `np.sin(x)` and `array * x` build nodes."""

from collections.abc import Mapping, Sequence
from typing import Any

from tensorplay.graph.errors import ArgumentTypeError
from tensorplay.graph.tensor import Tensor

# NumPy's names that differ from the array API's.
_STANDARD_NAMES = {
    "absolute": "abs",
    "fabs": "abs",
    "conjugate": "conj",
    "invert": "bitwise_invert",
    "left_shift": "bitwise_left_shift",
    "right_shift": "bitwise_right_shift",
    "power": "pow",
    "rint": "round",
}


def apply_ufunc(
    ufunc: Any, method: str, inputs: Sequence[Any], options: Mapping[str, Any]
) -> Tensor:
    """What `Tensor.__array_ufunc__` does."""
    name = _STANDARD_NAMES.get(ufunc.__name__, ufunc.__name__.replace("arc", "a"))
    function = getattr(Tensor._functions, name, None)
    if "out" in options:
        raise ArgumentTypeError("an array cannot hold a tensor; write `a = a + x`, not `a += x`")
    if function is None or method != "__call__" or options:
        called = ufunc.__name__ if method == "__call__" else f"{ufunc.__name__}.{method}"
        raise ArgumentTypeError(f"np.{called} does not take tensors like this; use tp's functions")
    result: Tensor = function(*inputs)
    return result
