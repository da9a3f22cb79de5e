"""What users pass to a session, checked and converted."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np

from tensorplay.compiler.frontend.program import at_node
from tensorplay.graph.dtypes import Array, as_array
from tensorplay.graph.errors import (
    ArgumentError,
    ArgumentTypeError,
    ShapeError,
    TensorPlayError,
    locate,
)
from tensorplay.graph.node import VARIABLE
from tensorplay.graph.shapes import as_integer
from tensorplay.graph.tensor import Tensor

# From a tensor or its name to the tensor, if the session can run it.
Lookup = Callable[[Any], Tensor]


def value_for(tensor: Tensor, value: Any) -> Array:
    """A feed or an assigned value as an array of the tensor's type."""
    if type(value) is np.ndarray and value.dtype == tensor._spec.dtype:
        return value
    try:
        return as_array(value, tensor.dtype)
    except TensorPlayError as error:
        locate(error, f"the value for {tensor.name!r}, a {tensor.spec}", tensor.node.source)
        raise


def checked_mapping(values: Any) -> Mapping[Any, Any]:
    """An argument that is a dict, or None for an empty one."""
    if values is None:
        return {}
    if not isinstance(values, dict | Mapping):
        raise ArgumentTypeError(
            f"expected a dict from tensors to values, not a {type(values).__name__}"
        )
    return values


def bounded(value: Any, what: str, lowest: int, highest: int) -> int | None:
    """An argument that is an integer within the bounds, or None."""
    if value is None:
        return None
    if not lowest <= as_integer(value, what) <= highest:
        raise ArgumentError(f"{what} must be from {lowest} to {highest}, not {value}")
    return int(value)


def assigned_values(values: Any, lookup: Lookup) -> dict[Tensor, Array]:
    """The argument of `assign`, as an array that fits each variable."""
    arrays: dict[Tensor, Array] = {}
    for key, value in checked_mapping(values).items():
        variable = lookup(key)
        if variable.node.op != VARIABLE or variable in arrays:
            raise ArgumentError(f"{variable!r} is not a variable, or is given twice")
        arrays[variable] = array = value_for(variable, value)
        if array.shape != variable.shape:
            error = ShapeError(f"{variable!r} cannot take a value of shape {array.shape}")
            raise at_node(error, variable.node)
    return arrays


def restored_variables(variables: Any, lookup: Lookup) -> dict[str, Tensor]:
    """The argument of `restore`, by the names that the variables have in the file."""
    if callable(getattr(variables, "variables", None)):
        variables = variables.variables()
    if isinstance(variables, Mapping):
        found = {name: lookup(key) for name, key in variables.items()}
    else:
        is_single = isinstance(variables, Tensor | str) or not isinstance(variables, Iterable)
        found = {x.name: x for x in map(lookup, [variables] if is_single else variables)}
    for x in found.values():
        if x.node.op != VARIABLE:
            raise ArgumentError(f"only a variable can be restored, not {x!r}")
    return found
